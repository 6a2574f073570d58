"""Words in SQLite: FTS5 finds where a term stands, and NumPy works out BM25.

FTS5's own `bm25()` takes its statistics from the whole table, so one namespace would change
another's ranks. It is also several times slower.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from cachetools import LRUCache
from sqlalchemy import Connection

from toolveto_knowledge._stores.index import Space
from toolveto_knowledge._stores.sqlite.arrays import Numbers, ProcessLock, Scores, numbers_in

_WORDS = "toolveto_knowledge_words"
_PLACES = "toolveto_knowledge_word_places"
_TOTALS = "toolveto_knowledge_word_totals"

#: A row's id is its part's number, and then this many bits for its length. So a term's places
#: hold all that BM25 needs.
_LENGTH_BITS = 12
_LONGEST = 2**_LENGTH_BITS - 1

_K1, _B = 1.2, 0.75

#: Frequent terms cost the most to read, and come back in many queries. Their scores are kept.
_FREQUENT_PARTS = 500
_KEPT_BYTES = 2**26


def create_tables(connection: Connection) -> None:
    for statement in (
        # The terms are analysed already, and this tokenizer only splits them at spaces.
        f"CREATE VIRTUAL TABLE {_WORDS} USING fts5(terms, tokenize = 'ascii', columnsize = 0)",
        f"CREATE VIRTUAL TABLE {_PLACES} USING fts5vocab({_WORDS}, instance)",
        f"CREATE TABLE {_TOTALS} (namespace INTEGER PRIMARY KEY, parts INTEGER, words INTEGER)",
    ):
        connection.exec_driver_sql(statement)


def add_space(connection: Connection, space: Space) -> None:
    connection.exec_driver_sql(f"INSERT INTO {_TOTALS} VALUES (?, 0, 0)", (space.number,))


def add(connection: Connection, space: Space, terms: Mapping[int, Sequence[str]]) -> None:
    prefix = _prefix(space)
    rows = [
        (part << _LENGTH_BITS | min(len(its), _LONGEST), " ".join([prefix + each for each in its]))
        for part, its in terms.items()
    ]
    connection.exec_driver_sql(f"INSERT INTO {_WORDS}(rowid, terms) VALUES (?, ?)", rows)
    _count(connection, space, [row for row, _ in rows], 1)


def remove(connection: Connection, space: Space, parts: Sequence[int]) -> None:
    find = f"SELECT rowid FROM {_WORDS} WHERE rowid BETWEEN ?1 AND ?1 + {_LONGEST}"
    found = (connection.exec_driver_sql(find, (each << _LENGTH_BITS,)) for each in parts)
    rows = [row for each in found for row in each.scalars()]
    connection.exec_driver_sql(f"DELETE FROM {_WORDS} WHERE rowid = ?", [(row,) for row in rows])
    _count(connection, space, rows, -1)


def merge(connection: Connection) -> None:
    """Rewrite the index. Until then, FTS5 only marks a removed row's terms as dead."""
    connection.exec_driver_sql(f"INSERT INTO {_WORDS}({_WORDS}) VALUES ('rebuild')")


def _count(connection: Connection, space: Space, rows: Sequence[int], sign: int) -> None:
    connection.exec_driver_sql(
        f"UPDATE {_TOTALS} SET parts = parts + ?, words = words + ? WHERE namespace = ?",
        (sign * len(rows), sign * sum(each & _LONGEST for each in rows), space.number),
    )


def _prefix(space: Space) -> str:
    """What each of a namespace's terms begins with, so that no other namespace has it."""
    return f"{space.number}n"


class Ranker:
    """The scorer of a file's words."""

    def __init__(self) -> None:
        self._lock = ProcessLock()
        #: Terms' scores, by the revision of the namespace that they were read from.
        self._kept = LRUCache[tuple[str, str], Scores](_KEPT_BYTES, _bytes_of)

    def scores(
        self, connection: Connection, space: Space, terms: Sequence[str], chosen: Numbers | None
    ) -> Scores:
        """BM25 for each part that has any of the terms."""
        totals = f"SELECT parts, words FROM {_TOTALS} WHERE namespace = ?"
        size = tuple(connection.exec_driver_sql(totals, (space.number,)).one())
        by_term = [self._of_term(connection, space, each, *size) for each in terms]
        parts, scores = _summed(*map(np.concatenate, zip(*by_term, strict=True)))
        is_chosen = slice(None) if chosen is None else np.isin(parts, chosen)
        return parts[is_chosen], scores[is_chosen]

    def _of_term(
        self, connection: Connection, space: Space, term: str, part_count: int, word_count: int
    ) -> Scores:
        with self._lock():
            if kept := self._kept.get((space.revision, term)):
                return kept
        find = f"SELECT group_concat(doc) FROM {_PLACES} WHERE term = ?"
        places = connection.exec_driver_sql(find, (_prefix(space) + term,)).scalar()
        rows, counts = np.unique(numbers_in(places), return_counts=True)
        rarity = math.log1p((part_count - len(rows) + 0.5) / (len(rows) + 0.5))
        lengths = (rows & _LONGEST) * (part_count / max(word_count, 1))
        weights = rarity * counts * (_K1 + 1) / (counts + _K1 * (1 - _B + _B * lengths))
        scores = rows >> _LENGTH_BITS, weights.astype(np.float32)
        if len(rows) >= _FREQUENT_PARTS and _bytes_of(scores) <= _KEPT_BYTES:
            with self._lock():
                self._kept[space.revision, term] = scores
        return scores


def _summed(parts: Numbers, weights: np.ndarray) -> Scores:
    """Each distinct part, and the sum of its weights."""
    if len(parts) and np.ptp(parts) < 32 * len(parts):  # Counting is quicker than sorting here.
        sums = np.bincount(parts - parts.min(), weights)
        found = np.flatnonzero(sums > 0)
        return found + parts.min(), sums[found].astype(np.float64)
    distinct, places = np.unique(parts, return_inverse=True)
    return distinct, np.bincount(places, weights).astype(np.float64)


def _bytes_of(scores: Scores) -> int:
    return scores[0].nbytes + scores[1].nbytes
