"""The index in SQLite. The file holds words and vectors, and NumPy ranks them."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, Select

from toolveto_knowledge._stores.index import Space, Vectors
from toolveto_knowledge._stores.sqlite import vectors, words
from toolveto_knowledge._stores.sqlite.arrays import best_of, numbers_from

_MANY_ROWS = 1_000_000
#: About how many rows share a value of a column that narrows a search only a little.
_ROWS_ALIKE = {"namespace": _MANY_ROWS, "name": 200_000, "kind": 100_000}


class SqliteIndex:
    """The words and vectors of every namespace in a file."""

    def __init__(self) -> None:
        self._words = words.Ranker()
        self._vectors = vectors.Ranker()

    def create_tables(self, connection: Connection) -> None:
        words.create_tables(connection)
        vectors.table.create(connection)
        _describe_indexes(connection)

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

    def scrub(self, connection: Connection) -> None:
        """Rewrite the file, outside any transaction."""
        words.merge(connection)
        connection.exec_driver_sql("VACUUM")
        if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
            raise TimeoutError("a reader still has the old pages open. Try again")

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


def _describe_indexes(connection: Connection) -> None:
    """Give the planner fixed statistics.

    With none, it takes a namespace to hold about ten rows, and reads them all to find one.
    """
    connection.exec_driver_sql("ANALYZE sqlite_schema")  # This makes the table, and later reads it.
    indexes = connection.exec_driver_sql(
        "SELECT tbl_name, name FROM sqlite_schema "
        "WHERE type = 'index' AND tbl_name GLOB 'toolveto_knowledge_*'"
    )
    for table, index in indexes.all():
        columns = connection.exec_driver_sql("SELECT name FROM pragma_index_info(?)", (index,))
        sizes = [_MANY_ROWS, *(_ROWS_ALIKE.get(each, 5) for each in columns.scalars())]
        row = table, index, " ".join(map(str, itertools.accumulate(sizes, min)))
        connection.exec_driver_sql("INSERT INTO sqlite_stat1 VALUES (?, ?, ?)", row)
    connection.exec_driver_sql("ANALYZE sqlite_schema")
