"""LangChain and LangGraph: `create_agent(model, tools, middleware=[Toolveto(guard)])`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any, Unpack

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest, hook_config
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.runnables.config import ensure_config, var_child_runnable_config
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.pydantic import get_fields, model_json_schema
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.types import Command, interrupt
from pydantic import BaseModel, create_model
from pydantic.alias_generators import to_camel

from toolveto import Allow, Denied, Deny, Guard, Result
from toolveto_common.mcp_tools import McpTool, folders_of, server_name
from toolveto_frameworks._adapter import (
    Adapter,
    Options,
    complete,
    field_of,
    name_of,
    provider_tools_in,
)
from toolveto_frameworks._arguments import Arguments, Json, Validator
from toolveto_frameworks._fastmcp import mcp_tool_of
from toolveto_frameworks._guarded_call import GuardedCall, readings_of
from toolveto_frameworks._langchain_output import Output, reply_to
from toolveto_frameworks._langchain_stream import HeldEvents, StartCheck, with_start_check
from toolveto_frameworks._pydantic_input import validator_of

__all__ = ["Toolveto"]

_Handler = Callable[[ToolCallRequest], Awaitable[Any]]

_BUILT_IN, _ADD_ON = "langchain.mcp.tools", "langchain_mcp_adapters.tools"
#: The key by which middleware marks a user message as its own, such as a summary.
_SOURCE = "lc_source"


class Toolveto(AgentMiddleware[Any, Any, Any]):
    """Middleware that governs an agent's tools. Put it last, so that no other changes a call."""

    def __init__(self, guard: Guard, **options: Unpack[Options]) -> None:
        self._adapter = Adapter(guard, options)
        self._sync_adapter = self._adapter.without_loop()

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> Any:
        async def handle(admitted: ToolCallRequest) -> Any:
            return handler(admitted)

        return complete(_govern(self._sync_adapter, request, handle))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: _Handler) -> Any:
        return await _govern(self._adapter, request, handler)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Any:
        with _without_provider_tools(self._adapter, request):
            return handler(request)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]]
    ) -> Any:
        with _without_provider_tools(self._adapter, request):
            return await handler(request)

    def before_agent(self, state: Any, runtime: Any) -> None:
        complete(_hear(self._sync_adapter, state, runtime))

    async def abefore_agent(self, state: Any, runtime: Any) -> None:
        await _hear(self._adapter, state, runtime)

    @hook_config(can_jump_to=["model"])
    def after_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return complete(_stop(self._sync_adapter, state, runtime))

    @hook_config(can_jump_to=["model"])
    async def aafter_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return await _stop(self._adapter, state, runtime)


async def _govern(adapter: Adapter, request: ToolCallRequest, handler: _Handler) -> Any:
    asked, place = request.tool_call, request.runtime.execution_info
    arguments = _arguments_for(request.tool, asked["args"])
    fields = {"id": asked["id"], **_identity(adapter, request.state, request.runtime)}
    known = _known_as(asked["name"], request.tool and request.tool.metadata, request.tool)
    readings = readings_of(known, arguments.judged, **fields)
    guarded = await GuardedCall.open(adapter, readings, arguments, place.task_id if place else "")
    await _admit(guarded)
    events = HeldEvents(request.runtime, guarded.may_change_result, guarded.redact)
    whole: Output | None = None
    is_for_parent = False

    async def tool(args: dict[str, Any]) -> Result:
        nonlocal whole, is_for_parent
        sent = await guarded.to_send(arguments, args)

        def check(
            started: Json, text: str, *, inputs: Json | None, metadata: Any, **_: Any
        ) -> None:
            """Judge the call again if later middleware has changed its arguments or its tool."""
            given = {"input": text} if inputs is None else inputs
            is_same_tool = request.tool is not None and started["name"] == request.tool.name
            now = known if is_same_tool else _known_as(started["name"], metadata)
            if now != known or given != sent:
                for form in arguments.read(given) if is_same_tool else [given]:
                    guarded.require_covered(readings_of(now, form, **fields))

        try:
            with events.holding(StartCheck("on_tool_start", check)) as runtime:
                admitted = request.override(tool_call={**asked, "args": sent})
                output = await handler(dataclasses.replace(admitted, runtime=runtime))
        except ParentCommand as raised:  # A result, on its way to an outer graph.
            output, is_for_parent = raised.args[0], True
        whole = Output(output, asked, events.deltas, is_mcp=not isinstance(known, str))
        return whole.result()

    try:
        final = await guarded.run(tool, (GraphInterrupt,))
        # If the tool raised, a rule may have put data in its error's place.
        output, deltas = (whole or Output(reply_to(asked, content=""), asked, [])).rebuilt(final)
    except Denied as denied:
        output, deltas = reply_to(asked, content=denied.error.message, status="error"), []
    except BaseException as error:
        await events.release(None, [], error, has_loop=adapter.has_loop)
        raise
    failure = ToolException(output.text if isinstance(output, ToolMessage) else "The tool failed.")
    await events.release(output, deltas, failure, has_loop=adapter.has_loop)
    if is_for_parent and isinstance(output, Command):
        raise ParentCommand(output)
    return output


def _arguments_for(tool: BaseTool | None, given: Json) -> Arguments:
    offered = tool.tool_call_schema if tool else {}
    if isinstance(offered, dict):
        return Arguments(given, offered)
    whole, validator = tool and tool.args_schema, None
    if isinstance(whole, type) and issubclass(whole, BaseModel):
        validator = _validator_of(whole, frozenset(get_fields(offered)))
    return Arguments(given, model_json_schema(offered), validator)


@functools.lru_cache(maxsize=1024)
def _validator_of(whole: type[BaseModel], offered: frozenset[str]) -> Validator:
    """The validator of a tool's whole model, with its injected fields made optional."""
    injected: dict[str, Any] = dict.fromkeys(whole.model_fields.keys() - offered, (Any, None))
    return validator_of(
        create_model(whole.__name__, __base__=whole, **injected) if injected else whole
    )


async def _admit(guarded: GuardedCall) -> None:
    """Admit a call, interrupting the graph for as long as it waits for an answer.

    A resumed task gets all its earlier answers again, in order. Only the last is new.
    """
    answers = [interrupt(guarded.question) for _ in range(guarded.turns)]
    if await guarded.carry_on():
        return
    await guarded.admit(_read_answer(answers[-1]) if answers else None)
    while guarded.question:
        # `interrupt` returns only with an answer that was given before the question was put.
        interrupt(guarded.question)
        await guarded.count_pause()


def _read_answer(value: object) -> Allow | Deny | None:
    if value == "inbox":
        return None
    fields: Mapping[str, Any] = value if isinstance(value, Mapping) else {"approved": value}
    if not isinstance(fields.get("approved"), bool):
        return Deny(
            'The run was not resumed with True, False, {"approved": …} or "inbox".', how="failed"
        )
    answer = Allow if fields["approved"] else Deny
    return answer(fields.get("reason") or "", by=fields.get("by"))


async def _hear(adapter: Adapter, state: Any, runtime: Any) -> None:
    last = next(reversed(state["messages"]), None)
    # Inside another graph, a user message may be a supervisor's task or another agent's answer.
    is_outermost = "|" not in runtime.execution_info.checkpoint_ns
    text = ""
    if is_outermost and isinstance(last, HumanMessage) and _SOURCE not in last.additional_kwargs:
        text = str(last.text)
    await adapter.hear(text, runtime, _identity(adapter, state, runtime))


async def _stop(adapter: Adapter, state: Any, runtime: Any) -> dict[str, Any] | None:
    reason = await adapter.objection_to_stopping(_identity(adapter, state, runtime))
    if reason is None:
        return None
    veto = HumanMessage(reason, additional_kwargs={_SOURCE: "toolveto"})
    return {"messages": [veto], "jump_to": "model"}


def _identity(adapter: Adapter, state: Any, runtime: Any) -> dict[str, Any]:
    thread = field_of(runtime.execution_info, "thread_id")
    # Without a thread, the id that LangGraph gave the first message stands for the conversation.
    messages = state if isinstance(state, list) else field_of(state, "messages")
    session = thread or (field_of(messages[0], "id") if messages else None)
    return adapter.identity(runtime, session=session, user=field_of(runtime.context, "user_id"))


@contextlib.contextmanager
def _without_provider_tools(adapter: Adapter, request: ModelRequest[Any]) -> Iterator[None]:
    """Refuse a provider's tools, in the request and again when the model starts."""
    adapter.require_exempt(name_of(tool) for tool in request.tools if isinstance(tool, dict))
    governed = {tool.name for tool in request.tools if isinstance(tool, BaseTool)}

    def check(*_: Any, invocation_params: Any = None, **_details: Any) -> None:
        adapter.require_exempt(set(provider_tools_in(invocation_params)) - governed)

    config = ensure_config()
    config["callbacks"] = with_start_check(config, StartCheck("on_chat_model_start", check))
    token = var_child_runnable_config.set(config)
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def _known_as(name: str, metadata: Any, tool: BaseTool | None = None) -> str | McpTool:
    """A tool's name, or all that is known of one from `MCPAdapter` or langchain-mcp-adapters."""
    described, function = field_of(metadata, "mcp"), getattr(tool, "coroutine", None)
    maker = getattr(function, "__module__", None)
    # The metadata has neither the server's command nor the user's name for it.
    is_adapted = function and maker in (_BUILT_IN, _ADD_ON)
    held = inspect.getclosurevars(inspect.unwrap(function)).nonlocals if is_adapted else {}  # type: ignore[arg-type]
    listed = field_of(held.get("tool"), "name") or name
    if maker == _ADD_ON:
        hints = {key: each for key, each in (metadata or {}).items() if each is not None}
        hints.pop("_meta", None)
        launch = held.get("connection") or {}
        command = [launch["command"], *launch.get("args", ())] if "command" in launch else None
        folders = folders_of(command, launch.get("cwd")) if command else ()
        return McpTool(server_name(held.get("server_name"), None), listed, hints, folders, [name])
    if not (is_adapted or isinstance(described, Mapping)):
        return name
    given = field_of(field_of(described, "tool"), "annotations") or {}
    hints = {to_camel(key): value for key, value in given.items()}
    claimed = field_of(field_of(described, "server"), "name")
    return mcp_tool_of(held.get("client"), listed, hints, [name], claimed=claimed)
