"""The paths that rules read in a call's arguments, and whether a JSON Schema has them."""

from collections.abc import Iterable, Sequence
from typing import Any


def argument_paths(readings: Iterable[Any], of_call: str = "call") -> list[tuple[str, ...]]:
    """The paths in a call's arguments that these tests' readings lead to."""
    paths = []
    for reading in readings:
        steps = reading.path.steps
        if reading.origin == "args":
            paths.append(steps)
        elif reading.origin == of_call and steps[0] == "args" and steps[1:]:
            paths.append(steps[1:])
    return paths


def may_have(schema: Any, steps: Sequence[str]) -> bool:
    """Whether a value may have this path. False only if its schema rules that out."""
    return _may_have(schema, schema, tuple(steps), set())


def _may_have(root: Any, schema: Any, steps: tuple[str, ...], seen: set[tuple[int, int]]) -> bool:
    if not steps or steps[0] == "**" or not isinstance(schema, dict):
        return schema is not False
    if (id(schema), len(steps)) in seen:
        return False
    seen.add((id(schema), len(steps)))
    parts = [_follow(root, schema["$ref"])] if "$ref" in schema else []
    for key in ("anyOf", "oneOf", "allOf"):
        parts += _as_list(schema.get(key, []))
    parts += [schema[key] for key in ("then", "else") if key in schema]
    if any(_may_have(root, part, steps, seen) for part in parts):
        return True
    if parts and not schema.keys() & {"properties", "items", "additionalProperties"}:
        return False
    return any(_may_have(root, each, steps[1:], seen) for each in _inside(schema, steps[0]))


def _follow(root: Any, reference: object) -> Any:
    """What a local reference points to. Any other could be anything."""
    head, *steps = str(reference).split("/")
    found = root if head == "#" else None
    for step in steps:
        found = found.get(step) if isinstance(found, dict) else None
    return found


def _inside(schema: dict[str, Any], step: str) -> list[Any]:
    """The schemas of what one step finds. True stands for anything."""
    types = _as_list(schema.get("type", []))
    properties = schema.get("properties")
    is_open = schema.keys() & {"patternProperties", "dependentSchemas", "unevaluatedProperties"}
    # Text may hold JSON, and a path goes on into it.
    if is_open or "string" in types or not (types or properties is not None or "items" in schema):
        return [True]
    found = []
    if ("array" in types or "items" in schema) and (step == "*" or step.isdecimal()):
        found += _as_list(schema.get("items", True)) + _as_list(schema.get("prefixItems", []))
    if isinstance(properties, dict):
        found += [each for name, each in properties.items() if step in (name, "*")]
        if step not in properties:
            found.append(schema.get("additionalProperties", False))
    elif "object" in types:
        found.append(schema.get("additionalProperties", True))
    return found


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
