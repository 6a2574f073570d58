"""A request that the guard has judged, on its way to being run."""

import time
from collections.abc import Mapping
from typing import Any

import attrs

from toolveto import Call, Decision, ToolError, thaw
from toolveto_tools._tool import Tool

_RECORD_VERSION = 1
_KEPT = ("verdict", "rule", "reason", "source", "matched", "approver", "request_id", "id", "time")


@attrs.define(eq=False)
class Admission:
    """Give it to the executor's `run`, once. If it `is_paused`, `resume` it first."""

    name: str
    id: str | None
    tool: Tool | None = None
    #: None if the request did not get as far as the guard.
    decision: Decision | None = None
    error: ToolError | None = None
    started: float = attrs.field(factory=time.perf_counter, repr=False)
    #: The handler's arguments, if they are those that the guard saw.
    values: dict[str, Any] | None = attrs.field(default=None, repr=False)
    is_spent: bool = attrs.field(default=False, repr=False)

    @property
    def is_paused(self) -> bool:
        return self.decision is not None and self.decision.verdict == "ask"

    def to_record(self) -> dict[str, Any]:
        """JSON for the executor's `restore`. It is not masked, and whoever edits it decides."""
        if self.decision is None:
            raise ValueError("this request never reached the guard. Run it to get its error.")
        return {
            "version": _RECORD_VERSION,
            "call": thaw(attrs.asdict(self.decision.call, recurse=False)),
            **{name: getattr(self.decision, name) for name in _KEPT},
        }


def decision_in(record: Mapping[str, Any]) -> Decision:
    if record.get("version") != _RECORD_VERSION:
        raise ValueError(f"the admission has version {record.get('version')}. Upgrade toolveto.")
    return Decision(call=Call(**record["call"]), **{name: record[name] for name in _KEPT})
