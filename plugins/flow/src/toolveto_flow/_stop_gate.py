"""Kind `stop-gate`: a run may not stop until something has succeeded."""

import hashlib
import json
import uuid
from typing import ClassVar

import attrs

import toolveto
from toolveto import Call, Context, Deny, Profile, Result, Selector
from toolveto_flow._requires import hint_for, tools_of

_SATISFIED = "satisfied"
_LAST_CHANGE = "last change"
_HINT = "hint"
_BEGAN_EARLY = "it began before the last change. Run it again"
_ALSO_CHANGED = "the same call also made a change. Run it on its own"
_FAILED = "it did not pass"


@toolveto.kind("stop-gate", stage="record", needs_scope=False)
@attrs.frozen
class StopGate:
    """A rule that vetoes a stop until a call in `needs` has succeeded after the last in `since`.

    Its state holds whether the need is met, a mark of the last change, and the runs under way.
    """

    needs: tuple[Selector, ...] = attrs.field(validator=attrs.validators.min_len(1))
    since: tuple[Selector, ...] = ()
    _parts: list[tuple[Selector, Selector]] = attrs.field(init=False, repr=False)

    adjustable: ClassVar = ("reason",)

    @_parts.default
    def _split_needs(self) -> list[tuple[Selector, Selector]]:
        return [selector.split() for selector in self.needs]

    @property
    def watches(self) -> tuple[Selector, ...]:
        return (*self.needs, *self.since)

    @property
    def must_record(self) -> tuple[Selector, ...]:
        """The calls that can take back an earlier pass: a change, or a command that may fail."""
        parts = self._parts
        runs = (e for e, late in parts if late.matcher or late.unless or e.reads_status)
        return (*self.since, *runs)

    @property
    def profile(self) -> Profile:
        awaits = (("needs", tools_of(self.needs), "it is never satisfied"),)
        return Profile(
            verdicts=(), results="keeps", reads=(), memory="session", counts=False, awaits=awaits
        )

    @toolveto.hookimpl
    def claim(self, call: Call, ctx: Context) -> None:
        if self.since and call.session and self._tried(call):
            starts = ctx.state.get(_run_key(call), ())
            ctx.state.set(_run_key(call), [*starts, ctx.state.get(_LAST_CHANGE)])

    @toolveto.hookimpl
    def post_tool(self, call: Call, result: Result, ctx: Context) -> None:
        if not call.session:
            return
        changes = [each for each in self.since if each.selects(call, result)]
        passed = self._judge_run(call, result, ctx)
        # A call that also changes things, as in `pytest && sed -i …`, may have done so last.
        # But a `since` with only a scope is not meant to take the needed call for a change.
        if passed and not any(each.matcher for each in changes):
            ctx.state.set(_SATISFIED, True)
        elif changes:
            ctx.remember(_SATISFIED, False)
            ctx.remember(_LAST_CHANGE, uuid.uuid4().hex)
            if passed:
                ctx.state.set(_HINT, _ALSO_CHANGED)

    @toolveto.hookimpl
    def stop(self, ctx: Context) -> Deny | None:
        if ctx.state.get(_SATISFIED, bool(self.since)):
            return None
        reason = f"Before stopping, make a successful call to {' or '.join(map(str, self.needs))}"
        if self.since:
            reason += f", after the last call to {' or '.join(map(str, self.since))}"
        return Deny(f"{reason}.", hint=hint_for(ctx.state.get(_HINT), self.needs))

    def _tried(self, call: Call) -> list[tuple[Selector, Selector]]:
        """The needs that a call attempts. One command is enough, as in `cd app && pytest`."""
        return [(early, late) for early, late in self._parts if early.selects(call, surely=True)]

    def _judge_run(self, call: Call, result: Result, ctx: Context) -> bool:
        """Whether the call meets the need. One that fails it takes back an earlier pass."""
        tried = self._tried(call)
        if not tried:
            return False
        doubts = [early.unproved(call) for early, _ in tried]
        counted = [pair for pair, doubt in zip(tried, doubts, strict=True) if not doubt]
        why = _BEGAN_EARLY if self.since and _began_early(call, ctx) else None
        if not counted:
            why = doubts[0]
        elif result.error or not any(late.covers(call, result) for _, late in counted):
            why = _FAILED
            if not result.error or any(early.reads_status for early, _ in counted):
                ctx.remember(_SATISFIED, False)
        ctx.state.set(_HINT, why)
        return why is None


def _run_key(call: Call) -> str:
    identity = json.dumps([call.id, call.tool, repr(call.args)])
    return f"run {hashlib.sha256(identity.encode()).hexdigest()}"


def _began_early(call: Call, ctx: Context) -> bool:
    """Whether something changed while the call ran. Calls that look alike end in their order."""
    last_change = ctx.state.get(_LAST_CHANGE)
    start, *others = ctx.state.get(_run_key(call)) or [last_change]
    # A call that was admitted but never ran must not spoil one run after every later change.
    was_abandoned = start != last_change and others == [last_change]
    if others and not was_abandoned:
        ctx.state.set(_run_key(call), others)
    else:
        ctx.state.delete(_run_key(call))
    return bool(start != last_change)
