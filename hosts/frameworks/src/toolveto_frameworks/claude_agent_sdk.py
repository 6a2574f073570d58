"""The Claude Agent SDK: `options = govern(ClaudeAgentOptions(...), guard)`."""

from __future__ import annotations

import dataclasses
import time
from typing import Any

from claude_agent_sdk import CanUseTool, ClaudeAgentOptions, HookMatcher, PermissionResultDeny
from claude_agent_sdk.types import HookEvent

from toolveto import Guard
from toolveto_coding_agents._dialects import Event, Json
from toolveto_coding_agents._gatekeeper import Gatekeeper
from toolveto_frameworks._claude_servers import Servers

__all__ = ["govern"]

_EVENTS: tuple[HookEvent, ...] = ("PreToolUse", "PostToolUse", "PostToolUseFailure", "Stop")
# An approver is given up on before the SDK gives up on the hook, so that the denial is logged.
_HOOK_SECONDS = 600.0
_WAIT_SECONDS = 590.0


def govern(
    options: ClaudeAgentOptions,
    guard: Guard,
    /,
    *,
    session: str | None = None,
    user: str | None = None,
) -> ClaudeAgentOptions:
    """A copy of the options with the guard's hooks added. `session` replaces the SDK's own id."""
    keeper = _Keeper(guard, options, user)

    async def hook(payload: Any, _tool_use_id: str | None, _context: object) -> Any:
        if session is not None:
            payload = {**payload, "session_id": session}
        return await keeper.answer(payload, deadline=time.monotonic() + _WAIT_SECONDS)

    hooks = dict(options.hooks or {})
    for event in _EVENTS:
        matcher = HookMatcher(hooks=[hook], timeout=_HOOK_SECONDS)
        if event == "PreToolUse":
            matcher.on_failure = "block"
        hooks[event] = [*hooks.get(event, ()), matcher]
    prompt = options.can_use_tool and _reporting(options.can_use_tool, keeper)
    return dataclasses.replace(options, hooks=hooks, can_use_tool=prompt)


def _reporting(prompt: CanUseTool, keeper: Gatekeeper) -> CanUseTool:
    """No hook fires for a call that the program's own prompt refuses."""

    async def can_use_tool(tool: str, given: Json, context: Any) -> Any:
        answer = await prompt(tool, given, context)
        if isinstance(answer, PermissionResultDeny):
            await keeper.note_refusal(context.tool_use_id, answer.message)
        return answer

    return can_use_tool


class _Keeper(Gatekeeper):
    """Adds to an event what is known of its MCP tool."""

    def __init__(self, guard: Guard, options: ClaudeAgentOptions, user: str | None) -> None:
        super().__init__(guard, "claude-code", user=user)
        self._servers = Servers(options, guard)

    async def respond(
        self, event: Event, deadline: float | None, defers_asks: bool = False
    ) -> tuple[Json, str | None]:
        if event.mcp_names:
            facts = await self._servers.facts(*event.mcp_names[0].split(":", 1))
            event = event._replace(mcp_facts=facts)
        return await super().respond(event, deadline, defers_asks)
