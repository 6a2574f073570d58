"""The schema of the whole file, with the settings of each installed plugin."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

import attrs

from toolveto import PluginError, Policy, PolicyError, catalog
from toolveto_common.resolution import PACK_PREFIX
from toolveto_workbench._schema.settings import (
    CALL_PATH,
    LOOKAHEAD_PATH,
    Schema,
    Types,
    described,
    description_of_class,
    description_of_key,
    one_or_many,
    or_value,
    ref,
    table,
)
from toolveto_workbench._testing.cases import Case

Report = Callable[[str], None]

_of = Types().of_type

_in_rule = Types(reads_values=True).of_type

_TEXT = _of(str)
_LABEL = {"type": "string", "pattern": r"\S", "maxLength": 199}
_POSITIVE = {"exclusiveMinimum": 0}
_OnOpaque = Literal["ask", "deny", "ignore"]


@attrs.frozen
class Plugin:
    """One installed plugin and the schema of its settings."""

    name: str
    description: str
    properties: Schema
    required: list[str]


def _installed(group: catalog.Catalog, report: Report) -> list[Plugin]:
    """The plugins that work. Each of the others is reported."""
    found = []
    for name in group.names():
        try:
            found.append(_describe(group, name))
        except PluginError as error:
            report(str(error))
        except Exception as error:
            report(f"the {group.noun} {name!r} is broken: {type(error).__name__}: {error}")
    return found


def _packs(report: Report) -> Iterator[str]:
    for name in catalog.packs.names():
        try:
            Path(catalog.packs.load(name)).stat()
        except (PluginError, OSError, TypeError) as error:
            report(f"the pack {name!r} cannot be read: {error}")
        else:
            yield PACK_PREFIX + name


def _refuses(key: str, **rule: Any) -> bool:
    """Whether the loader finds fault with this key of a rule, or with the lack of it."""
    try:
        Policy.from_dict({"rules": [rule]})
    except PolicyError as error:
        return any(fault.message.startswith(key) for fault in error.faults)
    return False


def _describe(group: catalog.Catalog, name: str) -> Plugin:
    cls = group.load(name)
    if group is catalog.kinds:
        catalog.hooks_of(name)  # This raises for a kind that no policy could use.
    if group is catalog.ops and not hasattr(cls, "matches"):
        raise PluginError(f"the op {name!r} is broken: it has no matches method.")
    settings = Types(reads_values=group in (catalog.kinds, catalog.ops)).of_class(cls)
    json.dumps(settings)  # A Literal may hold what JSON cannot.
    required = settings.get("required", [])
    return Plugin(name, description_of_class(cls), settings["properties"], required)


def policy_schema(report: Report) -> Schema:
    """A draft 7 schema. A plugin that is broken is reported and left out."""
    kinds = _installed(catalog.kinds, report)
    ops = _installed(catalog.ops, report)
    packs = list(_packs(report))
    file = {"type": "string", "not": {"pattern": "^toolveto:"}}
    files = [*({"const": pack} for pack in packs), file, ref("env")]
    sources = _installed(catalog.sources, report)
    case = Types(reads_env=False).of_class(Case)
    properties = _keys(
        "policy",
        {"version": 1, "default": "allow", "on_opaque": "ask"}
        | {"max_stop_vetoes": 3, "hook_timeout_seconds": 10},
        version={"enum": [1]},
        name=_LABEL,
        revision=_LABEL,
        plugins=one_or_many(_TEXT),
        default=_of(Literal["allow", "ask", "deny"]),
        on_opaque=_of(_OnOpaque),
        extends=one_or_many(
            {"anyOf": [*files, *([_by_url("source", sources)] if sources else [])]}
        ),
        include=one_or_many({"anyOf": files}),
        disable=one_or_many(_TEXT),
        max_stop_vetoes=_of(int, _POSITIVE),
        hook_timeout_seconds=_of(float, _POSITIVE),
        state=_by_url("state", _installed(catalog.stores, report)),
        approvals=_approvals(_installed(catalog.approvers, report)),
        values={"type": "object"},
        exceptions={"type": "array", "items": _exception()},
        rules={"type": "array", "items": _rule(kinds)},
        floor=one_or_many(table(_selecting("test"), "scope"), minItems=1),
        tests={"type": "array", "items": case},
    )
    env = table(_keys("env", env={"type": "string"}, default={}), "env")
    tool = {"type": "string", "pattern": r"^[^\s|,]([^|,]*[^\s|,])?$"}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "toolveto policy",
        **table(properties),
        "definitions": {
            "env": env,
            "value": table(_keys("value", ref={"type": "string"}), "ref"),
            "tool": {"anyOf": [tool, ref("env")]},
            "selector": {"anyOf": [tool, table(_selecting("result-test"), "scope")]},
            "test": _test("test", ops, CALL_PATH, "param_path", "call_path"),
            "result-test": _test(
                "result-test", ops, LOOKAHEAD_PATH, "param_path", "call_path", "result_path"
            ),
        },
    }


def _keys(section: str, defaults: Schema | None = None, /, **schemas: Schema) -> Schema:
    return {
        key: described(schema, description_of_key(section, key), (defaults or {}).get(key))
        for key, schema in schemas.items()
    }


def _selecting(test: str) -> Schema:
    tools, tests = (one_or_many(or_value(ref(each)), minItems=1) for each in ("tool", test))
    return _keys("rule", scope=tools, matcher=tests, unless=tests)


def _exception() -> Schema:
    selecting, text = _selecting("test"), or_value({"type": "string"})
    # JSON has no dates, so validators differ in what they make of TOML's.
    until = {"not": {"type": ["number", "boolean", "array"]}}
    keys = _keys("exception", rule=text, reason=text, until=until)
    keys |= _keys("exception", scope=selecting["scope"], matcher=selecting["matcher"])
    narrowing = [{"required": [key]} for key in ("scope", "matcher", "until")]
    return table(keys, "rule", "reason") | {"anyOf": narrowing}


def _rule(kinds: list[Plugin]) -> Schema:
    custom = {"const": "custom", "description": description_of_key("rule", "custom")}
    common = _selecting("result-test") | _keys(
        "rule",
        {"mode": "enforce"},
        kind={"anyOf": [*_names(kinds), custom]},
        id={"type": "string"},
        reason=_in_rule(str),
        mode=_in_rule(Literal["enforce", "shadow"]),
        on_opaque=_in_rule(_OnOpaque),
    )
    on_error = _keys("rule", on_error=_in_rule(Literal["deny", "continue"]))
    cases: list[tuple[Schema, Schema]] = []
    for kind in kinds:
        own = kind.properties | (on_error if "observe" in catalog.hooks_of(kind.name) else {})
        required = [*kind.required, *(["scope"] if _refuses("scope", kind=kind.name) else [])]
        cases.append((_has(kind={"const": kind.name}), _only(common, own, required)))
    # A rule in the older spelling is rare, so only its name is checked.
    named = _has(**_keys("rule", name={"enum": [kind.name for kind in kinds]}))
    cases.append((_has(kind={"const": "custom"}), named))
    of_result = {"result_path": "a", "op": "exists"}
    readers = [k.name for k in kinds if not _refuses("matcher", kind=k.name, matcher=of_result)]
    of_call = {key: _selecting("test")[key] for key in ("matcher", "unless")}
    is_reader = {"anyOf": [_has(**{key: {"enum": readers}}) for key in ("kind", "name")]}
    cases.append(({"not": is_reader} if readers else {}, {"properties": of_call}))
    return _by_case(common, ["kind"], cases)


def _test(name: str, ops: list[Plugin], source: Schema, *origins: str) -> Schema:
    call_path, value_from = (
        or_value({"anyOf": [each, ref("env")]}) for each in (CALL_PATH, source)
    )
    paths = {key: call_path if key == "call_path" else _in_rule(str) for key in origins}
    common = _keys("test", **paths, op=or_value({"anyOf": _names(ops)}), value_from=value_from)
    common |= _keys("test", value={"not": {"const": []}})
    cases = []
    for op in ops:
        case = _only(common, op.properties, [key for key in op.required if key != "value"])
        if "value" in op.required:
            case["oneOf"] = [{"required": ["value"]}, {"required": ["value_from"]}]
        cases.append((_has(op={"const": op.name}), case))
    choice = one_or_many(or_value(ref(name)), minItems=1)
    choices = _keys("test", any=or_value({"type": "array", "items": choice, "minItems": 1}))
    cases.append(({"required": ["any"]}, _only(choices, {}, [])))
    forms = [*({"required": [key, "op"]} for key in origins), {"required": ["any"]}]
    return _by_case(common | choices, [], cases) | {"oneOf": forms}


def _by_url(section: str, plugins: list[Plugin]) -> Schema:
    """A table whose `url` picks a store or a source by its scheme."""
    urls = {each.name: f"^{_literally(each.name)}([+:]|$)" for each in plugins}
    known = {"type": "string", "pattern": "|".join(urls.values())}
    known_url: Schema = known | {"examples": [f"{name}://" for name in urls]}
    common = _keys(section, url={"anyOf": [known_url, ref("env")]})
    cases = [
        (
            _has(url={"type": "string", "pattern": urls[each.name]}),
            _only(common, each.properties | {"url": {}}, each.required),
        )
        for each in plugins
    ]
    return _by_case(common, ["url"], cases)


def _approvals(approvers: list[Plugin]) -> Schema:
    common = _keys(
        "approvals",
        via={"anyOf": [*_names(approvers), ref("env")]},
        timeout_seconds=_of(float, _POSITIVE),
    )
    cases = [
        (_has(via={"const": each.name}), _only(common, each.properties, each.required))
        for each in approvers
    ]
    return _by_case(common, [], [*cases, ({"not": {"required": ["via"]}}, _only(common, {}, []))])


def _by_case(common: Schema, required: list[str], cases: list[tuple[Schema, Schema]]) -> Schema:
    """A table in which one key picks the plugin, and the plugin has further keys.

    `if` gives validators a precise error. Taplo completes only from `anyOf`, so the keys stand
    there as well, beside a choice that always passes.
    """
    offers = [
        {"properties": {k: v for k, v in case["properties"].items() if v and k not in common}}
        for _, case in cases
    ]
    return {
        "type": "object",
        "properties": common,
        "required": required,
        "allOf": [{"if": condition, "then": case} for condition, case in cases],
        "anyOf": [{}, *(offer for offer in offers if offer["properties"])],
    }


def _only(common: Iterable[str], own: Schema, required: list[str]) -> Schema:
    return table({key: {} for key in common} | own, *required)


def _has(**keys: Any) -> Schema:
    return {"properties": keys, "required": list(keys)}


def _names(found: list[Plugin]) -> list[Schema]:
    return [described({"const": each.name}, each.description) for each in found]


def _literally(name: str) -> str:
    """A regex for exactly this text. Unlike `re.escape`, it suits JavaScript's regexes too."""
    return re.escape(name).replace(r"\-", "-")
