"""The inbox's search of the audit log. A file may have been edited, so no field is trusted."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import attrs
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from toolveto import STRICTNESS, Rule, Shared
from toolveto_audit import Log
from toolveto_common.serving.messages import json_response
from toolveto_server._inbox.fields import fields_of

# However long the log is, no request reads more of it than this.
MOST_RECORDS = 10_000
_MOST_ROWS = 200
_RECENT_CALLS = 8

_TEXTS = ("session", "user", "agent", "tool", "outcome", "rule", "reason", "source", "approver")
_LABELS = {"allow": "allowed", "deny": "denied"}
_ANSWERS = {"admitted": "approved", "denied": "rejected"}
_MOST_BARS = 48
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_STEPS = (
    *(1, 5, 15),
    *(count * _MINUTE for count in (1, 2, 5, 10, 15, 30)),
    *(count * _HOUR for count in (1, 2, 3, 6, 12)),
    *(count * _DAY for count in (1, 2, 7, 30, 365, 365_000)),
)


class AuditRoutes:
    """The routes that search the newest part of the audit log."""

    def __init__(self, rules: Callable[[], Iterable[Rule]], shared: Shared) -> None:
        self._rules = rules
        self._shared = shared

    @property
    def _logs(self) -> dict[str, Log]:
        return {rule.id: Log.of_rule(rule, self._shared) for rule in self._rules()}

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
            for each in filter(None, map(LoggedDecision.of, records))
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
        recent = itertools.islice(filter(None, map(LoggedDecision.of, own)), _RECENT_CALLS)
        return json_response(
            {
                "logs": list(self._logs),
                "most_read": MOST_RECORDS,
                "decisions": [each.shown() for each in recent],
            }
        )

    def _newest(self, http: Request) -> Iterator[dict[str, Any]]:
        """The newest records of one log. Logs are not mixed, since two may record one call."""
        logs = self._logs
        name = http.query_params.get("log") or next(iter(logs), None)
        if name is None:
            return iter(())
        if name not in logs:
            raise HTTPException(404, f"no audit rule has the id {name!r}. Leave out `log`.")
        return itertools.islice(logs[name].newest_records(), MOST_RECORDS)


@attrs.frozen
class LoggedDecision:
    """A decision record from the audit log."""

    time: float
    #: `ask` if a person was asked, whatever they said. The record's `outcome` has that.
    verdict: str
    _record: Mapping[str, Any]

    @staticmethod
    def of(record: Mapping[str, Any]) -> LoggedDecision | None:
        """The decision in a record, or None for any other record."""
        verdict = record.get("verdict")
        if record.get("event") != "decision" or verdict not in tuple(STRICTNESS):
            return None
        try:
            time = datetime.fromisoformat(record["time"]).timestamp()
        except (KeyError, TypeError, ValueError, OverflowError):
            return None
        was_asked = record.get("asks") and (verdict == "allow" or record.get("approver"))
        return LoggedDecision(time, "ask" if was_asked else str(verdict), record)

    def has_words(self, words: Sequence[str]) -> bool:
        if not words:
            return True
        values = [*self._texts().values(), *self._asking_rules()]
        for field in fields_of(self._record.get("args")):
            values += field["name"], field["text"]
        text = "\n".join(values).casefold()
        return all(word in text for word in words)

    def shown(self) -> dict[str, Any]:
        return self._texts() | {
            "time": self.time,
            "verdict": self.verdict,
            "asked_by": self._asking_rules(),
            "fields": fields_of(self._record.get("args")),
        }

    def _texts(self) -> dict[str, Any]:
        texts = {name: str(self._record.get(name) or "") for name in _TEXTS}
        label = _LABELS.get(self.verdict) or _ANSWERS.get(texts["outcome"], "asked")
        return texts | {"label": label}

    def _asking_rules(self) -> list[str]:
        asks = self._record.get("asks")
        listed = asks if isinstance(asks, list) else []
        return [str(ask.get("rule") or "default") for ask in listed if isinstance(ask, dict)]


def chart_of(decisions: Sequence[LoggedDecision]) -> dict[str, Any] | None:
    """Counts of each verdict, in bars of a round number of seconds."""
    if not decisions:
        return None
    times = [each.time for each in decisions]
    first, last = min(times), max(times)
    step = next(step for step in _STEPS if last // step - first // step < _MOST_BARS)
    start = first // step * step
    bars = [dict.fromkeys(STRICTNESS, 0) for _ in range(int((last - start) // step) + 1)]
    for each in decisions:
        bars[int((each.time - start) // step)][each.verdict] += 1
    return {"start": start, "step": step, "bars": bars}
