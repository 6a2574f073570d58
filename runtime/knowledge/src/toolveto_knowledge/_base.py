"""The knowledge base, as an application uses it."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal, Self, Unpack

from toolveto_knowledge import _declarations, _filters
from toolveto_knowledge._cursors import PageRequest
from toolveto_knowledge._drafts import Prepared, prepare
from toolveto_knowledge._embedding import CheckedEmbedder, Identity, adopt, start_over
from toolveto_knowledge._filters import Filters
from toolveto_knowledge._pages import Pages
from toolveto_knowledge._reading import Reader
from toolveto_knowledge._stores import Store
from toolveto_knowledge._stores.index import Vectors
from toolveto_knowledge._text import checked_name, storable
from toolveto_knowledge._values import (
    Direction,
    Draft,
    DraftOptions,
    Embedder,
    Hit,
    Kind,
    KnowledgeError,
    Link,
    Object,
    Origin,
    Page,
    Part,
    Reached,
    Recipe,
    Reranker,
    Schema,
    Step,
    as_tuple,
)
from toolveto_knowledge._walking import check_steps
from toolveto_knowledge._writing import Writer

_APPLICATION = Origin()
_ONE_HOP = Step()
_PARTS_PER_TRANSACTION = 128


class KnowledgeBase:
    """One namespace of a database of objects, parts and links.

    Threads may share it, and it may be used after a fork. Each write is one transaction.
    """

    def __init__(
        self,
        url: str,
        *,
        namespace: str = "default",
        embedder: Embedder | str | None = None,
        reranker: Reranker | None = None,
        timeout_seconds: float = 30,
    ) -> None:
        if isinstance(embedder, str):
            from toolveto_knowledge.embedders import named

            embedder = named(embedder)
        self._namespace = checked_name(namespace, "A namespace")
        self._store = Store(url, timeout_seconds)
        self._model = None if embedder is None else CheckedEmbedder(embedder)
        self._reranker = reranker

    @property
    def namespace(self) -> str:
        return self._namespace

    @property
    def file(self) -> Path | None:
        """The database's file, if it is SQLite."""
        return self._store.file

    @property
    def has_embedder(self) -> bool:
        return self._model is not None

    def in_namespace(self, name: str) -> Self:
        """Another namespace of the same database, with the same connections and models."""
        other = copy.copy(self)
        other._namespace = checked_name(name, "A namespace")
        return other

    def with_embedder(self, embedder: Embedder) -> Self:
        """The same namespace and connections, with another embedder."""
        other = copy.copy(self)
        other._model = CheckedEmbedder(embedder)
        return other

    def without_embedder(self) -> Self:
        """The same namespace, for writes that need no vectors until `embed` is called."""
        other = copy.copy(self)
        other._model = None
        return other

    def close(self) -> None:
        """Close the idle connections. A later use opens new ones."""
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def declare(self, *declared: Kind | Recipe) -> None:
        """Store kinds and recipes, in place of any with the same names."""
        with self._store.writing(self._namespace) as (connection, space, _):
            for each in declared:
                if isinstance(each, Recipe):
                    check_steps(each.steps)
                _declarations.declare(connection, space, each)

    def mark_sources(self, marks: Mapping[str, bool | None]) -> None:
        """Note for a loader whether some sources are untrusted. None drops a source's mark."""
        with self._store.writing(self._namespace) as (connection, space, _):
            _declarations.mark_sources(connection, space, marks)

    def source_marks(self) -> dict[str, bool]:
        """Whether each marked source is untrusted."""
        with self._store.reading(self._namespace) as (connection, space, _):
            return _declarations.source_marks(connection, space)

    def put(self, **draft: Unpack[DraftOptions]) -> Object:
        """Add an object, or replace the one with that id."""
        return self.put_many([Draft(**draft)])[0]

    def put_many(self, drafts: Iterable[Draft]) -> list[Object]:
        """Write all the drafts, or none. They may name each other as parents and in links."""
        prepared = list(map(prepare, drafts))
        for id, count in Counter(each.id for each in prepared).most_common(1):
            if count > 1:
                raise KnowledgeError(f"{count} drafts have the id {id!r}. Keep one.")
        identities: list[Identity] = []
        while True:
            # Embedding is slow, so it is done before the lock is taken. If another writer changes
            # a draft that needed none, this goes round again.
            with self._store.writing(self._namespace) as transaction:
                unembedded = Writer(transaction).unembedded(prepared) if self._model else []
                if not unembedded:
                    for identity in identities:
                        transaction = adopt(transaction, identity)
                    return Writer(transaction).put(prepared)
            identities.append(self._embed_drafts(unembedded))

    def bulk_load(self) -> AbstractContextManager[None]:
        """A `with` block for many writes. PostgreSQL indexes their vectors together, at its end.

        Each write is still a transaction, and can be searched at once.
        """
        return self._store.loading(self._namespace)

    def _embed_drafts(self, drafts: Sequence[Prepared]) -> Identity:
        vectors, identity = self._required_model().passages([t for d in drafts for t in d.passages])
        for each in drafts:
            each.vectors, vectors = vectors[: len(each.parts)], vectors[len(each.parts) :]
        return identity

    def set_fields(self, id: str, fields: Mapping[str, Any]) -> Object:
        """Change some of an object's fields, and nothing else. None removes a field."""
        with self._store.writing(self._namespace) as transaction:
            return Writer(transaction).set_fields(id, fields)

    def delete(self, id: str, *, erase: bool = False) -> int:
        """Hide an object and all that it contains, or erase them. Returns how many there were."""
        with self._store.writing(self._namespace) as transaction:
            return Writer(transaction).erase(id) if erase else Writer(transaction).delete(id)

    def scrub(self) -> None:
        """Rewrite a SQLite file, so that no byte of what was erased or replaced is left in it."""
        self._store.scrub()

    def deleted_objects(self) -> list[Object]:
        """The objects that `delete` has hidden, and `restore` can bring back."""
        with self._store.reading(self._namespace) as transaction:
            return Reader(transaction).deleted_objects()

    def restore(self, id: str) -> int:
        """Undo a delete, and return how many objects came back."""
        vectors: dict[int, Vectors] = {}
        identity = None
        while True:
            with self._store.writing(self._namespace) as transaction:
                writer = Writer(adopt(transaction, identity) if identity else transaction)
                rows = writer.deleted_with(id)
                passages = writer.passages(rows) if self._model else {}
                if passages.keys() <= vectors.keys():
                    writer.restore(rows, vectors)
                    return len(rows)
            made, identity = self._required_model().passages(list(passages.values()))
            vectors = dict(zip(passages, made, strict=True))

    def link(
        self,
        source: str,
        label: str,
        target: str,
        note: str = "",
        origin: Origin = _APPLICATION,
        *,
        replace: bool = True,
    ) -> Link:
        """Add a link. One with the same ends and label is replaced, or else is an error."""
        link = Link(source=source, label=label, target=target, note=note, origin=origin)
        with self._store.writing(self._namespace) as transaction:
            Writer(transaction).link(link, replace)
        return link

    def unlink(self, source: str, label: str, target: str) -> bool:
        """Remove a link, and return whether it was there."""
        with self._store.writing(self._namespace) as transaction:
            return Writer(transaction).unlink(source, label, target)

    def embed(
        self,
        *,
        replace: bool = False,
        limit: int | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> int:
        """Embed the parts that have no vector, or with `replace` all. Returns how many it did.

        `progress` gets the count so far, and the total. After an interruption or a `limit`, call
        this again.
        """
        model, done = self._required_model(), 0
        if replace:
            identity = model.passages([])[1]
            with self._store.writing(self._namespace) as transaction:
                start_over(transaction, identity)
        with self._store.reading(self._namespace) as transaction:
            total = Reader(transaction).unembedded_count()
        while True:
            count = min(_PARTS_PER_TRANSACTION, total if limit is None else limit - done)
            with self._store.reading(self._namespace) as transaction:
                passages = Reader(transaction).unembedded_passages(count)
            if not passages:
                return done
            vectors, identity = model.passages(list(passages.values()))
            with self._store.writing(self._namespace) as transaction:
                writer = Writer(adopt(transaction, identity))
                done += writer.add_vectors(list(passages), vectors)
            if progress:
                progress(done, max(done, total))

    def schema(self) -> Schema:
        with self._store.reading(self._namespace) as transaction:
            return Reader(transaction).schema()

    def embedded_with(self) -> str | None:
        """The name of the model that made the namespace's vectors. It counts nothing."""
        with self._store.reading(self._namespace) as (_, space, _):
            return space.embedder

    def has(self, what: Literal["objects", "links", "parents"]) -> bool:
        """Whether there is any object, any link, or any object inside another. It counts none."""
        with self._store.reading(self._namespace) as transaction:
            return Reader(transaction).has(what)

    def get(self, id: str) -> Object | None:
        with self._store.reading(self._namespace) as transaction:
            reader = Reader(transaction)
            row = reader.rows([storable(id, "An id")]).get(id)
            return reader.object(row) if row else None

    def parts(self, id: str, start: int = 0, limit: int | None = None) -> list[Part]:
        """An object's parts, from a position on. Raises NotFound."""
        with self._store.reading(self._namespace) as transaction:
            return Reader(transaction).parts(id, start, limit)

    def text(self, id: str) -> str:
        """An object's whole text. Raises NotFound."""
        return "".join(each.text for each in self.parts(id))

    def search(
        self,
        query: str,
        *,
        limit: int = 10,
        lexical: bool = False,
        rerank: bool = True,
        **filters: Unpack[Filters],
    ) -> Page[Hit]:
        """The objects that best match any text. `lexical` leaves the embedder out."""
        text = storable(query, "A query")
        return self._page("search", limit, filters, text=text, lexical=lexical, rerank=rerank)

    def find_exact(self, text: str, *, limit: int = 10, **filters: Unpack[Filters]) -> Page[Hit]:
        """The objects whose title or text has just these characters, oldest first."""
        return self._page("find_exact", limit, filters, text=storable(text, "A text"))

    def find_objects(self, *, limit: int = 20, **filters: Unpack[Filters]) -> Page[Object]:
        """The objects that pass the filters, newest first."""
        return self._page("find_objects", limit, filters)

    def find_links(
        self,
        id: str | None = None,
        *,
        label: str | Sequence[str] = (),
        direction: Direction = "both",
        limit: int = 20,
    ) -> Page[Link]:
        """The links of one object, or of all, oldest first."""
        ids, labels = () if id is None else (id,), as_tuple(label)
        return self._page("find_links", limit, {}, ids=ids, labels=labels, direction=direction)

    def expand(
        self,
        ids: str | Iterable[str],
        walk: Step | Sequence[Step] | str = _ONE_HOP,
        *,
        limit: int = 20,
        **filters: Unpack[Filters],
    ) -> Page[Reached]:
        """The objects at which a walk from these ends. The walk may be a recipe's name."""
        if isinstance(walk, str):
            with self._store.reading(self._namespace) as (connection, space, _):
                recipes = _declarations.declared_in(connection, space, Recipe)
            walk = _declarations.named(walk, recipes, "recipe").steps
        starts, steps = as_tuple(ids), (walk,) if isinstance(walk, Step) else tuple(walk)
        if len(starts) > _filters.MOST_VALUES:
            raise KnowledgeError(f"A walk can start at {_filters.MOST_VALUES:,} objects at most.")
        return self._page("expand", limit, filters, ids=starts, steps=steps)

    def resume(self, cursor: str) -> Page[Any]:
        """The page after the one that gave this cursor."""
        return self._pages().answer(PageRequest.from_cursor(cursor))

    def _page(self, operation: Any, limit: int, filters: Filters, **more: Any) -> Page[Any]:
        request = PageRequest(operation=operation, limit=limit, filters=dict(filters), **more)
        return self._pages().answer(request)

    def _pages(self) -> Pages:
        return Pages(self._store, self._namespace, self._model, self._reranker)

    def _required_model(self) -> CheckedEmbedder:
        if self._model is None:
            raise KnowledgeError('This knowledge base has no embedder. Pass embedder="local".')
        return self._model
