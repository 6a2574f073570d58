"""Answering a request for a page of results."""

from collections.abc import Sequence
from typing import Any, TypeVar

import attrs

from toolveto_knowledge import _filters
from toolveto_knowledge._cursors import PageRequest
from toolveto_knowledge._embedding import CheckedEmbedder, require_same_model
from toolveto_knowledge._reading import Reader, link_in
from toolveto_knowledge._searching import RERANKED, best_hits, reranked
from toolveto_knowledge._stores import Store
from toolveto_knowledge._stores.tables import links
from toolveto_knowledge._text import terms_of_query
from toolveto_knowledge._values import EmbedderUnavailable, Hit, Link, Page, Reached, Reranker
from toolveto_knowledge._walking import MOST_REACHED, Walk, check_steps

T = TypeVar("T")
Found = TypeVar("Found", Hit, Reached)

LONGEST_QUERY = 10_000
_MOST_TERMS = 128
_MOST_HITS = 2_000

_NO_EMBEDDER = "This search matched words only. Name the namespace's embedder, which is {}."
_NO_VECTORS = "Some parts have no vectors, so only their words can match. Run `embed`."


@attrs.frozen
class Pages:
    """The pages of one namespace."""

    store: Store
    namespace: str
    model: CheckedEmbedder | None
    reranker: Reranker | None

    def answer(self, request: PageRequest) -> Page[Any]:
        request = attrs.evolve(request, filters=_filters.given(request.filters))
        if request.operation == "search":
            return self._search(request)
        after, count, filters = request.after, request.limit + 1, request.filters
        with self.store.reading(self.namespace) as transaction:
            reader = Reader(transaction)
            match request.operation:
                case "expand":
                    return _expand(reader, request)
                case "find_links":
                    return _numbered(request, _links(reader, request))
                case "find_exact":
                    found = reader.holders_after(request.text, after, count, filters)
                    return _numbered(request, found)
                case "find_objects":
                    rows = reader.objects_after(after, count, filters)
                    return _numbered(request, [(row.number, reader.object(row)) for row in rows])

    def _search(self, request: PageRequest) -> Page[Hit]:
        query, notices = request.text[:LONGEST_QUERY], []
        terms = terms_of_query(query)
        if len(terms) > _MOST_TERMS or len(request.text) > LONGEST_QUERY:
            notices.append("The query is long, so only its start was looked for.")
        vector = identity = None
        if self.model and not request.lexical and query.strip():
            try:
                vector, identity = self.model.query(query)
            except EmbedderUnavailable as error:
                notices.append(f"This search matched words only. {error}")
        reranker = self.reranker if request.rerank else None
        with self.store.reading(self.namespace) as transaction:
            reader = Reader(transaction)
            if identity:
                require_same_model(reader.space, identity)
                notices += [_NO_VECTORS] if reader.unembedded_passages(1) else []
            if reader.space.embedder and not (self.model or request.lexical):
                notices.append(_NO_EMBEDDER.format(reader.space.embedder))
            if reader.space.embedder is None:
                vector = None
            hits = best_hits(
                reader,
                terms[:_MOST_TERMS],
                vector,
                request.filters,
                count=max(request.limit + 1, RERANKED if reranker else 0),
                shown=frozenset(request.shown[:_MOST_HITS]),
            )
        if reranker and hits:
            try:
                hits = reranked(reranker, query, hits)
            except Exception as error:
                notices.append(f"The reranker failed ({type(error).__name__}), and was left out.")
        page = _unseen(request, hits)
        if page.cursor and len(request.shown) + len(page) >= _MOST_HITS:
            page = attrs.evolve(page, cursor=None)
            notices.append(f"A search ends after {_MOST_HITS:,} hits. Narrow it.")
        return Page(page.items, page.cursor, "lexical" if vector is None else "hybrid", (*notices,))


def _expand(reader: Reader, request: PageRequest) -> Page[Reached]:
    check_steps(request.steps)
    walk, shown = Walk(reader, request.ids), frozenset(request.shown)
    reached = walk.take(request.steps, request.filters)
    page = _unseen(request, [each for each in reached if each.id not in shown])
    notice = f"The walk stopped at {MOST_REACHED:,} objects. Name labels, or take fewer hops."
    return attrs.evolve(page, notices=(notice,)) if walk.was_cut else page


def _links(reader: Reader, request: PageRequest) -> list[tuple[int, Link]]:
    numbers = [row.number for row in reader.required_rows(request.ids)] if request.ids else None
    query = reader.links_at(numbers, request.labels, request.direction)
    query = query.where(links.c.number > request.after).limit(request.limit + 1)
    return [(row.number, link_in(row)) for row in reader.connection.execute(query)]


def _numbered(request: PageRequest, found: Sequence[tuple[int, T]]) -> Page[T]:
    kept = found[: request.limit]
    rest = attrs.evolve(request, after=kept[-1][0]) if len(found) > len(kept) else None
    return Page(tuple(item for _, item in kept), rest.as_cursor() if rest else None)


def _unseen(request: PageRequest, found: Sequence[Found]) -> Page[Found]:
    kept: tuple[Found, ...] = tuple(found[: request.limit])
    rest = attrs.evolve(request, shown=(*request.shown, *(each.id for each in kept)))
    return Page(kept, rest.as_cursor() if len(found) > len(kept) else None)
