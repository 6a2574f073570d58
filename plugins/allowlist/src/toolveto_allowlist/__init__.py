"""Kinds `allowlist` and `permissions`: permit calls, by matcher or by tool name."""

from typing import Literal

import attrs

import toolveto
from toolveto import Allow, Ask, Call, Context, Deny, Profile, Scope

__all__: list[str] = []


@toolveto.kind("allowlist", effect="permit", by_name=True)
@attrs.frozen
class Allowlist:
    """A rule that permits every call that it selects, and has no opinion on any other."""

    profile = Profile(verdicts=("allow",), unconditional=True, reads=())

    @toolveto.hookimpl
    def pre_tool(self) -> Allow:
        return Allow()


@toolveto.kind("permissions", effect="inspect", by_name=True, needs_scope=False)
@attrs.frozen
class Permissions:
    """A rule that disables, allows or asks about tools by name."""

    disabled_tools: Scope = attrs.Factory(Scope)
    allowed_tools: Scope = attrs.Factory(Scope)
    yolo: bool = False
    require_approval: bool = False
    default_action: Literal["allow", "deny"] = "deny"

    @property
    def profile(self) -> Profile:
        return Profile(
            verdicts=("allow", "ask", "deny") if self.require_approval else ("allow", "deny"),
            allows=self.allowed_tools,
            denies=self.disabled_tools,
            reads=("approver",),
            findings=tuple(
                (
                    "contradictory",
                    f"{pattern} is in allowed_tools, but disabled_tools has it too, and wins.",
                    "Take it out of one of the lists.",
                )
                for pattern in self.allowed_tools.patterns
                if self.disabled_tools.includes(Call(pattern))
            ),
        )

    @toolveto.hookimpl
    def pre_tool(self, call: Call, ctx: Context) -> Allow | Ask | Deny | None:
        if self.disabled_tools.includes(call):
            return Deny(f"The tool {call.tool} is disabled.")
        if self.yolo or self.allowed_tools.includes(call):
            return Allow()
        if not self.require_approval:
            return None
        if ctx.has_approver:
            return Ask(f"The tool {call.tool} needs approval.")
        if self.default_action == "allow":
            return Allow()
        return Deny(f"The tool {call.tool} needs approval, and there is no approver to ask.")
