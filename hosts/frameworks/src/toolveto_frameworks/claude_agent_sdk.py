"""The Claude Agent SDK: `options = govern(ClaudeAgentOptions(...), guard)`."""

from __future__ import annotations

import dataclasses
import re
import time
from collections.abc import Mapping
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions, HookMatcher
from claude_agent_sdk.types import HookEvent
from mcp import Client

from toolveto import Guard
from toolveto_cli.mcp_tools import folders_of
from toolveto_coding_agents.dialects import Event, Json
from toolveto_coding_agents.dialects.base import McpFacts
from toolveto_coding_agents.gatekeeper import Gatekeeper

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
    return dataclasses.replace(options, hooks=hooks)


class _Keeper(Gatekeeper):
    """Adds to an event what the options tell of an MCP tool, since the event has only its name."""

    def __init__(self, guard: Guard, options: ClaudeAgentOptions, user: str | None) -> None:
        super().__init__(guard, "claude-code", user=user)
        servers = options.mcp_servers if isinstance(options.mcp_servers, Mapping) else {}
        self._servers: dict[str, Any] = {_as_in_names(name): s for name, s in servers.items()}
        self._cwd = options.cwd
        #: For each server in this process, its tools' annotations.
        self._annotations: dict[str, dict[str, Json]] = {}

    async def respond(
        self, event: Event, deadline: float | None, defers_asks: bool = False
    ) -> tuple[Json, str | None]:
        if event.mcp_names:
            event = event._replace(mcp_facts=await self._facts(*event.mcp_names[0].split(":", 1)))
        return await super().respond(event, deadline, defers_asks)

    async def _facts(self, name: str, tool: str) -> McpFacts:
        server = self._servers.get(name, {})
        if "command" in server:
            command = [server["command"], *server.get("args", ())]
            return McpFacts(folders=tuple(folders_of(command, self._cwd)))
        if "instance" in server and name not in self._annotations:
            self._annotations[name] = await _annotations_of(server["instance"])
        return McpFacts(self._annotations.get(name, {}).get(tool))


async def _annotations_of(server: Any) -> dict[str, Json]:
    async with Client(server) as client:
        tools = (await client.list_tools()).tools
    return {
        _as_in_names(tool.name): tool.annotations.model_dump(by_alias=True, exclude_none=True)
        for tool in tools
        if tool.annotations
    }


def _as_in_names(name: str) -> str:
    """As Claude Code spells it in `mcp__server__tool`."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)
