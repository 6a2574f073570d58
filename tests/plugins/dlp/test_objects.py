"""Results that are Python objects: redacted as what they are, withheld, or passed as they are."""

import array
import contextlib
import dataclasses
import datetime
import enum
import functools
import gzip
import io
import ipaddress
import logging
import sqlite3
import subprocess
import sys
import threading
import urllib.error
import uuid
import zoneinfo
from collections import ChainMap, UserDict
from decimal import Decimal
from pathlib import Path
from types import MappingProxyType, SimpleNamespace
from xml.etree import ElementTree

import pytest

from support import guard_of, rule, watch
from toolveto import Call, Result

importorskip = pytest.importorskip

TOKEN, HIDDEN = "ghp_" + "a1B" * 12, "[REDACTED:github_token]"
PASSWORD, SECRET = "Zq8" + "vL2mPx71", "[REDACTED:secret]"
VISA, CARD = int("4" + "1" * 15), "[REDACTED:credit_card]"


def finish(value, **keys):
    guard = guard_of(rule("dlp", **keys))
    return guard.finish(guard.admit(Call("read", session="s")), Result(value))


def redacted(value, **keys):
    result = finish(value, **keys)
    assert result.error is None, result.error.message
    assert type(result.data) is type(value)
    return result.data


def refusal(value, **keys):
    error = finish(value, **keys).error
    assert (error.details["withheld"], error.details["failed"]) == (True, False)
    assert TOKEN not in error.message
    return error.message


class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Slotted:
    __slots__ = ("__hidden", "unset")

    def __init__(self, hidden):
        self.__hidden = hidden

    @property
    def hidden(self):
        return self.__hidden


class Page(list):
    def __init__(self, cursor):
        super().__init__([1])
        self.cursor = cursor


class AttributeDict(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Client:
    def __init__(self, key):
        self.key, self._pool = key, (line for line in "ab")

    def close(self):
        pass


def sqlite_row(**cells):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        columns = ", ".join(f'? AS "{name}"' for name in cells)
        return database.execute(f"SELECT {columns}", list(cells.values())).fetchone()


def alchemy_row(**cells):
    sql = importorskip("sqlalchemy")
    engine = sql.create_engine("sqlite://")
    with engine.connect() as connection:
        query = sql.select(*(sql.literal(cell).label(name) for name, cell in cells.items()))
        row = connection.execute(query).one()
    engine.dispose()
    return row


def failure(text):
    error = subprocess.CalledProcessError(1, "make", output=text.encode())
    error.add_note(text)
    error.__cause__ = FileNotFoundError(2, "gone", text)
    return error


def told_by(error):
    return [error.output.decode(), error.__notes__, str(error.__cause__), str(error)]


def element(text):
    return ElementTree.fromstring(f"<a><b>{text}</b></a>")


def pandas():
    return importorskip("pandas")


def polars():
    return importorskip("polars")


def arrow():
    return importorskip("pyarrow")


def numpy():
    return importorskip("numpy")


def middle(text, count=61):
    return ["fine"] * (count // 2) + [text] + ["fine"] * (count // 2)


def model(text):
    pydantic = importorskip("pydantic")

    class Account(pydantic.BaseModel, extra="allow", frozen=True):
        name: str
        _key: str = text

        @pydantic.computed_field
        def header(self) -> str:
            return f"key {self._key}"

        @pydantic.computed_field
        @functools.cached_property
        def kept(self) -> str:
            return f"kept {text}"

    return Account(name="pat", other=text)


def httpx_response(text, library="httpx"):
    httpx = importorskip(library)

    def answer(request):
        if request.url.path == "/":
            return httpx.Response(302, headers={"location": f"/next?t={text}"})
        headers = [("content-encoding", "gzip"), ("x-a", text), ("x-a", "b")]
        return httpx.Response(200, headers=headers, content=gzip.compress(f'["{text}"]'.encode()))

    with httpx.Client(transport=httpx.MockTransport(answer), follow_redirects=True) as client:
        return client.post("http://api.test/", content=text, headers={"x-b": text})


def in_response(response):
    first = response.history[0]
    return [
        response.status_code,
        response.json(),
        response.headers["x-a"],
        str(response.url),
        response.request.headers["x-b"],
        first.headers["location"],
    ]


def requests_response(text):
    requests, urllib3 = importorskip("requests"), importorskip("urllib3")
    request = requests.Request("GET", "http://api.test/", headers={"x-b": text}).prepare()
    request.url += f"?t={text}"
    raw = urllib3.HTTPResponse(
        io.BytesIO(f'["{text}"]'.encode()), {"x-a": text}, 200, preload_content=False
    )
    response = requests.adapters.HTTPAdapter().build_response(request, raw)
    response.cookies.set("session", text)
    assert response.content
    return response


def in_frame(frame):
    return [frame.to_dict(), str(frame.dtypes), frame.index.names, frame.attrs]


def as_csv(frame):
    return [frame.to_csv(), str(frame.dtypes)]


def with_attrs(frame, **attrs):
    frame.attrs = attrs
    return frame


#: How to put a text in an object, and how to read all that the object says.
HOLDERS = {
    "attributes": (lambda x: Plain(a=[x], _b=x, n=1), vars),
    "slots": (Slotted, lambda each: each.hidden),
    "list with attributes": (Page, lambda page: [*page, page.cursor]),
    "attribute dict": (lambda x: AttributeDict(a=x), lambda each: [each.a, each["a"]]),
    "client": (Client, lambda client: client.key),
    "path": (lambda x: Path("/tmp", x), str),
    "StringIO": (io.StringIO, io.StringIO.getvalue),
    "BytesIO": (lambda x: io.BytesIO(x.encode()), io.BytesIO.getvalue),
    "UserDict": (lambda x: UserDict(a=x), dict),
    "ChainMap": (lambda x: ChainMap({"a": x}), dict),
    "read-only mapping": (lambda x: MappingProxyType({"a": x}), dict),
    "XML": (element, ElementTree.tostring),
    "exception": (failure, told_by),
    "exception group": (
        lambda x: ExceptionGroup(x, [failure(x)]),
        lambda group: [str(group), repr(group), told_by(group.exceptions[0])],
    ),
    "sqlite3 row": (lambda x: sqlite_row(n=1, a=x), dict),
    "sqlite3 column name": (lambda x: sqlite_row(**{x: 1}), dict),
    "SQLAlchemy row": (lambda x: alchemy_row(a=f"{'x ' * 400}{x}{' y' * 400}"), lambda r: r.a),
    "SQLAlchemy mapping": (lambda x: alchemy_row(n=1, a=x)._mapping, dict),
    "psycopg Json": (lambda x: importorskip("psycopg.types.json").Json([x]), lambda j: j.obj),
    "pydantic": (model, lambda each: each.model_dump()),
    "httpx": (httpx_response, in_response),
    "httpx2": (lambda x: httpx_response(x, "httpx2"), in_response),
    "UTF-16 response": (
        lambda x: importorskip("httpx").Response(200, content=f'["{x}"]'.encode("utf-16")),
        lambda response: response.json(),
    ),
    "requests": (
        requests_response,
        lambda r: [r.json(), r.headers, r.url, r.request.headers, r.cookies.get_dict()],
    ),
    "array": (lambda x: numpy().array(middle(x, 2000)), lambda a: [a.tolist(), a.dtype.kind]),
    "array of bytes": (lambda x: numpy().array([[x.encode()], [b""]]), lambda a: a.tolist()),
    "array of objects": (lambda x: numpy().array([{"a": x}, None]), lambda a: a.tolist()),
    "array with no axis": (lambda x: numpy().array(x), lambda a: a.tolist()),
    "masked array": (lambda x: numpy().ma.array([x, x], mask=[0, 1]), lambda a: [*a.data, *a.mask]),
    "record array": (lambda x: numpy().rec.fromrecords([(1, x)]), lambda a: a.tolist()),
    "frame": (lambda x: pandas().DataFrame({"n": range(61), "a": middle(x)}), in_frame),
    "frame of 1,000": (lambda x: pandas().DataFrame({"a": [x, *[None] * 999]}), as_csv),
    "frame of objects": (lambda x: pandas().DataFrame({"a": [{"b": x}, Decimal(1)]}), in_frame),
    "frame's index": (lambda x: pandas().DataFrame({"a": 1}, index=[x, "b"]), in_frame),
    "frame's index name": (lambda x: pandas().DataFrame({"a": [1]}).rename_axis(x), in_frame),
    "frame's column name": (lambda x: pandas().DataFrame([[1, 2]], columns=[x, 5]), in_frame),
    "frame's attrs": (lambda x: with_attrs(pandas().DataFrame({"a": [1]}), source=x), in_frame),
    "repeated columns": (lambda x: pandas().DataFrame([[x, 2]], [7], ["a", "a"]), as_csv),
    "levels": (
        lambda x: pandas().DataFrame({("a", x): 1}, pandas().MultiIndex.from_tuples([(1, x)])),
        in_frame,
    ),
    "series": (lambda x: pandas().Series(middle(x), name=x), lambda s: [*s, s.name, s.dtype]),
    "categories": (
        lambda x: pandas().Series(pandas().Categorical(["b", None], [x, "b"], ordered=True)),
        lambda s: [*s.cat.categories, *s.cat.codes, s.cat.ordered],
    ),
    "polars": (
        lambda x: polars().DataFrame({x: range(61), "a": middle(x)}),
        lambda frame: [frame.to_dicts(), frame.schema],
    ),
    "polars struct": (lambda x: polars().Series("a", [{"b": [x], "n": 1}, None]), list),
    "polars enum": (
        lambda x: polars().Series(["b"], dtype=polars().Enum([x, "b"])),
        lambda series: [*series, series.dtype],
    ),
    "arrow": (
        lambda x: arrow().table({x: range(61), "a": middle(x)}, metadata={"from": x}),
        lambda table: [table.to_pylist(), table.schema.types, table.schema.metadata],
    ),
    "arrow batch": (lambda x: arrow().record_batch({"a": [[x]]}), lambda b: b.to_pylist()),
    "arrow dictionary": (
        lambda x: arrow().chunked_array([[x, "b"]]).dictionary_encode(),
        lambda column: [column.to_pylist(), column.type],
    ),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_an_object_is_redacted_and_keeps_its_type(name):
    build, read = HOLDERS[name]
    original = build(TOKEN)
    assert read(redacted(original)) == read(build(HIDDEN))
    assert read(original) == read(build(TOKEN))
    clean = build("nothing")
    assert redacted(clean) is clean


@pytest.mark.parametrize("name", HOLDERS)
def test_withhold_and_log_see_into_an_object(name):
    value = HOLDERS[name][0](TOKEN)
    assert "github_token" in refusal([value], results="withhold")
    logged = finish(value, results="log")
    assert (logged.data is value, list(logged.metadata["dlp"])) == (True, ["github_token"])


#: How to make rows from dicts, and dicts from the rows.
TABLES = {
    "sqlite3": (lambda rows: [sqlite_row(**r) for r in rows], lambda rows: list(map(dict, rows))),
    "SQLAlchemy": (
        lambda rows: [alchemy_row(**row) for row in rows],
        lambda rows: [row._asdict() for row in rows],
    ),
    "objects": (lambda rows: [Plain(**row) for row in rows], lambda rows: list(map(vars, rows))),
    "pandas": (lambda rows: pandas().DataFrame(rows), lambda frame: frame.to_dict("records")),
    "pandas rows": (
        lambda rows: list(map(pandas().Series, rows)),
        lambda rows: list(map(dict, rows)),
    ),
    "polars": (lambda rows: polars().DataFrame(rows), lambda frame: frame.to_dicts()),
    "arrow": (lambda rows: arrow().Table.from_pylist(rows), lambda table: table.to_pylist()),
}


@pytest.mark.parametrize("library", TABLES)
@pytest.mark.parametrize(
    ("keys", "row"),
    [
        ({}, {"id": 1, "password": PASSWORD}),
        ({}, {"id": 1, "password": 48213}),
        ({}, {"name": "DB_PASSWORD", "value": PASSWORD}),
        ({"detect": ["pii"]}, {"id": 1, "paid_with": VISA}),
        ({"fields": ["*.dob"]}, {"id": 1, "dob": 1990}),
        ({"fields": ["**.dob"]}, {"id": 1, "about": '{"dob": 1990}'}),
        ({"fields": ["1.city"]}, {"id": 1, "city": "Rome"}),
    ],
)
def test_rows_are_redacted_as_dicts_are(library, keys, row):
    build, read = TABLES[library]
    expected = redacted([row, row], **keys)
    assert expected != [row, row]
    assert read(redacted(build([row, row]), **keys)) == expected


@pytest.mark.parametrize("library", TABLES)
def test_a_token_from_a_row_is_restored(library):
    build, read = TABLES[library]
    guard = guard_of(rule("dlp", results="tokenize", restore_to=["use"], fields=["*.pin"]))
    row = {"key": TOKEN, "pin": 4821}
    [shown] = read(guard.run(Call("read", session="s"), lambda: build([row])).data)
    assert all(cell.startswith("[TOKEN:") for cell in shown.values())
    assert guard.admit(Call("use", shown, session="s")).call.args == row


def test_a_path_may_name_a_frames_column_or_its_index():
    frame = pandas().DataFrame({"dob": pandas().to_datetime(["1990-01-02", None]), "n": [1, 2]})
    shown = redacted(frame, fields=["dob"])
    assert (shown["dob"][0], shown["dob"].isna()[1], list(shown["n"])) == (
        "[REDACTED:dob]",
        1,
        [1, 2],
    )
    assert redacted(frame.set_index("dob"), fields=["dob"]).index[0] == "[REDACTED:dob]"


def test_a_path_starts_at_a_responses_body():
    response = importorskip("httpx").Response(200, json={"dob": 1990})
    shown = redacted(response, fields=["dob"])
    assert shown.json() == {"dob": "[REDACTED:dob]"}
    assert int(shown.headers["content-length"]) == len(shown.content)


def test_credentials_in_a_request_are_redacted():
    httpx = importorskip("httpx")
    url, headers = f"https://pat:{PASSWORD}@api.test/", {"Authorization": f"Bearer {PASSWORD}"}
    shown = redacted(httpx.Response(200, request=httpx.Request("GET", url, headers=headers)))
    assert PASSWORD not in f"{shown.url} {shown.request.headers.raw}"


def test_a_label_that_a_slice_left_behind_is_not_kept():
    index = pandas().MultiIndex.from_tuples([("a", 1), (TOKEN, 2)])
    assert TOKEN not in redacted(pandas().Series([1, 2], index).iloc[:1]).index.levels[0]
    column = arrow().array(["a", TOKEN]).dictionary_encode()[:1]
    assert TOKEN not in redacted(column).dictionary.to_pylist()


def test_a_column_of_numbers_becomes_text_if_only_some_are_hits():
    assert redacted(polars().Series([VISA, 7, None]), detect=["pii"]).to_list() == [CARD, "7", None]
    assert redacted(numpy().array([VISA, 7]), detect=["pii"]).tolist() == [CARD, 7]


def test_numbers_are_not_listed_without_a_reason(monkeypatch):
    from toolveto_dlp._objects import tables

    textless = tables.Textless
    monkeypatch.setattr(tables, "Textless", lambda _, *rest: textless(pytest.fail, *rest))
    numbers = numpy().arange(1000.0)
    columns = {"n": numbers, "at": numbers.astype("datetime64[ms]"), "note": ["a"] * 1000}
    values = [
        numbers,
        pandas().DataFrame(columns),
        polars().DataFrame(columns),
        arrow().table(columns),
    ]
    shown = redacted([*values, TOKEN], detect=["secrets", "pii"], fields=["**.dob"])
    assert all(new is old for new, old in zip(shown, values, strict=False))


class Colour(enum.Enum):
    ACCESS_TOKEN = "access1234"


@dataclasses.dataclass
class Message:
    read: bool = False


def chain(length, last):
    return functools.reduce(lambda rest, _: Plain(rest=rest, password=None), range(length), last)


def test_ordinary_objects_pass_as_they_are(tmp_path):
    with (
        contextlib.closing(sqlite3.connect(":memory:")) as database,
        (tmp_path / "log").open("w") as output,
    ):
        values = [
            datetime.datetime.now(datetime.UTC),
            zoneinfo.ZoneInfo("UTC"),
            {"api_key": uuid.uuid4(), "private_key": Path("certs/a1.pem")},
            Decimal("1.50"),
            ipaddress.ip_address("10.1.2.3"),
            Colour.ACCESS_TOKEN,
            Message(),
            range(10**12),
            array.array("d", [1.5]),
            {"a": 1}.keys(),
            io.BytesIO(b"\x89PNG\0\xff"),
            Plain(log=logging.getLogger("a"), lock=threading.Lock(), out=output, db=database),
            Plain(_client=Client(TOKEN), make=Plain, call=len, module=sys, method=Client("").close),
            chain(5000, None),
            KeyError("a"),
            object(),
        ]
        for value in values:
            assert redacted(value) is value


def test_a_hit_is_reached_through_any_number_of_objects():
    shown = redacted(chain(5000, TOKEN))
    while isinstance(shown, Plain):
        shown = shown.rest
    assert shown == HIDDEN


def test_shared_and_circular_objects_stay_so():
    parent, clean = Plain(key=TOKEN), Plain()
    parent.children = [Plain(parent=parent), SimpleNamespace(parent=parent), clean]
    first, second = redacted([parent, parent])
    assert first is second is first.children[0].parent is first.children[1].parent
    assert (first.key, parent.key, first.children[2] is clean) == (HIDDEN, TOKEN, True)


def test_a_path_finds_a_shared_object_and_a_private_attribute():
    person = Slotted("1990")
    vars(holder := Plain())["_dob"] = 1990
    shown = redacted({"a": holder, "b": holder, "c": person}, fields=["b._dob", "c.hidden"])
    assert (shown["b"]._dob, shown["c"].hidden) == ("[REDACTED:_dob]", "[REDACTED:hidden]")


@pytest.fixture
def orm():
    sql, orm = importorskip("sqlalchemy"), importorskip("sqlalchemy.orm")

    class Base(orm.DeclarativeBase):
        id = orm.mapped_column(sql.Integer, primary_key=True)

    class User(Base):
        __tablename__ = "users"
        key = orm.mapped_column(sql.Text)
        orders = orm.relationship("Order", back_populates="user", cascade="all, delete-orphan")

        def __repr__(self):
            return f"User({self.orders})"

    class Order(Base):
        __tablename__ = "orders"
        user_id = orm.mapped_column(sql.ForeignKey("users.id"))
        user = orm.relationship(User, back_populates="orders")

    engine, queries = sql.create_engine("sqlite://"), []
    Base.metadata.create_all(engine)
    with orm.Session(engine, info={"key": TOKEN}) as session:
        session.add_all([User(id=1, key=TOKEN, orders=[Order()]), User(id=2, key="nothing")])
        session.commit()
        session.expunge_all()
        users = [session.get(User, 1), session.get(User, 2)]
        sql.event.listen(engine, "before_cursor_execute", lambda *sent: queries.append(sent))
        yield SimpleNamespace(session=session, users=users, queries=queries, exc=orm.exc)
    engine.dispose()


def test_orm_objects_are_read_without_a_query(orm):
    hit, clean = redacted(orm.users)
    assert (hit.key, hit.id, clean is orm.users[1], orm.queries) == (HIDDEN, 1, True, [])
    with pytest.raises(orm.exc.DetachedInstanceError):
        len(hit.orders)
    assert (orm.users[0].key, hit in orm.session, len(orm.session.dirty)) == (TOKEN, False, 0)


def test_loaded_relationships_lead_to_the_copy(orm):
    [order] = orders = orm.users[0].orders
    assert order.user is orm.users[0]
    for shown in (redacted(order), finish(orders).data[0]):
        assert (shown.user.key, shown.user.orders) == (HIDDEN, [shown])
    assert (orders, len(orm.session.dirty), len(orm.session.new)) == ([order], 0, 0)


def streaming_response():
    return importorskip("httpx").Response(200, content=iter([b"a"]))


def deep_list(depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), TOKEN)


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda: (line for line in "ab"), "generator"),
        (lambda: Plain(_rows=map(str, "ab")), "map"),
        (lambda: io.BufferedReader(io.BytesIO(b"a")), "io.BufferedReader"),
        (lambda: sqlite3.connect(":memory:").execute("SELECT 1"), "sqlite3.Cursor"),
        (lambda: polars().LazyFrame({"a": [1]}), "polars.LazyFrame"),
        (lambda: arrow().table({"a": [1]}).to_reader(), "pyarrow.RecordBatchReader"),
        (streaming_response, "httpx.Response"),
        (lambda: Plain(a=deep_list(5000)), "Plain"),
    ],
)
def test_what_cannot_be_read_in_full_is_withheld(build, name):
    assert f"{name}, which cannot be read in full" in refusal({"rows": build()})
    assert finish({"rows": build()}, results="log").metadata == {"dlp": {"unreadable": 1}}


def test_a_generator_that_is_withheld_is_not_consumed():
    lines = (line for line in "ab")
    refusal({"lines": lines})
    assert list(lines) == ["a", "b"]


class Printing:
    def __repr__(self):
        return TOKEN


class Releasing(Plain):
    def __del__(self):
        pass


def computed():
    pydantic = importorskip("pydantic")

    class Halves(pydantic.BaseModel):
        halves: list[str]

        @pydantic.computed_field
        def whole(self) -> str:
            return "".join(self.halves)

    return Halves(halves=[TOKEN[:9], TOKEN[9:]])


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (Printing, "Printing"),
        (lambda: Releasing(key=TOKEN), "Releasing"),
        (lambda: enum.Enum("Keys", {"A": TOKEN}).A, "Keys"),
        (lambda: {"a": TOKEN}.values(), "dict_values"),
        (computed, "Halves"),
    ],
)
def test_what_cannot_be_rebuilt_is_withheld(build, name):
    assert f"{name}, which has sensitive data" in refusal(Plain(inner=[build()]))


@pytest.mark.parametrize("args", ["deny", "ask", "redact", "log"])
def test_a_connection_or_a_stream_as_an_argument_is_left_alone(args):
    guard = guard_of(rule("dlp", args=args))
    events = watch(guard)
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        given = {"db": database, "api": Client(TOKEN), "lines": (line for line in [TOKEN])}
        result = guard.run(Call("t", given), lambda **got: got == given)
    assert (result, list(given["lines"])) == (Result(True), [TOKEN])
    logged = events[0].call.args
    assert (logged["lines"], logged["api"].key) == ("<generator>", HIDDEN)


def test_an_object_as_an_argument_is_judged():
    call = Call("t", {"note": Plain(text=TOKEN)})
    assert "github_token in note.text" in guard_of(rule("dlp", args="deny")).check(call).reason
    redacting = guard_of(rule("dlp", args="redact"))
    assert redacting.check(call).call.args["note"].text == HIDDEN
    decision = redacting.check(Call("t", {"note": Printing()}))
    assert (decision.verdict, decision.failed, "Printing" in decision.reason) == ("deny", 0, 1)


def test_a_placeholder_within_an_object_is_not_written():
    call = Call("write", {"rows": Plain(text=HIDDEN)})
    assert guard_of(rule("dlp")).check(call).verdict == "deny"


def raised_by_a_tool(error):
    @guard_of(rule("dlp")).tool
    def fetch():
        raise error

    with pytest.raises(type(error)) as caught:
        fetch()
    return caught.value


def test_an_exception_with_an_open_file_and_a_logger_propagates():
    body = io.BufferedReader(io.BytesIO(b"gone"))
    error = urllib.error.HTTPError("http://api.test/", 404, "Not Found", {}, body)
    error.log = logging.getLogger("a")
    assert raised_by_a_tool(error).read() == b"gone"


def test_the_response_in_a_raised_exception_is_redacted():
    response = httpx_response(TOKEN)
    error = importorskip("httpx").HTTPStatusError("no", request=response.request, response=response)
    assert raised_by_a_tool(error).response.json() == [HIDDEN]


def test_no_library_is_imported():
    program = (
        "import sys, toolveto, pathlib\n"
        "guard = toolveto.Guard.from_dict({'rules': [{'kind': 'dlp', 'scope': '*'}]})\n"
        "guard.mask([pathlib.Path('a'), KeyError(), object()])\n"
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"numpy", "pandas", "polars", "pyarrow", "sqlalchemy", "httpx"}.isdisjoint(modules)
