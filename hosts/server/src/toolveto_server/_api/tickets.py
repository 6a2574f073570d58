"""Admitted calls that have not finished. The decision stays here, and the caller gets a ticket."""

import hmac
import secrets
import time
from collections import OrderedDict
from collections.abc import Callable

from toolveto import Decision, Guard
from toolveto_common.serving.keeper import ABANDONED, MOST_BYTES, Keeper

__all__ = ["Tickets"]

# A store that has stalled must not keep the server from stopping.
_CLOSING_SECONDS = 5.0


class Tickets:
    """For use on one event loop. Each ticket is redeemed at most once."""

    def __init__(
        self,
        most_calls: int = 10_000,
        most_bytes: int = MOST_BYTES,
        lifetime_seconds: float = 24 * 3600,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.most_bytes = most_bytes
        self._key = secrets.token_bytes()
        self._held = Keeper[Decision](most_calls, most_bytes, lifetime_seconds, clock)
        # A second delivery can overlap the first one's finish, and must not revive its ticket.
        self._spent: OrderedDict[str, None] = OrderedDict()

    def issue(self, decision: Decision, size: int = 0) -> str:
        """The same for the same decision, and not to be worked out from its id in a log."""
        ticket = self._ticket_for(decision)
        if ticket not in self._held and ticket not in self._spent:
            self._held.put(ticket, decision, size)
        return ticket

    def redeem(self, ticket: str) -> Decision | None:
        if decision := self._held.pop(ticket):
            self._spend([decision])
        return decision

    def drop_stale(self) -> list[Decision]:
        """Remove what has expired, and then the oldest calls until the rest fit."""
        return self._spend(self._held.drop_stale())

    def drop_session(self, session: str) -> list[Decision]:
        own = {key: held for key, held in self._held.items() if held.call.session == session}
        for ticket in own:
            self.redeem(ticket)
        return list(own.values())

    def abandon_all(self, guard: Guard) -> None:
        """Give each call its result record, once the server has stopped."""
        deadline = time.monotonic() + _CLOSING_SECONDS
        for decision in self._held.drop_all():
            if time.monotonic() < deadline:
                guard.finish(decision, ABANDONED)

    def _ticket_for(self, decision: Decision) -> str:
        return hmac.digest(self._key, str(decision.id).encode(), "sha256").hex()

    def _spend(self, decisions: list[Decision]) -> list[Decision]:
        for decision in decisions:
            self._spent[self._ticket_for(decision)] = None
            if len(self._spent) > self._held.most_entries:
                self._spent.popitem(last=False)
        return decisions
