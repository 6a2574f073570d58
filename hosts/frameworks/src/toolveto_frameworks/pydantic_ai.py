"""Pydantic AI: `Agent(model, capabilities=[Toolveto(guard)])`."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from contextvars import ContextVar
from typing import Any, Unpack

from pydantic_ai import (
    AbstractToolset,
    ApprovalRequired,
    CallDeferred,
    CallToolsNode,
    DeferredToolRequests,
    ModelRequest,
    ModelRequestNode,
    ModelRetry,
    RunContext,
    ToolCallPart,
    ToolFailed,
    ToolReturn,
    ToolReturnPart,
    ToolsetTool,
    UserPromptPart,
    WrapperToolset,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import ModelRequestContext
from pydantic_core import to_json
from pydantic_graph import End

from toolveto import Allow, Call, Denied, Deny, Guard, Result, ToolError, record_fields
from toolveto_frameworks._arguments import Arguments, Reading
from toolveto_frameworks._gate import Gate, Options
from toolveto_frameworks._passage import Passage
from toolveto_frameworks._paths import are_same
from toolveto_frameworks._pydantic_input import reading_of

__all__ = ["Toolveto"]

_asked = ContextVar[ToolCallPart | None]("asked", default=None)


class Toolveto(AbstractCapability[Any]):
    """Governs an agent's tools. To pause, its `output_type` must include DeferredToolRequests."""

    def __init__(self, guard: Guard, **options: Unpack[Options]) -> None:
        self._gate = Gate(guard, options)

    @classmethod
    def get_serialization_name(cls) -> None:
        """A guard cannot be written in an agent's spec."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        # A toolset is inside all the tool hooks, so none of them can change a judged call.
        return _GovernedToolset(toolset, self._gate)

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        # A toolset is told only the validated arguments.
        token = _asked.set(call)
        try:
            return await handler(args)
        finally:
            _asked.reset(token)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        offered = request_context.model_request_parameters
        native = [tool.kind for tool in offered.native_tools if tool.kind != "tool_search"]
        external = [tool.name for tool in offered.function_tools if tool.kind == "external"]
        self._gate.require_exempt([*native, *external])
        if returns := _latest_returns(request_context):
            for passage in await _paused(self._gate, ctx):
                if part := returns.get((passage.call.tool, passage.call.id)):
                    await _settle(passage, part)
        return request_context

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        # Later, the content of a ToolReturn that was supplied cannot be told from a user's prompt.
        if isinstance(node, CallToolsNode) and (supplied := node.tool_call_results):
            called = {
                (each.tool_name, each.tool_call_id) for each in node.model_response.tool_calls
            }
            for passage in await _paused(self._gate, ctx):
                name, call_id = passage.call.tool, passage.call.id or ""
                if (name, call_id) in called and isinstance(supplied.get(call_id), ToolReturn):
                    output = supplied[call_id]
                    if changed := await _finish_deferred(passage, _to_result(output)):
                        supplied[call_id] = _to_output(changed, output)
        return node

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        # When another node ends the run, its output has already been handed over.
        is_ending = isinstance(node, CallToolsNode) and isinstance(result, End)
        if not is_ending or isinstance(result.data.output, DeferredToolRequests):
            return result
        reason = await self._gate.objection_to_stopping(_identity(self._gate, ctx))
        if reason is None:
            return result
        return ModelRequestNode(ModelRequest(parts=[UserPromptPart(reason)]))


@dataclasses.dataclass
class _GovernedToolset(WrapperToolset[Any]):
    gate: Gate

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        def read(args: dict[str, Any]) -> Reading:
            return _reading_of(_validate(args, ctx, tool), args, ctx, tool)

        written = _as_written(name, ctx)
        reading = _reading_of(tool_args, written or {}, ctx, tool)
        judged = reading[0]
        arguments = Arguments(judged if written is None else written, {}, read, reading)
        owner = tool.tool_def.toolset_id
        aliases = [f"{owner}:{name}"] if owner and not owner.startswith("<") else []
        call = Call(name, judged, id=ctx.tool_call_id, aliases=aliases, **_identity(self.gate, ctx))
        passage = await Passage.open(self.gate, call, arguments)
        if not (ctx.tool_call_approved and await passage.carry_on()):
            is_answer = ctx.tool_call_approved and ctx.tool_call_metadata != {"inbox": True}
            await passage.admit(Allow() if is_answer else None)
        if passage.question:
            raise ApprovalRequired(passage.question)
        output: Any = None

        async def run(args: dict[str, Any]) -> Result:
            nonlocal output
            validated = tool_args
            if not are_same(args, judged):
                validated = _validate(await passage.to_send(arguments, args), ctx, tool)
                if len(tool_args) > 1:  # A lone one may be a record, with its fields at the top.
                    kept = (n for n in judged if n in args and are_same(args[n], judged[n]))
                    validated |= {each: tool_args[each] for each in kept}
            try:
                output = await self.wrapped.call_tool(name, validated, ctx, tool)
            except (ModelRetry, ToolFailed) as error:
                output = error
            return _to_result(output)

        try:
            changed = await passage.run(run, (ApprovalRequired, CallDeferred))
        except Denied as denied:
            changed = Result(error=denied.error)
        if changed is not None:
            output = _to_output(changed, output)
        if isinstance(output, (ModelRetry, ToolFailed)):
            raise output
        return output


async def _settle(passage: Passage, part: ToolReturnPart) -> None:
    """No tool hook runs for a call that a person rejected, or whose result came from outside."""
    if passage.question and part.outcome == "denied":
        await passage.admit(Deny(str(part.content)))
        return
    if part.outcome == "success":
        supplied = Result(part.content, metadata={"envelope": part.metadata})
    else:
        supplied = Result(error=part.model_response_str(wrap_if_error=False))
    if changed := await _finish_deferred(passage, supplied):
        part.content = changed.error.message if changed.error else changed.data
        part.metadata = changed.metadata.get("envelope")
        if changed.error and part.outcome == "success":
            part.outcome = "failed"


async def _finish_deferred(passage: Passage, supplied: Result) -> Result | None:
    """The result of a call whose tool deferred it, if the policy changed that."""

    async def tool(_args: object) -> Result:
        return supplied

    try:
        return await passage.run(tool) if await passage.carry_on() else None
    except Denied as denied:
        return Result(error=denied.error)


async def _paused(gate: Gate, ctx: RunContext[Any]) -> list[Passage]:
    return await Passage.all_paused(gate, _identity(gate, ctx).get("session"))


def _latest_returns(request: ModelRequestContext) -> dict[tuple[str, str | None], ToolReturnPart]:
    unsent = itertools.takewhile(lambda m: isinstance(m, ModelRequest), reversed(request.messages))
    parts = [part for each in unsent for part in each.parts if isinstance(part, ToolReturnPart)]
    return {(part.tool_name, part.tool_call_id): part for part in parts}


def _identity(gate: Gate, ctx: RunContext[Any]) -> dict[str, Any]:
    agent = ctx.agent.name if ctx.agent else None
    return gate.identity(ctx, session=ctx.conversation_id, user=ctx.user_id, agent=agent)


def _as_written(name: str, ctx: RunContext[Any]) -> dict[str, Any] | None:
    asked = _asked.get()
    if asked and (asked.tool_name, asked.tool_call_id) == (name, ctx.tool_call_id):
        return asked.args_as_dict()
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


def _to_result(output: Any) -> Result:
    if isinstance(output, (ModelRetry, ToolFailed)):
        error = ToolError(message=output.message, retryable=isinstance(output, ModelRetry))
        return Result(error=error)
    if isinstance(output, ToolReturn):
        envelope = {"content": output.content, "metadata": output.metadata}
        return Result(output.return_value, metadata={"envelope": envelope})
    return Result(output)


def _to_output(result: Result, original: Any) -> Any:
    if result.error:
        return (ModelRetry if result.error.retryable else ToolFailed)(result.error.message)
    if isinstance(original, ToolReturn):
        return ToolReturn(result.data, tools=original.tools, **result.metadata.get("envelope", {}))
    return result.data
