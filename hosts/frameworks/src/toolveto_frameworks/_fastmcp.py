"""What a FastMCP client, which LangChain and Pydantic AI both use, tells of its servers."""

from collections.abc import Mapping, Sequence
from typing import Any

from toolveto_common.mcp_tools import McpTool, folders_of, server_name


def mcp_tool_of(
    client: Any,
    listed: str,
    annotations: object,
    host_names: Sequence[str],
    *,
    name: str | None = None,
    claimed: str | None = None,
) -> McpTool:
    """The tool that the client has `listed` under that name.

    Its server goes by the user's `name` or configuration, or else by the name that it `claimed`.
    """
    transport = getattr(client, "transport", None)
    configured = _configured_in(transport)
    is_prefixed = len(configured) > 1 and getattr(transport, "name_as_prefix", True)
    group = {key: each.transport for key, each in getattr(client, "clients", {}).items()}
    members = group or (configured if is_prefixed else {})
    # A client of several servers lists each tool as `server_tool`.
    if key := max((key for key in members if listed.startswith(f"{key}_")), key=len, default=None):
        name, tool, launches = key, listed.removeprefix(f"{key}_"), _launches_of(members[key])
    else:
        only = next(iter(configured)) if len(configured) == 1 else None
        name, tool, launches = name or only, listed, _launches_of(transport)
    folders = [
        folder
        for each in launches
        if hasattr(each, "command")
        for folder in folders_of([each.command, *each.args], each.cwd)
    ]
    server = server_name(name, claimed)
    return McpTool(server, tool, annotations, list(dict.fromkeys(folders)), host_names)


def _configured_in(transport: object) -> Mapping[str, Any]:
    return getattr(getattr(transport, "config", None), "mcpServers", {})


def _launches_of(transport: object) -> list[Any]:
    """What says how each server behind a transport is started."""
    return list(_configured_in(transport).values()) or [transport]
