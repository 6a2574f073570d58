"""What is declared in a namespace: kinds, recipes, and marks on sources."""

import json
from collections.abc import Mapping
from typing import TypeVar, get_args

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


def mark_sources(connection: Connection, space: Space, marks: Mapping[str, bool | None]) -> None:
    for source, untrusted in marks.items():
        place = {"namespace": space.number, "sort": "source", "name": storable(source, "A source")}
        connection.execute(declarations.delete().filter_by(**place))
        if untrusted is not None:
            mark = json.dumps({"untrusted": untrusted})
            connection.execute(declarations.insert(), {**place, "json": mark})


def source_marks(connection: Connection, space: Space) -> dict[str, bool]:
    query = select(declarations).filter_by(namespace=space.number, sort="source")
    return {row.name: json.loads(row.json)["untrusted"] for row in connection.execute(query)}
