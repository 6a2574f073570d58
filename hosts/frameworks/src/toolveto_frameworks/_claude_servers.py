"""What the Claude Agent SDK's options tell of an MCP tool. A hook's event has only its name."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import re
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any

import anyio
import httpx2
from claude_agent_sdk import ClaudeAgentOptions
from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from toolveto import Guard
from toolveto_coding_agents._dialects import Json
from toolveto_coding_agents._dialects.base import McpFacts
from toolveto_common.mcp_tools import folders_of

_LISTING_SECONDS = 30
_log = logging.getLogger("toolveto.frameworks")


class Servers:
    """The MCP servers in one set of options."""

    def __init__(self, options: ClaudeAgentOptions, guard: Guard) -> None:
        self._options = options
        self._servers = {_as_in_names(name): s for name, s in _servers_in(options).items()}
        rules = (rule for policy in guard.policies for rule in policy.rules)
        #: Only a second connection gives an outside server's annotations, so it needs a reason.
        self._may_connect = any("annotations" in repr(rule.table) for rule in rules)
        self._annotations: dict[str, dict[str, Json]] = {}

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
        """The annotations of each tool that has any."""
        found: dict[str, Json] = {}
        try:
            with anyio.fail_after(_LISTING_SECONDS):
                async with self._target(server) as target, Client(target) as client:
                    cursor = None
                    while True:
                        page = await client.list_tools(cursor=cursor)
                        for tool in page.tools:
                            if hints := tool.annotations:
                                given = hints.model_dump(by_alias=True, exclude_none=True)
                                found[_as_in_names(tool.name)] = given
                        if not (cursor := page.next_cursor):
                            break
        except Exception as error:
            _log.warning(
                "The MCP server %s did not list its tools (%s), so they count as destructive.",
                name,
                type(error).__name__,
            )
        return found

    @contextlib.asynccontextmanager
    async def _target(self, server: Json) -> AsyncIterator[Any]:
        if "instance" in server:
            yield server["instance"]
        elif "command" in server:
            yield StdioServerParameters(
                command=server["command"],
                args=server.get("args", []),
                env={**os.environ, **self._options.env, **server.get("env", {})},
                cwd=self._options.cwd,
            )
        elif server.get("type") == "sse":
            yield sse_client(server["url"], server.get("headers"))
        else:
            async with httpx2.AsyncClient(headers=server.get("headers"), timeout=None) as client:
                yield streamable_http_client(server["url"], http_client=client)


def _servers_in(options: ClaudeAgentOptions) -> Mapping[str, Any]:
    """They may be given as a table, as JSON text or as a file."""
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
    """As Claude Code spells it in `mcp__server__tool`."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)
