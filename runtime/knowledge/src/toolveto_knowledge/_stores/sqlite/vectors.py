"""Vectors in SQLite. Each process keeps a copy of them, which NumPy scans."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Column, Connection, Integer, LargeBinary, MetaData, Table, select

from toolveto_knowledge._stores.index import Space, Vectors
from toolveto_knowledge._stores.sqlite.arrays import Numbers, ProcessLock, Scores, numbers_from

table = Table(
    "toolveto_knowledge_vectors",
    MetaData(),
    # It only grows, so a process can read just the rows that are new to it.
    Column("number", Integer, primary_key=True),
    Column("namespace", Integer, nullable=False, index=True),
    Column("part", Integer, nullable=False, unique=True),
    Column("vector", LargeBinary, nullable=False),
    sqlite_autoincrement=True,
)

#: The memory for the vectors of other namespaces than the one in use.
_KEPT_BYTES = 2**30


def add(connection: Connection, space: Space, parts: Sequence[int], vectors: Vectors) -> None:
    rows = [
        {"namespace": space.number, "part": part, "vector": vector.tobytes()}
        for part, vector in zip(parts, vectors.astype("<f4"), strict=True)
    ]
    connection.execute(table.insert(), rows)


class Ranker:
    """The scorer of a file's vectors."""

    def __init__(self) -> None:
        self._lock = ProcessLock()
        self._copies: OrderedDict[str, _Copy] = OrderedDict()

    def scores(
        self, connection: Connection, space: Space, vector: Vectors, chosen: Numbers | None
    ) -> Scores:
        """Each part's cosine with a vector."""
        parts, matrix, is_live = self._view(connection, space, len(vector))
        rows = np.flatnonzero(is_live if chosen is None else is_live & np.isin(parts, chosen))
        # `@` would hand the scan to BLAS's threads, which stall on a busy machine.
        if len(rows) * 8 < len(parts):  # Gathering rows pays only if there are few.
            return parts[rows], np.vecdot(matrix[rows], vector)
        return parts[rows], np.vecdot(matrix, vector)[rows]

    def _view(self, connection: Connection, space: Space, width: int) -> "_View":
        with self._lock():
            # It is out of the table while it changes, so a fault cannot leave half of a change.
            copy = self._copies.pop(space.generation, None) or _Copy(width)
            if copy.revision != space.revision:
                copy.catch_up(connection, space)
                spare = _KEPT_BYTES - sum(each.size for each in self._copies.values())
                while spare < 0:
                    spare += self._copies.popitem(last=False)[1].size
            self._copies[space.generation] = copy
            return copy.view


class _View(NamedTuple):
    """Vectors that no later write changes, with their parts and whether each still exists."""

    parts: Numbers
    matrix: Vectors
    is_live: NDArray[np.bool_]


class _Copy:
    """A process's copy of one namespace's vectors. It has room to grow, so a write costs little."""

    def __init__(self, width: int) -> None:
        self._empty(width)

    def _empty(self, width: int) -> None:
        self.revision: str | None = None
        self._room: Vectors = np.empty((0, width), np.float32)
        self._numbers = np.empty(0, np.int64)
        self.view = _View(np.empty(0, np.int64), self._room, np.empty(0, np.bool_))

    @property
    def size(self) -> int:
        return self._room.nbytes

    def catch_up(self, connection: Connection, space: Space) -> None:
        """Show what this transaction sees, which may be older than what was last shown."""
        mine = select(table.c.number).filter_by(namespace=space.number)
        numbers = np.sort(numbers_from(connection, mine))
        is_live = np.isin(self._numbers, numbers)
        last = int(self._numbers[-1]) if len(self._numbers) else 0
        added = int((numbers > last).sum())
        # Start again if most rows are dead, or if the copy has dropped one that this reader sees.
        if is_live.sum() * 2 < len(is_live) or is_live.sum() + added != len(numbers):
            self._empty(self._room.shape[1])
            is_live, last, added = self.view.is_live, 0, len(numbers)
        used = len(self._numbers)
        if used + added > len(self._room):
            room = np.empty(((used + added) * 5 // 4, self._room.shape[1]), np.float32)
            room[:used] = self._room[:used]
            self._room = room
        new = mine.with_only_columns(table.c.part, table.c.vector).where(table.c.number > last)
        parts = []
        for at, (part, vector) in enumerate(connection.execute(new.order_by("number")), used):
            self._room[at] = np.frombuffer(vector, "<f4")
            parts.append(part)
        self._numbers = np.concatenate([self._numbers, numbers[numbers > last]])
        self.view = _View(
            np.concatenate([self.view.parts, np.array(parts, np.int64)]),
            self._room[: used + added],
            np.concatenate([is_live, np.ones(added, np.bool_)]),
        )
        self.revision = space.revision
