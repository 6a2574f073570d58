"""A log in the policy's store, and the note of how much of it is left."""

import functools
import itertools
import sys
from collections.abc import Iterator
from typing import NamedTuple

from toolveto import Shared, State
from toolveto_audit._chain import START, Head, Sealer
from toolveto_audit._sources import UnreadableLog

_BATCH = 50
_EXTENT_VERSION = 1


class Extent(NamedTuple):
    """What is left of a log in the store."""

    #: The first record that has not been pruned.
    first: int = 1
    #: The records from that one up to `measured` take `size` bytes.
    measured: int = 0
    size: int = 0


class StoreLog:
    """A log in the policy's store: each line under its number, and the head beside them."""

    def __init__(self, shared: Shared, name: str, sealer: Sealer) -> None:
        self._shared = shared
        self.name = f"store:{name}"
        self._space = f"audit:{name}"
        self._sealer = sealer

    def append(self, fields: bytes) -> None:
        def add(state: State) -> bool:
            line, head = self._sealer.seal(_head(state), fields)
            is_taken = state.get(str(head.seq)) is not None
            is_taken = is_taken or (head.seq == 1 and _extent(state).first > 1)
            # The head is written even then, so that losing a race is told from this and retried.
            state.set("head", state.get("head") if is_taken else str(head))
            if not is_taken:
                state.set(str(head.seq), line.decode())
            return is_taken

        if self._shared.transact(self._space, add):
            raise self._head_fault()

    def check_ready(self) -> None:
        """Raise OSError if the head was changed. The guard tries the store itself."""

        def is_behind(state: State) -> bool:
            seq = _head(state).seq
            return state.get(str(seq + 1)) is not None or seq + 1 < _extent(state).first

        before = self.head()
        # If the head has moved, the next record is another writer's.
        if self._shared.transact(self._space, is_behind) and self.head() == before:
            raise self._head_fault()

    def _head_fault(self) -> OSError:
        return OSError(f"{self.name} goes on past its head, which was changed. Restore that row.")

    def close(self) -> None:
        """Do nothing, since the guard closes its store."""

    def head(self) -> Head:
        return self._shared.transact(self._space, _head)

    def extent(self) -> Extent:
        return self._shared.transact(self._space, _extent)

    def first_number(self) -> int:
        return self.extent().first

    def measure_more(self) -> bool:
        """Add some new records to the extent's size, and say whether any are left."""
        last = self.head().seq

        def measure(state: State) -> bool:
            first, measured, size = _extent(state)
            if numbers := range(measured + 1, last + 1)[:_BATCH]:
                size += sum(map(len, _lines(numbers, state)))
                _set_extent(state, Extent(first, numbers[-1], size))
            return measured + _BATCH < last

        return self._shared.transact(self._space, measure)

    def forget_size(self) -> None:
        """Have `measure_more` begin again at the first record."""

        def forget(state: State) -> None:
            first = _extent(state).first
            _set_extent(state, Extent(first, first - 1, 0))

        self._shared.transact(self._space, forget)

    def drop_some(self, through: int) -> bool:
        """Delete some of the records up to a number, and say whether any are left."""

        def drop(state: State) -> bool:
            first, measured, size = _extent(state)
            if numbers := range(first, through + 1)[:_BATCH]:
                size -= sum(map(len, _lines(range(first, min(measured, numbers[-1]) + 1), state)))
                for number in numbers:
                    state.delete(str(number))
                _set_extent(state, Extent(numbers[-1] + 1, max(measured, numbers[-1]), size))
            return first + _BATCH <= through

        return self._shared.transact(self._space, drop)

    def lines(self) -> Iterator[bytes]:
        """The lines from `first_number` on, with a blank for each record that is missing."""
        first, last = self.first_number(), self.head().seq
        yield from self.read(range(first, last + 1))
        # Any beyond the head count too, or deleting that one row would hide them.
        yield from itertools.takewhile(bool, self.read(range(last + 1, sys.maxsize)))
        yield b""

    def newest_lines(self) -> Iterator[bytes]:
        yield from self.read(range(self.head().seq, self.first_number() - 1, -1))

    def read(self, numbers: range) -> Iterator[bytes]:
        for start in range(0, len(numbers), _BATCH):
            read = functools.partial(_lines, numbers[start : start + _BATCH])
            yield from self._shared.transact(self._space, read)


def _head(state: State) -> Head:
    saved = state.get("head")
    return START if saved is None else Head.parse(saved)


def _extent(state: State) -> Extent:
    saved = state.get("extent")
    if saved is None:
        return Extent()
    if saved["version"] != _EXTENT_VERSION:
        raise UnreadableLog(
            "the log in the store was pruned by a later toolveto. Upgrade this one."
        )
    return Extent(saved["first"], saved["measured"], saved["size"])


def _set_extent(state: State, extent: Extent) -> None:
    state.set("extent", {"version": _EXTENT_VERSION, **extent._asdict()})


def _lines(numbers: range, state: State) -> list[bytes]:
    return [str(line).encode() for line in state.get_many(list(map(str, numbers)), "")]
