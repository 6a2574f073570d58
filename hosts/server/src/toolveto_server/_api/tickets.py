"""Admitted calls that have not finished. The decision stays here, and the caller gets a ticket."""

import hmac
import secrets
import time
from collections.abc import Callable, Hashable

from toolveto import Decision, Guard
from toolveto_common.pending import (
    ABANDONED,
    MOST_BYTES,
    BoundedTable,
    PendingCall,
    PendingCalls,
    weigh,
)

__all__ = ["Tickets"]

# A store that has stalled must not keep the server from stopping.
_CLOSING_SECONDS = 5.0


class Tickets(PendingCalls[None]):
    """Admitted calls by their tickets. `pop` redeems a ticket, which works once."""

    def __init__(
        self,
        most_calls: int = 10_000,
        most_bytes: int = MOST_BYTES,
        lifetime_seconds: float = 24 * 3600,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        super().__init__(most_calls, most_bytes, lifetime_seconds, clock)
        self._key = secrets.token_bytes()
        # A second delivery can overlap the first one's finish, and must not revive its ticket.
        self._spent = BoundedTable[bool](most_calls)

    async def issue(self, guard: Guard, decision: Decision) -> str:
        """A decision's ticket. It is always the same, and the id in a log does not give it away."""
        ticket = hmac.digest(self._key, str(decision.id).encode(), "sha256").hex()
        size = await weigh(vars(decision.call))
        if not (self.get(ticket) or self._spent.get(ticket)):
            self.put(ticket, (PendingCall.of(guard, decision), None), size)
        await self.abandon_stale()
        return ticket

    def pop(self, key: Hashable) -> tuple[PendingCall, None] | None:
        if held := super().pop(key):
            self._spent.put(key, True)
            self._spent.drop_stale()
        return held

    async def abandon_session(self, session: str) -> None:
        own = [self.pop(key) for key, (each, _) in self.items() if each.call.session == session]
        await self._abandon(filter(None, own))

    def close(self) -> None:
        """Give each call its result record, once the server and its event loop have stopped."""
        deadline = time.monotonic() + _CLOSING_SECONDS
        for pending, _ in self.drop_all():
            if pending.decision and time.monotonic() < deadline:
                pending.guard.finish(pending.decision, ABANDONED)
