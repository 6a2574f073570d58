"""What a server keeps from one request to a later one, within a count and a number of bytes."""

import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import attrs

from toolveto import Deny, Result, ToolError, held_bytes
from toolveto_common.serving.workers import off_loop

__all__ = ["ABANDONED", "DROPPED", "MOST_BYTES", "Keeper", "weigh"]

T = TypeVar("T")

MOST_BYTES = 256 * 1024 * 1024
#: What an admitted call is finished with when it is dropped, so that the log has its end.
ABANDONED = Result(error=ToolError("abandoned", "This call's result was never reported."))
#: What a paused call is answered with when it is dropped, which frees the store's copy.
DROPPED = Deny("No answer came while the server could keep the request.")


async def weigh(*values: object) -> int:
    """The memory that parsed JSON takes, which can be thirty times the length of its text."""
    return await off_loop(values, held_bytes, values)


@attrs.frozen
class _Kept(Generic[T]):
    value: T
    size: int
    expires: float


@attrs.define
class Keeper(Generic[T]):
    """Values by key, oldest first, for use on one event loop. Its owner calls `drop_stale`."""

    most_entries: float
    most_bytes: int = MOST_BYTES
    lifetime_seconds: float = float("inf")
    clock: Callable[[], float] = time.monotonic
    _kept: OrderedDict[str, _Kept[T]] = attrs.field(init=False, repr=False, factory=OrderedDict)
    _bytes: int = attrs.field(init=False, default=0)

    def __contains__(self, key: object) -> bool:
        return key in self._kept

    def get(self, key: str) -> T | None:
        kept = self._kept.get(key)
        return kept.value if kept else None

    def items(self) -> Iterator[tuple[str, T]]:
        return ((key, kept.value) for key, kept in self._kept.items())

    def put(self, key: str, value: T, size: int) -> None:
        self.pop(key)
        self._kept[key] = _Kept(value, size, self.clock() + self.lifetime_seconds)
        self._bytes += size

    def pop(self, key: str) -> T | None:
        if (kept := self._kept.pop(key, None)) is None:
            return None
        self._bytes -= kept.size
        return kept.value

    def drop_expired(self) -> list[T]:
        return self._drop_while(lambda oldest: oldest.expires <= self.clock())

    def drop_stale(self) -> list[T]:
        """Remove what has expired, then the oldest until the rest fit or one is left."""
        return self.drop_expired() + self._drop_while(lambda _: self._is_overfull)

    def drop_all(self) -> list[T]:
        return self._drop_while(lambda _: True)

    @property
    def _is_overfull(self) -> bool:
        count = len(self._kept)
        return count > self.most_entries or (count > 1 and self._bytes > self.most_bytes)

    def _drop_while(self, is_due: Callable[[_Kept[T]], bool]) -> list[T]:
        dropped = []
        while self._kept and is_due(next(iter(self._kept.values()))):
            _, oldest = self._kept.popitem(last=False)
            self._bytes -= oldest.size
            dropped.append(oldest.value)
        return dropped
