"""What a JSON Schema alone says of the arguments that a tool will get."""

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


def completed(args: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """The arguments with the schema's defaults, and with "yes" as true, at every depth."""
    seen: dict[str, Any] = _complete(args, schema, schema)
    return seen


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
