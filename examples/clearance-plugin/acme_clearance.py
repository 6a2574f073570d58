"""A third party's rule kind: a tool needs a level of clearance."""

import attrs

import toolveto


@toolveto.kind("clearance")
@attrs.frozen
class Clearance:
    level: int

    @toolveto.hookimpl
    def pre_tool(self, call: toolveto.Call) -> toolveto.Deny | None:
        if call.context.get("clearance", 0) < self.level:
            return toolveto.Deny(f"needs clearance {self.level}")
        return None
