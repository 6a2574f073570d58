"""Admitted calls that have not finished. The decision stays here, and the caller gets a ticket."""

import hmac
import secrets
import time
from collections import OrderedDict
from collections.abc import Callable

import attrs

from toolveto import Decision
from toolveto_cli import json_text

__all__ = ["Tickets"]


@attrs.frozen
class _Held:
    decision: Decision
    size: int
    expires: float


@attrs.define
class Tickets:
    """For use on one event loop. Each ticket is redeemed at most once."""

    most_calls: int = 10_000
    most_bytes: int = 256 * 1024 * 1024
    lifetime_seconds: float = 24 * 3600
    clock: Callable[[], float] = time.monotonic
    _key: bytes = attrs.field(init=False, repr=False, factory=secrets.token_bytes)
    _held: OrderedDict[str, _Held] = attrs.field(init=False, repr=False, factory=OrderedDict)
    _bytes: int = attrs.field(init=False, default=0)
    # A second delivery can overlap the first one's finish, and must not revive its ticket.
    _spent: OrderedDict[str, None] = attrs.field(init=False, repr=False, factory=OrderedDict)

    def issue(self, decision: Decision) -> str:
        """The same for the same decision, and not to be worked out from its id in a log."""
        ticket = hmac.digest(self._key, str(decision.id).encode(), "sha256").hex()
        if ticket not in self._held and ticket not in self._spent:
            size = len(json_text.dump(vars(decision.call)))
            self._held[ticket] = _Held(decision, size, self.clock() + self.lifetime_seconds)
            self._bytes += size
        return ticket

    def redeem(self, ticket: str) -> Decision | None:
        return self._remove(ticket) if ticket in self._held else None

    def drop_stale(self) -> list[Decision]:
        """Remove what has expired, and then the oldest calls until the rest fit."""
        dropped = []
        while self._held:
            ticket, oldest = next(iter(self._held.items()))
            fits = len(self._held) <= self.most_calls and self._bytes <= self.most_bytes
            if fits and oldest.expires > self.clock():
                break
            dropped.append(self._remove(ticket))
        return dropped

    def drop_session(self, session: str) -> list[Decision]:
        own = [key for key, held in self._held.items() if held.decision.call.session == session]
        return [self._remove(ticket) for ticket in own]

    def _remove(self, ticket: str) -> Decision:
        held = self._held.pop(ticket)
        self._bytes -= held.size
        self._spent[ticket] = None
        if len(self._spent) > self.most_calls:
            self._spent.popitem(last=False)
        return held.decision
