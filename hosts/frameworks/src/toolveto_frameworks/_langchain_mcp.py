"""Which of LangChain's tools are an MCP server's."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from langchain_core.tools import BaseTool
from pydantic.alias_generators import to_camel

from toolveto_common.mcp_tools import McpTool, folders_of, server_name
from toolveto_frameworks._fastmcp import mcp_tool_of
from toolveto_frameworks._gate import field_of

_BUILT_IN, _ADD_ON = "langchain.mcp.tools", "langchain_mcp_adapters.tools"


def known_as(name: str, metadata: Any, tool: BaseTool | None = None) -> str | McpTool:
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
