"""LangChain and LangGraph: `create_agent(model, tools, middleware=[Toolveto(guard)])`."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Unpack

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest, hook_config
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.pydantic import get_fields, model_json_schema
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.types import Command, interrupt
from pydantic import BaseModel, create_model

from toolveto import Allow, Call, Denied, Deny, Guard, Result
from toolveto_frameworks._arguments import Arguments, Json, Validator
from toolveto_frameworks._content import join_blocks, split_blocks, text_of
from toolveto_frameworks._gate import Gate, Options, complete, field_of
from toolveto_frameworks._passage import Passage
from toolveto_frameworks._pydantic_input import validator_of

__all__ = ["Toolveto"]

_Handler = Callable[[ToolCallRequest], Awaitable[Any]]


class Toolveto(AgentMiddleware[Any, Any, Any]):
    """Governs an agent's tools. Put it last, so that no other middleware changes a judged call."""

    def __init__(self, guard: Guard, **options: Unpack[Options]) -> None:
        self._gate = Gate(guard, options)
        self._sync_gate = self._gate.without_loop()

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> Any:
        async def handle(admitted: ToolCallRequest) -> Any:
            return handler(admitted)

        return complete(_govern(self._sync_gate, request, handle))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: _Handler) -> Any:
        return await _govern(self._gate, request, handler)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Any:
        self._gate.require_exempt(_provider_tools(request))
        return handler(request)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]]
    ) -> Any:
        self._gate.require_exempt(_provider_tools(request))
        return await handler(request)

    @hook_config(can_jump_to=["model"])
    def after_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return complete(_stop(self._sync_gate, state, runtime))

    @hook_config(can_jump_to=["model"])
    async def aafter_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return await _stop(self._gate, state, runtime)


async def _govern(gate: Gate, request: ToolCallRequest, handler: _Handler) -> Any:
    asked, place = request.tool_call, request.runtime.execution_info
    arguments = _arguments_for(request.tool, asked["args"])
    identity = _identity(gate, request.state, request.runtime)
    call = Call(asked["name"], arguments.judged, id=asked["id"], **identity)
    passage = await Passage.open(gate, call, arguments, place.task_id if place else "")
    await _admit(passage)
    output, is_for_parent = None, False

    async def tool(args: dict[str, Any]) -> Result:
        nonlocal output, is_for_parent
        sent = await passage.to_send(arguments, args)
        try:
            output = await handler(request.override(tool_call={**asked, "args": sent}))
        except ParentCommand as raised:  # It is a result, on its way to an outer graph.
            output, is_for_parent = raised.args[0], True
        return _to_result(output, call)

    try:
        changed = await passage.run(tool, (GraphInterrupt,))
    except Denied as denied:
        changed = Result(error=denied.error)
    if changed is not None:
        output = _to_output(changed, call)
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
    """The model that is offered has no validators, and the whole one wants injected values."""
    injected: dict[str, Any] = dict.fromkeys(whole.model_fields.keys() - offered, (Any, None))
    return validator_of(
        create_model(whole.__name__, __base__=whole, **injected) if injected else whole
    )


async def _admit(passage: Passage) -> None:
    """A resumed task gets all its earlier answers again, in order. Only the last is new."""
    answers = [interrupt(passage.question) for _ in range(passage.turns)]
    if await passage.carry_on():
        return
    await passage.admit(_read_answer(answers[-1]) if answers else None)
    while passage.question:
        # This returns only with an answer that was given before the question was put.
        interrupt(passage.question)
        await passage.count_pause()


def _read_answer(value: object) -> Allow | Deny | None:
    if value == "inbox":
        return None
    fields: Mapping[str, Any] = value if isinstance(value, Mapping) else {"approved": value}
    if not isinstance(fields.get("approved"), bool):
        return Deny('the run was not resumed with True, False, {"approved": …} or "inbox".')
    answer = Allow if fields["approved"] else Deny
    return answer(fields.get("reason") or "", by=fields.get("by"))


async def _stop(gate: Gate, state: Any, runtime: Any) -> dict[str, Any] | None:
    reason = await gate.objection_to_stopping(_identity(gate, state, runtime))
    return None if reason is None else {"messages": [HumanMessage(reason)], "jump_to": "model"}


def _identity(gate: Gate, state: Any, runtime: Any) -> dict[str, Any]:
    thread = field_of(runtime.execution_info, "thread_id")
    # Without a thread, the id that LangGraph gave the first message stands for the conversation.
    messages = state if isinstance(state, list) else field_of(state, "messages")
    session = thread or (field_of(messages[0], "id") if messages else None)
    return gate.identity(runtime, session=session, user=field_of(runtime.context, "user_id"))


def _provider_tools(request: ModelRequest[Any]) -> list[str]:
    tools = [tool for tool in request.tools if isinstance(tool, dict)]
    return [tool.get("name") or tool.get("type") or next(iter(tool), "") for tool in tools]


def _to_result(output: Any, call: Call) -> Result:
    """The envelope is all of the output, artifact and state updates included, but for the data."""
    found: list[Any] = []

    def lift(message: ToolMessage) -> ToolMessage:
        if found:
            return message
        data, blocks = split_blocks(message.content)
        found.extend([data, message.status == "error"])
        return message.model_copy(update={"content": blocks or ""})

    metadata = {"envelope": _edit_reply(output, call, lift)}
    data, has_failed = found or (None, False)
    if has_failed:
        return Result(error=text_of(Result(data)), metadata=metadata)
    return Result(_structured(data), metadata=metadata)


def _to_output(result: Result, call: Call) -> Any:
    def fill(message: ToolMessage) -> ToolMessage:
        content: Any = text_of(result)
        if isinstance(message.content, list):
            content = join_blocks(content, message.content)
        elif result.error is None and _are_blocks(result.data):
            content = result.data
        status = "error" if result.error else "success"
        return message.model_copy(update={"content": content, "status": status})

    bare = ToolMessage("", tool_call_id=call.id, name=call.tool)
    return _edit_reply(result.metadata.get("envelope", bare), call, fill)


def _edit_reply(output: Any, call: Call, edit: Callable[[ToolMessage], ToolMessage]) -> Any:
    """A copy of a tool's output, in which the message that answers the call has been edited."""
    if isinstance(output, ToolMessage):
        return edit(output) if output.tool_call_id == call.id else output
    if isinstance(output, Command):
        update = _edit_reply(output.update, call, edit)
        return Command(graph=output.graph, update=update, resume=output.resume, goto=output.goto)
    if type(output) is list:
        return [_edit_reply(each, call, edit) for each in output]
    if type(output) is dict:
        return {key: _edit_reply(each, call, edit) for key, each in output.items()}
    return output


def _structured(content: Any) -> Any:
    """LangChain has already turned a dict or a list into JSON. This undoes exactly that."""
    if isinstance(content, str) and content.startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(content)
            if json.dumps(value, ensure_ascii=False) == content:
                return value
    return content


def _are_blocks(data: object) -> bool:
    kinds = ("image", "image_url", "audio", "file", "document", "json", "search_result")
    return isinstance(data, list) and any(field_of(each, "type") in kinds for each in data)
