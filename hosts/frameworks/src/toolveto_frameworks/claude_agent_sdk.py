"""The Claude Agent SDK: `options = govern(ClaudeAgentOptions(...), guard)`."""

from __future__ import annotations

import dataclasses
import json
import logging
import os
import re
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from claude_agent_sdk import CanUseTool, ClaudeAgentOptions, HookMatcher, PermissionResultDeny
from claude_agent_sdk.types import HookEvent
from mcp.client.sse import sse_client

from toolveto import Guard
from toolveto_coding_agents.protocol import Event, HookHandler, Json, McpFacts, Outcome
from toolveto_common.mcp import client
from toolveto_common.mcp_tools import folders_of

__all__ = ["govern"]

_EVENTS: tuple[HookEvent, ...] = ("PreToolUse", "PostToolUse", "PostToolUseFailure", "Stop")
_PROMPT: HookEvent = "UserPromptSubmit"
# An approver is given up on before the SDK gives up on the hook, so that the denial is logged.
_HOOK_SECONDS = 600.0
_WAIT_SECONDS = 590.0

_LISTING_SECONDS = 30
_log = logging.getLogger("toolveto.frameworks")


def govern(
    options: ClaudeAgentOptions,
    guard: Guard,
    /,
    *,
    session: str | None = None,
    user: str | None = None,
) -> ClaudeAgentOptions:
    """A copy of the options with the guard's hooks added. `session` replaces the SDK's own id."""
    handler = _Handler(guard, options, user)

    async def hook(payload: Any, _tool_use_id: str | None, _context: object) -> Any:
        deadline = time.monotonic() + _WAIT_SECONDS
        return await handler.answer(payload, deadline=deadline, session=session)

    env = dict(options.env)
    if options.user is None:  # Another user could not reach the filter's private folder.
        env |= handler.filter_output({**os.environ, **env}, owner=hook)

    hooks = dict(options.hooks or {})
    # With `verbatim_prompts`, the program says that its prompts hold text that nobody typed.
    for event in _EVENTS if options.verbatim_prompts else (*_EVENTS, _PROMPT):
        matcher = HookMatcher(hooks=[hook], timeout=_HOOK_SECONDS)
        if event == "PreToolUse":
            matcher.on_failure = "block"
        hooks[event] = [*hooks.get(event, ()), matcher]
    prompt = options.can_use_tool and _reporting(options.can_use_tool, handler)
    return dataclasses.replace(options, hooks=hooks, can_use_tool=prompt, env=env)


def _reporting(prompt: CanUseTool, handler: HookHandler) -> CanUseTool:
    """The program's own prompt, wrapped to report its refusals, for which no hook fires."""

    async def can_use_tool(tool: str, given: Json, context: Any) -> Any:
        answer = await prompt(tool, given, context)
        if isinstance(answer, PermissionResultDeny):
            await handler.note_refusal(context.tool_use_id, answer.message)
        return answer

    return can_use_tool


class _Handler(HookHandler):
    """A hook handler that adds to an event what the SDK's options tell of its MCP tool."""

    def __init__(self, guard: Guard, options: ClaudeAgentOptions, user: str | None) -> None:
        super().__init__(guard, "claude-code", user=user)
        self._servers = _Servers(options, guard)

    async def respond(
        self, event: Event, deadline: float | None, defers_asks: bool = False
    ) -> Outcome:
        if event.mcp_names:
            facts = await self._servers.facts(*event.mcp_names[0].split(":", 1))
            event = event._replace(mcp_facts=facts)
        return await super().respond(event, deadline, defers_asks)


class _Servers:
    """The MCP servers in one set of options."""

    def __init__(self, options: ClaudeAgentOptions, guard: Guard) -> None:
        self._options = options
        self._servers = {_as_in_names(name): s for name, s in _servers_in(options).items()}
        self._guard = guard
        self._annotations: dict[str, dict[str, Json]] = {}
        self._reads_annotations: tuple[object, bool] = None, False

    @property
    def _may_connect(self) -> bool:
        """Only a second connection gives an outside server's annotations, so it needs a reason."""
        policies = self._guard.policies
        if self._reads_annotations[0] is not policies:
            tables = (repr(rule.table) for policy in policies for rule in policy.rules)
            self._reads_annotations = policies, any("annotations" in each for each in tables)
        return self._reads_annotations[1]

    async def facts(self, name: str, tool: str) -> McpFacts:
        server = self._servers.get(name)
        if server is None:
            return McpFacts()
        if name not in self._annotations and ("instance" in server or self._may_connect):
            self._annotations[name] = await self._list(name, server)
        command = [server["command"], *server.get("args", ())] if "command" in server else None
        folders = folders_of(command, self._options.cwd) if command else ()
        return McpFacts(self._annotations.get(name, {}).get(tool), tuple(folders))

    async def _list(self, name: str, server: Json) -> dict[str, Json]:
        """The annotations of each of a server's tools."""
        try:
            tools = await client.definitions_at(self._transport_to(server), _LISTING_SECONDS)
        except client.Unreachable:
            _log.warning(
                "The MCP server %s did not list its tools, so they count as destructive.", name
            )
            return {}
        return {_as_in_names(tool["name"]): tool.get("annotations") or {} for tool in tools}

    def _transport_to(self, server: Json) -> Any:
        if "instance" in server:
            return server["instance"]
        if "command" in server:
            env = {**os.environ, **self._options.env, **server.get("env", {})}
            command, cwd = [server["command"], *server.get("args", ())], self._options.cwd
            return client.stdio(command, env, str(cwd) if cwd else None, sys.stderr)
        connect = sse_client if server.get("type") == "sse" else client.http
        return connect(server.get("url", ""), server.get("headers") or {})


def _servers_in(options: ClaudeAgentOptions) -> Mapping[str, Any]:
    """The MCP servers in the options, which give them as a table, JSON text or a file."""
    given = options.mcp_servers
    if isinstance(given, Mapping):
        return given
    try:
        text = str(given)
        if not text.lstrip().startswith("{"):
            text = Path(options.cwd or ".", text).read_text(encoding="utf-8-sig")
        return {n: s for n, s in json.loads(text)["mcpServers"].items() if isinstance(s, dict)}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}  # The SDK reports what is wrong with it.


def _as_in_names(name: str) -> str:
    """A name as Claude Code spells it in `mcp__server__tool`."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)
