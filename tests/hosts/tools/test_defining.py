import asyncio
import dataclasses
import enum
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import attrs
import jsonschema
import pytest

from support import guard_of, in_threads, rule
from toolveto import Call
from toolveto_tools import DefinitionError, Executor, Request, Toolbox, tool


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
def streams():
    yield 1


@pytest.mark.parametrize(
    ("handler", "options", "complaint"),
    [
        (takes_a_function, {}, "the type of then is not supported"),
        (takes_anything, {}, "cannot be given by name"),
        (has_no_type, {}, "amount has no type"),
        (streams, {}, "generator"),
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
