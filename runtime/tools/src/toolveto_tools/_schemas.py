"""Putting JSON Schemas into the form that strict providers accept."""

import json
from collections.abc import Callable, Iterator
from typing import Any

Schema = dict[str, Any]

_DEFINITIONS = "#/$defs/"
_TABLES_OF_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_LISTS_OF_SCHEMAS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SINGLE_SCHEMAS = ("items", "additionalProperties", "propertyNames")
_TYPES = {str: "string", int: "integer", bool: "boolean", type(None): "null"}
_LEFT_OUT = ("$defs", "title", "discriminator")

# What the strict modes of OpenAI and Anthropic both take.
_STRICT_KEYS = frozenset(
    ("type", "description", "enum", "const", "anyOf", "$ref", "$defs", "items")
) | {"properties", "required", "additionalProperties"}
# A strict mode refuses each of these limits, so a model is told in words. Validation keeps them.
_LIMITS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern", "format", "minItems", "maxItems", "uniqueItems"),
)
_NOTES = ("default", "title", "examples", "$schema", "$comment", "deprecated")


def tidied(schema: Schema) -> Schema:
    """A generated schema, with each reference written out unless it leads back to itself."""
    definitions: dict[str, Schema] = schema.get("$defs", {})
    recursive: set[str] = set()

    def tidy(node: Schema, within: tuple[str, ...] = ()) -> Schema:
        node = {key: value for key, value in node.items() if key not in _LEFT_OUT}
        if name := node.get("$ref", "").removeprefix(_DEFINITIONS):
            if name in within:
                recursive.add(name)
                return {"$ref": node["$ref"]}
            del node["$ref"]
            return tidy({**definitions[name], **node}, (*within, name))
        return _completed(_mapped(node, lambda child: tidy(child, within)))

    root = tidy(schema)
    while missing := recursive - root.get("$defs", {}).keys():
        name = min(missing)
        root.setdefault("$defs", {})[name] = tidy(definitions[name], (name,))
    return root


def with_properties(schema: Schema) -> Schema:
    """An explicit schema with `properties` on every object. What it accepts does not change."""
    node = _mapped(schema, with_properties)
    return {**node, "properties": node.get("properties", {})} if _is_object(node) else node


def strict(schema: Schema, *, takes_references: bool) -> Schema | None:
    """The schema as strict modes want it, with null for "left out". None if it cannot be so put."""
    known = _STRICT_KEYS.union(_LIMITS, _NOTES) - (set() if takes_references else {"$ref"})
    if any(_is_open(node) or node.keys() - known for node in nodes(schema)):
        return None

    def require_all(node: Schema) -> Schema:
        node = _mapped(_with_limits_in_words(node), require_all)
        if not _is_object(node):
            return node
        required, properties = node.get("required", ()), node["properties"]
        nullable = {k: v if k in required else _or_null(v) for k, v in properties.items()}
        return {**node, "properties": nullable, "required": list(properties)}

    return require_all(schema)


def _with_limits_in_words(node: Schema) -> Schema:
    kept = {key: value for key, value in node.items() if key in _STRICT_KEYS}
    if limits := ", ".join(f"{key}: {json.dumps(node[key])}" for key in _LIMITS if key in node):
        kept["description"] = f"{node.get('description', '')} ({limits})".lstrip()
    return kept


def _completed(node: Schema) -> Schema:
    if "enum" in node and "type" not in node:
        types = sorted({_TYPES[type(value)] for value in node["enum"]})
        return {"type": types[0] if len(types) == 1 else types, **node}
    if not _is_object(node):
        return node
    # A record is closed. A dict has no properties of its own, and takes any key.
    closed = {"additionalProperties": False} if "properties" in node else {}
    return {**closed, "properties": {}, **node}


def _or_null(node: Schema) -> Schema:
    null = {"type": "null"}
    if null in node.get("anyOf", ()):
        return node
    described = {"description": node["description"]} if "description" in node else {}
    return {"anyOf": [{k: v for k, v in node.items() if k not in described}, null], **described}


def _is_object(node: Schema) -> bool:
    kind = node.get("type")
    return kind == "object" or (isinstance(kind, list) and "object" in kind)


def _is_open(node: Schema) -> bool:
    if _is_object(node):
        takes_anything = any(isinstance(each, bool) for each in node["properties"].values())
        return takes_anything or node.get("additionalProperties") is not False
    if node.get("type") == "array":
        return not isinstance(node.get("items"), dict) or "prefixItems" in node
    return node.keys().isdisjoint(("type", "anyOf", "$ref"))


def _mapped(node: Schema, change: Callable[[Schema], Schema]) -> Schema:
    def each(child: Any) -> Any:
        return change(child) if isinstance(child, dict) else child

    changed = dict(node)
    for key, value in node.items():
        if key in _TABLES_OF_SCHEMAS and isinstance(value, dict):
            changed[key] = {name: each(child) for name, child in value.items()}
        elif key in _LISTS_OF_SCHEMAS and isinstance(value, list):
            changed[key] = list(map(each, value))
        elif key in _SINGLE_SCHEMAS:
            changed[key] = each(value)
    return changed


def nodes(schema: Schema) -> Iterator[Schema]:
    pending = [schema]

    def note(child: Schema) -> Schema:
        pending.append(child)
        return child

    while pending:
        yield _mapped(pending.pop(), note)
