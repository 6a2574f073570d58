"""Loading `scope`, `matcher` and `unless`."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

import attrs

from toolveto._kernel import catalog
from toolveto._kernel.errors import did_you_mean
from toolveto._matching import ops as _kernel_ops  # noqa: F401 (importing registers them)
from toolveto._matching.alternatives import Branching, any_of
from toolveto._matching.groups import Test, ValueFrom
from toolveto._matching.paths import ValuePath, items
from toolveto._matching.selector import Selector
from toolveto._matching.subject import (
    CALL_FIELDS,
    EVERY_TOOL,
    SURROUNDINGS,
    CallPath,
    Reading,
    Scope,
    shared_reading,
)
from toolveto._policy.checking import (
    Names,
    Problems,
    declared,
    refuse_unknown,
    respell,
    setting_names,
)
from toolveto._policy.contracts import load_class
from toolveto._policy.environment import names_a_variable, note_surrounding, reads_environment
from toolveto._policy.settings import converter, items_of, structure

SELECTOR_KEYS = ("scope", "matcher", "unless")

_ORIGINS: dict[str, Any] = {"param_path": "args", "call_path": "call", "result_path": "result"}
_TEST_KEYS = (*_ORIGINS, "op", "value", "value_from")
_THIS_CALL = "this_call."
_LONGEST_VALUE_SHOWN = 100
_MATCHES_NOTHING = "its value would match nothing. Give it one, or remove the key."
_to_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


def load_selector(
    table: dict[str, Any], *, needs_scope: bool = True, reads_results: bool = False
) -> Selector:
    """Build a selector from a respelt table, and respell its tests in place."""
    problems = Problems()
    scope = EVERY_TOOL
    with problems.at("scope"):
        if "scope" in table:
            scope = structure(table["scope"], Scope)
        elif needs_scope:
            raise ValueError('is missing. Name the tools, or use scope = "*" for all.')
        if not scope:
            raise ValueError('is empty, so it matches no tool. Name a tool, or use "*".')
    matcher = _load_tests(table, "matcher", problems, reads_results)
    unless = _load_tests(table, "unless", problems, reads_results)
    problems.raise_if_any()
    is_branching = any(test.branches for test in (*matcher, *unless))
    return (Branching if is_branching else Selector)(scope, matcher, unless)


def selector(settings: Mapping[str, Any]) -> Selector:
    """Build a selector as a policy would spell it. Raises ValueError if it is wrong."""
    problems = Problems()
    table = respell(settings, SELECTOR_KEYS, problems)
    refuse_unknown(table, SELECTOR_KEYS, problems)
    with problems.at():
        built = load_selector(table, reads_results=True)
    problems.raise_if_any()
    if built.is_conditional and not reads_environment(table):
        return attrs.evolve(built, table=table)
    return built


@converter.register_structure_hook
def _selector_field(value: Any, _cls: type) -> Selector:
    table = {"scope": value} if isinstance(value, str) else value
    return value if isinstance(value, Selector) else selector(table)


def _load_tests(
    table: dict[Any, Any], key: str | int, problems: Problems, reads_results: bool
) -> tuple[Test, ...]:
    if key not in table:
        return ()
    written = table[key]
    if not written:
        problems.add("is empty. Give it a test, or remove it.", key)
        return ()
    is_list = isinstance(written, (list, tuple))
    tests, tables = [], []
    for position, each in enumerate(written if is_list else [written]):
        with problems.at(key, position) if is_list else problems.at(key):
            test, respelt = _load_test(each, reads_results)
            tests.append(test)
            tables.append(respelt)
    table[key] = tables[0] if tables and not is_list else tables
    return tuple(tests)


def _load_test(written: object, reads_results: bool) -> tuple[Test, dict[str, Any]]:
    problems = Problems()
    table = respell(written, (*_TEST_KEYS, "any"), problems)
    if "any" in table and "op" not in table:
        return _load_any(table, reads_results)
    op_class = None
    with problems.at():
        if not isinstance(table.get("op"), str):
            raise TypeError(f"a test needs an op. Use one of: {', '.join(catalog.ops.names())}.")
        op_class = load_class(catalog.ops, table["op"])
    op_keys = setting_names(op_class) if op_class else ()
    table = respell(table, _TEST_KEYS + op_keys, problems)
    if op_class or "op" not in table:  # An unknown op's own keys cannot be checked.
        refuse_unknown(table, _TEST_KEYS + op_keys, problems, op_class)
    with problems.at():
        origin, path = _load_origin_and_path(table, reads_results)
    if op_class:
        with problems.at():
            op, stand_in = _load_op(op_class, table, op_keys)
    problems.raise_if_any()
    splitter, keep_lists = declared(op, "splitter"), declared(op, "takes_lists", False)
    reading = shared_reading(origin, path, splitter, keep_lists)
    wording = _word(reading, table, declared(op, "verb", table["op"])) if reads_results else ""
    return Test(reading, stand_in or op, _describe(reading, table), table["op"], wording), table


def _load_any(table: dict[str, Any], reads_results: bool) -> tuple[Test, dict[str, Any]]:
    """`{ any = [...] }`, each of whose entries is a test, or a list of tests that must all hold."""
    problems = Problems()
    refuse_unknown(table, ("any",), problems)
    choices, branches = table["any"], []
    if not (isinstance(choices, (list, tuple)) and choices):
        problems.add("must be a list of tests, with at least one.", "any")
        raise problems
    respelt = dict(enumerate(choices))
    for position in range(len(choices)):
        with problems.at("any"):
            found = Problems()
            branches.append(_load_tests(respelt, position, found, reads_results))
            found.raise_if_any()
    problems.raise_if_any()
    return any_of(branches), {"any": list(respelt.values())}


def _load_origin_and_path(table: Mapping[str, Any], reads_results: bool) -> tuple[Any, ValuePath]:
    keys = [key for key in _ORIGINS if key in table]
    if len(keys) != 1:
        raise ValueError("a test reads one path. Give it either param_path or call_path.")
    if keys == ["result_path"] and not reads_results:
        raise ValueError("there is no result yet when this test runs. Use param_path or call_path.")
    origin = _ORIGINS[keys[0]]
    return origin, _load_path(origin, table, keys[0])


def _load_path(origin: str, table: Mapping[str, Any], key: str) -> ValuePath:
    problems = Problems()
    with problems.at(key):
        path: ValuePath = structure(table[key], ValuePath)
        if origin == "call":
            _require_in_call(path)
    problems.raise_if_any()
    return path


def _require_in_call(path: ValuePath) -> None:
    (head, *deeper), known = path.steps, (*CALL_FIELDS, *SURROUNDINGS)
    if head not in known:
        raise ValueError(
            f"a call has no {head!r}. {did_you_mean(head, known)}"
            f"Start with one of: {', '.join(known)}."
        )
    if deeper and head not in ("args", "context", "aliases"):
        raise ValueError(f"a call's {head} is text. Keep further details in context.")
    if head in SURROUNDINGS:
        note_surrounding(head)


@converter.register_structure_hook
def _call_path_field(value: Any, _cls: type) -> CallPath:
    if isinstance(value, CallPath):
        return value
    path: ValuePath = structure(value, ValuePath)
    _require_in_call(path)
    return CallPath(path)


def call_path(text: str) -> CallPath:
    """Build a CallPath as a policy would spell it. Raises ValueError if it is wrong."""
    return structure(text, CallPath)


def _load_source(table: Mapping[str, Any]) -> Reading:
    """Where a test's `value_from` reads."""
    written = table["value_from"]
    if isinstance(written, str) and written.startswith(_THIS_CALL):
        rest = {"value_from": written.removeprefix(_THIS_CALL)}
        return Reading("this_call", _load_path("call", rest, "value_from"))
    return Reading("call", _load_path("call", table, "value_from"))


def _load_op(cls: type, table: Mapping[str, Any], op_keys: Names) -> tuple[Any, ValueFrom | None]:
    settings = {key: table[key] for key in op_keys if key in table}
    if "value" in table and (table["value"] in ([], (), None) or "value" not in op_keys):
        raise ValueError(_MATCHES_NOTHING)
    if "value_from" not in table:
        return _build_op(cls, settings), None
    if "value" in table:
        raise ValueError("has both value and value_from. Keep one.")
    blank: Any = structure({**settings, "value": []}, cls)
    others = {key: getattr(blank, key) for key in settings}
    value_type = _value_type(cls)
    return blank, ValueFrom(
        _load_source(table),
        lambda values: cls(value=structure(values, value_type), **others),
    )


def _value_type(cls: type) -> Any:
    return attrs.fields_dict(attrs.resolve_types(cls))["value"].type


def _build_op(cls: type, settings: Mapping[str, Any]) -> Any:
    value = settings.get("value")
    written = value if isinstance(value, (list, tuple)) else [value]
    if not any(map(names_a_variable, written)):
        return structure(settings, cls)
    whole = []
    with contextlib.suppress(ValueError):  # Building the op reports it, with its place.
        whole = [i for each in written for i in items_of(each, _value_type(cls), keep_whole=True)]
    # `Smith, Pat` may be one value or two, so it matches as either, if the op can take it as one.
    if len(whole) > 1:
        with contextlib.suppress(ValueError):
            return structure({**settings, "value": whole}, cls)
    op: Any = structure(settings, cls)
    if not whole:
        raise ValueError(_MATCHES_NOTHING)
    return op


def _describe(reading: Reading, table: Mapping[str, Any]) -> str:
    value = table.get("value_from", "")
    if "value" in table:
        value = _to_json(table["value"])
    return f"{reading.path} {table['op']} {_clip(value)}".rstrip()


def _word(reading: Reading, table: Mapping[str, Any], verb: str) -> str:
    """A test for a model to read, as in `amount is over 100`."""
    values = " or ".join(map(_to_json, items(table.get("value", ()))))
    return f"{reading.path} {verb} {_clip(values or table.get('value_from', ''))}".rstrip()


def _clip(value: str) -> str:
    return value[:_LONGEST_VALUE_SHOWN] + "…" * (len(value) > _LONGEST_VALUE_SHOWN)
