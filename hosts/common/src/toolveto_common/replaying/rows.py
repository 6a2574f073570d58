"""What a guard makes of one recorded call."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import attrs

from toolveto import STRICTNESS, Allow, Call, Decision, Deny, Guard, MemoryStore, Result, ToolError
from toolveto_common.masking import masked_args
from toolveto_common.replaying.trace import Step
from toolveto_common.resolution import Resolution

_BEYOND_JUDGING = frozenset({"claim", "post_tool", "observe"})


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


class _Approving:
    """A stand-in for an inbox that allows all. No other approver may answer for a named group."""

    def __call__(self, decision: Decision) -> Allow:
        needed = decision.approvals_needed
        return Allow(approvers=tuple(map(str, range(needed))) if needed > 1 else ())

    poll = __call__

    def relay(self, _request_id: str, _answer: object) -> None:
        """Do nothing, since no request is ever pending."""


def replay_step(guard: Guard, step: Step) -> Row:
    """Take a call through every step, approving it if a rule asks."""
    shown, result = _run(guard, step)
    row = _row(step, shown, masked_args(guard, shown.call), result)
    _end(guard, step)
    return row


def run_of(call: Call) -> dict[str, Any]:
    """The fields of the Run that a call is part of."""
    return {name: getattr(call, name) for name in ("session", "user", "agent", "cwd", "context")}


def dry_guard(
    resolution: Resolution, clock: Callable[[], float] = time.time
) -> AbstractContextManager[Guard]:
    """A guard that writes nothing, asks nobody, and whose store never fills.

    A trace does not say when its sessions ended, so a full store would deny calls that ran.
    """
    store = MemoryStore(max_entries=sys.maxsize)
    policies = [layer.policy for layer in resolution.layers]
    has_approver = "approver" in policies[-1].root_settings or any(
        rule.table.keys() & {"approvers", "approvals_needed"}
        for policy in policies
        for rule in policy.rules
    )
    approver = _Approving() if has_approver else None
    return resolution.guard(dry_run=True, store=store, approver=approver, clock=clock)


class Judge:
    """A faster `replay_step` for a `dry_guard`, which skips the steps that no rule has."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        rules = [rule for policy in guard.policies for rule in policy.rules]
        rules += [rule.companion for rule in rules if rule.companion]
        hooks = {hook for rule in rules for hook in rule.hooks}
        self._only_judges = hooks.isdisjoint(_BEYOND_JUDGING)
        self._together: list[Call] = []
        #: Whether one of those calls is denied, so that the hook would admit none of them.
        self._is_blocked = False

    def hear(self, step: Step) -> None:
        """Give the guard a recorded prompt. Raises ToolvetoError."""
        self._guard.hear(step.prompt or "", **run_of(step.call))
        _end(self._guard, step)

    def decide(self, step: Step) -> Decision:
        step = self._as_the_hook_would(step)
        if decision := self._check(step):
            return decision
        decision, _ = _run(self._guard, step)
        _end(self._guard, step)
        return decision

    def replay(self, step: Step) -> Row:
        step = self._as_the_hook_would(step)
        decision = self._check(step)
        if decision is None:
            return replay_step(self._guard, step)
        result = None
        if self._is_blocked:
            return Row(
                step.line, decision.verdict, decision, masked_args(self._guard, decision.call)
            )
        if decision.verdict != "deny":
            approved = attrs.evolve(decision, verdict="allow") if decision.asks else decision
            result = self._guard.finish(approved, step.result)  # It has limits of its own.
        return _row(step, decision, masked_args(self._guard, decision.call), result)

    def _check(self, step: Step) -> Decision | None:
        if step.fault or not (self._only_judges or self._is_blocked):
            return None
        return self._guard.check(step.call)

    def _as_the_hook_would(self, step: Step) -> Step:
        """The step with the reading of its call that a coding agent's hook would admit."""
        if step.readings is None:
            self._is_blocked = False
            return step
        if step.position == 0:
            self._together = calls = list(map(self._strictest, step.readings(self._guard)))
            verdicts = (self._guard.check(call).verdict for call in calls)
            self._is_blocked = len(calls) > 1 and "deny" in verdicts
        return step._replace(call=self._together[step.position])

    def _strictest(self, readings: Sequence[Call]) -> Call:
        if len(readings) == 1:
            return readings[0]
        return max(readings, key=lambda call: STRICTNESS[self._guard.check(call).verdict])


def _row(step: Step, shown: Decision, args: Mapping[str, Any] | None, result: Result | None) -> Row:
    if result is None:
        return Row(step.line, "deny", shown, args)
    if result.error and result.error.details.get("withheld"):
        return Row(step.line, shown.verdict, shown, args, withheld=result.error)
    changed = (result.data, result.error) != (step.result.data, step.result.error)
    return Row(step.line, shown.verdict, shown, args, result, changed)


def _end(guard: Guard, step: Step) -> None:
    if step.ends_session and step.call.session:
        guard.forget_session(step.call.session)


def _run(guard: Guard, step: Step) -> tuple[Decision, Result | None]:
    """The decision to show, and the final result unless the call was denied."""
    if step.fault:
        return Decision("deny", step.call, "guard", step.fault), None
    shown = final = guard.admit(step.call, wait=False)
    if shown.request_id is not None:
        if guard.approver or guard.check(step.call).verdict == "ask":
            final = guard.resume(shown.request_id, Allow())
        else:  # A rule asked only because the call could pause, as `permissions` does.
            guard.resume(shown.request_id, Deny())
            shown = final = guard.admit(step.call)
    if final.verdict != "allow":
        return (final if final.verdict == "deny" else attrs.evolve(final, verdict="deny")), None
    if shown.asks:
        shown = attrs.evolve(shown, verdict="ask")
    return shown, guard.finish(final, step.result)
