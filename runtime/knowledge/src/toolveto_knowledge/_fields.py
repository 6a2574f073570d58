"""The check of fields against a kind, and the form in which they are stored."""

import contextlib
import math
from collections.abc import Mapping
from datetime import UTC, date, datetime, time
from typing import Any

from toolveto_knowledge._text import storable
from toolveto_knowledge._values import FieldType, Kind, KnowledgeError

#: Filters compare numbers as doubles, which are exact up to here.
_LARGEST_INTEGER = 2**53
_WANTED = {
    "text": "text",
    "tags": "a list of texts",
    "integer": "a whole number of at most 15 digits",
    "number": "a finite number",
    "boolean": "true or false",
    "time": "a time, such as 2026-05-31 or 2026-05-31T09:00:00Z",
}


def checked_fields(kind: Kind, given: Mapping[str, Any]) -> dict[str, Any]:
    """The fields as they are stored. One that is None is left out."""
    if not isinstance(given, Mapping):
        raise KnowledgeError(f"Its fields are {type(given).__name__}. Give a table of them.")
    fields = {}
    for name, value in given.items():
        if name not in kind.fields:
            raise KnowledgeError(
                f"The kind {kind.name} has no field {str(name)[:60]!r}. "
                f"It has: {', '.join(kind.fields) or 'none'}. To add one, declare the kind again."
            )
        if value is not None:
            fields[name] = checked_value(name, kind.fields[name], value)
    if missing := set(kind.required) - fields.keys():
        raise KnowledgeError(f"The kind {kind.name} requires the field {min(missing)}. Give it.")
    return fields


def checked_value(name: str, field_type: FieldType, value: Any) -> Any:
    """A value in its stored form, which for a time is seconds since 1970."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    is_exact = is_number and isinstance(value, int) and abs(value) <= _LARGEST_INTEGER
    match field_type, value:
        case "text", str():
            return storable(value, name)
        case "tags", str():
            return [storable(value, name)]
        case "tags", list() | tuple() if all(isinstance(each, str) for each in value):
            return list(dict.fromkeys(storable(each, name) for each in value))
        case "integer" | "number", int() if is_exact:
            return value
        case "number", float() if math.isfinite(value):
            return float(value)
        case "boolean", bool():
            return value
        case "time", str() | date():
            with contextlib.suppress(ValueError, OverflowError):
                return _seconds(value)
    raise KnowledgeError(f"{name} cannot be {repr(value)[:60]}. Give {_WANTED[field_type]}.")


def _seconds(when: str | date) -> float:
    if isinstance(when, str):
        when = datetime.fromisoformat(when)
    if not isinstance(when, datetime):
        when = datetime.combine(when, time())
    seconds = (when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp()
    as_time(seconds)  # What is stored must be readable.
    return seconds


def as_time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
