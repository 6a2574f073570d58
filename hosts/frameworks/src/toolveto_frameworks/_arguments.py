"""Rules must judge what the tool will get, where a framework validates after the hook."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

Schema = Mapping[str, Any]

# What pydantic takes for a boolean. Rules read numbers in text by themselves.
_BOOLEANS = {
    **dict.fromkeys(["1", "1.0", "on", "t", "true", "y", "yes"], True),
    **dict.fromkeys(["0", "0.0", "off", "f", "false", "n", "no"], False),
}
_CONTAINERS: dict[type, str] = {dict: "object", list: "array"}


def as_the_tool_gets(args: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """The arguments with the schema's defaults, and with "yes" as true, at every depth."""
    seen: dict[str, Any] = _complete(args, schema, schema)
    return seen


def to_send(admitted: dict[str, Any], given: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """The admitted arguments, without the defaults that the tool fills in itself."""
    sent: dict[str, Any] = _without_defaults(admitted, given, as_the_tool_gets(given, schema))
    return sent


def _complete(value: Any, schema: object, root: Schema) -> Any:
    choices = [each for each in _choices(schema, root) if each.get("type") != "null"]
    if container := _CONTAINERS.get(type(value)):
        choices = [each for each in choices if each.get("type") == container]
    if len(choices) != 1:  # Only the tool can say which member of a union it takes.
        return value
    [chosen] = choices
    if isinstance(value, list):
        return [_complete(each, chosen.get("items"), root) for each in value]
    if isinstance(value, dict):
        properties, rest = chosen.get("properties") or {}, chosen.get("additionalProperties")
        return _defaults(properties) | {
            name: _complete(each, properties.get(name, rest), root) for name, each in value.items()
        }
    is_boolean = chosen.get("type") == "boolean"
    return _BOOLEANS.get(str(value).lower(), value) if is_boolean else value


def _choices(schema: object, root: Schema, followed: tuple[str, ...] = ()) -> Iterator[Schema]:
    """The schemas, each of one type, that a value may fit."""
    if not isinstance(schema, Mapping):
        return
    if reference := schema.get("$ref"):
        if reference not in followed:
            yield from _choices(_look_up(reference, root), root, (*followed, reference))
    elif "properties" in schema:
        yield {**schema, "type": "object"}
    elif members := schema.get("anyOf") or schema.get("oneOf"):
        for member in members:
            yield from _choices(member, root, followed)
    elif isinstance(kinds := schema.get("type"), list):
        yield from ({**schema, "type": kind} for kind in kinds)
    else:
        yield schema


def _look_up(reference: str, root: Schema) -> object:
    found: object = root if reference.startswith("#") else None
    for step in reference.split("/")[1:]:
        found = found.get(step) if isinstance(found, Mapping) else None
    return found


def _defaults(properties: Schema) -> dict[str, Any]:
    return {
        name: schema["default"]
        for name, schema in properties.items()
        if isinstance(schema, Mapping) and schema.get("default") is not None
    }


def _without_defaults(admitted: Any, given: Any, seen: Any) -> Any:
    if isinstance(admitted, dict) and isinstance(given, dict):
        return {
            name: _without_defaults(value, given.get(name), seen.get(name))
            for name, value in admitted.items()
            if name in given or name not in seen or seen[name] != value
        }
    if isinstance(admitted, list) and isinstance(given, list) and len(admitted) == len(given):
        return list(map(_without_defaults, admitted, given, seen))
    return admitted
