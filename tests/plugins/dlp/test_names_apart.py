"""Values whose name is not their own key: exported frames, aliases, errors and parsed URLs."""

import json
from urllib.parse import urlparse, urlsplit

import pytest

from support import guard_of, rule
from toolveto import Call, Result, ToolFailed

PASSWORD, SECRET = "Zq8" + "vL2mPx71", "[REDACTED:secret]"
BORN, DOB = "1980-02-03", "[REDACTED:dob]"
GUARD = guard_of(rule("dlp", detect=["secrets", "pii"], fields=["**.dob"]))


def shown(value, guard=GUARD):
    result = guard.finish(guard.admit(Call("read", session="s")), Result(value))
    assert result.error is None, result.error.message
    return result.data


def frame(shape):
    pandas = pytest.importorskip("pandas")
    columns = {"user": ["kim", "sam"], "score": [None, 2.5], "password": [PASSWORD, PASSWORD + "}"]}
    plain = pandas.DataFrame({**columns, "dob": [BORN] * 2})
    summary = {"password": ["first"], "dob": ["min"], "user": ["first"]}
    return {
        "numbered": plain,
        "named": plain.set_index("user"),
        "dated": plain.set_axis(pandas.date_range("2020-01-01", periods=2).astype(str)),
        "levels": plain.groupby("user").agg(summary),
    }[shape]


EXPORTS = {
    **{
        f"to_dict {way}": lambda df, way=way: df.to_dict(way)
        for way in ("dict", "list", "series", "split", "tight", "records", "index")
    },
    **{
        f"to_json {way}": lambda df, way=way: df.to_json(orient=way)
        for way in ("columns", "split", "records", "index")
    },
    "the frame": lambda df: df,
    "transposed": lambda df: df.T,
    "transposed, as in pandas 2": lambda df: df.T.set_axis(df.columns.astype(object)),
    "nested": lambda df: json.dumps({"result": df.to_dict("split")}, indent=1),
    "in a string": lambda df: json.dumps({"text": df.to_json(orient="split")}),
    "long": lambda df: json.dumps({"pad": ["x"] * 9000, "result": json.loads(df.to_json())}),
}


@pytest.mark.parametrize("shape", ["numbered", "named", "dated", "levels"])
@pytest.mark.parametrize("export", EXPORTS)
def test_a_column_is_masked_in_every_export(shape, export):
    original = EXPORTS[export](frame(shape))
    before, redacted = str(original), shown(original)
    assert str(original) == before
    assert PASSWORD not in str(redacted)
    assert BORN not in str(redacted)
    assert SECRET in str(redacted)
    assert str(shown(redacted)) == str(redacted)
    if isinstance(original, str):
        assert type(json.loads(redacted)) is type(json.loads(original))


@pytest.mark.parametrize("spell", [lambda value: value, json.dumps])
@pytest.mark.parametrize(
    "build",
    [
        lambda secret, dob: {"id": {"0": 1}, "password": {"0": secret}},
        lambda secret, dob: {"password": {"kim": secret}},
        lambda secret, dob: {"columns": ["id", "dob", "pwd_secret"], "rows": [(1, dob, secret)]},
        lambda secret, dob: {"data": [[secret, None]], "columns": [{"name": "password"}, "dob"]},
        lambda secret, dob: {"name": "password", "index": [0], "data": [secret]},
        lambda secret, dob: {"name": "dob", "index": [0], "data": [dob]},
        lambda secret, dob: [{"type": "too_short", "loc": ["body", "password"], "input": secret}],
    ],
)
def test_only_the_named_cells_change(build, spell):
    assert shown(spell(build(PASSWORD, BORN))) == spell(build(SECRET, DOB))


def test_a_number_in_a_column_is_masked_once():
    table = {"columns": ["password", "dob"], "data": [[73914628, 1980]]}
    assert json.loads(shown(json.dumps(table)))["data"] == [[SECRET, DOB]]
    both = guard_of(rule("dlp", fields=["dob", "data"]))
    assert json.loads(shown(json.dumps(table), both))["data"] == "[REDACTED:data]"


def test_a_printed_column_is_masked():
    def printed(secret):
        return f"out: { ({'password': {0: secret, 1: None, 2: secret}, 'api_key': [secret]}) }"

    assert shown(printed(PASSWORD)) == printed(SECRET)


@pytest.mark.parametrize("spell", [lambda value: value, json.dumps, repr])
@pytest.mark.parametrize(
    "ordinary",
    [
        {"name": {"type": "varchar(255)"}, "password": {"type": "varchar(255)"}},
        {"email": {"de": "E-Mail", "fr": "Courriel"}, "password": {"de": "Kennwort", "fr": "Code"}},
        {"name": "certs", "secret": {"secretName": "tls-2024-v2"}},
        {"auth": {"client_id": "a1b2c3d4e5"}},
        {"tokens": {"0": 15000, "1": 9000}, "model": {"0": "large", "1": "small"}},
        {"columns": ["name", "type"], "rows": [["password", "varchar"]]},
        {"columns": ["user", "password"], "data": "see the attachment"},
        {"password": ["This field is required."]},
        {"type": "missing", "loc": ["password"], "input": {"user": "kim12345"}},
    ],
)
def test_settings_and_schemas_are_no_tables(ordinary, spell):
    assert shown(value := spell(ordinary)) is value


def failure_of(**values):
    pydantic = pytest.importorskip("pydantic")

    class Login(pydantic.BaseModel):
        host: str
        port: int
        password: str = pydantic.Field("", max_length=40)

    @GUARD.tool
    def connect():
        Login(**values)

    with GUARD.session("s"), pytest.raises((ToolFailed, pydantic.ValidationError)) as caught:
        connect()
    return caught.value


@pytest.mark.parametrize("length", range(8, 70, 3))
def test_a_validation_error_shows_no_part_of_a_password(length):
    password = (PASSWORD * 7)[:length]
    pieces = {password[at : at + 5] for at in range(length - 4)}
    host = "db.internal.example"
    for values in (
        {"host": host, "password": password},
        {"password": password, "host": host},
        {"host": host, "password": password, "n": 1},
        {"host": host, "port": 1, "password": [password]},
        {"host": host, "port": 1, "password": password * 6},
    ):
        message = str(failure_of(**values))
        assert not [piece for piece in pieces if piece in message], message


@pytest.mark.parametrize(
    "values",
    [
        {"host": "db.internal.example", "port": "eighty80"},
        {"host": "db.internal.example", "database": "orders", "user": "reporting"},
        {"host": "db.internal.example", "note": "the replica that the reports are read from"},
        {"name": "the main one", "host": "orders.eu-west.db.internal.example"},
    ],
)
def test_an_ordinary_validation_error_is_raised_as_it_is(values):
    assert type(failure_of(**values)).__name__ == "ValidationError"


def test_an_alias_counts_as_a_key():
    pydantic = pytest.importorskip("pydantic")

    class User(pydantic.BaseModel):
        pw: str = pydantic.Field(alias="password")
        born: str = pydantic.Field(serialization_alias="dob")
        api_key: str = pydantic.Field(alias="k")
        city: str = pydantic.Field(alias="town")

    user = shown(User(password=PASSWORD, born=BORN, k=PASSWORD, town="Oslo"))
    expected = {"password": SECRET, "dob": DOB, "k": SECRET, "town": "Oslo"}
    assert user.model_dump(by_alias=True) == expected


@pytest.mark.parametrize("sort", ["PostgresDsn", "MongoDsn", "RedisDsn", "HttpUrl"])
def test_a_model_with_a_password_in_a_url_is_rebuilt(sort):
    pydantic = pytest.importorskip("pydantic")
    model = pydantic.create_model("Settings", url=(getattr(pydantic, sort), ...))
    scheme = {"P": "postgresql", "M": "mongodb", "R": "redis", "H": "https"}[sort[0]]
    url = shown(model(url=f"{scheme}://kim:{PASSWORD}@db:99/1")).url
    assert (type(url).__name__, str(url)) == (sort, f"{scheme}://kim:REDACTED@db:99/1")


@pytest.mark.parametrize("parse", [urlparse, urlsplit, lambda url: urlparse(url.encode())])
def test_a_parsed_url_loses_only_its_password(parse):
    parsed = parse(f"https://kim:{PASSWORD}@db:99/x")
    assert repr(shown(parsed)) == repr(parsed).replace(PASSWORD, "[REDACTED:url_password]")
    assert shown(repr(parsed)) == repr(shown(parsed))
    assert shown(plain := parse("https://kim@db:99/x")) is plain
