"""JSON Schemas: checking arguments against one, and the form that strict providers accept."""

import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import jsonschema_rs

from toolveto_tools._values import DefinitionError, Failure

_MOST_FAULTS = 5
_LONGEST_FAULT = 200

Schema = dict[str, Any]

_DEFINITIONS = "#/$defs/"
_TABLES_OF_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_LISTS_OF_SCHEMAS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SINGLE_SCHEMAS = ("items", "additionalProperties", "propertyNames")
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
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


class Validator:
    """A compiled JSON Schema, which fetches nothing."""

    def __init__(self, schema: Schema) -> None:
        try:
            # Without a retriever of its own, it would fetch whatever a `$ref` names.
            self._compiled = jsonschema_rs.validator_for(schema, retriever=_refuse_to_fetch)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            cause = str(error).partition("\n")[0]
            raise DefinitionError(f"its schema is not valid ({cause}). Correct it.") from None

    def check(self, args: dict[str, Any]) -> None:
        """Raise Failure unless the arguments fit. A null where none is allowed is removed first."""
        try:
            if self._compiled.is_valid(args):
                return
            for error in self._faults(args):
                if error.instance is None and error.instance_path:
                    _remove(args, error.instance_path)
            faults = [_describe(e) for e in itertools.islice(self._faults(args), _MOST_FAULTS)]
        except ValueError as error:
            raise invalid(f"they are not JSON values ({error})") from None
        if faults:
            raise invalid("; ".join(text for _, text in faults), [field for field, _ in faults])

    def _faults(self, args: dict[str, Any]) -> Iterator[jsonschema_rs.ValidationError]:
        return (leaf for error in list(self._compiled.iter_errors(args)) for leaf in _leaves(error))


def invalid(cause: str, fields: list[str] | None = None) -> Failure:
    message, fix = f"The arguments are wrong: {cause}.", "Correct them, and call the tool again."
    return Failure(
        "invalid_arguments", message, fix, details={"fields": fields or [], "cause": cause}
    )


def _leaves(error: jsonschema_rs.ValidationError) -> Iterator[jsonschema_rs.ValidationError]:
    """The faults to report: for a union, those of the only branch of the right type, if any."""
    depth = len(error.instance_path)
    branches = [
        branch
        for branch in getattr(error.kind, "context", None) or ()
        if not any(len(e.instance_path) == depth and e.schema_path[-1:] == ["type"] for e in branch)
    ]
    if len(branches) == 1 and branches[0]:
        yield from (leaf for each in branches[0] for leaf in _leaves(each))
    else:
        yield error


def _describe(error: jsonschema_rs.ValidationError) -> tuple[str, str]:
    path = list(error.instance_path)
    if isinstance(missing := getattr(error.kind, "property", None), str):
        path, text = [*path, missing], "it is required"
    elif extra := getattr(error.kind, "unexpected", None):
        path, text = [*path, extra[0]], "there is no such argument"
    elif len(text := error.message) > _LONGEST_FAULT:  # The value comes first, and the cause last.
        text = f"{text[: _LONGEST_FAULT // 4]}…{text[-_LONGEST_FAULT // 2 :]}"
    field = ".".join(map(str, path))[:_LONGEST_FAULT]
    return field, f"{field}: {text}" if field else text


def _remove(value: Any, path: list[str | int]) -> None:
    for step in path[:-1]:
        value = value[step]
    if isinstance(value, dict):
        value.pop(path[-1], None)


def _refuse_to_fetch(uri: str) -> NoReturn:
    raise ValueError("a tool's schema must be whole, with no reference to another document")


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
