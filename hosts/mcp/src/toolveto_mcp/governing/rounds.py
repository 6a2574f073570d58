"""Calls that a stateless client is to repeat, with an answer for the proxy or for the server."""

import secrets
import time

import attrs

from toolveto import Decision
from toolveto_mcp.ends import Caller, Exchange
from toolveto_mcp.protocol.messages import SUBJECTS, Message, params_of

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

    def __init__(self) -> None:
        self._open: dict[str, tuple[Round, object, float]] = {}

    def begin(self, exchange: Exchange, round: Round) -> str:
        handle = _PREFIX + secrets.token_urlsafe(24)
        self._open[handle] = round, _binding(exchange), time.monotonic() + _SECONDS
        if len(self._open) > _MOST:
            del self._open[next(iter(self._open))]
        return handle

    def take(self, exchange: Exchange) -> Round | None:
        """The round that a request continues, once. None for a new call. Raises StaleRound."""
        handle = params_of(exchange.request).get(STATE)
        if not isinstance(handle, str) or not handle.startswith(_PREFIX):
            return None
        round, binding, deadline = self._open.pop(handle, (None, None, 0.0))
        if binding != _binding(exchange) or time.monotonic() > deadline:
            raise StaleRound(
                "This requestState is unknown, has expired, was already used or belongs to "
                "another call. Make the call again without it."
            )
        return round


def _binding(exchange: Exchange) -> tuple[Caller, str, str, object]:
    method, params = exchange.request["method"], params_of(exchange.request)
    return exchange.caller, method, params[SUBJECTS[method]], params.get("arguments") or {}
