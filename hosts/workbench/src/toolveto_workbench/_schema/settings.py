"""The schema of an attrs class's fields as the kernel's loader takes them, with descriptions."""

import collections.abc
import functools
import inspect
import operator
import re
import tomllib
import types
import typing
from collections.abc import Mapping
from decimal import Decimal
from importlib import resources
from pathlib import PurePath
from typing import Any, Literal

import attrs

from toolveto import CallPath, Regex, Scope, Selector, ValuePath

Schema = dict[str, Any]

_IN_A_CALL = r"((tool|session|user|agent|id|cwd|root|time|prompt)$|(args|context|aliases)\b)"
CALL_PATH: Schema = {
    "type": "string",
    "pattern": f"^{_IN_A_CALL}",
    "examples": [
        *("user", "agent", "session", "tool", "cwd", "root", "time", "prompt", "context.", "args.")
    ],
}
#: The same, or a path into the later call for which an earlier one is judged.
LOOKAHEAD_PATH: Schema = CALL_PATH | {"pattern": rf"^(this_call\.)?{_IN_A_CALL}"}

_SCALARS: dict[Any, Schema] = {
    str: {"type": "string"},
    int: {"type": "integer"},
    float: {"type": "number"},
    bool: {"type": "boolean"},
    # An exact amount may be written in quotes.
    Decimal: {"type": ["number", "string"], "pattern": r"^\s*[-+]?\.?\d"},
}
_LISTS = (list, set, frozenset, tuple, collections.abc.Sequence)
_TABLES = (dict, collections.abc.Mapping)
_BOUNDS: dict[object, str] = {
    operator.gt: "exclusiveMinimum",
    operator.ge: "minimum",
    operator.lt: "exclusiveMaximum",
    operator.le: "maximum",
}

_COMMENTED_FIELD = re.compile(r"((?:^[ \t]*#:.*\n)+)[ \t]*(\w+)[ \t]*:", re.MULTILINE)


def ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def or_value(schema: Schema) -> Schema:
    """A schema that also takes `{ ref = "name" }`, which stands for an entry of `[values]`."""
    choices = schema["anyOf"] if schema.keys() == {"anyOf"} else [schema]
    return schema if not schema or ref("value") in choices else {"anyOf": [*choices, ref("value")]}


def one_or_many(item: Schema, **of_the_list: Any) -> Schema:
    return {"anyOf": [item, {"type": "array", "items": item, **of_the_list}]}


def table(properties: Mapping[str, Any], *required: str) -> Schema:
    """A table with no other keys."""
    found = {"type": "object", "properties": dict(properties), "additionalProperties": False}
    return found | {"required": list(required)} if required else found


def described(schema: Schema, description: str, default: Any = None) -> Schema:
    # Draft 7 ignores whatever stands beside a reference.
    found: Schema = {"anyOf": [schema]} if "$ref" in schema else dict(schema)
    if description:
        found["description"] = description
    return found if default is None else found | {"default": default}


@attrs.frozen
class Types:
    """A converter from annotations to schemas."""

    #: Whether a value may be `{ env = "NAME" }`.
    reads_env: bool = True
    #: Whether a value may be `{ ref = "name" }`.
    reads_values: bool = False
    #: The classes being described, since one may contain itself.
    within: tuple[type, ...] = ()

    def of_class(self, cls: type) -> Schema:
        if cls in self.within:
            return {"type": "object"}
        inner = attrs.evolve(self, within=(*self.within, cls))
        fields = [field for field in attrs.fields(attrs.resolve_types(cls)) if field.init]
        properties = {
            field.alias: described(
                inner.of_type(field.type, _bounds(field.validator)),
                _description_of_field(cls, field),
                _default(field),
            )
            for field in fields
        }
        return table(properties, *(f.alias for f in fields if f.default is attrs.NOTHING))

    def of_type(self, wanted: Any, bounds: Schema | None = None) -> Schema:
        schema = self._written_out(wanted, bounds)
        return or_value(schema) if self.reads_values else schema

    def _written_out(self, wanted: Any, bounds: Schema | None) -> Schema:
        origin, parts = typing.get_origin(wanted) or wanted, typing.get_args(wanted)
        if origin is typing.Annotated:
            return self.of_type(parts[0], bounds)
        if origin in (typing.Union, types.UnionType):
            return {"anyOf": [self._written_out(part, bounds) for part in parts]}
        if origin is Literal:
            return self._or_env({"enum": list(parts)})
        if origin is tuple and parts[1:] not in ((), (...,)):
            items = [self.of_type(part) for part in parts]
            return {"type": "array", "items": items, "minItems": len(parts), "maxItems": len(parts)}
        if origin in _LISTS:
            return one_or_many(self.of_type(parts[0] if parts else Any))
        if origin in _TABLES:
            values = self.of_type(parts[1] if parts else Any)
            return {"type": "object", "additionalProperties": values}
        return self._of_plain_class(origin, bounds or {}) if isinstance(origin, type) else {}

    def _of_plain_class(self, cls: type, bounds: Schema) -> Schema:
        if cls is type(None):
            return {"type": "null"}
        if cls is Scope:
            return one_or_many(or_value(ref("tool")))
        if cls is Selector:
            return ref("selector")
        if cls is CallPath:
            return self._or_env(CALL_PATH)
        if cls in _SCALARS:
            return self._or_env(_SCALARS[cls] | bounds)
        if issubclass(cls, PurePath | Regex | ValuePath):
            return self.of_type(str)
        return self.of_class(cls) if attrs.has(cls) else {}

    def _or_env(self, schema: Schema) -> Schema:
        return {"anyOf": [schema, ref("env")]} if self.reads_env else schema


def _bounds(validator: Any) -> Schema:
    """The limits of attrs' own `gt`, `ge`, `lt` and `le`, also inside `and_` and `optional`."""
    if inner := getattr(validator, "validator", None):
        return _bounds(inner)
    if parts := getattr(validator, "_validators", None):
        return {key: bound for part in parts for key, bound in _bounds(part).items()}
    keyword = _BOUNDS.get(getattr(validator, "compare_func", None))
    if keyword and isinstance(validator.bound, int | float | Decimal):
        return {keyword: _as_written(validator.bound)}
    return {}


def _default(field: "attrs.Attribute[Any]") -> Any:
    """The default to show, if any. A field that is kept out of `repr` may hold a secret."""
    return _as_written(field.default) if field.repr else None


def _as_written(value: Any) -> Any:
    if isinstance(value, Scope):
        value = value.patterns
    if isinstance(value, tuple | list):
        items = [_as_written(item) for item in value]
        return items if items and None not in items else None
    if isinstance(value, float | Decimal):
        if not Decimal(value).is_finite():
            return None
        return int(value) if value == int(value) else float(value)
    if isinstance(value, PurePath | ValuePath | CallPath):
        return str(value)
    return value if isinstance(value, str | int) else None


def description_of_class(cls: type) -> str:
    """A plugin's description, which is the first paragraph of its docstring."""
    text = _shipped(cls).get("_") or inspect.cleandoc(cls.__doc__ or "")
    return " ".join(text.split("\n\n")[0].split())


def _description_of_field(cls: type, field: "attrs.Attribute[Any]") -> str:
    """The field's `description` metadata, or else the `#:` comment above it."""
    if "description" in field.metadata:
        return str(field.metadata["description"])
    found = (_shipped(c).get(field.name) or _comments(c).get(field.name) for c in cls.__mro__)
    return next(filter(None, found), "")


def description_of_key(table: str, key: str) -> str:
    """The description of a key that the kernel reads itself."""
    return _texts()[table][key]


def _shipped(cls: type) -> dict[str, str]:
    package = cls.__module__.partition(".")[0]
    return _texts().get(f"{package}.{cls.__name__}", {})


@functools.cache
def _texts() -> dict[str, dict[str, str]]:
    return tomllib.loads((resources.files(__package__) / "descriptions.toml").read_text("utf-8"))


@functools.cache
def _comments(cls: type) -> dict[str, str]:
    try:
        source = inspect.getsource(cls)
    except (OSError, TypeError):
        return {}
    return {
        name: " ".join(comment.replace("#:", " ").split())
        for comment, name in _COMMENTED_FIELD.findall(source)
    }
