"""What differs between the databases: how the parts' words and vectors are kept and ranked."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, Select

#: Vectors of unit length: one, or one in each row.
Vectors = NDArray[np.float32]


class Space(NamedTuple):
    """A namespace's row."""

    number: int
    name: str
    embedder: str | None
    fingerprint: bytes | None
    generation: str
    revision: str


class Index(Protocol):
    """The search index of one database. It knows a part by its number.

    A write runs in the caller's transaction, which holds the namespace's lock. `among` selects the
    numbers of the only parts that a search may return.
    """

    def create_tables(self, connection: Connection) -> None:
        """Make what it needs in a new database."""

    def add_space(self, connection: Connection, space: Space) -> None:
        """Make what it needs for a new namespace."""

    def add_words(
        self, connection: Connection, space: Space, terms: Mapping[int, Sequence[str]]
    ) -> None:
        """Index new parts. A part may have no terms, and a term has only letters and digits."""

    def add_vectors(
        self, connection: Connection, space: Space, parts: Sequence[int], vectors: Vectors, /
    ) -> None:
        """Give vectors to parts that have none."""

    def deferring(self, name: str) -> AbstractContextManager[object]:
        """A time in which a namespace's new vectors are only stored, for `index_vectors`."""

    def index_vectors(self, connection: Connection, space: Space) -> None:
        """Finish what makes a search of the vectors quick. It may take hours, and may commit."""

    def remove(self, connection: Connection, space: Space, parts: Sequence[int]) -> None:
        """Forget some parts' words, and any vectors."""

    def remove_vectors(self, connection: Connection, space: Space) -> None:
        """Forget all the namespace's vectors. The next ones may have another length."""

    def rank_by_words(
        self,
        connection: Connection,
        space: Space,
        terms: Sequence[str],
        count: int,
        among: Select[tuple[int]] | None,
    ) -> list[int]:
        """The best parts by BM25 that have any of these distinct terms: `count`, or all."""

    def rank_by_vector(
        self,
        connection: Connection,
        space: Space,
        vector: Vectors,
        count: int,
        among: Select[tuple[int]] | None,
    ) -> list[int]:
        """The parts that are nearest by cosine: `count` of them, or all if there are fewer."""
