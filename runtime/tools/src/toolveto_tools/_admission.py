"""A request that the guard has judged, on its way to being run."""

import time
from collections.abc import Mapping
from typing import Any

import attrs

from toolveto import Call, Decision, Guard, ToolError
from toolveto_common import mcp_tools
from toolveto_common.pending import call_record, decision_from, decision_record
from toolveto_tools._tool import Tool

_RECORD_VERSION = 1


@attrs.define
class Ticket:
    """What the executor knows of a request, and nobody else may change."""

    name: str
    id: str | None
    tool: Tool | None = None
    decision: Decision | None = None
    #: Why the request did not get as far as the guard.
    error: ToolError | None = None
    started: float = attrs.field(factory=time.perf_counter)
    #: The handler's arguments, if they are those that the guard saw.
    values: dict[str, Any] | None = None
    is_spent: bool = False
    #: Whether its handler has run before, so that a cancellation refunds nothing.
    was_suspended: bool = False


class Admission:
    """A request as the executor's `admit` left it, to `run` once, or first `resume` if paused."""

    def __init__(self, _ticket: Ticket) -> None:
        self._ticket = _ticket

    @property
    def tool(self) -> Tool | None:
        return self._ticket.tool

    @property
    def decision(self) -> Decision | None:
        """The guard's decision, or None if the request did not get that far."""
        return self._ticket.decision

    @property
    def is_paused(self) -> bool:
        return self.decision is not None and self.decision.verdict == "ask"

    def to_record(self) -> dict[str, Any]:
        """JSON for the executor's `restore`. It is not masked, and whoever edits it decides."""
        if self.decision is None:
            raise ValueError("this request never reached the guard. Run it to get its error.")
        call = call_record(self.decision.call)
        return {"version": _RECORD_VERSION, "call": call, **decision_record(self.decision)}


def resumed(admission: Admission, decision: Decision) -> Admission:
    """A paused admission under the decision that its answer has led to."""
    ticket, paused = admission._ticket, admission.decision
    values = ticket.values if paused and decision.call.args == paused.call.args else None
    return Admission(attrs.evolve(ticket, decision=decision, values=values))


def alias_readings(tool: Tool) -> list[mcp_tools.Aliases]:
    """The sets of aliases under which a tool is judged. Only an MCP tool may have several."""
    exported = () if tool.exported_name == tool.name else (tool.exported_name,)
    if tool.backend != "mcp" or not tool.namespace:
        return [exported]
    return mcp_tools.alias_readings([tool.name.removeprefix(f"{tool.namespace}:")], exported)


async def strictest_reading(guard: Guard, tool: Tool, call: Call) -> Call:
    """The call to admit, with the tool's aliases."""
    readings = [
        call if aliases == call.aliases else attrs.evolve(call, aliases=aliases)
        for aliases in alias_readings(tool)
    ]
    return await mcp_tools.strictest(readings, guard.acheck)


def decision_in(record: Mapping[str, Any]) -> Decision:
    if record.get("version") != _RECORD_VERSION:
        raise ValueError(f"the admission has version {record.get('version')}. Upgrade toolveto.")
    return decision_from(record, Call(**record["call"]))
