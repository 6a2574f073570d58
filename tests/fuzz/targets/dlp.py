"""Redacting twice is redacting once, JSON stays JSON, and no text shields a token beside it."""

import base64
import json

from fuzz.judging import text_of

from support import guard_of, rule
from toolveto import Call, Decision, Result

_TOKEN = "ghp_" + "aB3dE6gH9" * 4
_PEM = b"-----%s PRIVATE" + b" KEY-----"
_CARD = b"4111 " + b"1111 " * 3

SEEDS = [
    b'{"password": "%s", "a": ["kim\\u0040corp.io", 1.5], "dob": {"y": 1990}}'
    % _TOKEN[6:20].encode(),
    b'{"a": "{\\"phone\\": 2125550142, \\"b\\": \\"card %s\\"}"}' % _CARD,
    b"DB_PASSWORD=%s\nurl: pg://kim:%s@db/a?token=b" % ((_TOKEN[6:24].encode(),) * 2),
    b"Authorization: Bearer %s" % _TOKEN[4:].encode(),
    b"\n".join([_PEM % b"BEGIN", base64.b64encode(bytes(range(48))), _PEM % b"END"]),
    b"host 10.1.2.3 fe80::1 call +44 20 7946 0958 ssn 219-09-9998 GB82 WEST 1234 5698 7654 32",
    base64.b64encode(b"write to kim@corp.io today") + b" kim%40corp.io",
    b"- name: API_KEY\n  value: %s" % _TOKEN[8:28].encode(),
    b'{"columns": ["dob", "password"], "data": [[1990, "%s"]]}' % _TOKEN[6:20].encode(),
    b'{"id": {"0": 1}, "password": {"0": "%s"}, "loc": ["dob"], "input": [1]}'
    % _TOKEN[6:20].encode(),
    b"password\n  Too short [type=short, input_value=['%s'], input_type=list]"
    % _TOKEN[6:20].encode(),
    b"input_value={'host': 'db.internal.exa...word': '%s'}, input_type=dict"
    % _TOKEN[6:20].encode(),
]
WORDS = [
    *rb"\" \\ \n \u0022 \ud800 ' : = @ %40 :// [REDACTED:email] [REDACTED: password secret".split(),
    *[b"--token ", b"Bearer ", b"kim@corp.io", b"\x1b[0m", _CARD, _TOKEN.encode(), _PEM % b"END"],
]
FINDINGS = {
    "redaction mends JSON": rb'{"dob": 1990, "a": "password=%s\q"}' % _TOKEN[6:20].encode(),
    "it mends JSON in a string": json.dumps([r'{"dob": 1, "a": "secret=aB3dE6\q"}']).encode(),
    "a backslash ends a value": b"- name: API_KEY\n  value: \\",
}

_GUARD = guard_of(rule("dlp", detect=["secrets", "pii"], fields=["**.dob"]))


def check(data):
    text = text_of(data)
    redacted = _redact(text)
    assert _redact(redacted) == redacted, "a second pass changed it"
    if _is_json(text) and text.lstrip().startswith(("{", "[")):
        assert _is_json(redacted)
    assert _is_json(_redact(json.dumps({"a": text})))
    assert _TOKEN not in _redact(f"{text} {_TOKEN} {text}")
    assert _TOKEN not in str(_redact({"a": [text, _TOKEN], text: text}))


def _redact(value):
    result = _GUARD.finish(Decision("allow", Call("tool")), Result(value))
    assert result.error is None, result.error
    return result.data


def _is_json(text):
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
