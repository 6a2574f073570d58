"""What the index finds, as rows for the page. A log may be edited, so no field is trusted."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from toolveto import Rule
from toolveto_audit import BadQuery, Entry, RuleCounts, parse_time
from toolveto_server._inbox.fields import fields_of

_TEXTS = (
    *("event", "seq", "session", "user", "agent", "tool"),
    *("outcome", "rule", "reason", "source", "approver"),
)
# A call that a person approved and another rule then denied keeps the word "denied".
_ANSWERED = {("allowed", True): "approved", ("denied", False): "rejected"}
_UNANSWERED = {"timeout": "timed out", "cancelled": "cancelled"}
_JUDGING_HOOKS = frozenset({"pre_tool", "claim"})


def call_row(entry: Entry) -> dict[str, Any]:
    """A call, a stop or a revocation."""
    record = entry.record
    return _texts(record, _TEXTS) | {
        "time": entry.time,
        "verdict": "ask" if entry.asked else str(record.get("verdict")),
        "ending": entry.ending,
        "label": _label(entry),
        "answer": entry.answer,
        "is_approved": entry.is_approved,
        "approvers": list(map(str, _list(record, "approvers"))),
        "waited": entry.waited,
        "revoked_at": _seconds(record.get("revoked_at")),
        "asked_by": list(entry.asked_by),
        "asks": _opinions(record, "asks"),
        "shadow": _opinions(record, "shadow"),
        "result": entry.result and _result(entry.result),
        "fields": fields_of(record.get("args")),
    }


def _label(entry: Entry) -> str:
    """A word for how it ended. Only a person's answer to this very call is approved or rejected."""
    if entry.ending is None:
        return str(entry.record.get("outcome") or entry.record.get("event"))
    if entry.answer == "person":
        return _ANSWERED.get((entry.ending, entry.is_approved), entry.ending)
    return _UNANSWERED.get(entry.answer or "", entry.ending)


def _result(record: Mapping[str, Any]) -> dict[str, Any]:
    taken, error = record.get("duration_ms"), record.get("error")
    return _texts(record, ("outcome", "rule", "reason")) | {
        "duration_ms": taken if isinstance(taken, float) and math.isfinite(taken) else None,
        "error": str(error.get("message") or "") if isinstance(error, dict) else "",
        "shadow": _opinions(record, "shadow"),
    }


def _texts(record: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: str(record.get(name) or "") for name in names}


def _list(record: Mapping[str, Any], name: str) -> list[Any]:
    value = record.get(name)
    return value if isinstance(value, list) else []


def _opinions(record: Mapping[str, Any], name: str) -> list[dict[str, Any]]:
    listed = (each for each in _list(record, name) if isinstance(each, dict))
    return [_texts(each, ("rule", "verdict", "reason")) for each in listed]


def _seconds(text: object) -> float | None:
    try:
        return parse_time(text).timestamp() if isinstance(text, str) else None
    except BadQuery:
        return None


def rule_rows(counts: Sequence[RuleCounts], policy: Sequence[Rule]) -> list[dict[str, Any]]:
    """The rules that fired, and those of the policy that could have. A log is not one of them."""
    written = {rule.id: rule for rule in policy if rule.hooks.keys() - {"observe"}}
    fired = {each.rule: each for each in counts}
    return [
        attrs.asdict(fired.get(name) or RuleCounts(name)) | _as_written(written.get(name))
        for name in fired | written
    ]


def _as_written(rule: Rule | None) -> dict[str, Any]:
    if rule is None:
        return {"kind": None, "is_shadow": False, "judges_calls": True}
    judges_calls = not _JUDGING_HOOKS.isdisjoint(rule.hooks)
    return {"kind": rule.kind, "is_shadow": rule.shadow, "judges_calls": judges_calls}
