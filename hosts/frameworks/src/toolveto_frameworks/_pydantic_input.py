"""Validated values, turned back into the JSON that a model would write for them."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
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
from pydantic_core import to_json, to_jsonable_python

from toolveto import thaw
from toolveto_frameworks._arguments import ABSENT, Json, Reading, Validator, are_parallel

# A secret may be the tool's own, and reading an iterator would use it up.
_NOT_READ = (Secret, SecretStr, SecretBytes, Iterator)


def reading_of(validated: Any, given: Json) -> Reading:
    """Validated values as a model's input. Pydantic's own dump renames, omits and hides some."""
    return _as_input(validated, given, opens=False), _as_input(validated, given, opens=True)


def validator_of(model: type[BaseModel]) -> Validator:
    def validate(args: Json) -> Reading:
        try:
            parsed = model.model_validate(thaw(args))
        except ValidationError:  # A strict date or tuple is taken only from JSON.
            parsed = model.model_validate_json(to_json(args))
        return reading_of(parsed, args)

    return validate


def _as_input(value: Any, given: Any, opens: bool) -> Any:
    """One value as input. What the model wrote, `given`, stands for what cannot be shown."""
    if isinstance(value, _NOT_READ):
        return given
    if isinstance(value, RootModel):
        return _as_input(value.root, given, opens)
    if (fields := _fields(value, given)) is not None:
        if not opens and isinstance(given, (str, int, float)):
            return given
        table = {}
        for name, each in fields.items():
            names = _input_names(name, value)
            words = (given[n] for n in names if n in given) if isinstance(given, dict) else iter(())
            word = next(words, ABSENT)
            shown = _as_input(each, word, opens)
            if shown is not ABSENT and (shown is not None or word is not ABSENT):
                table[names[0]] = shown
        return table
    if isinstance(value, (list, tuple, deque, set, frozenset)):
        # A set is sorted, so that two readings can be compared.
        items = sorted(value, key=repr) if isinstance(value, (set, frozenset)) else list(value)
        said = given if are_parallel(items, given) else [ABSENT] * len(items)
        items = [_as_input(each, word, opens) for each, word in zip(items, said, strict=True)]
        return given if any(each is ABSENT for each in items) else items
    try:
        return to_jsonable_python(value, timedelta_mode="float")
    except ValueError:  # An object that JSON cannot hold, or bytes that are not text.
        return given


def _fields(value: Any, given: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, BaseModel):
        # The fields come last, so that an extra of the same name cannot stand in for one.
        return (value.model_extra or {}) | vars(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields") and not isinstance(given, list):
        return dict(zip(value._fields, value, strict=True))
    return value if isinstance(value, Mapping) else None


def _input_names(name: Any, record: object) -> list[str]:
    """The keys under which a model may write a field. Rules know it by the first."""
    if type(name) is not str:
        return list(to_jsonable_python({name: None}, fallback=str))
    field = getattr(type(record), "__pydantic_fields__", {}).get(name)
    alias = field.validation_alias if field else None
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return [*(each for each in choices if isinstance(each, str)), name]
