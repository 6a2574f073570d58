"""One function tool of the OpenAI Agents SDK, behind the guard for one turn."""

from __future__ import annotations

import copy
import functools
import inspect
import json
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from agents import (
    FunctionTool,
    RunContextWrapper,
    Span,
    ToolGuardrailFunctionOutput,
    ToolOutputFileContent,
    ToolOutputGuardrailData,
    ToolOutputImage,
    ToolOutputText,
    get_current_span,
    tool_output_guardrail,
)
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.function_schema import function_schema
from agents.mcp import MCPServer, MCPToolCustomDataContext
from agents.tool import (
    default_tool_timeout_error_message,
    invoke_function_tool,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from toolveto import Allow, Call, Denied, Deny, Result, thaw
from toolveto_common.mcp_tools import McpTool, folders_of, server_name
from toolveto_common.results import Blocks, Parts, are_blocks, text_of
from toolveto_frameworks._adapter import Adapter
from toolveto_frameworks._arguments import Arguments, Json, Validator
from toolveto_frameworks._guarded_call import GuardedCall, readings_of
from toolveto_frameworks._pydantic_input import validator_of

_CANNOT_PAUSE = Deny(
    "No approval is on record for exactly this call, and the run cannot pause again for it.",
    how="failed",
)
#: Whether this is the run of an agent that a tool has started.
is_inside_a_tool = ContextVar("is_inside_a_tool", default=False)
#: How the SDK names a server that the user has not.
_DEFAULT_NAMES = ("stdio: ", "sse: ", "streamable_http: ")
_BLOCK_MODELS = (ToolOutputText, ToolOutputImage, ToolOutputFileContent)
_mcp_call_failed = ContextVar("mcp_call_failed", default=False)


class _ErrorText(str):
    """What the model is told in place of an output."""


class _InnerRunPaused(Exception):
    """The signal that a tool is an agent whose own run waits for an approval."""


@tool_output_guardrail(name="toolveto")
def _spare_errors_the_schema(data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
    if isinstance(data.output, _ErrorText):
        return ToolGuardrailFunctionOutput.reject_content(str(data.output))
    return ToolGuardrailFunctionOutput.allow()


class _ErrorWatcher:
    """A data extractor that notes MCP errors, which the SDK otherwise passes on as successes."""

    def __init__(self, extractor: Any) -> None:
        self._extractor = extractor

    def __call__(self, call: MCPToolCustomDataContext) -> Any:
        _mcp_call_failed.set(bool(call.is_error))
        return self._extractor(call) if self._extractor else None


def watch_for_errors(server: MCPServer) -> None:
    extractor = getattr(server, "custom_data_extractor", None)
    if not isinstance(extractor, _ErrorWatcher):
        server.custom_data_extractor = _ErrorWatcher(extractor)


class GovernedTool:
    """A function tool behind the guard for one turn. `tool` is the copy to give the SDK."""

    def __init__(self, adapter: Adapter, original: FunctionTool, identity: dict[str, Any]) -> None:
        self._adapter = adapter
        self._original = original
        self._identity = identity
        self._mcp = _mcp_tool_of(original)
        self._name = self._mcp.full_name if self._mcp else original.name
        self._aliases = sorted({original.name, original.qualified_name} - {self._name})
        #: Calls that were decided when the SDK asked whether to pause.
        self._decided: dict[str, GuardedCall] = {}
        #: Each call's arguments by its id, so that validators run no more often than they must.
        self._arguments: dict[str, Arguments] = {}
        self.tool = copy.copy(original)
        self.tool.on_invoke_tool = self._invoke
        # The SDK would time all of `_invoke`, with any wait for a person, so `_in_time` does it.
        self.tool.timeout_seconds = None
        self.tool.tool_output_guardrails = [
            *(original.tool_output_guardrails or ()),
            _spare_errors_the_schema,
        ]
        # Unless the option forbids it, a reload may yet make asks pause.
        if adapter.pause is not False or callable(original.needs_approval):
            self.tool.needs_approval = self._needs_approval

    def rejection(self, run: RunContextWrapper[Any], call: Call) -> str | None:
        """What a person said, if this call is to this tool and they rejected it."""
        if call.tool != self._name or self._status(run, call) is not False:
            return None
        return run.get_rejection_message(self._original.qualified_name, call.id or "") or ""

    async def _needs_approval(
        self, run: RunContextWrapper[Any], args: dict[str, Any], call_id: str
    ) -> bool:
        arguments = self._read(args, call_id)
        guarded = await self._open(arguments, call_id)
        if guarded.is_suspended:
            return False
        own: Any = self._original.needs_approval
        if callable(own):
            own = own(run, thaw(arguments.judged), call_id)
            own = await own if inspect.isawaitable(own) else own
        if not self._adapter.pauses:
            return bool(own)
        # Anything but an ask is left until the call runs, since a guardrail may yet reject it.
        if guarded.question or await guarded.would_ask():
            await guarded.admit()
            if not guarded.question:
                self._decided[call_id] = guarded
        return bool(own or guarded.question)

    async def _invoke(self, ctx: ToolContext[Any], arguments: str) -> Any:
        given = _parse(arguments)
        if given is None:
            return _ErrorText("The arguments are not a JSON object, so the tool did not run.")
        read = self._read(given, ctx.tool_call_id)
        guarded = self._decided.pop(ctx.tool_call_id, None) or await self._admit(ctx, read)
        output = None

        async def run(args: dict[str, Any]) -> Result:
            nonlocal output
            output = await self._call_original(ctx, await guarded.to_send(read, args))
            if _has_paused_inner_run(ctx):
                raise _InnerRunPaused
            return _to_result(output)

        try:
            final = await guarded.run(run, (_InnerRunPaused,))
        except _InnerRunPaused:
            return output
        except Denied as denied:
            final = Result(error=denied.error)
        finally:
            if (span := get_current_span()) and span.error:
                await self._adapter.off_loop(_redact_error, span, guarded)
        return _to_output(final, output)

    async def _admit(self, ctx: ToolContext[Any], arguments: Arguments) -> GuardedCall:
        guarded = await self._open(arguments, ctx.tool_call_id)
        if not (_has_paused_inner_run(ctx) and await guarded.carry_on()):
            is_approved = guarded.question and self._status(ctx, guarded.call)
            await guarded.admit(Allow() if is_approved else None)
            if guarded.question:
                await guarded.admit(_CANNOT_PAUSE)
        return guarded

    async def _call_original(self, ctx: ToolContext[Any], args: dict[str, Any]) -> Any:
        # The SDK turns an exception into text, which must not be taken for a success.
        async def explain(_run: object, error: Exception) -> Any:
            text = await maybe_invoke_function_tool_failure_error_function(
                function_tool=self._original, context=ctx, error=error
            )
            return None if text is None else _ErrorText(text)

        tool = set_function_tool_failure_error_function(copy.copy(self._original), explain)
        invoke = functools.partial(_output_of, tool)
        if tool.timeout_seconds is None:
            return await invoke(ctx, json.dumps(args))
        return await _in_time(tool, invoke, ctx, json.dumps(args))

    def _read(self, given: Json, call_id: str) -> Arguments:
        known, tool = self._arguments.get(call_id), self._original
        if known is None or known.given != given:
            known = Arguments(given, tool.params_json_schema, _validator_for(tool))
            self._arguments[call_id] = known
        return known

    async def _open(self, arguments: Arguments, call_id: str) -> GuardedCall:
        fields = {"id": call_id, "aliases": self._aliases, **self._identity}
        readings = readings_of(self._mcp or self._name, arguments.judged, **fields)
        return await GuardedCall.open(self._adapter, readings, arguments)

    def _status(self, run: RunContextWrapper[Any], call: Call) -> bool | None:
        name = self._original.name
        # The SDK files the answers about a tool that loads late under another name.
        names = self._original.qualified_name, f"deferred_top_level:{name}"
        answers = (run.is_tool_approved(each, call.id or "") for each in names)
        return next((answer for answer in answers if answer is not None), None)


async def _output_of(tool: FunctionTool, ctx: ToolContext[Any], arguments: str) -> Any:
    _mcp_call_failed.set(False)
    token = is_inside_a_tool.set(True)
    try:
        output = await tool.on_invoke_tool(ctx, arguments)
    finally:
        is_inside_a_tool.reset(token)
    return _ErrorText(text_of(_to_result(output).data)) if _mcp_call_failed.get() else output


async def _in_time(
    tool: FunctionTool, invoke: Callable[..., Awaitable[Any]], ctx: ToolContext[Any], arguments: str
) -> Any:
    """What `invoke` gives under the tool's timeout, which the SDK itself enforces."""

    async def explain(run: RunContextWrapper[Any], error: Any) -> _ErrorText:
        if tool.timeout_error_function is None:
            facts = {"tool_name": error.tool_name, "timeout_seconds": error.timeout_seconds}
            return _ErrorText(default_tool_timeout_error_message(**facts))
        text = tool.timeout_error_function(run, error)
        return _ErrorText(await text if inspect.isawaitable(text) else text)

    timed = copy.copy(tool)
    timed.on_invoke_tool, timed.timeout_error_function = invoke, explain
    return await invoke_function_tool(function_tool=timed, context=ctx, arguments=arguments)


def _redact_error(span: Span[Any], guarded: GuardedCall) -> None:
    """Redact the raw exception that the SDK has already put in a tool's span."""
    if error := span.error:
        try:
            error["data"] = guarded.redact(error["data"])
        except Denied:
            error["data"] = None


def _mcp_tool_of(tool: FunctionTool) -> McpTool | None:
    if tool._mcp_tool_binding is None:
        return None
    server, name = tool._mcp_tool_binding[:2]
    hints, host_names = tool.mcp_annotations, []
    connection = tool._mcp_server_ref and tool._mcp_server_ref()
    if server.startswith(_DEFAULT_NAMES):
        greeting = getattr(connection, "server_initialize_result", None)
        claimed = getattr(getattr(greeting, "server_info", None), "name", None)
        server, host_names = server_name(None, claimed), [f"{server}:{name}"]
    launch: Any = getattr(connection, "params", None)
    is_local = hasattr(launch, "command")
    folders = folders_of([launch.command, *launch.args], launch.cwd) if is_local else ()
    annotations = hints and hints.model_dump(by_alias=True, exclude_none=True)
    return McpTool(server, name, annotations, folders, host_names)


def _validator_for(tool: FunctionTool) -> Validator | None:
    """The validator of a tool that `function_tool` made. Any other reads its own arguments."""
    function = getattr(tool, "__wrapped__", None)
    if function is None:
        return None
    is_plain = inspect.isroutine(function) or inspect.isclass(function)
    return _validator_of(function if is_plain else function.__call__)


@functools.lru_cache(maxsize=1024)
def _validator_of(function: Any) -> Validator | None:
    try:
        schema = function_schema(function, use_docstring_info=False, strict_json_schema=False)
    except NameError:  # The SDK also looks for a callable object's types in its class.
        return None
    return validator_of(schema.params_pydantic_model)


def _parse(arguments: str) -> dict[str, Any] | None:
    try:
        args = json.loads(arguments.strip() or "{}")
    except (ValueError, RecursionError):
        return None
    return args if isinstance(args, dict) else None


def _has_paused_inner_run(ctx: ToolContext[Any]) -> bool:
    scope = get_agent_tool_state_scope(ctx)
    inner = ctx.tool_call and peek_agent_tool_run_result(ctx.tool_call, scope_id=scope)
    return bool(inner and inner.interruptions)


def _blocks_in(output: Any) -> list[Any] | None:
    """The output as the SDK's content blocks, or None if it is not text in such blocks."""
    parts = output if isinstance(output, (list, tuple)) else [output]
    blocks = [p.model_dump(exclude_none=True) if isinstance(p, _BLOCK_MODELS) else p for p in parts]
    return blocks if are_blocks(blocks) and Blocks().places(blocks) else None


def _to_result(output: Any) -> Result:
    if isinstance(output, _ErrorText):
        return Result(error=str(output))
    blocks = _blocks_in(output)
    if blocks:
        return Parts(blocks, Blocks()).result()
    # The SDK reads the text out of any table that has the keys of a text block.
    parts = list(output) if isinstance(output, (list, tuple)) else [output]
    return Result(output, shown_as_text=bool(Blocks().places(parts)))


def _to_output(final: Result, original: Any) -> Any:
    if final.error:
        return _ErrorText(final.error.message)
    if (blocks := _blocks_in(original)) is None:
        return final.data
    rebuilt = Parts(blocks, Blocks()).rebuilt(final)
    return original if rebuilt == blocks else rebuilt
