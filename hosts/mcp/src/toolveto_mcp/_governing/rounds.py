"""Calls that a stateless client is to repeat, with an answer for the proxy or for the server."""

import secrets

import attrs

from toolveto import Decision, Guard
from toolveto_common.mcp.messages import SUBJECTS, Message, params_of
from toolveto_common.mcp.peers import Caller, Exchange
from toolveto_common.serving.keeper import ABANDONED, DROPPED, Keeper, weigh

STATE = "requestState"
RESPONSES = "inputResponses"

_PREFIX = "toolveto."
_SECONDS = 3600.0
_MOST = 1000


class StaleRound(Exception):
    """A request's state is the proxy's, but does not stand for this call."""


@attrs.frozen
class Round:
    #: An ask if the proxy wants the answer, or an allow if the server does.
    decision: Decision
    #: The state and the responses that are the server's.
    for_server: Message


class Rounds:
    """The client gets only a random handle, so there is nothing for it to forge or alter."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._open = Keeper[tuple[Round, object]](_MOST, lifetime_seconds=_SECONDS)

    async def begin(self, exchange: Exchange, round: Round) -> str:
        handle, binding = _PREFIX + secrets.token_urlsafe(24), _binding(exchange)
        size = await weigh(vars(round.decision.call), round.for_server, binding)
        self._open.put(handle, (round, binding), size)
        return handle

    async def take(self, exchange: Exchange) -> Round | None:
        """The round that a request continues, once. None for a new call. Raises StaleRound."""
        handle = params_of(exchange.request).get(STATE)
        if not isinstance(handle, str) or not handle.startswith(_PREFIX):
            return None
        await self.drop_stale()
        round, binding = self._open.get(handle) or (None, None)
        if binding != _binding(exchange):
            raise StaleRound(
                "This requestState is unknown, has expired, was already used or belongs to "
                "another call. Make the call again without it."
            )
        self._open.pop(handle)
        return round

    async def drop_stale(self) -> None:
        await self._end(self._open.drop_stale())

    async def close(self) -> None:
        await self._end(self._open.drop_all())

    async def _end(self, dropped: list[tuple[Round, object]]) -> None:
        for decision in (round.decision for round, _ in dropped):
            if decision.verdict == "ask":
                await self._guard.aresume(str(decision.request_id), DROPPED)
            else:
                await self._guard.afinish(decision, ABANDONED)


def _binding(exchange: Exchange) -> tuple[Caller, str, str, object]:
    method, params = exchange.request["method"], params_of(exchange.request)
    return exchange.caller, method, params[SUBJECTS[method]], params.get("arguments") or {}
