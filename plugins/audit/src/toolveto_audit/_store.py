"""A log in the policy's store: each line under its number, and the head beside them."""

import functools
import itertools
import sys
from collections.abc import Iterator

from toolveto import Shared, State
from toolveto_audit._chain import START, Head, Sealer

_BATCH = 50


class StoreLog:
    """A log in a store, for writing and for reading."""

    def __init__(self, shared: Shared, name: str, sealer: Sealer) -> None:
        self._shared = shared
        self.name = f"store:{name}"
        self._space = f"audit:{name}"
        self._sealer = sealer

    def append(self, fields: bytes) -> None:
        def add(state: State) -> bool:
            line, head = self._sealer.seal(_head(state), fields)
            is_taken = state.get(str(head.seq)) is not None
            # The head is written even then, so that losing a race is told from this and retried.
            state.set("head", state.get("head") if is_taken else str(head))
            if not is_taken:
                state.set(str(head.seq), line.decode())
            return is_taken

        if self._shared.transact(self._space, add):
            raise OSError(
                f"{self.name} goes on past its head, which was changed. Restore that row."
            )

    def close(self) -> None:
        """Do nothing, since the guard closes its store."""

    def head(self) -> Head:
        return self._shared.transact(self._space, _head)

    def lines(self) -> Iterator[bytes]:
        """The lines, with a blank for a missing record so that a line's number is its record's."""
        last = self.head().seq
        yield from self._read(range(1, last + 1))
        # Any beyond the head count too, or deleting that one row would hide them.
        yield from itertools.takewhile(bool, self._read(range(last + 1, sys.maxsize)))
        yield b""

    def newest_lines(self) -> Iterator[bytes]:
        yield from self._read(range(self.head().seq, 0, -1))

    def _read(self, numbers: range) -> Iterator[bytes]:
        for start in range(0, len(numbers), _BATCH):
            read = functools.partial(_lines, numbers[start : start + _BATCH])
            yield from self._shared.transact(self._space, read)


def _head(state: State) -> Head:
    saved = state.get("head")
    return START if saved is None else Head.parse(saved)


def _lines(numbers: range, state: State) -> list[bytes]:
    return [str(state.get(str(number), "")).encode() for number in numbers]
