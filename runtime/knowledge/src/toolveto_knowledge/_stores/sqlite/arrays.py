"""What both rankers do with NumPy."""

import os
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, Select, func, select

Numbers = NDArray[np.int64]
#: Parts' numbers, and a score for each.
Scores = tuple[Numbers, NDArray[np.floating[Any]]]


class ProcessLock:
    """A lock for each process. One that a thread held at a fork would stay held in the child."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}

    def __call__(self) -> threading.Lock:
        return self._locks.setdefault(os.getpid(), threading.Lock())


def numbers_from(connection: Connection, query: Select[Any]) -> Numbers:
    """A query's one column. Reading it as one text is several times quicker than reading rows."""
    return numbers_in(connection.scalar(select(func.group_concat(query.subquery().c[0]))))


def numbers_in(joined: str | None) -> Numbers:
    return np.fromstring(joined or "", np.int64, sep=",")


def best_of(parts: Numbers, scores: NDArray[np.floating[Any]], count: int) -> list[int]:
    """The parts with the highest scores. Of two that tie, the older is first."""
    if len(parts) > count:
        is_kept = scores >= np.partition(scores, -count)[-count]
        parts, scores = parts[is_kept], scores[is_kept]
    best: list[int] = parts[np.lexsort((parts, -scores))[:count]].tolist()
    return best
