"""Decisions from the audit log. A file may have been edited, so no field is taken on trust."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import attrs

from toolveto import STRICTNESS
from toolveto_server._inbox.fields import fields_of

__all__ = ["Logged", "chart_of"]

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


@attrs.frozen
class Logged:
    time: float
    #: `ask` if a person was asked, whatever they said. The record's `outcome` has that.
    verdict: str
    _record: Mapping[str, Any]

    @staticmethod
    def of(record: Mapping[str, Any]) -> Logged | None:
        """None for any other record."""
        verdict = record.get("verdict")
        if record.get("event") != "decision" or verdict not in tuple(STRICTNESS):
            return None
        try:
            time = datetime.fromisoformat(record["time"]).timestamp()
        except (KeyError, TypeError, ValueError, OverflowError):
            return None
        was_asked = record.get("asks") and (verdict == "allow" or record.get("approver"))
        return Logged(time, "ask" if was_asked else str(verdict), record)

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


def chart_of(decisions: Sequence[Logged]) -> dict[str, Any] | None:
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
