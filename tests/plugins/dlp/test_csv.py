"""CSV text, whose header names the cells below it."""

import csv
import io
import json

import pytest

from support import guard_of, rule
from toolveto import Call, Result

PASSWORD, SECRET = "Zq8" + "vL2mPx71", "[REDACTED:secret]"
GUARD = guard_of(rule("dlp"))


def shown(value, guard=GUARD):
    result = guard.finish(guard.admit(Call("read", session="s")), Result(value))
    assert result.error is None, result.error.message
    return result.data


def export(secret, column=1, **dialect):
    rows = [["user", "note"], ["kim", 'a, "b";\tc\nd'], ["sam", ""], ["lee", "none yet"]]
    for row, cell in zip(rows, ["password", secret, secret, ""], strict=True):
        row.insert(column, cell)
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def numbered(text, form):
    return "".join(form.format(*line) for line in enumerate(text.splitlines(keepends=True), 1))


CARRIERS = {
    "text": lambda text: text,
    "byte order mark": lambda text: "\ufeff" + text,
    "no last line break": str.rstrip,
    "cat -n": lambda text: numbered(text, "{:6}\t{}"),
    "arrows": lambda text: numbered(text, "{:6}→{}"),
    "grep -n": lambda text: numbered(text, "{}:{}"),
    "bytes": lambda text: text.encode("utf-16"),
    "among strings": lambda text: {"before": ["a", "b" * 9000], "content": text, "after": "c"},
    "in JSON": lambda text: json.dumps({"content": text}),
    "in long JSON": lambda text: json.dumps({"pad": ["x"] * 4000, "content": text}),
}


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_secret_column_is_masked_and_the_rest_is_kept(carrier, delimiter, quoting):
    for column in range(3):
        for ending in ("\n", "\r\n"):
            dialect = {"delimiter": delimiter, "quoting": quoting, "lineterminator": ending}
            expected = CARRIERS[carrier](export(SECRET, column, **dialect))
            assert shown(CARRIERS[carrier](export(PASSWORD, column, **dialect))) == expected
            assert shown(expected) == expected


@pytest.mark.parametrize(
    "layout",
    [
        "folder,login_uri,login_password,login_totp\n,https://a.example,@,\n",
        "Access key ID,Secret access key\nkim,@\n",
        ",price ($),Größe,apiKey\n0,1,2,@\n",
        "password,id,api_token\n@,1,@\n",
        "name,password,note\nkim,@\n\nsam,@,a,b\n",
        'note,password\n5" disk,@\n"a" b,@\n',
        "password,user\n@,kim\n(1 row)\n",
        "user,password,host\nkim,@,db1\nThat was all, thanks\n",
        "user,password\nkim,@;reboot\n",
        "user,password\n" + "kim,@\n" * 5000,
    ],
    ids=range(10),
)
def test_layouts(layout):
    assert shown(layout.replace("@", PASSWORD)) == layout.replace("@", SECRET)


@pytest.mark.parametrize("secret", ['a,b"c;d9', "sunshine", "correct horse battery"])
def test_a_whole_cell_is_masked(secret):
    quoting = csv.QUOTE_ALL
    assert shown(export(secret, quoting=quoting)) == export(SECRET, quoting=quoting)


@pytest.mark.parametrize(
    "text",
    [
        "user, password, host\nfirst, second, third\n",
        "user,password,host = line.split()\nfirst,second,third = rest\n",
        "connect(user,password,host)\nconnect(first,second,third)\n",
        "\tpassword\n\tusername\n",
        "int password;\nint attempts;\n",
        "import sys\nuser,password,host\nfirst,second,third\n",
        "user,password\n",
        "user,password\nkim,${DB_PASSWORD}\nsam,NULL\nlee,********\n",
        "id,token,tokens\n1,hello,123456\n",
        "id,next_page_token,password_changed,has_password\n1,a1b2c3d4e5,yesterday,never\n",
    ],
)
def test_other_text_is_unchanged(text):
    assert shown(text) == text


def test_only_the_secret_detector_reads_the_header():
    text = export(PASSWORD)
    assert shown(text, guard_of(rule("dlp", detect=["pii"]))) == text
    assert shown(text, guard_of(rule("dlp", allow=[PASSWORD]))) == text
