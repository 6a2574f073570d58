"""Searching the newest part of the audit log."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from toolveto import STRICTNESS, Rule, Shared
from toolveto_audit import Log
from toolveto_common.serving.messages import json_response
from toolveto_server._inbox.decisions import Logged, chart_of

__all__ = ["AuditRoutes"]

# However long the log is, no request reads more of it than this.
MOST_RECORDS = 10_000
_MOST_ROWS = 200
_RECENT_CALLS = 8


class AuditRoutes:
    def __init__(self, rules: Iterable[Rule], shared: Shared) -> None:
        self._logs = {rule.id: Log.of_rule(rule, shared) for rule in rules}

    def routes(self) -> list[Route]:
        return [Route("/audit", self._search), Route("/recent", self._recent)]

    def _search(self, http: Request) -> Response:
        words = http.query_params.get("q", "").casefold().split()
        verdict = http.query_params.get("verdict")
        if verdict and verdict not in STRICTNESS:
            raise HTTPException(400, f"verdict must be one of: {', '.join(STRICTNESS)}.")
        records = list(self._newest(http))
        found = [
            each
            for each in filter(None, map(Logged.of, records))
            if (not verdict or each.verdict == verdict) and each.has_words(words)
        ]
        return json_response(
            {
                "logs": list(self._logs),
                "read": len(records),
                "most_read": MOST_RECORDS,
                "found": len(found),
                "decisions": [each.shown() for each in found[:_MOST_ROWS]],
                "chart": chart_of(found),
            }
        )

    def _recent(self, http: Request) -> Response:
        session = http.query_params.get("session", "")
        own = (each for each in self._newest(http) if each.get("session") == session)
        recent = itertools.islice(filter(None, map(Logged.of, own)), _RECENT_CALLS)
        return json_response(
            {
                "logs": list(self._logs),
                "most_read": MOST_RECORDS,
                "decisions": [each.shown() for each in recent],
            }
        )

    def _newest(self, http: Request) -> Iterator[dict[str, Any]]:
        """From one log, since two rules may record the same call."""
        name = http.query_params.get("log") or next(iter(self._logs), None)
        if name is None:
            return iter(())
        if name not in self._logs:
            raise HTTPException(404, f"no audit rule has the id {name!r}. Leave out `log`.")
        return itertools.islice(self._logs[name].newest_records(), MOST_RECORDS)
