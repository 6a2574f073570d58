"""The index in SQLite. The file holds words and vectors, and NumPy ranks them."""

import contextlib
from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, Select

from toolveto_knowledge._stores.index import Space, Vectors
from toolveto_knowledge._stores.sqlite import vectors, words
from toolveto_knowledge._stores.sqlite.arrays import best_of, numbers_from


class SqliteIndex:
    """The words and vectors of every namespace in a file."""

    def __init__(self) -> None:
        self._words = words.Ranker()
        self._vectors = vectors.Ranker()

    def create_tables(self, connection: Connection) -> None:
        words.create_tables(connection)
        vectors.table.create(connection)

    def add_space(self, connection: Connection, space: Space) -> None:
        words.add_space(connection, space)

    def add_words(
        self, connection: Connection, space: Space, terms: Mapping[int, Sequence[str]]
    ) -> None:
        words.add(connection, space, terms)

    def add_vectors(
        self, connection: Connection, space: Space, parts: Sequence[int], made: Vectors, /
    ) -> None:
        vectors.add(connection, space, parts, made)

    def deferring(self, name: str) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def index_vectors(self, connection: Connection, space: Space) -> None:
        """A search scans the vectors, so they need no index."""

    def remove(self, connection: Connection, space: Space, parts: Sequence[int]) -> None:
        words.remove(connection, space, parts)
        connection.execute(vectors.table.delete().where(vectors.table.c.part.in_(parts)))

    def remove_vectors(self, connection: Connection, space: Space) -> None:
        connection.execute(vectors.table.delete().filter_by(namespace=space.number))

    def rank_by_words(
        self,
        connection: Connection,
        space: Space,
        terms: Sequence[str],
        count: int,
        among: Select[tuple[int]] | None,
    ) -> list[int]:
        chosen = None if among is None else numbers_from(connection, among)
        return best_of(*self._words.scores(connection, space, terms, chosen), count)

    def rank_by_vector(
        self,
        connection: Connection,
        space: Space,
        vector: Vectors,
        count: int,
        among: Select[tuple[int]] | None,
    ) -> list[int]:
        chosen = None if among is None else numbers_from(connection, among)
        return best_of(*self._vectors.scores(connection, space, vector, chosen), count)
