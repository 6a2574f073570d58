"""Loading `scope`, `matcher` and `unless`."""

import contextlib
import functools
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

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
from toolveto._policy.settings import converter, items_of, load_path, load_scope, structure

SELECTOR_KEYS = ("scope", "matcher", "unless")

_ORIGINS: dict[str, Any] = {"param_path": "args", "call_path": "call", "result_path": "result"}
_TEST_KEYS = (*_ORIGINS, "op", "value", "value_from")
_KEYS_OF_ANY_TEST = (*_TEST_KEYS, "any")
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
    try:
        if "scope" in table:
            scope = load_scope(table["scope"])
        elif needs_scope:
            raise ValueError('is missing. Name the tools, or use scope = "*" for all.')
        if not scope.patterns:
            raise ValueError('is empty, so it matches no tool. Name a tool, or use "*".')
    except Exception as error:
        problems.note(error, "scope")
    matcher = _load_tests(table, "matcher", problems, reads_results) if "matcher" in table else ()
    unless = _load_tests(table, "unless", problems, reads_results) if "unless" in table else ()
    if problems.found:
        raise problems
    for test in matcher + unless:
        if test.branches:
            return Branching(scope, matcher, unless)
    return Selector(scope, matcher, unless)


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
    written = table[key]
    if not written:
        problems.add("is empty. Give it a test, or remove it.", key)
        return ()
    if not isinstance(written, (list, tuple)):
        try:
            test, table[key] = _load_test(written, reads_results)
        except Exception as error:
            problems.note(error, key)
            return ()
        return (test,)
    tests, table[key] = [], []
    for position, each in enumerate(written):
        with problems.at(key, position):
            test, respelt = _load_test(each, reads_results)
            tests.append(test)
            table[key].append(respelt)
    return tuple(tests)


class _OpKeys(NamedTuple):
    """The keys of a test with some op."""

    own: Names
    every: Names
    known: frozenset[str]


@functools.lru_cache(maxsize=256)
def _keys_of(op_class: type | None) -> _OpKeys:
    own = setting_names(op_class) if op_class else ()
    return _OpKeys(own, _TEST_KEYS + own, frozenset(_TEST_KEYS + own))


def _load_test(written: object, reads_results: bool) -> tuple[Test, dict[str, Any]]:
    problems = Problems()
    table = respell(written, _KEYS_OF_ANY_TEST, problems)
    if "any" in table and "op" not in table:
        return _load_any(table, reads_results)
    op_class = None
    try:
        if not isinstance(table.get("op"), str):
            raise TypeError(f"a test needs an op. Use one of: {', '.join(catalog.ops.names())}.")
        op_class = load_class(catalog.ops, table["op"])
    except Exception as error:
        problems.note(error)
    keys = _keys_of(op_class)
    if not keys.known.issuperset(table):
        table = respell(table, keys.every, problems)
        if op_class or "op" not in table:  # An unknown op's own keys cannot be checked.
            refuse_unknown(table, keys.every, problems, op_class)
    try:
        origin, path = _load_origin_and_path(table, reads_results)
    except Exception as error:
        problems.note(error)
    if op_class:
        try:
            op, stand_in = _load_op(op_class, table, keys.own)
        except Exception as error:
            problems.note(error)
    if problems.found:
        raise problems
    splitter, keep_lists = declared(op, "splitter"), declared(op, "takes_lists", False)
    reading = shared_reading(origin, path, splitter, keep_lists)
    wording = _word(reading, table, declared(op, "verb", table["op"])) if reads_results else ""
    return Test(reading, stand_in or op, _describe(reading, table), table["op"], wording), table


def with_other_values(model: Test) -> Callable[[Mapping[str, Any]], Test] | None:
    """What builds a test whose table differs from the model's only in the text of its `value`.

    None unless that is its op's only setting. Its errors are not worded for a user.
    """
    cls: type = type(model.op)
    if model.is_unbound or model.wording or setting_names(cls) != ("value",):
        return None
    reading, value_type = model.reading, _value_type(cls)
    convert = converter.get_structure_hook(value_type)
    reads = reading.splitter, reading.keep_lists

    def build(table: Mapping[str, Any]) -> Test:
        op = cls(value=convert(table["value"], value_type))
        if (getattr(op, "splitter", None), getattr(op, "takes_lists", False)) != reads:
            raise ValueError("it reads other pieces")
        return Test(reading, op, _describe(reading, table), model.op_name)

    return build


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
    keys = _ORIGINS.keys() & table
    if len(keys) != 1:
        raise ValueError("a test reads one path. Give it either param_path or call_path.")
    (key,) = keys
    if key == "result_path" and not reads_results:
        raise ValueError("there is no result yet when this test runs. Use param_path or call_path.")
    origin = _ORIGINS[key]
    return origin, _load_path(origin, table, key)


def _load_path(origin: str, table: Mapping[str, Any], key: str) -> ValuePath:
    try:
        path = load_path(table[key])
        if origin == "call":
            _require_in_call(path)
    except Exception as error:
        raise Problems.of(error, key) from None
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
    path = load_path(value)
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
    if type(value) is str or not any(map(names_a_variable, written)):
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
    return f"{reading.path.text} {table['op']} {_clip(value)}".rstrip()


def _word(reading: Reading, table: Mapping[str, Any], verb: str) -> str:
    """A test for a model to read, as in `amount is over 100`."""
    values = " or ".join(map(_to_json, items(table.get("value", ()))))
    return f"{reading.path} {verb} {_clip(values or table.get('value_from', ''))}".rstrip()


def _clip(value: str) -> str:
    return value if len(value) <= _LONGEST_VALUE_SHOWN else value[:_LONGEST_VALUE_SHOWN] + "…"
