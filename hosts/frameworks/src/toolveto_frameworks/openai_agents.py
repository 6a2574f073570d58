"""The OpenAI Agents SDK: `agent = govern(Agent(...), guard)`."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from typing import Any, TypeVar, Unpack
from weakref import WeakKeyDictionary, WeakValueDictionary

from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    Handoff,
    ModelResponse,
    RunContextWrapper,
    RunState,
    Tool,
    ToolApprovalItem,
    ToolSearchTool,
    Usage,
)
from agents.lifecycle import AgentHooksBase
from agents.tool_context import ToolContext

from toolveto import Deny, Guard, ToolvetoError
from toolveto_frameworks._adapter import Adapter, Options, field_of, provider_tools_in
from toolveto_frameworks._guarded_call import GuardedCall
from toolveto_frameworks._openai_tool import GovernedTool, is_inside_a_tool, watch_for_errors

__all__ = ["collect_answers", "govern", "question"]

A = TypeVar("A", bound=Agent[Any])

# The SDK's internals that the adapter needs. Without the first, an agent would run ungoverned.
_NEEDED = (
    (Agent, "get_all_tools"),
    (FunctionTool, "_agent_instance"),
    (FunctionTool, "_mcp_tool_binding"),
    (FunctionTool, "mcp_annotations"),
    (FunctionTool, "_mcp_server_ref"),
    (ModelResponse, "end_turn"),
    (Handoff, "_agent_ref"),
)

_Run = RunContextWrapper[Any]

# What a response may hold that ends the run, since it leaves the SDK nothing to do.
_SAYING = ("message", "reasoning")

#: The user message that began each run, and the adapters that have been told of it.
_openings: WeakKeyDictionary[_Run, tuple[str, set[Adapter]]] = WeakKeyDictionary()


def govern(agent: A, guard: Guard, /, **options: Unpack[Options]) -> A:
    """Govern an agent in place, with its clones and the agents that it hands off to or calls."""
    _require_known_sdk()
    if _adapter_of(agent):
        raise ToolvetoError(
            f"The agent {agent.name!r} is already governed. "
            "To give it a guard of its own, govern it before the agents that lead to it."
        )
    _adopt(agent, Adapter(guard, options))
    return agent


async def question(state: RunState[Any], interruption: ToolApprovalItem) -> dict[str, Any] | None:
    """What the policy asks about one of a run's interruptions. None if it did not ask."""
    guarded = await _guarded_call_of(state, interruption)
    return guarded.question if guarded else None


async def collect_answers(state: RunState[Any]) -> None:
    """Let the calls that were answered in the inbox go on, each to its outcome there."""
    for interruption in state.get_interruptions():
        guarded = await _guarded_call_of(state, interruption)
        if guarded and await guarded.is_settled():
            state.approve(interruption)


def _require_known_sdk() -> None:
    for owner, name in _NEEDED:
        if not hasattr(owner, name):
            raise ToolvetoError(
                f"This version of openai-agents has no {owner.__name__}.{name}, so its agents "
                "cannot be governed. Upgrade toolveto-frameworks, or install openai-agents 0.30."
            )


async def _guarded_call_of(state: RunState[Any], item: ToolApprovalItem) -> GuardedCall | None:
    if (adapter := _adapter_of(item.agent)) and state._context:
        for guarded in await _waiting(adapter, _identity(adapter, item.agent, state._context)):
            if guarded.is_for(item.name, item.call_id):
                return guarded
    return None


def _adopt(agent: Agent[Any], adapter: Adapter) -> None:
    _require_governable(adapter, agent, agent.tools)
    base: Any = type(agent)

    # Every turn gets its tools from this method: those added later, and an MCP server's, too.
    async def get_all_tools(self: Agent[Any], run_context: RunContextWrapper[Any]) -> list[Tool]:
        tools = await base.get_all_tools(self, run_context)
        _require_governable(adapter, self, tools)
        _adopt_others(self, adapter)
        for server in self.mcp_servers:
            watch_for_errors(server)
        if not isinstance(self.hooks, _StopHooks):
            self.hooks = _StopHooks(self.hooks, adapter)
        identity = _identity(adapter, self, run_context)
        await _hear_once(adapter, run_context, identity)
        governed = {
            id(tool): GovernedTool(adapter, tool, identity)
            for tool in tools
            if isinstance(tool, FunctionTool)
        }
        # The SDK runs no hook for a call that a person rejected.
        for guarded in await _waiting(adapter, identity):
            for each in governed.values():
                if (reason := each.rejection(run_context, guarded.call)) is not None:
                    await guarded.admit(Deny(reason))
        return [governed[id(tool)].tool if id(tool) in governed else tool for tool in tools]

    # A subclass, because `clone` keeps an agent's class and drops any other addition.
    members = {"get_all_tools": get_all_tools, "_toolveto_adapter": adapter}
    agent.__class__ = type(base.__name__, (base,), members)
    _adopt_others(agent, adapter)


def _adopt_others(agent: Agent[Any], adapter: Adapter) -> None:
    for other in _reached_from(agent):
        if other is not None and not _adapter_of(other):
            _adopt(other, adapter)


def _reached_from(agent: Agent[Any]) -> Iterator[Any]:
    for handoff in agent.handoffs:
        yield _target(handoff) if isinstance(handoff, Handoff) else handoff
    for tool in agent.tools:
        if isinstance(tool, FunctionTool):
            yield tool._agent_instance


def _target(handoff: Handoff[Any, Any]) -> object:
    return handoff._agent_ref and handoff._agent_ref()


def _require_governable(adapter: Adapter, agent: Agent[Any], tools: list[Tool]) -> None:
    hosted = [tool.name for tool in tools if not isinstance(tool, (FunctionTool, ToolSearchTool))]
    blind = [h.tool_name for h in agent.handoffs if isinstance(h, Handoff) and not _target(h)]
    settings = agent.model_settings
    raw = provider_tools_in(settings.extra_body, settings.extra_args)
    adapter.require_exempt([*hosted, *blind, *raw])


def _adapter_of(agent: object) -> Adapter | None:
    return getattr(agent, "_toolveto_adapter", None)


def _identity(adapter: Adapter, agent: Agent[Any], run: RunContextWrapper[Any]) -> dict[str, Any]:
    if run.context is None:
        # A run has no id, and its context is what a serialised state carries to the next process.
        run.context = {"session_id": uuid.uuid4().hex}
    session, user = (field_of(run.context, name) for name in ("session_id", "user_id"))
    return adapter.identity(run, session=session, user=user, agent=agent.name)


async def _hear_once(adapter: Adapter, run: _Run, identity: dict[str, Any]) -> None:
    if run not in _openings:
        _openings[run] = _opening_of(run), set()
    text, told = _openings[run]
    if adapter not in told:
        await adapter.hear(text, run, identity)
        told.add(adapter)


def _opening_of(run: _Run) -> str:
    """The text of the user message that ends a run's input, unless a model may have written it."""
    # A handoff's filter can replace the input, and an agent that is a tool gets a tool's context.
    if run.usage.requests or isinstance(run, ToolContext) or not run.turn_input:
        return ""
    if field_of(last := run.turn_input[-1], "role") != "user":
        return ""
    if isinstance(content := field_of(last, "content"), str):
        return content
    return "\n".join(part["text"] for part in content if field_of(part, "type") == "input_text")


async def _waiting(adapter: Adapter, identity: dict[str, Any]) -> list[GuardedCall]:
    paused = await GuardedCall.all_paused(adapter, identity.get("session"))
    return [each for each in paused if each.question and each.call.agent == identity.get("agent")]


class _StopHooks(AgentHooks[Any]):
    """An agent's own hooks, and after them the guard's say on whether the run may end."""

    def __init__(self, own: AgentHooks[Any] | None, adapter: Adapter) -> None:
        self._own = own or AgentHooks()
        self._adapter = adapter
        #: Why each run was sent back, until the model has been told.
        self._reasons: WeakKeyDictionary[_Run, str] = WeakKeyDictionary()
        #: The runs that may end. The last hook gets a new context, which has the same usage.
        self._free: WeakValueDictionary[int, Usage] = WeakValueDictionary()
        for name in vars(AgentHooksBase).keys() - vars(_StopHooks).keys():
            if name.startswith("on_"):
                setattr(self, name, getattr(self._own, name))

    def __getattr__(self, name: str) -> Any:
        """An attribute of the agent's own hooks, which a program may read from `agent.hooks`."""
        return getattr(object.__getattribute__(self, "_own"), name)

    async def on_llm_start(
        self, context: _Run, agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        if (reason := self._reasons.pop(context, None)) is not None:
            input_items.append({"role": "user", "content": reason})
        await self._own.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: _Run, agent: Agent[Any], response: ModelResponse) -> None:
        await self._own.on_llm_end(context, agent, response)
        is_last = response.end_turn is not False and all(i.type in _SAYING for i in response.output)
        if is_last and not is_inside_a_tool.get():
            identity = _identity(self._adapter, agent, context)
            reason = await self._adapter.objection_to_stopping(identity)
            if reason is None:
                self._free[id(context.usage)] = context.usage
            else:
                self._reasons[context], response.end_turn = reason, False

    async def on_end(self, context: Any, agent: Agent[Any], output: Any) -> None:
        if self._free.pop(id(context.usage), None) is None and not is_inside_a_tool.get():
            # A tool's result is the output, and the model will not be called again.
            await self._adapter.require_leave_to_stop(_identity(self._adapter, agent, context))
        await self._own.on_end(context, agent, output)
