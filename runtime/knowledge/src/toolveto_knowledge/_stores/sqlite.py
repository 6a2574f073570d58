"""The index in SQLite: FTS5 for words, and vectors that NumPy searches in memory."""

import contextlib
import os
import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import (
    Column,
    Connection,
    Integer,
    LargeBinary,
    MetaData,
    Select,
    Table,
    column,
    func,
    literal_column,
    select,
    table,
)

from toolveto_knowledge._stores.index import Space, Vectors

_metadata = MetaData()

_vectors = Table(
    "toolveto_knowledge_vectors",
    _metadata,
    # It only grows, so a process can read just the rows that are new to it.
    Column("number", Integer, primary_key=True),
    Column("namespace", Integer, nullable=False, index=True),
    Column("part", Integer, nullable=False, unique=True),
    Column("vector", LargeBinary, nullable=False),
    sqlite_autoincrement=True,
)

#: The memory for the vectors of other namespaces than the one in use.
_KEPT_BYTES = 2**30


class SqliteIndex:
    """An Index. Each namespace has its own FTS5 table, so no other's words change its ranks."""

    def __init__(self) -> None:
        self._copies: OrderedDict[str, _Copy] = OrderedDict()
        # A lock that another thread held at a fork would never be released in the child.
        self._locks: dict[int, threading.Lock] = {}

    def create_tables(self, connection: Connection) -> None:
        _metadata.create_all(connection)

    def add_space(self, connection: Connection, space: Space) -> None:
        # The terms are analysed already, and this tokenizer only splits them at spaces.
        connection.exec_driver_sql(
            f"CREATE VIRTUAL TABLE {_words(space)} USING fts5(terms, tokenize = 'ascii')"
        )

    def add_words(
        self, connection: Connection, space: Space, terms: Mapping[int, Sequence[str]]
    ) -> None:
        rows = [(part, " ".join(each)) for part, each in terms.items()]
        connection.exec_driver_sql(f"INSERT INTO {_words(space)}(rowid, terms) VALUES (?, ?)", rows)

    def add_vectors(
        self, connection: Connection, space: Space, parts: Sequence[int], vectors: Vectors
    ) -> None:
        rows = [
            {"namespace": space.number, "part": part, "vector": vector.tobytes()}
            for part, vector in zip(parts, vectors.astype("<f4"), strict=True)
        ]
        connection.execute(_vectors.insert(), rows)

    def deferring(self, name: str) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def index_vectors(self, connection: Connection, space: Space) -> None:
        """A search scans the vectors, so they need no index."""

    def remove(self, connection: Connection, space: Space, parts: Sequence[int]) -> None:
        rows = [(each,) for each in parts]
        connection.exec_driver_sql(f"DELETE FROM {_words(space)} WHERE rowid = ?", rows)
        connection.execute(_vectors.delete().where(_vectors.c.part.in_(parts)))

    def remove_vectors(self, connection: Connection, space: Space) -> None:
        connection.execute(_vectors.delete().filter_by(namespace=space.number))

    def rank_by_words(
        self,
        connection: Connection,
        space: Space,
        terms: Sequence[str],
        count: int,
        among: Select[tuple[int]] | None,
    ) -> list[int]:
        words = table(_words(space), column("rowid"), column("terms"))
        query = select(words.c.rowid).where(words.c.terms.match(_any_of(terms)))
        if among is not None:
            # The sum keeps SQLite from running the whole match again for each of those parts.
            query = query.where((words.c.rowid + 0).in_(among))
        query = query.order_by(func.bm25(literal_column(words.name)), words.c.rowid)
        return list(connection.scalars(query.limit(count)))

    def rank_by_vector(
        self,
        connection: Connection,
        space: Space,
        vector: Vectors,
        count: int,
        among: Select[tuple[int]] | None,
    ) -> list[int]:
        parts, matrix, is_live = self._view(connection, space, len(vector))
        if among is not None:
            is_live = is_live & np.isin(parts, _numbers(connection, among))
        rows = np.flatnonzero(is_live)
        # Gathering rows costs more than a scan, unless there are few.
        nearness = matrix[rows] @ vector if len(rows) * 8 < len(parts) else (matrix @ vector)[rows]
        if len(rows) > count:
            kept = np.sort(np.argpartition(-nearness, count)[:count])
            rows, nearness = rows[kept], nearness[kept]
        best: list[int] = parts[rows[np.argsort(-nearness, kind="stable")]].tolist()
        return best

    def _view(self, connection: Connection, space: Space, width: int) -> "_View":
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            # It is out of the table while it changes, so a fault cannot leave half of a change.
            copy = self._copies.pop(space.generation, None) or _Copy(width)
            copy.catch_up(connection, space)
            while sum(each.size for each in self._copies.values()) > _KEPT_BYTES:
                self._copies.popitem(last=False)
            self._copies[space.generation] = copy
            return copy.view


class _View(NamedTuple):
    """Vectors that no later write changes, with their parts and whether each still exists."""

    parts: NDArray[np.int64]
    matrix: Vectors
    is_live: NDArray[np.bool_]


class _Copy:
    """A process's copy of one namespace's vectors. It has room to grow, so a write costs little."""

    def __init__(self, width: int) -> None:
        self._empty(width)

    def _empty(self, width: int) -> None:
        self._revision: str | None = None
        self._room: Vectors = np.empty((0, width), np.float32)
        self._numbers = np.empty(0, np.int64)
        self.view = _View(np.empty(0, np.int64), self._room, np.empty(0, np.bool_))

    @property
    def size(self) -> int:
        return self._room.nbytes

    def catch_up(self, connection: Connection, space: Space) -> None:
        """Show what this transaction sees, which may be older than what was last shown."""
        if space.revision == self._revision:
            return
        mine = select(_vectors.c.number).filter_by(namespace=space.number)
        numbers = np.sort(_numbers(connection, mine))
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
        new = mine.with_only_columns(_vectors.c.part, _vectors.c.vector).where(
            _vectors.c.number > last
        )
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
        self._revision = space.revision


def _numbers(connection: Connection, query: Select[Any]) -> NDArray[np.int64]:
    """A query's one column. As one text, it costs a fifth of what rows would."""
    joined = connection.scalar(select(func.group_concat(query.subquery().c[0], " ")))
    return np.fromstring(joined or "", np.int64, sep=" ")


def _words(space: Space) -> str:
    return f"toolveto_knowledge_words_{space.number:d}"


def _any_of(terms: Sequence[str]) -> str:
    return " OR ".join(f'"{each}"' for each in terms)
