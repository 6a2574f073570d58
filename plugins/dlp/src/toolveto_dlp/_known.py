"""A session's hidden values, found in a text at a cost that does not grow with their number.

The store has them in numbered pages, under a small head. A process keeps an index of each ledger
that it has used lately, and reads only the head, and the pages that have changed since.
"""

import functools
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from itertools import compress, count
from typing import Any

from toolveto import State
from toolveto_dlp._findings import Span
from toolveto_dlp._json_text import spellings

#: A value this long does not turn up by chance.
DISTINCTIVE = 8

#: Version 1 had no ledger: a session's values were read from its tokens' entries.
_VERSION = 2
_PAGE = 128
_INDEXES_KEPT = 1024
_GRAM = 4
_WORD_START = re.compile(r"(?<![^\W_]).", re.DOTALL)


class Index:
    """An index of known values, which holds hashes and scraps but no whole value.

    Threads share it without a lock, since it only grows, and by steps that are each atomic.
    """

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._hashes: set[int] = set()
        #: The lengths of the long values, by the hash of how they start.
        self._lengths: dict[int, set[int]] = {}
        #: Wherever a long value stands, one of its first four grams is at a multiple of four.
        self._grams: set[int] = set()
        self._short_lengths: set[int] = set()
        self.add(values)

    def __bool__(self) -> bool:
        return bool(self._hashes)

    def add(self, values: Iterable[str]) -> None:
        for text in (each for value in values for each in spellings(value)):
            self._hashes.add(hash(text))
            if len(text) < DISTINCTIVE:
                self._short_lengths.add(len(text))
                continue
            self._lengths.setdefault(hash(text[:DISTINCTIVE]), set()).add(len(text))
            for offset in range(_GRAM):
                self._grams.update(_grams_of(text[offset : offset + _GRAM]))

    def find(self, text: str) -> Iterator[Span]:
        """The span of each known value: a long one anywhere, and a short one as a whole word."""
        yield from self.find_distinctive(text)
        if self._short_lengths:
            for word in _WORD_START.finditer(text):
                for start, end in self._at(text, word.start(), self._short_lengths):
                    if not text[end : end + 1].isalnum():
                        yield start, end

    def find_distinctive(self, text: str) -> Iterator[Span]:
        grams = _grams_of(text if self._grams else "")
        if self._grams.isdisjoint(grams):
            return
        for at in compress(count(0, _GRAM), map(self._grams.__contains__, grams)):
            for start in range(max(0, at - _GRAM + 1), at + 1):
                if lengths := self._lengths.get(hash(text[start : start + DISTINCTIVE])):
                    yield from self._at(text, start, lengths)

    def _at(self, text: str, start: int, lengths: set[int]) -> list[Span]:
        ends = [start + length for length in tuple(lengths) if start + length <= len(text)]
        return [(start, end) for end in ends if hash(text[start:end]) in self._hashes]


def _grams_of(text: str) -> memoryview:
    """A text's grams: each group of four characters, as one number."""
    data = text.encode("latin-1", "replace")
    return memoryview(data)[: len(data) - len(data) % _GRAM].cast("I")


class _Copy:
    """What this process has read of one ledger."""

    def __init__(self) -> None:
        self.index = Index()
        #: Each page's stamp, which is new whenever the page is written.
        self.stamps: dict[int, str] = {}


@functools.lru_cache(maxsize=_INDEXES_KEPT)
def _copy_of(ledger_id: str) -> _Copy:
    return _Copy()


class Ledger:
    """A growing list of values in a session's state.

    `earlier` gives the values of a session that was stored before it had a ledger.
    """

    def __init__(self, state: State, name: str, earlier: Callable[[], list[str]]) -> None:
        self._state = state
        self._name = name
        self._earlier = earlier

    def index(self) -> Index:
        head = self._head()
        if head is None:
            return Index(self._earlier())
        copy, stamps, values = _copy_of(head["id"]), {}, []
        # An undone transaction may have removed pages, so stamps are compared, not numbers.
        number, stamp = head["last"], head["stamp"]
        while number >= 0 and copy.stamps.get(number) != stamp:
            page = self._page(number)
            values += page["values"]
            stamps[number] = stamp
            number, stamp = number - 1, page["previous"]
        copy.index.add(values)
        copy.stamps.update(stamps)
        return copy.index

    def extend(self, values: Iterable[str]) -> None:
        """Add values. With none, this only moves an earlier session's into the ledger."""
        head = self._head()
        new = list(dict.fromkeys(values if head else [*self._earlier(), *values]))
        if not new:
            return
        ledger_id, number, previous = secrets.token_hex(16), 0, ""
        if head:
            page = self._page(head["last"])
            ledger_id, number, previous = head["id"], head["last"], page["previous"]
            new[:0] = page["values"]
        for start in range(0, len(new), _PAGE):
            last = number + start // _PAGE
            page = {"previous": previous, "values": new[start : start + _PAGE]}
            self._state.set(f"{self._name} {last}", page, secret=True)
            previous = secrets.token_hex(8)
        head = {"version": _VERSION, "id": ledger_id, "last": last, "stamp": previous}
        self._state.set(f"{self._name} head", head)

    def _head(self) -> Any:
        head = self._state.get(f"{self._name} head")
        if head and head["version"] != _VERSION:
            raise ValueError("a later toolveto stored this session's tokens. Upgrade this one")
        return head

    def _page(self, number: int) -> Any:
        """One page of values. If its write was undone, an empty page that matches no stamp."""
        return self._state.get(f"{self._name} {number}", {"previous": "?", "values": []})
