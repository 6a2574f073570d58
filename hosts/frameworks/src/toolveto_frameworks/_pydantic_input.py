"""Validated values, turned back into the JSON that a model would write for them."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from pydantic import AliasChoices, BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python


def as_input(value: Any) -> Any:
    """Pydantic's own dump is for output: it renames fields, leaves some out and stars secrets."""
    return to_jsonable_python(_unwrap(value), fallback=str)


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
    if isinstance(value, (list, tuple, set, frozenset)):
        return [_unwrap(each) for each in value]
    return value


def _fields(record: object, values: dict[str, Any]) -> dict[str, Any]:
    declared = getattr(type(record), "__pydantic_fields__", {})
    return {_input_name(name, declared.get(name)): _unwrap(each) for name, each in values.items()}


def _input_name(name: str, field: FieldInfo | None) -> str:
    alias = field.validation_alias if field else None
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return next((each for each in choices if isinstance(each, str)), name)
