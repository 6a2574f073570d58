"""Reading objects, their parts and their links."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Row, Select, and_, func, or_, select

from toolveto_knowledge._declarations import declared_in, kinds_in
from toolveto_knowledge._fields import as_time
from toolveto_knowledge._filters import conditions, live
from toolveto_knowledge._stores import Transaction
from toolveto_knowledge._stores.tables import links, objects, parts
from toolveto_knowledge._text import LONGEST_PART, passage, storable
from toolveto_knowledge._values import (
    Direction,
    Hit,
    Kind,
    KnowledgeError,
    Link,
    NotFound,
    Object,
    Origin,
    Part,
    Recipe,
    Schema,
)

T = TypeVar("T")

#: The most values in one statement. SQLite takes 32,766.
_BATCH = 5_000

_source, _target = objects.alias("source_object"), objects.alias("target_object")


def batches(items: Iterable[T], size: int = _BATCH) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(itertools.islice(rest, size)):
        yield batch


class Reader:
    """The live objects of one namespace, as one transaction sees them."""

    def __init__(self, transaction: Transaction) -> None:
        self.connection, self.space, self.index = transaction
        self.kinds = kinds_in(self.connection, self.space)
        self.live_objects = select(objects).where(live(self.space.number))

    def tests(self, filters: Mapping[str, Any]) -> list[ColumnElement[bool]]:
        return list(conditions(self.space, self.kinds, filters))

    def rows(self, ids: Iterable[str]) -> dict[str, Row[Any]]:
        """The rows of those ids that exist."""
        queries = (self.live_objects.where(objects.c.id.in_(some)) for some in batches(ids))
        return {row.id: row for query in queries for row in self.connection.execute(query)}

    def required_rows(self, ids: Sequence[str]) -> list[Row[Any]]:
        rows = self.rows(storable(each, "An id") for each in ids)
        for each in ids:
            if each not in rows:
                raise not_found(each)
        return [rows[each] for each in ids]

    def object(self, row: Row[Any]) -> Object:
        return object_in(row, self.kinds)

    def parts(self, id: str, start: int, limit: int | None) -> list[Part]:
        query = (
            select(parts.c.position, parts.c.text)
            .join(objects, objects.c.number == parts.c.object)
            .where(live(self.space.number), objects.c.id == storable(id, "An id"))
            .where(parts.c.position >= start)
        )
        found = self.connection.execute(query.order_by(parts.c.position).limit(limit)).all()
        if not found:
            self.required_rows([id])
        return [Part(*row) for row in found]

    def hits(self, scores: Mapping[int, float]) -> list[Hit]:
        """The hits for some parts' numbers, in that order."""
        query = (
            self.live_objects.add_columns(parts.c.number.label("part"))
            .add_columns(parts.c.position, parts.c.text)
            .join(parts, objects.c.number == parts.c.object)
            .where(parts.c.number.in_(scores))
        )
        rows = {row.part: row for row in self.connection.execute(query)}
        found = ((rows[part], score) for part, score in scores.items() if part in rows)
        return [Hit(self.object(row), Part(row.position, row.text), at) for row, at in found]

    def objects_after(self, after: int, count: int, filters: Mapping[str, Any]) -> list[Row[Any]]:
        """Objects from the most recently created back."""
        query = self.live_objects.where(*self.tests(filters))
        query = query.where(objects.c.number < after) if after else query
        return list(self.connection.execute(query.order_by(objects.c.number.desc()).limit(count)))

    def holders_after(
        self, text: str, after: int, count: int, filters: Mapping[str, Any]
    ) -> list[tuple[int, Hit]]:
        """The objects that hold a text, with their numbers. It may run on into the next part."""
        if not 0 < len(text) <= LONGEST_PART // 4:
            raise KnowledgeError(f"Give 1 to {LONGEST_PART // 4} characters to look for.")
        find = func.instr if self.connection.dialect.name == "sqlite" else func.strpos
        later = parts.alias("later")
        spill = func.substr(func.coalesce(later.c.text, ""), 1, len(text) - 1)
        is_next = and_(later.c.object == parts.c.object, later.c.position == parts.c.position + 1)
        first_holder = (
            select(func.min(parts.c.number))
            .select_from(parts.outerjoin(later, is_next))
            .where(parts.c.object == objects.c.number)
            .where(
                or_(
                    find(parts.c.text.concat(spill), text) > 0,
                    (parts.c.position == 0) & (find(objects.c.title, text) > 0),
                )
            )
            .correlate(objects)
            .scalar_subquery()
        )
        query = select(objects.c.number, first_holder).where(
            live(self.space.number), *self.tests(filters)
        )
        query = query.where(objects.c.number > after, first_holder.is_not(None))
        found = self.connection.execute(query.order_by(objects.c.number).limit(count)).all()
        return [(number, hit) for number, part in found for hit in self.hits({part: 1.0})]

    def live_links(self) -> Select[Any]:
        """The links whose ends both exist, with the ends' ids."""
        return (
            select(links, _source.c.id.label("source_id"), _target.c.id.label("target_id"))
            .join(_source, _source.c.number == links.c.source)
            .join(_target, _target.c.number == links.c.target)
            .where(live(self.space.number, _source), live(self.space.number, _target))
        )

    def links_at(
        self, numbers: Sequence[int] | None, labels: Sequence[str], direction: Direction
    ) -> Select[Any]:
        """The links of some objects, or of all, in the order in which they were made."""
        ends = {"out": [links.c.source], "in": [links.c.target]}
        ends["both"] = [links.c.source, links.c.target]
        if direction not in ends:
            raise KnowledgeError(f"There is no direction {direction!r}. Use out, in or both.")
        query = self.live_links().order_by(links.c.number)
        if labels:
            query = query.where(links.c.label.in_(storable(each, "A label") for each in labels))
        if numbers is None:
            return query.where(links.c.namespace == self.space.number)
        return query.where(or_(*(end.in_(numbers) for end in ends[direction])))

    def deleted_objects(self) -> list[Object]:
        query = select(objects).filter_by(namespace=self.space.number)
        rows = self.connection.execute(query.where(objects.c.deleted_at.is_not(None)))
        return list(map(self.object, rows))

    def unembedded_count(self) -> int:
        query = select(func.count()).where(self._lacks_vector())
        return self.connection.scalars(query).one()

    def unembedded_passages(self, count: int) -> dict[int, str]:
        """Some parts that have no vector, as they are indexed, by their numbers."""
        query = select(parts.c.number, objects.c.title, parts.c.text).where(self._lacks_vector())
        query = query.join(objects, objects.c.number == parts.c.object).limit(count)
        return {row.number: passage(row.title, row.text) for row in self.connection.execute(query)}

    def _lacks_vector(self) -> ColumnElement[bool]:
        return (parts.c.namespace == self.space.number) & parts.c.lacks_vector

    def has(self, what: str) -> bool:
        query = {
            "objects": self.live_objects,
            "links": self.links_at(None, (), "both").order_by(None),
            "parents": self.live_objects.where(objects.c.parent > ""),  # This uses the index.
        }[what]
        return bool(self.connection.scalar(select(query.exists())))

    def schema(self) -> Schema:
        by_kind = select(objects.c.kind, func.count()).where(live(self.space.number))
        every_link = self.links_at(None, (), "both").order_by(None)
        by_label = every_link.with_only_columns(
            links.c.label,
            func.count(),
            func.count().filter(~links.c.untrusted, links.c.tools_read == "[]"),
        )
        counts = self.connection.execute(by_kind.group_by(objects.c.kind))
        labels = sorted(self.connection.execute(by_label.group_by(links.c.label)))
        return Schema(
            kinds=tuple(self.kinds.values()),
            counts={row.kind: row[1] for row in sorted(counts)},
            labels={label: count for label, count, _ in labels},
            untrusted_labels=tuple(label for label, _, trusted in labels if not trusted),
            recipes=tuple(declared_in(self.connection, self.space, Recipe).values()),
            embedder=self.space.embedder,
        )


def not_found(id: str) -> NotFound:
    return NotFound(f"There is no object with the id {id[:100]!r}. Check it.")


def object_in(row: Row[Any], kinds: Mapping[str, Kind]) -> Object:
    types = kinds[row.kind].fields
    fields = json.loads(row.fields)
    return Object(
        id=row.id,
        kind=row.kind,
        title=row.title,
        fields={n: as_time(v) if types[n] == "time" else v for n, v in fields.items()},
        parent=row.parent,
        at=as_time(row.at),
        created_at=as_time(row.created_at),
        updated_at=as_time(row.updated_at),
        part_count=row.part_count,
        origin=origin_in(row),
    )


def link_in(row: Row[Any]) -> Link:
    return Link(
        source=row.source_id,
        label=row.label,
        target=row.target_id,
        note=row.note,
        origin=origin_in(row),
    )


def origin_in(row: Row[Any]) -> Origin:
    return Origin(row.session, row.untrusted, json.loads(row.tools_read))
