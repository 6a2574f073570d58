"""Kinds `allowlist` and `permissions`: permit calls, by matcher or by tool name."""

from typing import Literal

import attrs

import toolveto
from toolveto import Allow, Ask, Call, Context, Deny, Scope

__all__: list[str] = []


@toolveto.kind("allowlist", effect="permit", by_name=True)
@attrs.frozen
class Allowlist:
    """Permits what the scope and matcher select. It has no opinion on anything else."""

    @toolveto.hookimpl
    def pre_tool(self) -> Allow:
        return Allow()


@toolveto.kind("permissions", effect="inspect", by_name=True, needs_scope=False)
@attrs.frozen
class Permissions:
    """Disables, allows or asks about tools by name."""

    disabled_tools: Scope = attrs.Factory(Scope)
    allowed_tools: Scope = attrs.Factory(Scope)
    yolo: bool = False
    require_approval: bool = False
    default_action: Literal["allow", "deny"] = "deny"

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
