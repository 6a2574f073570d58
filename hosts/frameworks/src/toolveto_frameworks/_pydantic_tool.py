"""One tool call of Pydantic AI's, behind the guard."""

import contextlib
import copy
import dataclasses
import sys
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import attrs
from pydantic_ai import (
    ApprovalRequired,
    BinaryContent,
    CallDeferred,
    ModelRetry,
    PrefixedToolset,
    RenamedToolset,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    ToolFailed,
    ToolReturn,
    ToolsetTool,
    WrapperToolset,
)
from pydantic_ai.exceptions import ToolFailedError, ToolRetryError
from pydantic_core import to_json

from toolveto import ARTIFACT, ENVELOPE, Allow, Call, Denied, Raised, Result, record_fields
from toolveto_common.mcp_tools import McpTool
from toolveto_common.results import EncodedText
from toolveto_frameworks._adapter import Adapter
from toolveto_frameworks._arguments import Arguments, Json, Reading, are_same
from toolveto_frameworks._fastmcp import mcp_tool_of
from toolveto_frameworks._guarded_call import GuardedCall, readings_of
from toolveto_frameworks._pydantic_input import reading_of

#: The model's own call. A toolset is told only the validated arguments.
asked = ContextVar[ToolCallPart | None]("asked", default=None)

_MARK = "toolveto"
_RETRIES = (ModelRetry, ToolRetryError)
FAILURES = (*_RETRIES, ToolFailed, ToolFailedError)


@dataclasses.dataclass
class GovernedToolset(WrapperToolset[Any]):
    """A toolset behind the guard. It marks its tools, to tell them from an outer toolset's."""

    adapter: Adapter

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await self.wrapped.get_tools(ctx)
        return {
            name: dataclasses.replace(tool, tool_def=_marked(tool.tool_def, self.adapter))
            for name, tool in tools.items()
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        call = ToolInvocation(self.adapter, name, ctx, tool)
        return await call.run(tool_args, lambda args: self.wrapped.call_tool(name, args, ctx, tool))


def reaches_governed_toolset(tool_def: ToolDefinition, adapter: Adapter) -> bool:
    return _mark_of(adapter) in (tool_def.metadata or {})


def _marked(tool_def: ToolDefinition, adapter: Adapter) -> ToolDefinition:
    metadata = {**(tool_def.metadata or {}), _mark_of(adapter): True}
    return dataclasses.replace(tool_def, metadata=metadata)


def _mark_of(adapter: Adapter) -> str:
    """A guard's mark, which is the same in every process. An agent may have two guards."""
    return f"{_MARK}:{adapter.first_digest}"


class ToolInvocation:
    """One call, from its validated arguments to what the model is given."""

    def __init__(
        self, adapter: Adapter, name: str, ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> None:
        self._adapter = adapter
        self._name = name
        self._ctx = ctx
        self._tool = tool
        #: While the tool runs: its guarded call, and the arguments that it was given.
        self._running: tuple[GuardedCall, Json] | None = None

    async def run(self, tool_args: Json, invoke: Callable[[Json], Awaitable[Any]]) -> Any:
        ctx, tool = self._ctx, self._tool

        def read(args: Json) -> Reading:
            return _reading_of(_validate(args, ctx, tool), args, ctx, tool)

        is_mcp = _mcp_tool_of(self._name, tool) is not None
        if is_mcp:  # An MCP tool is validated by its server, so only the schema is known.
            arguments = Arguments(tool_args, tool.tool_def.parameters_json_schema)
        else:
            written = _as_written(self._name, ctx)
            reading = _reading_of(tool_args, written or {}, ctx, tool)
            arguments = Arguments(reading[0] if written is None else written, {}, read, reading)
        judged = arguments.judged
        guarded = await GuardedCall.open(self._adapter, self.readings(judged), arguments)
        if not (ctx.tool_call_approved and await guarded.carry_on()):
            is_answer = ctx.tool_call_approved and ctx.tool_call_metadata != {"inbox": True}
            await guarded.admit(Allow() if is_answer else None)
        if guarded.question:
            raise ApprovalRequired(guarded.question)
        output = Output(None)

        async def run(args: Json) -> Result:
            nonlocal output
            validated = tool_args
            if is_mcp:
                validated = await guarded.to_send(arguments, args)
            elif not are_same(args, judged):
                validated = _validate(await guarded.to_send(arguments, args), ctx, tool)
                if len(tool_args) > 1:  # A lone one may be a record, with its fields at the top.
                    kept = (n for n in judged if n in args and are_same(args[n], judged[n]))
                    validated |= {each: tool_args[each] for each in kept}
            self._running = guarded, _reading_of(validated, {}, ctx, tool)[0]
            try:
                output = Output(await invoke(validated))
            except FAILURES as error:
                output = Output(error)
            # The model reads an MCP tool's structured result as text, and gets no other.
            return attrs.evolve(output.result, shown_as_text=is_mcp)

        try:
            final = await guarded.run(run, (ApprovalRequired, CallDeferred))
        except Denied as denied:
            final = Result(error=denied.error)
        return output.deliver(final)

    async def require_covered(self, tool_args: Json) -> None:
        """Refuse arguments that another capability has made objectionable since admission."""
        assert self._running is not None
        guarded, admitted = self._running
        now = _reading_of(tool_args, {}, self._ctx, self._tool)[0]
        if not are_same(now, admitted):
            await self._adapter.off_loop(guarded.require_covered, self.readings(now))

    def readings(self, args: Json) -> list[Call]:
        name, owner = self._name, self._tool.tool_def.toolset_id
        aliases = [f"{owner}:{name}"] if owner and not owner.startswith("<") else []
        fields = {"id": self._ctx.tool_call_id, **identity_of(self._adapter, self._ctx)}
        return readings_of(_mcp_tool_of(name, self._tool) or name, args, aliases=aliases, **fields)


def identity_of(adapter: Adapter, ctx: RunContext[Any]) -> dict[str, Any]:
    agent = ctx.agent.name if ctx.agent else None
    return adapter.identity(ctx, session=ctx.conversation_id, user=ctx.user_id, agent=agent)


def _mcp_tool_of(offered: str, tool: Any) -> McpTool | None:
    """The MCP tool beneath the toolsets that have combined, prefixed or renamed it, if any."""
    mcp = sys.modules.get("pydantic_ai.mcp")  # That module is an extra, and slow to import.
    if mcp is None:
        return None
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    toolset, name, prefix = tool.toolset, tool.tool_def.name, None
    while not isinstance(toolset, mcp.MCPToolset):
        if isinstance(toolset, PrefixedToolset):
            name, prefix = name.removeprefix(f"{toolset.prefix}_"), toolset.prefix
        elif isinstance(toolset, RenamedToolset):
            name = toolset.name_map.get(name, name)
        # Next is what a wrapper wraps, or what a dynamic toolset has become.
        toolset = getattr(toolset, "wrapped", None) or getattr(toolset, "_toolset", None)
        if toolset is None:
            return None
    hints = (tool.tool_def.metadata or {}).get("annotations") or {}
    hints = {key: value for key, value in hints.items() if value is not None}
    claimed = getattr(getattr(toolset, "server_info", None), "name", None)
    own_name = toolset.id or prefix
    return mcp_tool_of(toolset.client, name, hints, [offered], name=own_name, claimed=claimed)


def _as_written(name: str, ctx: RunContext[Any]) -> dict[str, Any] | None:
    part = asked.get()
    if part and (part.tool_name, part.tool_call_id) == (name, ctx.tool_call_id):
        return part.args_as_dict()
    return None


def _reading_of(
    args: dict[str, Any], given: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
) -> Reading:
    """Validated arguments in the shape that the model writes, which a store can also hold."""
    if len(args) == 1:
        # If the only parameter is a record, the model is offered that record's fields.
        [(name, value)] = args.items()
        if isinstance(value, dict) or record_fields(value) is not None:
            offered = tool.tool_def.parameters_json_schema.get("properties", {})
            inner = reading_of(value, given)
            if isinstance(fields := inner[0], dict):
                is_record = not isinstance(value, dict) or fields.keys() <= offered.keys()
                if is_record and name not in offered:
                    return inner
                with contextlib.suppress(Exception):  # The tool's own validators run.
                    if fields and _validate(fields, ctx, tool) == args:
                        return inner
    return reading_of(args, given)


def _validate(args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]) -> dict[str, Any]:
    validated: dict[str, Any] = tool.args_validator.validate_json(
        to_json(args), context=ctx.validation_context
    )
    return validated


class Output:
    """What a tool returned, or the failure that it raised for the model to read."""

    def __init__(self, original: Any) -> None:
        self._original = original
        self._raised = Raised(original) if isinstance(original, FAILURES) else None
        #: What rules see.
        self.result = Result(_files_as_text(original))
        if self._raised and (error := self._raised.result.error):
            # The model is given the message alone, without the name of the exception's class.
            is_retry = isinstance(original, _RETRIES)
            error = attrs.evolve(error, message=str(original), retryable=is_retry)
            self.result = self._raised.result = attrs.evolve(self._raised.result, error=error)
        elif isinstance(original, ToolReturn):
            beside = {ENVELOPE: _files_as_text(original.content), ARTIFACT: original.metadata}
            metadata = {key: each for key, each in beside.items() if each is not None}
            self.result = Result(_files_as_text(original.return_value), metadata=metadata)

    def rebuilt(self, final: Result) -> Any:
        """The value or the failure for what the rules left."""
        if error := final.error:
            cleaned = self._raised and self._raised.cleaned(final)
            return cleaned or (ModelRetry if error.retryable else ToolFailed)(error.message)
        if isinstance(original := self._original, ToolReturn):
            return dataclasses.replace(
                original,
                return_value=_text_as_files(final.data, original.return_value),
                content=_text_as_files(final.metadata.get(ENVELOPE), original.content),
                metadata=final.metadata.get(ARTIFACT),
            )
        return _text_as_files(final.data, original)

    def deliver(self, final: Result) -> Any:
        """Return the rebuilt value, or raise the rebuilt failure."""
        if isinstance(output := self.rebuilt(final), FAILURES):
            raise output
        return output


def _text_in(file: object) -> EncodedText | None:
    return EncodedText.of(file.data, file.media_type) if isinstance(file, BinaryContent) else None


def _has_files(value: object) -> bool:
    return isinstance(value, (list, tuple)) and any(isinstance(v, BinaryContent) for v in value)


def _files_as_text(value: Any) -> Any:
    """A value or a list with each text file replaced by its text, for rules to read."""
    if _has_files(value):
        return list(map(_files_as_text, value))
    return found.text if (found := _text_in(value)) else value


def _text_as_files(new: Any, original: Any) -> Any:
    """Undo `_files_as_text` on what the rules left, wherever a text is still in its place."""
    if _has_files(original) and isinstance(new, list) and len(new) == len(original):
        return list(map(_text_as_files, new, original))
    if not (isinstance(new, str) and (found := _text_in(original))):
        return new
    file = copy.copy(original)
    file.data = found.encode(new)
    return file
