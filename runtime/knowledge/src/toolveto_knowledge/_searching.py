"""Search: rank parts by words and by meaning, and fuse the ranks of their objects."""

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import attrs
from sqlalchemy import ColumnElement, Select, bindparam, select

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
#: A filter that passes no more objects than this is applied before the ranking.
_FEW = 2_000

_OWNERS = (
    select(parts.c.number, objects.c.id)
    .join(objects, objects.c.number == parts.c.object)
    .where(live(bindparam("space")), parts.c.number.in_(bindparam("parts", expanding=True)))
)

_Ranker = Callable[[int, Select[tuple[int]] | None], list[int]]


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
    tests = reader.tests(filters)
    if not reader.space.number:
        return []
    chosen = select(objects.c.number).where(live(reader.space.number), *tests)
    among = select(parts.c.number).where(parts.c.object.in_(chosen))
    is_narrow = bool(tests) and reader.connection.scalar(chosen.offset(_FEW).limit(1)) is None

    def ranking(rank: _Ranker, depth: int) -> dict[int, str]:
        """The best parts that pass the filters, with their objects' ids."""
        if not is_narrow:
            # Listing all that a wide filter passes costs more than ranking a little deeper.
            wanted = depth * (4 if tests else 1)
            best = rank(wanted, None)
            passing = _owners(reader, best, tests)
            if len(passing) >= depth or len(best) < wanted or not tests:
                return dict(itertools.islice(passing.items(), depth))
        return _owners(reader, rank(depth, among), [])

    place = reader.connection, reader.space
    rankers: list[_Ranker] = [partial(reader.index.rank_by_words, *place, terms)] if terms else []
    if vector is not None:
        rankers.append(partial(reader.index.rank_by_vector, *place, vector))
    depth = max(_SHALLOWEST, 2 * (count + len(shown)))
    while True:
        rankings = [ranking(each, depth) for each in rankers]
        scores = _fused(rankings, shown)
        # A long object can fill a ranking with its own parts.
        if len(scores) >= count or depth >= _DEEPEST or all(len(r) < depth for r in rankings):
            return reader.hits(dict(itertools.islice(scores.items(), count)))
        depth *= 4


def _owners(
    reader: Reader, ranked: Sequence[int], tests: Sequence[ColumnElement[bool]]
) -> dict[int, str]:
    """The ids of the parts' objects, in the parts' order, for those that pass the tests."""
    query = _OWNERS.where(*tests) if tests else _OWNERS
    found: dict[int, str] = {}
    for some in batches(ranked):
        rows = reader.connection.execute(query, {"space": reader.space.number, "parts": some})
        found.update((part, id) for part, id in rows.all())
    return {part: found[part] for part in ranked if part in found}


def _fused(rankings: Sequence[Mapping[int, str]], shown: Collection[str]) -> dict[int, float]:
    """Each object's score, under the number of its best part, from the highest down."""
    of_objects: dict[str, float] = {}
    of_parts: dict[int, float] = {}
    for ranking in rankings:
        for place, part in enumerate(ranking, 1):
            of_parts[part] = of_parts.get(part, 0) + 1 / (_DAMPING + place)
        for place, id in enumerate(dict.fromkeys(ranking.values()), 1):
            of_objects[id] = of_objects.get(id, 0) + 1 / (_DAMPING + place)
    owners = {part: id for ranking in rankings for part, id in ranking.items()}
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
