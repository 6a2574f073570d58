"""Kind `loop`: object to a call that keeps being made with the same result."""

import hashlib
import json
import secrets
from typing import Any, ClassVar, Literal

import attrs
from attrs.validators import gt

import toolveto
from toolveto import Ask, Call, Context, Deny, Profile, Result, Selector


@toolveto.kind("loop", stage="record")
@attrs.frozen
class Loop:
    """A rule that objects to a call that has given the same result `max` times in a row.

    Its state holds each agent's latest call and result, as digests, and how often they came.
    """

    max: int = attrs.field(default=3, validator=gt(0))
    action: Literal["deny", "ask"] = "deny"

    adjustable: ClassVar = ("max", "action")
    # Any other call ends a run of repeats, in scope or not: it may have changed the outcome.
    watches = (Selector(),)

    @property
    def profile(self) -> Profile:
        reads = ("args.**", "result")
        return Profile(
            verdicts=(self.action,), blanket=True, results="keeps", reads=reads, memory="session"
        )

    @toolveto.hookimpl
    def pre_tool(self, call: Call, ctx: Context) -> Ask | Deny | None:
        latest, _, times = ctx.state.get(call.agent or "", (None, None, 0))
        if times < self.max or latest != _digest(call.tool, call.args):
            return None
        reason = (
            f"This call has given the same result {times} times in a row, so it is a loop. "
            "Try something else, or tell the user what is in the way."
        )
        return Ask(reason) if self.action == "ask" else Deny(reason)

    @toolveto.hookimpl
    def post_tool(self, call: Call, result: Result, ctx: Context) -> None:
        if call.session:
            error = result.error and (result.error.code, result.error.message)
            this = [_digest(call.tool, call.args), _digest(result.data, error)]
            *latest, times = ctx.state.get(call.agent or "", (None, None, 0))
            ctx.state.set(call.agent or "", [*this, times + 1 if latest == this else 1])


def _digest(*values: Any) -> str:
    try:
        text = json.dumps(values, sort_keys=True, default=_spell)
    except (TypeError, ValueError):
        return secrets.token_hex()  # What cannot be compared is not known to be the same.
    return hashlib.sha256(text.encode()).hexdigest()


def _spell(value: Any) -> str:
    text = repr(value)
    if text.startswith("<"):
        raise TypeError("its repr does not show what it holds")
    return text
