"""A namespace's kinds and recipes, and the check of fields against a kind."""

import contextlib
import math
from collections.abc import Mapping
from datetime import UTC, date, datetime, time
from typing import Any, TypeVar, get_args

import msgspec
from sqlalchemy import Connection, exists, select

from toolveto_knowledge._stores.index import Space
from toolveto_knowledge._stores.tables import declarations, objects
from toolveto_knowledge._text import checked_name, storable
from toolveto_knowledge._values import FieldType, Kind, KnowledgeError, Recipe

Declared = TypeVar("Declared", Kind, Recipe)

_BUILT_IN = {
    each.name: each
    for each in (
        Kind("document", {"source": "text", "tags": "tags"}, description="A page or a file."),
        Kind("fact", {"tags": "tags"}, description="Something that an agent found to be true."),
        Kind("memory", {"tags": "tags"}, description="Something about the user or the work."),
        Kind("discovery", {"tags": "tags"}, description="A conclusion drawn from other objects."),
    )
}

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


def kinds_in(connection: Connection, space: Space) -> dict[str, Kind]:
    return {**_BUILT_IN, **declared_in(connection, space, Kind)}


def declared_in(connection: Connection, space: Space, sort: type[Declared]) -> dict[str, Declared]:
    query = select(declarations.c.json).order_by(declarations.c.name)
    found = connection.scalars(query.filter_by(namespace=space.number, sort=sort.__name__.lower()))
    decoded = (msgspec.json.decode(each, type=sort) for each in found)
    return {each.name: each for each in decoded}


def named(name: str, known: Mapping[str, Declared], noun: str) -> Declared:
    if name not in known:
        fix = f"Use one of: {', '.join(sorted(known))}." if known else "Declare it first."
        raise KnowledgeError(f"There is no {noun} named {name[:60]!r}. {fix}")
    return known[name]


def declare(connection: Connection, space: Space, new: Kind | Recipe) -> None:
    place = {
        "namespace": space.number,
        "sort": type(new).__name__.lower(),
        "name": checked_name(new.name, "A name"),
    }
    storable(new.description, "A description")
    if isinstance(new, Kind):
        _check_kind(new)
        _check_change(connection, space, new)
    connection.execute(declarations.delete().filter_by(**place))
    connection.execute(declarations.insert(), {**place, "json": msgspec.json.encode(new).decode()})


def _check_kind(kind: Kind) -> None:
    for name, field_type in kind.fields.items():
        checked_name(name, "A field's name")
        if field_type not in get_args(FieldType):
            raise KnowledgeError(
                f"The field {name} of {kind.name} has the type {field_type!r}. "
                f"Use one of: {', '.join(map(repr, get_args(FieldType)))}."
            )
    if unknown := set(kind.required) - kind.fields.keys():
        raise KnowledgeError(f"{kind.name} requires {min(unknown)}, which is no field. Add it.")


def _check_change(connection: Connection, space: Space, new: Kind) -> None:
    """Refuse a change under which stored objects, or a built-in kind's writers, would be wrong."""
    old = kinds_in(connection, space).get(new.name)
    if old is None or (
        old.fields.items() <= new.fields.items() and {*new.required} <= {*old.required}
    ):
        return
    is_used = exists().where(objects.c.namespace == space.number, objects.c.kind == new.name)
    if new.name in _BUILT_IN or connection.scalar(select(is_used)):
        raise KnowledgeError(
            f"The kind {new.name} is in use, so it can only gain fields that are not required. "
            f"Keep its fields ({', '.join(old.fields)}), or declare a kind with another name."
        )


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
