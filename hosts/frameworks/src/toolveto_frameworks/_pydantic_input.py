"""Validated values, turned back into the JSON that a model would write for them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import (
    AliasChoices,
    BaseModel,
    RootModel,
    Secret,
    SecretBytes,
    SecretStr,
    ValidationError,
)
from pydantic.fields import FieldInfo
from pydantic_core import to_json, to_jsonable_python

from toolveto import thaw
from toolveto_frameworks._arguments import Json, Validator, are_parallel

# Stands for an object that JSON cannot hold, and so rules could not read.
_UNREADABLE = "\0unreadable"


def as_input(value: Any, fallback: Callable[[Any], str] = str) -> Any:
    """Pydantic's own dump is for output: it renames fields, leaves some out and stars secrets."""
    return to_jsonable_python(_unwrap(value), fallback=fallback)


def validator_of(model: type[BaseModel]) -> Validator:
    def validate(args: Json) -> Json:
        try:
            parsed = model.model_validate(thaw(args))
        except ValidationError:  # A strict date or tuple is taken only from JSON.
            parsed = model.model_validate_json(to_json(args))
        fields: Json = _readable(as_input(parsed, lambda _: _UNREADABLE), args)
        return fields

    return validate


def _readable(validated: Any, given: Any) -> Any:
    """Without the nulls that nobody gave, and with the model's own word for any object."""
    if isinstance(validated, dict):
        table = given if isinstance(given, dict) else {}
        fields = {name: _readable(each, table.get(name)) for name, each in validated.items()}
        return {name: each for name, each in fields.items() if each is not None or name in table}
    if isinstance(validated, list):
        if are_parallel(validated, given):
            return list(map(_readable, validated, given))
        return given if _UNREADABLE in validated else [_readable(each, None) for each in validated]
    return given if validated == _UNREADABLE else validated


def _unwrap(value: Any) -> Any:
    if isinstance(value, (Secret, SecretStr, SecretBytes)):
        return _unwrap(value.get_secret_value())
    if isinstance(value, RootModel):
        return _unwrap(value.root)
    if isinstance(value, BaseModel):
        return _fields(value, vars(value) | (value.model_extra or {}))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [each.name for each in dataclasses.fields(value)]
        return _fields(value, {name: getattr(value, name) for name in names})
    if isinstance(value, Mapping):
        return {key: _unwrap(each) for key, each in value.items()}
    if isinstance(value, (set, frozenset)):  # In one order, so that two readings can be compared.
        return sorted(map(_unwrap, value), key=repr)
    if isinstance(value, (list, tuple)):
        return [_unwrap(each) for each in value]
    return value


def _fields(record: object, values: dict[str, Any]) -> dict[str, Any]:
    declared = getattr(type(record), "__pydantic_fields__", {})
    return {_input_name(name, declared.get(name)): _unwrap(each) for name, each in values.items()}


def _input_name(name: str, field: FieldInfo | None) -> str:
    alias = field.validation_alias if field else None
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return next((each for each in choices if isinstance(each, str)), name)
