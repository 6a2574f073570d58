"""From a model's request to the call that rules judge and the values that a handler gets."""

import os
import time
from collections.abc import Mapping
from typing import Any

import attrs

from toolveto import Call, Decision, Guard, ToolError, ToolFailed, thaw
from toolveto_common import json_text, mcp_tools
from toolveto_common.pending import call_record, decision_from, decision_record
from toolveto_common.serving.workers import off_loop
from toolveto_tools._parameters import Args
from toolveto_tools._references import READER, References, holds_reference
from toolveto_tools._schemas import invalid
from toolveto_tools._tool import Tool
from toolveto_tools._values import SESSION_NAMESPACE, Failure, Request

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


async def read_arguments(tool: Tool, request: Request, references: References) -> tuple[Args, Args]:
    """A request's arguments for rules, and the same for the handler. Raises Failure."""
    read = tool._parameters.read
    try:
        args = await off_loop(request.args, _own_copy, request.args)
        if tool.name == READER or not await off_loop(args, holds_reference, args):
            return await off_loop(args, read, args)
        resolved = await references.resolve(args, request.session, as_texts=False)
        try:
            return read(resolved)
        except Failure:  # The tool may take a structured result as text.
            return read(await references.resolve(args, request.session, as_texts=True))
    except RecursionError:
        raise invalid("they are nested too deeply") from None
    except ToolFailed:
        raise
    except Exception as error:  # A type's own validator, or the store.
        raise invalid(f"they could not be read ({type(error).__name__})") from None


def read_again(tool: Tool, call: Call, guard: Guard) -> Args:
    """The handler's values for a call that was rewritten, restored or retried. Raises Failure."""
    try:
        args, values = tool._parameters.read(thaw(call.args))
        # A first change may only tidy a rewritten value. A second is a conversion applied again.
        next_args = args if args == call.args else tool._parameters.read(thaw(args))[0]
    except Failure as failure:
        # Its message quotes values, and a rewrite may have put in one that the model cannot see.
        fields = failure.error.details["fields"]
        raise invalid(f"{', '.join(fields) or 'they'} no longer fit the tool", fields) from None
    except Exception as error:
        raise invalid(f"they could not be read ({type(error).__name__})") from None
    if next_args != args:
        fields = [name for name in args if next_args.get(name) != args[name]]
        raise invalid(f"the type of {', '.join(fields)} would change the judged value", fields)
    if args != call.args:  # A value was tidied, or a default has replaced one that was removed.
        full = attrs.evolve(call, args=args)
        if fields := [name for name in call.args if not _keeps(args.get(name), call.args[name])]:
            again = guard.check(full)
            # If the policy would rewrite it to the admitted call, only the policy's value changed.
            if again.verdict != "allow" and again.call.args != call.args:
                cause = f"the type of {', '.join(fields)} would change the judged value"
                raise invalid(cause, fields)
        rules = (rule for policy in guard.policies for rule in policy.rules if not rule.shadow)
        for rule in (r for r in rules if r.traits.effect == "restrict" and "pre_tool" in r.hooks):
            if rule.selector.selects(full) and not rule.selector.selects(call):
                raise invalid(f"rule {rule.id} applies to a default that it has not judged")
    return values


def _keeps(new: Any, old: Any) -> bool:
    """Whether the new value is the old one, perhaps with more keys."""
    if isinstance(new, dict) and isinstance(old, dict):
        return all(_keeps(new.get(key), each) for key, each in old.items())
    if isinstance(new, list) and isinstance(old, list):
        return len(new) == len(old) and all(map(_keeps, new, old))
    return bool(new == old)


def call_for(tool: Tool, request: Request, args: Args, cwd: str | os.PathLike[str] | None) -> Call:
    context = {**(request.context or {}), **tool.context, "title": tool.title_for(args)}
    context.pop(SESSION_NAMESPACE, None)  # A request's context may come from a client.
    if request.namespace is not None:
        context[SESSION_NAMESPACE] = request.namespace
    return Call(
        tool.name,
        args,
        request.session,
        request.user,
        request.agent,
        request.id,
        request.cwd or tool.folder or cwd,
        tool.folder or request.root,
        context,
        () if tool.exported_name == tool.name else (tool.exported_name,),
    )


def _own_copy(args: Mapping[str, Any] | str | None) -> dict[str, Any]:
    try:
        value = json_text.parse(args.strip() or "{}") if isinstance(args, str) else thaw(args or {})
    except json_text.JsonError as error:
        raise invalid(f"their text {error}".removesuffix(".")) from None
    if not isinstance(value, dict):
        raise invalid(f"they are {json_text.describe_type(value)}, not an object")
    for name, item in value.items():
        # The validator would take such a number for null, and NaN passes every limit.
        if not json_text.is_finite(item):
            raise invalid(f"{name[:100]}: a number is too large, or is NaN", [name[:100]])
    return value
