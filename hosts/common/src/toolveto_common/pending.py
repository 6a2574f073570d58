"""Calls that are paused or unfinished, which a host keeps in memory or in the guard's store."""

import asyncio
import logging
import math
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Generic, Self, TypeVar

import attrs

from toolveto import Call, Decision, Deny, Guard, Result, State, ToolError, held_bytes, thaw
from toolveto_common.serving.workers import off_loop

T = TypeVar("T")

MOST_BYTES = 256 * 1024 * 1024
#: The result that an admitted call gets when it is dropped, so that the log has its end.
ABANDONED = Result(error=ToolError("abandoned", "This call's result was never reported."))
_UNANSWERED = "No answer came while the server could keep the request."
# The saved fields are spelt out, so that a new field of either class changes no stored record.
_CALL_FIELDS = (
    "tool",
    "args",
    "session",
    "user",
    "agent",
    "id",
    "cwd",
    "root",
    "context",
    "aliases",
)
_DECISION_FIELDS = (
    "verdict",
    "rule",
    "reason",
    "source",
    "matched",
    "approver",
    "request_id",
    "id",
    "time",
)

_log = logging.getLogger("toolveto")


@attrs.frozen
class PendingCall:
    """A call that is waiting for a person's answer or for its tool's result."""

    guard: Guard
    call: Call
    #: None if the guard was not asked to admit the call, and only screens its result.
    decision: Decision | None = None

    @classmethod
    def of(cls, guard: Guard, decision: Decision) -> Self:
        return cls(guard, decision.call, decision)

    @property
    def request_id(self) -> str | None:
        """The id of the request on which the call is paused, if it is."""
        decision = self.decision
        return decision.request_id if decision and decision.verdict == "ask" else None

    async def finish(self, result: Result) -> Result:
        """What the model may see of the call's result."""
        if self.decision is None:
            return await self.guard.ascreen(self.call, result)
        return await self.guard.afinish(self.decision, result)

    async def withdraw(self, reason: str, by: str | None = None) -> None:
        """Log the call as denied, since it will not run, and refund it."""
        if self.request_id:
            answer = Deny(reason, by=by) if by else Deny(reason, how="cancelled")
            await self.guard.aresume(self.request_id, answer)
        elif self.decision:
            await self.guard.awithdraw(self.decision, reason)

    async def abandon(self) -> None:
        """Give the call its last record, since the host will no longer wait for it."""
        await (self.withdraw(_UNANSWERED) if self.request_id else self.finish(ABANDONED))


async def weigh(*values: object) -> int:
    """The memory that parsed JSON takes, which can be thirty times the length of its text."""
    return await off_loop(values, held_bytes, values)


@attrs.define
class BoundedTable(Generic[T]):
    """Values by key, oldest first, for one event loop. `drop_stale` enforces the bounds."""

    most_entries: float
    most_bytes: int = attrs.Factory(lambda: MOST_BYTES)
    lifetime_seconds: float = math.inf
    clock: Callable[[], float] = time.monotonic
    #: Each value, with its size and the time at which it expires.
    _entries: OrderedDict[Hashable, tuple[T, int, float]] = attrs.field(
        init=False, repr=False, factory=OrderedDict
    )
    _bytes: int = attrs.field(init=False, default=0)

    def get(self, key: Hashable) -> T | None:
        return self._entries[key][0] if key in self._entries else None

    def items(self) -> list[tuple[Hashable, T]]:
        return [(key, entry[0]) for key, entry in self._entries.items()]

    def put(self, key: Hashable, value: T, size: int = 0, seconds: float = 0) -> None:
        """Keep a value, for `seconds` if they are given and otherwise for the usual lifetime."""
        self.pop(key)
        self._entries[key] = value, size, self.clock() + (seconds or self.lifetime_seconds)
        self._bytes += size

    def pop(self, key: Hashable) -> T | None:
        value, size, _ = self._entries.pop(key, (None, 0, 0))
        self._bytes -= size
        return value

    def drop_expired(self) -> list[T]:
        return self._drop_while(lambda expires: expires <= self.clock())

    def drop_stale(self) -> list[T]:
        """Remove what has expired, then the oldest until the rest fit or one is left."""
        return self.drop_expired() + self._drop_while(lambda _: self._is_overfull)

    def drop_all(self) -> list[T]:
        return self._drop_while(lambda _: True)

    @property
    def _is_overfull(self) -> bool:
        count = len(self._entries)
        return count > self.most_entries or (count > 1 and self._bytes > self.most_bytes)

    def _drop_while(self, is_due: Callable[[float], bool]) -> list[T]:
        dropped = []
        while self._entries:
            key, (value, _, expires) = next(iter(self._entries.items()))
            if not is_due(expires):
                break
            self.pop(key)
            dropped.append(value)
        return dropped


class PendingCalls(BoundedTable[tuple[PendingCall, T]]):
    """Pending calls, each with a host's details. A call that is dropped gets its last record."""

    async def add(
        self, key: Hashable, pending: PendingCall, details: T, *held: object, seconds: float = 0
    ) -> None:
        """Keep a call. `held` is the data in its details, which counts towards `most_bytes`."""
        size = await weigh(vars(pending.call), *held)
        if pending.request_id and pending.decision:
            # The guard's store has a paused call's arguments, so they are counted but not kept.
            bare = attrs.evolve(pending.decision, call=Call(pending.call.tool))
            pending = PendingCall.of(pending.guard, bare)
        self.put(key, (pending, details), size, seconds)

    async def abandon_stale(self) -> None:
        await self._abandon(self.drop_stale())

    async def abandon_all(self) -> None:
        await self._abandon(self.drop_all())

    async def _abandon(self, entries: Iterable[tuple[PendingCall, T]]) -> None:
        async def abandon_each() -> None:
            for pending, _ in entries:
                await pending.abandon()

        if entries := list(entries):
            # The calls have left the table, so a cancellation must not cut this short.
            await asyncio.shield(abandon_each())


@attrs.frozen
class StoredCalls:
    """One session's records of pending calls, in the guard's store, for any process to find.

    If the store fails there are none, so no answer or admission is taken on trust.
    """

    guard: Guard
    name: str
    session: str | None

    def get(self, key: str) -> Any:
        return thaw(self._transact(lambda state: state.get(key)))

    def all(self) -> Mapping[str, Any]:
        records: Mapping[str, Any] = thaw(self._transact(State.items) or {})
        return records

    def take(self, key: str) -> Any:
        """Remove and return a record. Of two callers who try at once, one gets it."""

        def take(state: State) -> Any:
            record = state.get(key)
            state.delete(key)
            return record

        return thaw(self._transact(take))

    def put(self, key: str, record: Any, seconds: float, *, secret: bool = False) -> bool:
        """Keep a record for some seconds, and return whether the store took it."""

        def put(state: State) -> bool:
            state.set(key, record, seconds, secret=secret)
            return True

        return bool(self._transact(put))

    def _transact(self, work: Callable[[State], T]) -> T | None:
        try:
            return self.guard.shared.transact(self.name, work, session=self.session)
        except Exception as error:
            _log.warning("Paused calls cannot be read or kept: %s", error)
            return None


def call_record(call: Call) -> dict[str, Any]:
    """A call as JSON, from which `Call(**record)` makes it again. It is not masked."""
    return {name: thaw(getattr(call, name)) for name in _CALL_FIELDS}


def decision_record(decision: Decision) -> dict[str, Any]:
    """A decision as JSON, without its call."""
    return {name: getattr(decision, name) for name in _DECISION_FIELDS}


def decision_from(record: Mapping[str, Any], call: Call) -> Decision:
    """The decision that `decision_record` saved. Other keys in the record are ignored."""
    return Decision(call=call, **{name: record[name] for name in record.keys() & _DECISION_FIELDS})
