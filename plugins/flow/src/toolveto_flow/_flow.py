"""Kind `flow`: once certain calls have been made, others are denied or need a person."""

import json
from typing import ClassVar, Literal

import attrs

import toolveto
from toolveto import Ask, Call, Context, Deny, Profile, Result, Selector

_LONGEST_ARGUMENTS = 120


@toolveto.kind("flow", stage="record", follows_text=True)
@attrs.frozen
class Flow:
    """A rule that objects to its calls once every selector in `after` has selected one.

    Its state holds, for each of those selectors, the first call that it selected.
    """

    after: tuple[Selector, ...] = attrs.field(validator=attrs.validators.min_len(1))
    action: Literal["deny", "ask"] = "deny"

    adjustable: ClassVar = ("action",)

    @property
    def watches(self) -> tuple[Selector, ...]:
        return self.after

    @property
    def must_record(self) -> tuple[Selector, ...]:
        return self.after

    @property
    def profile(self) -> Profile:
        return Profile(
            verdicts=(self.action, "deny"),
            results="keeps",
            reads=(),
            memory="session",
            counts=False,
            awaits=tuple(("after", each.scope, "it never fires") for each in self.after),
        )

    @toolveto.hookimpl
    def pre_tool(self, ctx: Context) -> Ask | Deny | None:
        earlier = [ctx.state.get(str(position)) for position in range(len(self.after))]
        if not all(earlier):
            return None
        calls = " and ".join(dict.fromkeys(earlier))
        if self.action == "ask":
            return Ask(f"After {calls} in this session, this call needs approval.")
        return Deny(f"After {calls} in this session, this call is not allowed.")

    @toolveto.hookimpl
    def claim(self, ctx: Context) -> Deny | None:
        # The last `after` call may have completed while a person was deciding about something else.
        objection = None if ctx.approved and self.action == "ask" else self.pre_tool(ctx)
        return Deny(objection.reason) if objection else None

    # An error counts too, since its text can carry just what a result would.
    @toolveto.hookimpl
    def post_tool(self, call: Call, result: Result, ctx: Context) -> None:
        for position, selector in enumerate(self.after if call.session else ()):
            if selector.selects(call, result):
                whose = ""
            elif tool := selector.stood_for(result):
                whose = f", which may repeat text from {'any tool' if tool == '*' else tool},"
            else:
                continue
            if not ctx.state.get(str(position)):
                ctx.state.set(str(position), _describe(call, ctx) + whose)


def _describe(call: Call, ctx: Context) -> str:
    shown = ctx.mask(call.args)
    arguments = ", ".join(
        f"{name}={json.dumps(value, default=repr, skipkeys=True)}" for name, value in shown.items()
    )
    if len(arguments) > _LONGEST_ARGUMENTS:
        arguments = arguments[:_LONGEST_ARGUMENTS] + "…"
    return f"{call.tool}({arguments})"
