"""Giving one decision to an event that a host delivers twice."""

from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import attrs

from toolveto._kernel.calls import Call
from toolveto._kernel.frozen import MIB
from toolveto._kernel.verdicts import Decision
from toolveto._state.store import fork_safe_lock, generation, held_bytes, is_same_value
from toolveto._state.transaction import Clock

# This is a cache: a delivery that is forgotten is judged, and charged, again.
_MAX_DELIVERIES = 10_000
_MAX_BYTES = 64 * MIB
_LIFETIME_SECONDS = 900.0

_LOCK = fork_safe_lock()

#: A guard, whether its caller waits, the host's delivery key, and whether the host polls.
_Name = tuple[object, bool, str, bool]
_Key = tuple[_Name, str | None]


@attrs.define(eq=False)
class Delivery:
    """One call that was delivered under a key, and what was decided about it."""

    key: _Key
    call: Call
    #: The decision, or None if the first delivery was cancelled.
    outcome: Future[Decision | None] = attrs.Factory(Future)
    expires: float = float("inf")
    ticket: str | None = None
    #: The memory that it holds once it is decided. Until then, its caller holds the same.
    size: int = 0
    #: After a fork, no thread is left to decide a delivery of the parent's.
    made_in: int = attrs.Factory(generation)

    def stands_for(self, call: Call, now: float) -> bool:
        is_orphan = self.made_in != generation() and not self.outcome.done()
        return self.expires > now and not is_orphan and is_same_value(vars(self.call), vars(call))


class Deliveries:
    """Deliveries that have been admitted, or are being, and have not finished."""

    def __init__(self, clock: Clock) -> None:
        self.keeps_asks = True
        self._clock = clock
        self._bytes = 0
        self._by_key: OrderedDict[_Key, Delivery] = OrderedDict()
        self._by_ticket: dict[str | None, Delivery] = {}

    def once(self, name: _Name, call: Call, admit: Callable[[], Decision]) -> Decision:
        """Admit a call, unless it has been or is being admitted under this name."""
        decision = None
        while decision is None:
            delivery, is_first = self._enter(name, call)
            try:
                decision = admit() if is_first else delivery.outcome.result()
            finally:
                if is_first:
                    self._decide(delivery, decision)
        return decision

    async def aonce(self, name: _Name, call: Call, admit: Callable[[], Any]) -> Decision:
        from asyncio import shield, wrap_future

        decision: Decision | None = None
        while decision is None:
            delivery, is_first = self._enter(name, call)
            try:
                decision = await (admit() if is_first else shield(wrap_future(delivery.outcome)))
            finally:
                if is_first:
                    self._decide(delivery, decision)
        return decision

    def resumed(self, request_id: str, decision: Decision) -> None:
        """Give a paused delivery the decision of its resumption, should it arrive again."""
        with _LOCK:
            delivery = self._by_ticket.pop(request_id, None)
            if delivery is None:
                return
            delivery.outcome = Future()
        self._decide(delivery, decision)

    def finished(self, decision: Decision) -> None:
        if self._by_ticket:
            with _LOCK:
                self._drop(self._by_ticket.get(decision.id))

    def forget_session(self, session: str) -> None:
        with _LOCK:
            for delivery in [each for each in self._by_key.values() if each.key[1] == session]:
                self._drop(delivery)

    def _enter(self, name: _Name, call: Call) -> tuple[Delivery, bool]:
        key = name, call.session
        with _LOCK:
            known = self._by_key.get(key)
            if known and known.stands_for(call, self._clock()):
                return known, False
            self._drop(known)
            self._make_room()
            delivery = self._by_key[key] = Delivery(key, call)
            return delivery, True

    def _make_room(self) -> None:
        """Drop the oldest and the expired deliveries, such as denied ones, which never finish."""
        while oldest := next(iter(self._by_key.values()), None):
            if len(self._by_key) < _MAX_DELIVERIES and oldest.expires > self._clock():
                return
            self._drop(oldest)

    def _shed_bytes(self, newest: Delivery) -> None:
        while self._bytes > _MAX_BYTES:
            decided = (each for each in self._by_key.values() if each.size and each is not newest)
            if (oldest := next(decided, None)) is None:
                return
            self._drop(oldest)

    def _decide(self, delivery: Delivery, decision: Decision | None) -> None:
        size = held_bytes([delivery.key[0][2], vars(delivery.call)])
        if decision is not None and decision.call is not delivery.call:
            size += held_bytes(vars(decision.call))
        keeps_ask = self.keeps_asks and not delivery.key[0][3]
        with _LOCK:
            if decision is None or (decision.verdict == "ask" and not keeps_ask):
                self._drop(delivery)
            elif self._by_key.get(delivery.key) is delivery:
                delivery.expires = self._clock() + _LIFETIME_SECONDS
                delivery.ticket = decision.request_id or decision.id
                self._by_ticket[delivery.ticket] = delivery
                self._bytes += size - delivery.size
                delivery.size = size
                self._shed_bytes(delivery)
        delivery.outcome.set_result(decision)

    def _drop(self, delivery: Delivery | None) -> None:
        if delivery is not None and self._by_key.get(delivery.key) is delivery:
            del self._by_key[delivery.key]
            self._bytes -= delivery.size
            self._by_ticket.pop(delivery.ticket, None)
