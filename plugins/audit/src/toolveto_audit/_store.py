"""A log in the policy's store: each line under its number, and the head beside them."""

import functools
from collections.abc import Iterator

from toolveto import Shared, State
from toolveto_audit._chain import START, Head, Sealer

_BATCH = 50


class StoreLog:
    def __init__(self, shared: Shared, name: str, sealer: Sealer) -> None:
        self._shared = shared
        self.name = f"store:{name}"
        self._space = f"audit:{name}"
        self._sealer = sealer

    def append(self, fields: bytes) -> None:
        def add(state: State) -> None:
            line, head = self._sealer.seal(_head(state), fields)
            state.set(str(head.seq), line.decode())
            state.set("head", str(head))

        self._shared.transact(self._space, add)

    def close(self) -> None:
        """The guard closes its store."""

    def head(self) -> Head:
        return self._shared.transact(self._space, _head)

    def lines(self) -> Iterator[bytes]:
        """A missing record is a blank line, so that a line's number is its record's."""
        yield from self._read(range(1, self.head().seq + 1))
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
