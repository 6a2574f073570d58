"""Rules must judge what the tool will get, where a framework validates after the hook."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

# What pydantic takes for a boolean.
_BOOLEANS = {
    **dict.fromkeys(["1", "1.0", "on", "t", "true", "y", "yes"], True),
    **dict.fromkeys(["0", "0.0", "off", "f", "false", "n", "no"], False),
}


def as_the_tool_gets(args: Mapping[str, Any], properties: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments with the schema's defaults, and with "yes" as true where it wants a boolean."""
    seen = _defaults(properties) | dict(args)
    for name, value in args.items():
        if _types(properties.get(name)) - {"null"} == {"boolean"}:
            seen[name] = _BOOLEANS.get(str(value).lower(), value)
    return seen


def to_send(
    admitted: Mapping[str, Any], given: Mapping[str, Any], properties: Mapping[str, Any]
) -> dict[str, Any]:
    """The admitted arguments, without the defaults that the tool fills in itself."""
    filled = {name: value for name, value in _defaults(properties).items() if name not in given}
    return {
        name: value
        for name, value in admitted.items()
        if name not in filled or filled[name] != value
    }


def _defaults(properties: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: schema["default"]
        for name, schema in properties.items()
        if isinstance(schema, Mapping) and schema.get("default") is not None
    }


def _types(schema: object) -> set[str | None]:
    if not isinstance(schema, Mapping):
        return set()
    if "anyOf" in schema:
        return {name for choice in schema["anyOf"] for name in _types(choice)}
    names = schema.get("type")
    return set(names) if isinstance(names, list) else {names}
