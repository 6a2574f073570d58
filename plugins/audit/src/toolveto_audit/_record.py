"""What the log says about an event."""

import functools
import time
from typing import Any

import attrs

from toolveto import Event

FORMAT_VERSION = 1


def to_record(event: Event) -> dict[str, Any]:
    """The kernel has masked the event. A result's data is left out, masked or not."""
    decision, call = event.decision, event.call
    record = {
        "version": FORMAT_VERSION,
        "time": _timestamp(event.time),
        "event": event.kind,
        "call_id": call.id or decision.id,
        "decision_id": decision.id,
        "session": call.session,
        "user": call.user,
        "agent": call.agent,
        "tool": call.tool or None,
        "args": call.args,
        "verdict": decision.verdict,
        "rule": decision.rule,
        "reason": decision.reason,
        "source": decision.source,
        "matched": decision.matched,
        "failed": decision.failed,
        "asks": list(map(_fields, decision.asks)),
        "shadow": list(map(_fields, decision.shadow)),
        "approver": decision.approver,
        "duration_ms": round(event.duration * 1000, 3),
        "outcome": event.outcome,
    }
    if event.kind == "result":
        result = event.result
        record["error"] = _fields(result.error) if result and result.error else None
        record["metadata"] = result.metadata if result else {}
    return record


def _fields(value: attrs.AttrsInstance) -> dict[str, Any]:
    return attrs.asdict(value, recurse=False)


def _timestamp(seconds: float) -> str:
    whole, microseconds = divmod(round(seconds * 1_000_000), 1_000_000)
    return f"{_second(whole)}.{microseconds:06}Z"


@functools.lru_cache(maxsize=1)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
