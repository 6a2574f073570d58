"""Holding calls until their results are read, without changing their order."""

from collections import OrderedDict, deque
from collections.abc import Hashable, Iterator

import attrs

from toolveto import Result
from toolveto_common.replaying.trace import ResultKnown, Step

# A call whose result never comes must not hold back the rest of the file.
_MOST_HELD = 1000


@attrs.define(eq=False)
class _Held:
    step: Step
    key: Hashable
    turn: int
    is_open: bool = True


class Pairing:
    """A queue of calls that wait for their results.

    Ids are reused, so a result goes to the first open call of the latest turn with its id.
    """

    def __init__(self) -> None:
        self._queue: OrderedDict[_Held, None] = OrderedDict()
        self._open: dict[Hashable, deque[_Held]] = {}
        self._turn = 0

    def next_turn(self) -> None:
        self._turn += 1

    def add(self, key: Hashable, step: Step) -> None:
        """Add a call that waits for its result."""
        while (earlier := self._open.get(key)) and earlier[0].turn != self._turn:
            self._close(key)
        held = _Held(step, key, self._turn)
        self._queue[held] = None
        self._open.setdefault(key, deque()).append(held)

    def add_finished(self, step: Step) -> None:
        self._queue[_Held(step, None, self._turn, is_open=False)] = None

    def answer(self, key: Hashable, result: Result, known: ResultKnown, *, denied: bool) -> bool:
        """Give a result to its call, and return False if no call waits for it."""
        if held := self._close(key):
            denied = denied or held.step.denied
            held.step = held.step._replace(
                result=result, denied=denied, result_known="nothing" if denied else known
            )
        return held is not None

    def withdraw(self, key: Hashable) -> None:
        """Drop an open call, because another record stands for it."""
        if held := self._close(key):
            del self._queue[held]

    def ready(self, *, at_end: bool = False) -> Iterator[Step]:
        """The calls that wait for nothing, and follow none that does."""
        while self._queue:
            held = next(iter(self._queue))
            if held.is_open:
                if not at_end and len(self._queue) <= _MOST_HELD:
                    return
                self._close(held.key)
            del self._queue[held]
            yield held.step

    def _close(self, key: Hashable) -> _Held | None:
        waiting = self._open.get(key)
        if waiting is None:
            return None
        held = waiting.popleft()
        held.is_open = False
        if not waiting:
            del self._open[key]
        return held
