"""The OpenAI Agents SDK: `agent = govern(Agent(...), guard)`."""

from __future__ import annotations

import functools
import uuid
from collections.abc import Iterator
from typing import Any, TypeVar, Unpack

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    ModelResponse,
    RunContextWrapper,
    RunState,
    Tool,
    ToolApprovalItem,
    ToolSearchTool,
)

from toolveto import Deny, Guard, ToolvetoError
from toolveto_frameworks._gate import Gate, Options, field_of
from toolveto_frameworks._openai_hooks import StopHooks
from toolveto_frameworks._openai_tool import GovernedTool, watch_for_errors
from toolveto_frameworks._passage import Passage
from toolveto_frameworks._provider_tools import provider_tools_in

__all__ = ["collect_answers", "govern", "question"]

A = TypeVar("A", bound=Agent[Any])

# The SDK does not promise these. Without the first, an agent would run ungoverned.
_NEEDED = (
    (Agent, "get_all_tools"),
    (FunctionTool, "_agent_instance"),
    (FunctionTool, "_mcp_tool_binding"),
    (FunctionTool, "mcp_annotations"),
    (FunctionTool, "_mcp_server_ref"),
    (ModelResponse, "end_turn"),
    (Handoff, "_agent_ref"),
)


def govern(agent: A, guard: Guard, /, **options: Unpack[Options]) -> A:
    """Govern an agent in place, with its clones and the agents that it hands off to or calls."""
    _require_known_sdk()
    if _gate_of(agent):
        raise ToolvetoError(
            f"The agent {agent.name!r} is already governed. "
            "To give it a guard of its own, govern it before the agents that lead to it."
        )
    _adopt(agent, Gate(guard, options))
    return agent


async def question(state: RunState[Any], interruption: ToolApprovalItem) -> dict[str, Any] | None:
    """What the policy asks about one of a run's interruptions. None if it did not ask."""
    passage = await _passage_of(state, interruption)
    return passage.question if passage else None


async def collect_answers(state: RunState[Any]) -> None:
    """Let the calls that were answered in the inbox go on, each to its outcome there."""
    for interruption in state.get_interruptions():
        passage = await _passage_of(state, interruption)
        if passage and await passage.is_settled():
            state.approve(interruption)


def _require_known_sdk() -> None:
    for owner, name in _NEEDED:
        if not hasattr(owner, name):
            raise ToolvetoError(
                f"This version of openai-agents has no {owner.__name__}.{name}, so its agents "
                "cannot be governed. Upgrade toolveto-frameworks, or install openai-agents 0.30."
            )


async def _passage_of(state: RunState[Any], item: ToolApprovalItem) -> Passage | None:
    if (gate := _gate_of(item.agent)) and state._context:
        for passage in await _waiting(gate, _identity(gate, item.agent, state._context)):
            if passage.is_for(item.name, item.call_id):
                return passage
    return None


def _adopt(agent: Agent[Any], gate: Gate) -> None:
    _require_governable(gate, agent, agent.tools)
    base: Any = type(agent)

    # Every turn gets its tools from this method: those added later, and an MCP server's, too.
    async def get_all_tools(self: Agent[Any], run_context: RunContextWrapper[Any]) -> list[Tool]:
        tools = await base.get_all_tools(self, run_context)
        _require_governable(gate, self, tools)
        _adopt_others(self, gate)
        for server in self.mcp_servers:
            watch_for_errors(server)
        if not isinstance(self.hooks, StopHooks):
            self.hooks = StopHooks(self.hooks, gate, functools.partial(_identity, gate))
        identity = _identity(gate, self, run_context)
        governed = {
            id(tool): GovernedTool(gate, tool, identity)
            for tool in tools
            if isinstance(tool, FunctionTool)
        }
        # The SDK runs no hook for a call that a person rejected.
        for passage in await _waiting(gate, identity):
            for each in governed.values():
                if (reason := each.rejection(run_context, passage.call)) is not None:
                    await passage.admit(Deny(reason))
        return [governed[id(tool)].tool if id(tool) in governed else tool for tool in tools]

    # A subclass, because `clone` keeps an agent's class and drops any other addition.
    members = {"get_all_tools": get_all_tools, "_toolveto_gate": gate}
    agent.__class__ = type(base.__name__, (base,), members)
    _adopt_others(agent, gate)


def _adopt_others(agent: Agent[Any], gate: Gate) -> None:
    for other in _reached_from(agent):
        if other is not None and not _gate_of(other):
            _adopt(other, gate)


def _reached_from(agent: Agent[Any]) -> Iterator[Any]:
    for handoff in agent.handoffs:
        yield _target(handoff) if isinstance(handoff, Handoff) else handoff
    for tool in agent.tools:
        if isinstance(tool, FunctionTool):
            yield tool._agent_instance


def _target(handoff: Handoff[Any, Any]) -> object:
    return handoff._agent_ref and handoff._agent_ref()


def _require_governable(gate: Gate, agent: Agent[Any], tools: list[Tool]) -> None:
    hosted = [tool.name for tool in tools if not isinstance(tool, (FunctionTool, ToolSearchTool))]
    blind = [h.tool_name for h in agent.handoffs if isinstance(h, Handoff) and not _target(h)]
    settings = agent.model_settings
    raw = provider_tools_in(settings.extra_body, settings.extra_args)
    gate.require_exempt([*hosted, *blind, *raw])


def _gate_of(agent: object) -> Gate | None:
    return getattr(agent, "_toolveto_gate", None)


def _identity(gate: Gate, agent: Agent[Any], run: RunContextWrapper[Any]) -> dict[str, Any]:
    if run.context is None:
        # A run has no id, and its context is what a serialised state carries to the next process.
        run.context = {"session_id": uuid.uuid4().hex}
    session, user = (field_of(run.context, name) for name in ("session_id", "user_id"))
    return gate.identity(run, session=session, user=user, agent=agent.name)


async def _waiting(gate: Gate, identity: dict[str, Any]) -> list[Passage]:
    paused = await Passage.all_paused(gate, identity.get("session"))
    return [each for each in paused if each.question and each.call.agent == identity.get("agent")]
