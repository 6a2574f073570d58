"""What a guard makes of one recorded call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from toolveto import Allow, Decision, Guard, Result, ToolError
from toolveto_cli.masking import masked_args
from toolveto_cli.replaying.trace import Step

__all__ = ["Row", "replay_step"]


class Row(NamedTuple):
    """One call's outcome. Its decision's call is not masked, but `args` is."""

    line: int
    verdict: str
    decision: Decision
    args: Mapping[str, Any] | None
    #: What the model would see. None if the call was denied or its result withheld.
    result: Result | None = None
    #: Whether that differs from what the tool gave, as after a redaction.
    changed: bool = False
    withheld: ToolError | None = None


def replay_step(guard: Guard, step: Step) -> Row:
    """Take a call through every step, approving it if a rule asks."""
    shown = final = guard.admit(step.call, wait=False)
    if shown.request_id is not None:
        final = guard.resume(shown.request_id, Allow())
    args = masked_args(guard, final.call)
    if final.verdict != "allow":
        return Row(step.line, "deny", final, args)
    result = guard.finish(final, step.result)
    if result.error and result.error.details.get("withheld"):
        return Row(step.line, shown.verdict, shown, args, withheld=result.error)
    changed = (result.data, result.error) != (step.result.data, step.result.error)
    return Row(step.line, shown.verdict, shown, args, result, changed)
