"""Search: rank parts by words and by meaning, and fuse the ranks of their objects."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import attrs
from sqlalchemy import Select, exists, select

from toolveto_knowledge._filters import live
from toolveto_knowledge._reading import Reader, batches
from toolveto_knowledge._stores.index import Vectors
from toolveto_knowledge._stores.tables import objects, parts
from toolveto_knowledge._text import passage
from toolveto_knowledge._values import Hit, Reranker

#: How many of the best objects a reranker sees.
RERANKED = 50

#: The usual constant of reciprocal rank fusion. It keeps one list's first place from deciding.
_DAMPING = 60
#: How many parts each ranking gives at first, and at most.
_SHALLOWEST, _DEEPEST = 100, 25_600


def best_hits(
    reader: Reader,
    terms: Sequence[str],
    vector: Vectors | None,
    filters: Mapping[str, Any],
    *,
    count: int,
    shown: Collection[str],
) -> list[Hit]:
    """The best `count` objects, apart from those whose ids have been shown."""
    connection, space, index = reader.connection, reader.space, reader.index
    among: Select[tuple[int]] | None = None
    if tests := reader.tests(filters):
        chosen = select(objects.c.number).where(live(space), *tests)
        among = select(parts.c.number).where(parts.c.object.in_(chosen))
    if not space.number:
        return []
    depth = max(_SHALLOWEST, 2 * (count + len(shown)))
    while True:
        rankings = [index.rank_by_words(connection, space, terms, depth, among)] if terms else []
        if vector is not None:
            rankings.append(index.rank_by_vector(connection, space, vector, depth, among))
        scores = _fused(rankings, _owners(reader, rankings), shown)
        # A long object can fill a ranking with its own parts.
        if len(scores) >= count or depth >= _DEEPEST or all(len(r) < depth for r in rankings):
            return reader.hits(dict(list(scores.items())[:count]))
        depth *= 4


def _owners(reader: Reader, rankings: Sequence[Sequence[int]]) -> dict[int, str]:
    query = select(parts.c.number, objects.c.id).join(objects, objects.c.number == parts.c.object)
    query = query.where(live(reader.space))
    owners: dict[int, str] = {}
    for some in batches({part for ranking in rankings for part in ranking}):
        rows = reader.connection.execute(query.where(parts.c.number.in_(some)))
        owners.update((row.number, row.id) for row in rows)
    return owners


def _fused(
    rankings: Sequence[Sequence[int]], owners: Mapping[int, str], shown: Collection[str]
) -> dict[int, float]:
    """Each object's score, under the number of its best part, from the highest down."""
    of_objects: dict[str, float] = {}
    of_parts: dict[int, float] = {}
    for ranking in rankings:
        found = [part for part in ranking if part in owners]
        for place, part in enumerate(found, 1):
            of_parts[part] = of_parts.get(part, 0) + 1 / (_DAMPING + place)
        for place, id in enumerate(dict.fromkeys(map(owners.__getitem__, found)), 1):
            of_objects[id] = of_objects.get(id, 0) + 1 / (_DAMPING + place)
    best = {owners[part]: part for part in sorted(of_parts, key=of_parts.__getitem__)}
    in_order = sorted(of_objects, key=of_objects.__getitem__, reverse=True)
    return {best[id]: of_objects[id] for id in in_order if id not in shown}


def reranked(reranker: Reranker, query: str, hits: Sequence[Hit]) -> list[Hit]:
    """The hits in a reranker's order, with its scores. Raises whatever it does."""
    scores = list(map(float, reranker(query, [passage(h.title, h.part.text) for h in hits])))
    if any(map(math.isnan, scores)):
        raise ValueError("a score is not a number")
    scored = [attrs.evolve(hit, score=score) for hit, score in zip(hits, scores, strict=True)]
    return sorted(scored, key=lambda hit: -hit.score)


def lacks_vectors(reader: Reader) -> bool:
    lacking = exists().where(parts.c.namespace == reader.space.number, parts.c.lacks_vector)
    return bool(reader.connection.scalar(select(lacking)))
