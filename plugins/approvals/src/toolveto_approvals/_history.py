"""Closed requests' order and search. The order is kept by day, so a page reads only the newest."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence

from toolveto import State
from toolveto_approvals.requests import CannotAnswer, Request

_DAYS = "closed-days"
_DAY_SECONDS = 86_400
# The requests of versions 1 and 2, as "time id", until they are given a place here.
_EARLIER = "history"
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


def mentions(request: Request, words: Sequence[str]) -> bool:
    """Whether a request holds every one of some case-folded words."""
    if not words:
        return True
    people = [request.answered_by, request.revoked_by, *(each.by for each in request.approvals)]
    asks = [text for ask in request.asks for text in (ask.rule, ask.message)]
    call = [request.tool, request.session, request.user, request.agent, request.cwd]
    args = json.dumps(request.args, ensure_ascii=False)
    ending = [request.status, "timed out" * (request.status == "expired")]
    ending += ["always" * request.always, "revoked" * bool(request.revoked_by)]
    texts = [request.id, request.comment, args, *ending, *call, *people, *asks]
    whole = "\n".join(map(str, filter(None, texts))).casefold()
    # In the arguments, a backslash or a quote is spelt as JSON spells it.
    return all(w in whole or json.dumps(w, ensure_ascii=False)[1:-1] in whole for w in words)


def unplaced(state: State) -> dict[str, str]:
    """The requests of earlier versions that have no place yet: each one's entry, by its id."""
    return {entry.split()[1]: entry for entry in state.members(_EARLIER)}


def place_earlier(
    state: State, requests: Iterable[Request], entries: dict[str, str], kept_since: float
) -> None:
    """Give some of the `unplaced` requests their places."""
    for request in requests:
        add(state, request, kept_since)
        state.discard(_EARLIER, entries[request.id])


def _day(time: float) -> int:
    return int(time // _DAY_SECONDS)
