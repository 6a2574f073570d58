"""The order of closed requests. It is kept by day, so that a page reads only the newest days."""

import re
from collections.abc import Iterator

from toolveto import State
from toolveto_approvals.requests import CannotAnswer, Request

_DAYS = "closed-days"
_DAY_SECONDS = 86_400
_CURSOR = re.compile(r"[0-9]{13}\.[0-9]{6}-\w+")


def add(state: State, request: Request, kept_since: float) -> None:
    """Give a request its place, until `kept_since` passes it. A pending one goes at its timeout."""
    day = _day(request.history_time)
    state.add(f"closed {day}", request.cursor, ttl=request.history_time - kept_since)
    if not state.contains(_DAYS, str(day)):
        state.add(_DAYS, str(day), ttl=(day + 1) * _DAY_SECONDS - kept_since)


def remove(state: State, request: Request) -> None:
    state.discard(f"closed {_day(request.history_time)}", request.cursor)


def ids(state: State, before: str | None) -> Iterator[str]:
    """The ids of the requests, the newest first, from just after a cursor. Raises CannotAnswer."""
    if before and not _CURSOR.fullmatch(before):
        raise CannotAnswer(f"{before!r} is no place in the history. Start from its first page.")
    for day in sorted(map(int, state.members(_DAYS)), reverse=True):
        if not before or day <= _day(float(before.partition("-")[0])):
            for cursor in sorted(state.members(f"closed {day}"), reverse=True):
                if not before or cursor < before:
                    yield cursor.partition("-")[2]


def _day(time: float) -> int:
    return int(time // _DAY_SECONDS)
