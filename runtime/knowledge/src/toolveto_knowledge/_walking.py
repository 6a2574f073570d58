"""Walks over links and containment."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, get_args

from sqlalchemy import Row

from toolveto_knowledge._reading import Reader, link_in
from toolveto_knowledge._stores.tables import objects
from toolveto_knowledge._text import checked_name
from toolveto_knowledge._values import Direction, KnowledgeError, Link, Reached, Relation, Step

MOST_REACHED = 2_000
_MOST_HOPS = 20


class _Hop(NamedTuple):
    previous: str
    id: str
    relation: Relation
    link: Link | None = None


def check_steps(steps: Sequence[Step]) -> None:
    for step in steps:
        if not step.follow or set(step.follow) - set(get_args(Relation)):
            raise KnowledgeError(f"A step follows one or more of: {', '.join(get_args(Relation))}.")
        if step.direction not in get_args(Direction):
            raise KnowledgeError(f"There is no direction {step.direction!r}. Use out, in or both.")
        if not isinstance(step.hops, int) or step.hops < 1:
            raise KnowledgeError(f"A step cannot have {step.hops!r} hops. Give 1 or more.")
        for label in step.labels:
            checked_name(label, "A label")
    if not 0 < sum(step.hops for step in steps) <= _MOST_HOPS:
        raise KnowledgeError(f"A walk must have 1 to {_MOST_HOPS} hops in all.")


class Walk:
    """One walk. It gives what its last step reaches, nearest first, and never its own starts."""

    def __init__(self, reader: Reader, ids: Sequence[str]) -> None:
        self._reader = reader
        self._starts = list(dict.fromkeys(ids))
        self._rows = dict(zip(ids, reader.required_rows(ids), strict=True))
        #: Whether some step found more objects than it may keep.
        self.was_cut = False

    def take(self, steps: Sequence[Step], filters: Mapping[str, Any]) -> list[Reached]:
        reached: Mapping[str, Reached | None] = dict.fromkeys(self._starts)
        for step in steps:
            reached = self._step(step, reached, filters.get("untrusted") is False)
        query = self._reader.live_objects.with_only_columns(objects.c.id)
        query = query.where(objects.c.id.in_(reached), *self._reader.tests(filters))
        passing = set(self._reader.connection.scalars(query)).difference(self._starts)
        return [each for each in reached.values() if each and each.id in passing]

    def _step(
        self, step: Step, edge: Mapping[str, Reached | None], only_trusted: bool
    ) -> dict[str, Reached]:
        """What a step reaches. With `only_trusted`, it passes no untrusted link or object."""
        reached: dict[str, Reached] = {}
        for _ in range(step.hops):
            hops: dict[str, _Hop] = {}
            for hop in self._hops(step, [self._rows[id] for id in edge]):
                if only_trusted and hop.link and hop.link.origin.untrusted:
                    continue
                if hop.id not in reached and hop.id not in hops:
                    if len(reached) + len(hops) == MOST_REACHED:
                        self.was_cut = True
                        break
                    hops[hop.id] = hop
            self._rows.update(self._reader.rows(hops.keys() - self._rows.keys()))
            arrivals = {
                id: self._arrival(hop, edge[hop.previous])
                for id, hop in hops.items()
                if id in self._rows and not (only_trusted and self._rows[id].untrusted)
            }
            reached.update(arrivals)
            if not (edge := arrivals) or len(reached) == MOST_REACHED:
                break
        return reached

    def _hops(self, step: Step, rows: Sequence[Row[Any]]) -> Iterator[_Hop]:
        reader, ids = self._reader, {row.id for row in rows}
        if "parent" in step.follow:
            yield from (_Hop(row.id, row.parent, "parent") for row in rows if row.parent)
        if "links" in step.follow:
            query = reader.links_at([row.number for row in rows], step.labels, step.direction)
            for link in map(link_in, reader.connection.execute(query).all()):
                if step.direction != "in" and link.source in ids:
                    yield _Hop(link.source, link.target, "links", link)
                if step.direction != "out" and link.target in ids:
                    yield _Hop(link.target, link.source, "links", link)
        if "children" in step.follow:
            query = reader.live_objects.where(objects.c.parent.in_(ids)).order_by(objects.c.number)
            for row in reader.connection.execute(query.limit(2 * MOST_REACHED + 1)).all():
                yield _Hop(row.parent, row.id, "children")

    def _arrival(self, hop: _Hop, before: Reached | None) -> Reached:
        found = self._reader.object(self._rows[hop.id])
        doubts = (found.origin, hop.link and hop.link.origin, before)
        return Reached(
            object=found,
            hops=before.hops + 1 if before else 1,
            previous=hop.previous,
            relation=hop.relation,
            link=hop.link,
            untrusted=any(each and each.untrusted for each in doubts),
        )
