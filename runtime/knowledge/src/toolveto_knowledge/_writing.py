"""The changes that a transaction can make to a namespace."""

import itertools
import json
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from sqlalchemy import Row, Table, bindparam, exists, select

from toolveto_knowledge._declarations import named
from toolveto_knowledge._drafts import Prepared, link_columns, naming, origin_columns
from toolveto_knowledge._fields import checked_fields
from toolveto_knowledge._filters import indexed_values
from toolveto_knowledge._reading import Reader, batches, not_found, origin_in
from toolveto_knowledge._stores.index import Vectors
from toolveto_knowledge._stores.tables import field_values, links, objects, parts
from toolveto_knowledge._text import passage, storable, terms_of
from toolveto_knowledge._values import KnowledgeError, Link, Object, Origin


class Writer(Reader):
    """One namespace, in a transaction that holds its lock."""

    def put(self, drafts: Sequence[Prepared]) -> list[Object]:
        now = time.time()
        old = self._rows_even_deleted(each.id for each in drafts)
        values = {each.id: self._columns(each, old.get(each.id), now) for each in drafts}
        self._insert(objects, [row for id, row in values.items() if id not in old])
        if changed := [{**values[id], "old": row.number} for id, row in old.items()]:
            is_that_row = objects.c.number == bindparam("old")
            self.connection.execute(objects.update().where(is_that_row), changed)
        rows = self.rows(values)
        self._check_parents(drafts)

        self._index_fields(list(rows.values()))
        rewritten = [each for each in drafts if _needs_new_parts(each, old.get(each.id))]
        self._drop_parts([old[each.id] for each in rewritten if each.id in old])
        self._add_parts({rows[each.id].number: each for each in rewritten})

        relinked = [each for each in drafts if each.draft.links is not None]
        self._delete(links, "source", (rows[each.id].number for each in relinked))
        self._add_links(relinked, rows)
        return [self.object(rows[each.id]) for each in drafts]

    def unembedded(self, drafts: Sequence[Prepared]) -> list[Prepared]:
        """The drafts that have no vectors, either in hand or stored for the same text."""
        waiting = {each.id: each for each in drafts if each.vectors is None}
        is_partial = exists().where(parts.c.object == objects.c.number, parts.c.lacks_vector)
        query = self.live_objects.with_only_columns(objects.c.id, objects.c.digest)
        for some in batches(list(waiting)):
            for id, digest in self.connection.execute(
                query.where(~is_partial, objects.c.id.in_(some))
            ):
                if waiting[id].digest == digest:
                    del waiting[id]
        return list(waiting.values())

    def set_fields(self, id: str, changes: Mapping[str, Any]) -> Object:
        rows = self.required_rows([id])
        old = self.object(rows[0])
        with naming(id):
            fields = checked_fields(self.kinds[old.kind], {**old.fields, **changes})
        self._set(rows, fields=json.dumps(fields), updated_at=time.time())
        rows = self.required_rows([id])
        self._index_fields(rows)
        return self.object(rows[0])

    def link(self, link: Link, replace: bool) -> None:
        columns = link_columns(link)
        ends = self._ends(link.source, link.target)
        same = links.delete().filter_by(**ends, label=link.label)
        if self.connection.execute(same).rowcount and not replace:  # Raising undoes the delete.
            raise KnowledgeError("That link is there already, and stays as it is.")
        self._insert(links, [{**ends, **columns}])

    def unlink(self, source: str, label: str, target: str) -> bool:
        place = {**self._ends(source, target), "label": storable(label, "A label")}
        return bool(self.connection.execute(links.delete().filter_by(**place)).rowcount)

    def delete(self, id: str) -> int:
        """Hide an object and those inside it. They share a time, by which they come back."""
        rows = self._family(self.required_rows([id])[0], deleted_at=None)
        self._unindex(rows)
        self._set(rows, deleted_at=time.time())
        return len(rows)

    def erase(self, id: str) -> int:
        rows = self._family(self._row_even_deleted(id))
        self._drop_parts(rows)
        numbers = [row.number for row in rows]
        places = ((field_values, "object"), (links, "source"), (links, "target"))
        for table, column in (*places, (objects, "number")):
            self._delete(table, column, numbers)
        return len(rows)

    def deleted_with(self, id: str) -> list[Row[Any]]:
        """The objects that one delete hid, which are none if this one is not deleted."""
        first = self._row_even_deleted(id)
        if first.deleted_at is None:
            return []
        if first.parent is not None and not self.rows([first.parent]):
            raise KnowledgeError(f"{id} is inside {first.parent}, which is deleted. Restore that.")
        return self._family(first, deleted_at=first.deleted_at)

    def passages(self, rows: Sequence[Row[Any]]) -> dict[int, str]:
        """Some objects' parts as they are indexed, by their numbers."""
        titles = {row.number: row.title for row in rows}
        queries = (select(parts).where(parts.c.object.in_(some)) for some in batches(titles))
        found = (row for each in queries for row in self.connection.execute(each))
        return {row.number: passage(titles[row.object], row.text) for row in found}

    def restore(self, rows: Sequence[Row[Any]], vectors: Mapping[int, Vectors]) -> None:
        """Bring back deleted objects, with vectors for all their parts or for none."""
        self._set(rows, deleted_at=None)
        for some in batches(self.passages(rows).items()):
            terms = {part: terms_of(text) for part, text in some}
            self.index.add_words(self.connection, self.space, terms)
            is_theirs = parts.c.number.in_(terms)
            self.connection.execute(parts.update().where(is_theirs), {"lacks_vector": True})
            if vectors:
                self.add_vectors(list(terms), np.stack([vectors[part] for part in terms]))

    def add_vectors(self, numbers: Sequence[int], vectors: Vectors) -> int:
        """Give vectors to those of some parts that still lack them, and return how many did."""
        lacking = (
            parts.c.number.in_(numbers)
            & (parts.c.namespace == self.space.number)
            & parts.c.lacks_vector
        )
        wanted = set(self.connection.scalars(select(parts.c.number).where(lacking)))
        if kept := [at for at, number in enumerate(numbers) if number in wanted]:
            self.connection.execute(parts.update().where(lacking), {"lacks_vector": False})
            theirs = [numbers[at] for at in kept]
            self.index.add_vectors(self.connection, self.space, theirs, vectors[kept])
        return len(kept)

    def _columns(self, new: Prepared, old: Row[Any] | None, now: float) -> dict[str, Any]:
        with naming(new.draft.id):
            kind = named(new.draft.kind, self.kinds, "kind")
            fields = checked_fields(kind, new.draft.fields)
            origin = origin_columns(new.draft.origin or (origin_in(old) if old else Origin()))
        is_same = old is not None and old.digest == new.digest
        return {
            "id": new.id,
            "kind": kind.name,
            "title": new.title,
            "fields": json.dumps(fields),
            "parent": new.draft.parent,
            "at": new.at if new.at is not None else old.at if old and is_same else now,
            "created_at": old.created_at if old else now,
            "updated_at": now,
            "deleted_at": None,
            "part_count": len(new.parts),
            "digest": new.digest,
            **origin,
        }

    def _index_fields(self, rows: Sequence[Row[Any]]) -> None:
        self._delete(field_values, "object", (row.number for row in rows))
        values = ((row, each) for row in rows for each in indexed_values(json.loads(row.fields)))
        self._insert(field_values, [{"object": row.number, **each} for row, each in values])

    def _check_parents(self, drafts: Sequence[Prepared]) -> None:
        """Refuse a parent that is missing, or that is inside its own child."""
        parents: dict[str, str | None] = {each.id: each.draft.parent for each in drafts}
        while unknown := {each for each in parents.values() if each and each not in parents}:
            rows = self.rows(unknown)
            if missing := unknown - rows.keys():
                child = next(id for id, parent in parents.items() if parent in missing)
                with naming(child):
                    raise not_found(str(parents[child]))
            parents.update({id: row.parent for id, row in rows.items()})
        rooted: set[str | None] = {None}
        for each in drafts:
            path: set[str | None] = set()
            at: str | None = each.id
            while at is not None and at not in rooted:
                if at in path:
                    raise KnowledgeError(f"{at} would be inside itself. Give it another parent.")
                path.add(at)
                at = parents[at]
            rooted |= path

    def _add_parts(self, drafts: Mapping[int, Prepared]) -> None:
        self._insert(
            parts,
            [
                {
                    "object": number,
                    "position": at,
                    "text": text,
                    "lacks_vector": new.vectors is None,
                }
                for number, new in drafts.items()
                for at, text in enumerate(new.parts)
            ],
        )
        numbers = self._part_numbers(drafts)
        terms = {
            part: terms_of(text)
            for number, new in drafts.items()
            for part, text in zip(numbers[number], new.passages, strict=True)
        }
        if terms:
            self.index.add_words(self.connection, self.space, terms)
        if embedded := {at: new.vectors for at, new in drafts.items() if new.vectors is not None}:
            theirs = [part for number in embedded for part in numbers[number]]
            vectors = np.concatenate(list(embedded.values()))
            self.index.add_vectors(self.connection, self.space, theirs, vectors)

    def _add_links(self, drafts: Sequence[Prepared], rows: Mapping[str, Row[Any]]) -> None:
        wanted = {}
        for each in drafts:
            with naming(each.draft.id):
                for link in each.draft.links or ():
                    wanted[each.id, link.label, link.target] = link_columns(link)
        targets = self.rows({target for _, _, target in wanted})
        new = []
        for (source, _, target), columns in wanted.items():
            if target not in targets:
                with naming(source):
                    raise not_found(target)
            new.append({"source": rows[source].number, "target": targets[target].number, **columns})
        self._insert(links, new)

    def _drop_parts(self, rows: Sequence[Row[Any]]) -> None:
        self._unindex([row for row in rows if row.deleted_at is None])
        self._delete(parts, "object", (row.number for row in rows))

    def _unindex(self, rows: Sequence[Row[Any]]) -> None:
        theirs = self._part_numbers(row.number for row in rows).values()
        for some in batches(itertools.chain.from_iterable(theirs)):
            self.index.remove(self.connection, self.space, some)
            is_theirs = parts.c.number.in_(some) & parts.c.lacks_vector
            self.connection.execute(parts.update().where(is_theirs), {"lacks_vector": False})

    def _part_numbers(self, owners: Iterable[int]) -> dict[int, list[int]]:
        numbers: dict[int, list[int]] = {}
        for some in batches(owners):
            query = select(parts.c.object, parts.c.number).where(parts.c.object.in_(some))
            for owner, part in self.connection.execute(query.order_by(parts.c.position)):
                numbers.setdefault(owner, []).append(part)
        return numbers

    def _family(self, first: Row[Any], **alike: Any) -> list[Row[Any]]:
        """An object and all that it contains, through objects whose columns have these values."""
        query = select(objects).filter_by(namespace=self.space.number, **alike)
        family, generation = {first.id: first}, [first.id]
        while generation:
            queries = (query.where(objects.c.parent.in_(some)) for some in batches(generation))
            children = {row.id: row for each in queries for row in self.connection.execute(each)}
            generation = list(children.keys() - family.keys())
            family.update(children)
        return list(family.values())

    def _rows_even_deleted(self, ids: Iterable[str]) -> dict[str, Row[Any]]:
        query = select(objects).filter_by(namespace=self.space.number)
        queries = (query.where(objects.c.id.in_(some)) for some in batches(ids))
        return {row.id: row for each in queries for row in self.connection.execute(each)}

    def _row_even_deleted(self, id: str) -> Row[Any]:
        if id not in (rows := self._rows_even_deleted([storable(id, "An id")])):
            raise not_found(id)
        return rows[id]

    def _ends(self, source: str, target: str) -> dict[str, int]:
        start, end = self.required_rows([source, target])
        return {"source": start.number, "target": end.number}

    def _set(self, rows: Sequence[Row[Any]], **values: Any) -> None:
        for some in batches(row.number for row in rows):
            self.connection.execute(objects.update().where(objects.c.number.in_(some)), values)

    def _insert(self, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            placed = [{**row, "namespace": self.space.number} for row in rows]
            self.connection.execute(table.insert(), placed)

    def _delete(self, table: Table, column: str, numbers: Iterable[int]) -> None:
        for some in batches(numbers):
            self.connection.execute(table.delete().where(table.c[column].in_(some)))


def _needs_new_parts(new: Prepared, old: Row[Any] | None) -> bool:
    is_kept = old is not None and old.deleted_at is None and old.digest == new.digest
    return new.vectors is not None or not is_kept
