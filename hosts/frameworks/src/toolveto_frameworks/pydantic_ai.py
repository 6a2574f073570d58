"""Pydantic AI: `Agent(model, capabilities=[Toolveto(guard)])`."""

import itertools
from contextvars import ContextVar
from typing import Any, Unpack

from pydantic_ai import (
    AbstractToolset,
    CallDeferred,
    CallToolsNode,
    DeferredToolRequests,
    ExternalToolset,
    ModelRequest,
    ModelRequestNode,
    ModelRetry,
    RunContext,
    ToolApproved,
    ToolCallPart,
    ToolDefinition,
    ToolDenied,
    ToolReturnPart,
    ToolsetTool,
    UserPromptPart,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.output import OutputContext
from pydantic_core import SchemaValidator, core_schema
from pydantic_graph import End

from toolveto import ARTIFACT, Call, Denied, Deny, Guard, Result
from toolveto_common.results import text_of
from toolveto_frameworks._adapter import Adapter, Options, provider_tools_in
from toolveto_frameworks._arguments import Arguments, Json
from toolveto_frameworks._guarded_call import GuardedCall
from toolveto_frameworks._pydantic_tool import (
    FAILURES,
    GovernedToolset,
    Output,
    ToolInvocation,
    asked,
    identity_of,
    reaches_governed_toolset,
)

__all__ = ["Toolveto"]

#: The kinds of the framework's own tools, which only change what tools the model is offered.
_REVEALING = ("tool-search", "capability-load")
#: What a resumed run may hold for a call in place of a result. The text is "skip".
_ANSWERS = (ToolApproved, ToolDenied, str)
_ANY_ARGUMENTS = SchemaValidator(core_schema.any_schema())
_CANNOT_PAUSE = Deny("A run cannot pause for its output.", how="failed")


class Toolveto(AbstractCapability[Any]):
    """A capability that governs an agent's tools.

    To pause, the agent's `output_type` must include DeferredToolRequests.
    """

    def __init__(self, guard: Guard, **options: Unpack[Options]) -> None:
        self._adapter = Adapter(guard, options)
        #: The call that is being judged in the hooks, since it does not reach the toolset.
        self._outer = ContextVar[ToolInvocation | None]("outer", default=None)

    @classmethod
    def get_serialization_name(cls) -> None:
        """A guard cannot be written in an agent's spec."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        # A toolset is inside all the tool hooks, so none of them can change a judged call.
        return GovernedToolset(toolset, self._adapter)

    async def before_run(self, ctx: RunContext[Any]) -> None:
        await self._adapter.hear(_opening_of(ctx), ctx, identity_of(self._adapter, ctx))

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Json,
        handler: Any,
    ) -> Any:
        outer = await self._call_to_added_tool(ctx, tool_def, args)
        tokens = asked.set(call), self._outer.set(outer)
        try:
            return await (outer.run(args, handler) if outer else handler(args))
        except CallDeferred:
            _screen_handlers(self._adapter, ctx)
            raise
        finally:
            asked.reset(tokens[0])
            self._outer.reset(tokens[1])

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Json
    ) -> Json:
        # Other capabilities have had this hook since the call was judged.
        if outer := self._outer.get():
            await outer.require_covered(args)
        return args

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Any
    ) -> Any:
        part, tool_def = output_context.tool_call, output_context.tool_def
        if not (output_context.has_function and part and tool_def):
            return await handler(output)
        arguments = Arguments(part.args_as_dict(), tool_def.parameters_json_schema)
        fields = {"id": part.tool_call_id, **identity_of(self._adapter, ctx)}
        aliases = filter(None, [output_context.function_name])
        call = Call(part.tool_name, arguments.judged, aliases=aliases, **fields)
        if ctx.partial_output:  # The function is also called with each part of a streamed output.
            if (await self._adapter.step("check", call)).verdict != "allow":
                raise ModelRetry("The output is not allowed as it stands.")
            return await handler(output)
        return await _run_output_function(self._adapter, call, arguments, lambda: handler(output))

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._adapter.require_exempt([*_unreached_tools(request_context), *_eager_tools(ctx)])
        return request_context

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if returns := _latest_returns(request_context):
            for guarded in await _paused(self._adapter, ctx):
                for part in returns:
                    if guarded.is_for(part.tool_name, part.tool_call_id):
                        await _settle(guarded, part)
        return request_context

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        # Later, the content of a ToolReturn that was supplied cannot be told from a user's prompt.
        if isinstance(node, CallToolsNode) and (supplied := node.tool_call_results):
            results = {k: each for k, each in supplied.items() if not isinstance(each, _ANSWERS)}
            supplied |= await _screened(self._adapter, ctx, node.model_response.tool_calls, results)
        return node

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        if not isinstance(result, End) or isinstance(result.data.output, DeferredToolRequests):
            return result
        if not isinstance(node, CallToolsNode):  # The output has already been handed over.
            if result.data.output is not None:  # A run that only compacts a history has none.
                await self._adapter.require_leave_to_stop(identity_of(self._adapter, ctx))
            return result
        reason = await self._adapter.objection_to_stopping(identity_of(self._adapter, ctx))
        if reason is None:
            return result
        return ModelRequestNode(ModelRequest(parts=[UserPromptPart(reason)]))

    async def _call_to_added_tool(
        self, ctx: RunContext[Any], tool_def: ToolDefinition, args: Json
    ) -> ToolInvocation | None:
        """A call to a tool that another capability has put outside the governed toolset."""
        if reaches_governed_toolset(tool_def, self._adapter):
            return None
        offered = (ctx.tool_manager and ctx.tool_manager.tools) or {}
        tool = offered.get(tool_def.name) or ToolsetTool(
            toolset=ExternalToolset([]),
            tool_def=tool_def,
            max_retries=0,
            args_validator=_ANY_ARGUMENTS,
        )
        call = ToolInvocation(self._adapter, tool_def.name, ctx, tool)
        if tool_def.tool_kind not in _REVEALING:
            return call
        # An allowlist or a floor names the tools that these reveal, and need not name them too.
        decision = await self._adapter.step("check", call.readings(args)[0])
        return None if decision.rule in (None, "floor") else call


async def _run_output_function(
    adapter: Adapter, call: Call, arguments: Arguments, function: Any
) -> Any:
    """Run an output function as a call. No model reads its value, so that is not screened."""
    guarded = await GuardedCall.open(adapter, [call], arguments)
    await guarded.admit()
    if guarded.question:
        await guarded.admit(_CANNOT_PAUSE)
    output, failure = None, Output(None)

    async def run(args: Json) -> Result:
        nonlocal output, failure
        if args != call.args:  # An output function cannot be given rewritten arguments.
            await adapter.off_loop(guarded.require_covered, [call])
        try:
            output = await function()
        except FAILURES as error:
            failure = Output(error)
        return failure.result

    try:
        final = await guarded.run(run)
    except Denied as denied:
        raise ModelRetry(denied.error.message) from None
    return failure.deliver(final) if failure.result.error else output


def _opening_of(ctx: RunContext[Any]) -> str:
    """The plain text of a run's prompt, unless another run started this one."""
    prompt, last = ctx.prompt, ctx.messages[-1] if ctx.messages else None
    # A UI adapter puts the prompt in the history. A request that a run made, or that has a tool's
    # result, may hold a veto or a tool's content as a user's prompt.
    if prompt is None and isinstance(last, ModelRequest) and last.run_id is None:
        parts = [part for part in last.parts if part.part_kind != "system-prompt"]
        prompts = [part.content for part in parts if isinstance(part, UserPromptPart)]
        prompt = prompts[-1] if prompts and len(prompts) == len(parts) else None
    if prompt is None or _may_be_nested(ctx):
        return ""
    items = [prompt] if isinstance(prompt, str) else prompt
    return "\n".join(each for each in items if isinstance(each, str))


def _may_be_nested(ctx: RunContext[Any]) -> bool:
    """Whether another run may have started this one. Only private names tell, and they may go."""
    try:
        from pydantic_ai._run_context import _TOOL_FUNCTION_RUN_CONTEXT

        return bool(ctx._enclosing_runs or _TOOL_FUNCTION_RUN_CONTEXT.get())
    except (ImportError, AttributeError):
        return True


def _unreached_tools(request: ModelRequestContext) -> list[str]:
    """The tools that the model's provider or the program would run, out of the guard's sight."""
    offered, settings = request.model_request_parameters, request.model_settings
    names = [tool.name for tool in offered.function_tools if tool.kind == "external"]
    for model in getattr(request.model, "models", [request.model]):
        # A model that lacks a native tool is offered the local function in its place.
        sent = model.prepare_request(settings, offered)[1] if offered.native_tools else offered
        names += [tool.kind for tool in sent.native_tools if tool.kind != "tool_search"]
        names += provider_tools_in(model.settings, settings)
    return names


def _eager_tools(ctx: RunContext[Any]) -> list[str]:
    """The tools of `CodeMode(eager=True)`, which runs code before there is a call to judge."""
    leaves: list[AbstractCapability[Any]] = []
    if ctx.root_capability:
        ctx.root_capability.apply(leaves.append)
    eager = (each for each in leaves if getattr(each, "eager", False) is True)
    return ["run_code" for each in eager if hasattr(each, "speculate")]


def _screen_handlers(adapter: Adapter, ctx: RunContext[Any]) -> None:
    """Screen the results that handlers supply for deferred calls, which no hook is told of."""
    manager: Any = ctx.tool_manager
    resolve = manager.resolve_deferred_tool_calls
    if adapter in (adapters := getattr(resolve, "adapters", ())):
        return

    async def screening(requests: DeferredToolRequests, **options: Any) -> Any:
        results = await resolve(requests, **options)
        if results:
            results.calls |= await _screened(adapter, ctx, requests.calls, results.calls)
        return results

    screening.adapters = (*adapters, adapter)  # type: ignore[attr-defined]
    manager.resolve_deferred_tool_calls = screening


async def _screened(
    adapter: Adapter, ctx: RunContext[Any], called: list[ToolCallPart], supplied: dict[str, Any]
) -> dict[str, Any]:
    """What the policy leaves of the results that were supplied for deferred calls, by id."""
    screened = {}
    for guarded, call in itertools.product(await _paused(adapter, ctx), called):
        if call.tool_call_id in supplied and guarded.is_for(call.tool_name, call.tool_call_id):
            given = output = supplied[call.tool_call_id]
            # RetryPromptPart is deprecated, so it is known by its kind and not imported.
            if getattr(given, "part_kind", None) == "retry-prompt":
                output = ModelRetry(text_of(given.content))
            if final := await _finish_deferred(guarded, (whole := Output(output)).result):
                new = whole.rebuilt(final)
                screened[call.tool_call_id] = given if new is output else new
    return screened


async def _settle(guarded: GuardedCall, part: ToolReturnPart) -> None:
    """End a call that a person rejected or whose result came from outside, with no tool hook."""
    if guarded.question and part.outcome == "denied":
        await guarded.admit(Deny(str(part.content)))
        return
    if part.outcome == "success":
        supplied = Result(
            part.content, metadata={} if part.metadata is None else {ARTIFACT: part.metadata}
        )
    else:
        supplied = Result(error=part.model_response_str(wrap_if_error=False))
    if final := await _finish_deferred(guarded, supplied):
        if final.error is None or final.error != supplied.error:
            part.content = final.error.message if final.error else final.data
            part.metadata = final.metadata.get(ARTIFACT)
        if final.error and part.outcome == "success":
            part.outcome = "failed"


async def _finish_deferred(guarded: GuardedCall, supplied: Result) -> Result | None:
    """What the policy leaves of the result of a deferred call. None if it is not one."""

    async def tool(_args: object) -> Result:
        return supplied

    try:
        return await guarded.run(tool) if await guarded.carry_on() else None
    except Denied as denied:
        return Result(error=denied.error)


async def _paused(adapter: Adapter, ctx: RunContext[Any]) -> list[GuardedCall]:
    return await GuardedCall.all_paused(adapter, identity_of(adapter, ctx).get("session"))


def _latest_returns(request: ModelRequestContext) -> list[ToolReturnPart]:
    unsent = itertools.takewhile(lambda m: isinstance(m, ModelRequest), reversed(request.messages))
    return [part for each in unsent for part in each.parts if isinstance(part, ToolReturnPart)]
