import asyncio
import dataclasses
import enum
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import attrs
import jsonschema
import msgspec
import pytest

from support import guard_of, in_threads, rule, watch
from toolveto import Call, thaw
from toolveto_tools import DefinitionError, Executor, Invocation, Request, Toolbox, tool


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


@attrs.frozen
class Item:
    sku: str
    count: int = attrs.field(default=1, validator=attrs.validators.gt(0))


@dataclasses.dataclass
class Folder:
    name: str
    children: list["Folder"]


@tool(namespace="shop")
def ship(
    items: list[Item],
    session_id: str,
    speed: Speed = Speed.SLOW,
    gift: Item | None = None,
    note: Annotated[str, "For the driver."] = "",
):
    """Ship an order.

    Args:
        items: What to put
            in the box.
    """
    return repr((items, session_id, speed, gift))


def named(name, **options):
    return tool(lambda: name, name=name, **options)


def call(a_tool, args):
    box = Toolbox(guard_of())
    box.register(a_tool)
    return asyncio.run(Executor(box).execute(Request(a_tool.name, args, session="s")))


def test_the_schema_comes_from_hints_and_the_docstring():
    item = {
        "type": "object",
        "properties": {"sku": {"type": "string"}, "count": {"type": "integer", "default": 1}},
        "required": ["sku"],
        "additionalProperties": False,
    }
    assert (ship.name, ship.description) == ("shop:ship", "Ship an order.")
    assert ship.schema == {
        "type": "object",
        "additionalProperties": False,
        "required": ["items"],
        "properties": {
            "items": {"type": "array", "items": item, "description": "What to put in the box."},
            "speed": {"type": "string", "enum": ["fast", "slow"], "default": "slow"},
            "gift": {"anyOf": [item, {"type": "null"}], "default": None},
            "note": {"type": "string", "default": "", "description": "For the driver."},
        },
    }
    assert named("bare").schema["properties"] == {}


def test_the_handler_gets_its_types_and_the_calls_own_session():
    result = call(ship, '{"items": [{"sku": "a", "count": 2.0}], "speed": "fast"}')
    assert result.data == repr(([Item("a", 2)], "s", Speed.FAST, None))


def test_recursive_and_open_types():
    @tool
    def walk(top: Folder, at: Path, tags: dict[str, int], mode: Literal[1, 2], extra: Any = None):
        return [top.children[0].name, at.name, tags]

    jsonschema.Draft202012Validator.check_schema(walk.schema)
    top = {"name": "a", "children": [{"name": "b", "children": []}]}
    args = {"top": top, "at": "x/y", "tags": {"n": 1}, "mode": 2}
    assert call(walk, args).data == ["b", "y", {"n": 1}]
    top["children"][0]["more"] = 1
    assert call(walk, args).error.details["fields"] == ["top.children.0.more"]


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ({}, "items: it is required"),
        ({"items": [{"sku": 7}]}, 'items.0.sku: 7 is not of type "string"'),
        ({"items": [{"sku": "a", "count": True}]}, "items.0.count"),
        ({"items": [{"sku": "a", "count": 0}]}, "'count' must be > 0"),
        ({"items": [], "gift": {"sku": []}}, "gift.sku"),
        ({"items": [], "speed": "warp"}, "speed"),
        ({"items": [], "session_id": "other"}, "session_id: there is no such argument"),
        ({"items": "x" * 100_000}, 'is not of type "array"'),
        ({"items": object()}, "not JSON values"),
        ('{"items": [', "not valid JSON"),
        ('{"items": [], "items": []}', "twice"),
        ("[1]", "a list, not an object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_argument_is_named(args, complaint):
    result = call(ship, args)
    assert (result.error.code, complaint in result.text) == ("invalid_arguments", True)
    assert len(result.text) < 400


def test_strict_mode_sends_null_for_what_is_left_out():
    box = Toolbox(guard_of())
    box.register(ship)
    [function] = [each["function"] for each in box.schemas("openai", strict=True)]
    args = {"items": [{"sku": "a", "count": None}], "speed": None, "gift": None, "note": None}
    jsonschema.validate(args, function["parameters"])
    assert (function["strict"], function["parameters"]["required"]) == (True, list(args))
    assert call(ship, args).data == repr(([Item("a")], "s", Speed.SLOW, None))


def test_an_explicit_schema():
    schema = {"type": "object", "properties": {"n": {"type": "integer", "default": 3}}}
    echo = tool(lambda session_id, **args: [session_id, args], name="echo", schema=schema)
    assert call(echo, {"more": 1}).data == ["s", {"more": 1, "n": 3}]
    assert call(echo, {"n": "x"}).error.details["fields"] == ["n"]
    assert call(echo, {"session_id": "other"}).error.details["fields"] == ["session_id"]


def takes_a_function(then: Callable): ...
def takes_anything(**args: int): ...
def has_no_type(amount): ...
def takes_bytes(blobs: list[bytes]): ...
def streams():
    yield 1


@pytest.mark.parametrize(
    ("handler", "options", "complaint"),
    [
        (takes_a_function, {}, "the type of then is not supported"),
        (takes_anything, {}, "cannot be given by name"),
        (has_no_type, {}, "amount has no type"),
        (streams, {}, "generator"),
        (takes_bytes, {}, "only as base64"),
        ("refund", {}, "not a function"),
        (has_no_type, {"schema": {"properties": {"sum": {}}}}, "does not fit its schema.*sum"),
        (print, {"schema": "{}"}, "not of an object"),
        (print, {"concurrency": 1.5}, "whole number"),
        (lambda: 1, {}, "needs a name"),
        (print, {"schema": {"properties": {"a": {"type": "nope"}}}}, "schema is not valid"),
        (print, {"schema": {"$ref": "other.json"}}, "schema is not valid"),
        (print, {"needs_aproval": True}, "needs_aproval is unknown"),
        (print, {"access": "admin"}, "access must be"),
        (print, {"timeout": 0}, "above 0"),
        (takes_anything, {"schema": {}, "title": "Do {it}"}, "title names it"),
    ],
)
def test_what_cannot_work_fails_when_defined(handler, options, complaint):
    if handler is print:
        handler = takes_anything
    with pytest.raises(DefinitionError, match=complaint):
        tool(handler, **options)


def test_registering_and_removing():
    box = Toolbox(guard_of())
    dispose = box.register(named("b", backend="db"))
    box.register(named("a", namespace="x"))
    assert [each.name for each in box.tools()] == ["b", "x:a"]
    assert [each.name for each in box.tools("db")] == ["b"]
    for twin, replace in ((named("b"), False), (named("x__a"), True)):
        with pytest.raises(DefinitionError, match="already registered"):
            box.register(twin, replace=replace)
    newer = named("b")
    box.register(newer, replace=True)
    dispose()
    assert box.get("b") is newer
    assert [box.remove("x:a"), box.remove("x:a")] == [True, False]


def test_of_many_threads_one_gets_a_name():
    box = Toolbox(guard_of())

    def register(number):
        box.register(named(f"own{number}"))
        try:
            return bool(box.register(named("shared")))
        except DefinitionError:
            return False

    assert (sum(in_threads(16, register)), len(box.tools())) == (1, 17)


def test_exports_leave_out_what_could_never_run(tmp_path):
    (tmp_path / "shop__ship.md").write_text("Send\r\nit.\r\n", "utf-16")
    (tmp_path / "look.txt").write_text(" \n")
    box = Toolbox(guard_of(rule("denylist", scope="hidden")), descriptions=tmp_path)
    for each in (ship, named("hidden"), named("look", description="Own.", access="read")):
        box.register(each)
    head = {"name": "shop__ship", "description": "Send\nit."}
    function = {"type": "function", "function": {**head, "parameters": ship.schema}}
    assert box.schemas("openai")[1:] == [function]
    assert box.schemas("anthropic")[1:] == [{**head, "input_schema": ship.schema}]
    look, _ = box.schemas("mcp")
    assert (look["description"], look["annotations"]) == ("Own.", {"readOnlyHint": True})


def test_a_fork_owns_its_tools_and_rules():
    box = Toolbox(guard_of())
    for name in ("a", "b", "c"):
        box.register(named(name))
    with box.fork({"rules": [rule("denylist", scope="a")]}, only=["a", "b"]) as fork:
        fork.register(named("own"))
        fork.register(named("b", description="Mine."), replace=True)
        assert [each["name"] for each in fork.schemas("mcp")] == ["b", "own"]
        assert (fork.remove("a"), fork.get("c"), box.get("b").description) == (False, None, "")
    assert (fork.tools(), fork.guard.check(Call("b")).verdict) == ([], "deny")
    assert [each["name"] for each in box.schemas("mcp")] == ["a", "b", "c"]


def taking(hint, *default):
    def take(value):
        return repr(value)

    take.__annotations__, take.__defaults__ = {"value": hint}, default
    return tool(take)


@dataclasses.dataclass
class Payment:
    amount: int = 500


@attrs.frozen
class Private:
    _path: str


class Terse(msgspec.Struct, omit_defaults=True, tag=True, rename="camel"):
    most_rows: int = 500


class Other(msgspec.Struct, tag=True): ...


@pytest.mark.parametrize(
    ("take", "args", "seen"),
    [
        (taking(list[Payment]), {"value": [{}]}, [{"amount": 500}]),
        (taking(Private), {"value": {"_path": ".env"}}, {"_path": ".env"}),
        (taking(Terse), {"value": {"type": "Terse"}}, {"type": "Terse", "mostRows": 500}),
        (taking(dict[int, Speed]), {"value": {"1": "fast"}}, {"1": "fast"}),
        (taking(Path, Path("out")), {}, "out"),
        (tool(lambda value=500: 1, name="take", schema={"properties": {"value": {}}}), {}, 500),
    ],
)
def test_rules_see_all_that_the_handler_gets(take, args, seen):
    box = Toolbox(guard_of())
    box.register(take)
    events = watch(box.guard)
    assert asyncio.run(Executor(box).execute(Request("take", args))).error is None
    assert thaw(events[0].call.args) == {"value": seen}


@pytest.mark.parametrize("args", ['{"value": 1e999}', {"value": float("nan")}])
def test_a_number_must_be_finite(args):
    assert "value: a number is too large, or is NaN" in call(taking(float | None, 1), args).text


def test_the_model_cannot_see_or_set_what_the_host_has_bound():
    def query(text: str, token: str, invocation: Annotated[Invocation, "Ours."]):
        """Look something up, in a sentence
        that wraps."""
        return [token, invocation.call.session]

    bound = tool(functools.partial(query, token="ours"), name="query")
    assert list(bound.schema["properties"]) == ["text"]
    assert bound.description == "Look something up, in a sentence\nthat wraps."
    assert call(bound, {"text": "a"}).data == ["ours", "s"]
    assert call(bound, {"text": "a", "token": "theirs"}).error.details["fields"] == ["token"]


def test_strict_schemas_hold_only_what_the_provider_takes():
    def exported(a_tool, form):
        box = Toolbox(guard_of())
        box.register(a_tool)
        [schema] = box.schemas(form, strict=True)
        return schema.get("function", schema)

    counted = taking(Annotated[int, msgspec.Meta(ge=1)])
    properties = exported(counted, "anthropic")["input_schema"]["properties"]
    assert properties == {"value": {"type": "integer", "description": "(minimum: 1)"}}
    assert call(counted, {"value": 0}).error.code == "invalid_arguments"
    assert "$defs" not in str(taking(Terse | Other).schema)
    assert exported(taking(Folder), "openai")["strict"]
    assert "strict" not in exported(taking(Folder), "anthropic")
    for field in (True, {"type": "string", "not": {"const": "a"}}):
        schema = {"properties": {"a": field}, "additionalProperties": False}
        assert "strict" not in exported(tool(takes_anything, schema=schema), "openai")
