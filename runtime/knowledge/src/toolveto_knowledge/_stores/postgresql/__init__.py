"""The index in PostgreSQL. The server holds words and vectors, and ranks them."""

from collections.abc import Sequence

from sqlalchemy import Connection

from toolveto_knowledge._stores.index import Space
from toolveto_knowledge._stores.postgresql.vectors import VectorIndex
from toolveto_knowledge._stores.postgresql.words import WordIndex


class PostgresqlIndex(WordIndex, VectorIndex):
    """The words and vectors of every namespace in a database."""

    def remove(self, connection: Connection, space: Space, parts: Sequence[int]) -> None:
        self.remove_words(connection, space, parts)
        self.remove_vectors_of(connection, space, parts)
