"""The settings that put the filter before Copilot's stdio MCP servers, to redact their errors."""

from pathlib import Path
from typing import Any, NamedTuple

from toolveto_coding_agents._filter.settings import is_filtered, script_for_servers
from toolveto_coding_agents._settings_file import JsonText
from toolveto_coding_agents.agent import Addition, HookCommand

_SERVERS = "mcpServers"


def additions(config: Path, command: HookCommand) -> list[Addition]:
    script = script_for_servers(config, command)
    return [script, FilteredServers(config, script.path)]


class FilteredServers(NamedTuple):
    """The filter, as the command of each stdio MCP server, with the server's as its arguments."""

    path: Path
    script: Path
    purpose: str = "the filter before each stdio MCP server"

    def added(self, text: str) -> str:
        for name, server in _stdio_servers(text).items():
            config, place = JsonText(text), (_SERVERS, name)
            if not is_filtered(server):
                config = config.prepend((*place, "args"), [server["command"]])
            if server["command"] != str(self.script):
                text = config.replace((*place, "command"), str(self.script)).text
        return text

    def removed(self, text: str) -> str:
        for name, server in _stdio_servers(text).items():
            if is_filtered(server):
                config = JsonText(text).replace((_SERVERS, name, "command"), server["args"][0])
                text = config.remove_first((_SERVERS, name, "args"), 1).text
        return text


def _stdio_servers(text: str) -> dict[str, Any]:
    config = JsonText(text).value if text.strip() else None
    servers = config.get(_SERVERS) if isinstance(config, dict) else None
    return {
        name: server
        for name, server in (servers.items() if isinstance(servers, dict) else ())
        if isinstance(server, dict)
        and isinstance(server.get("command"), str)
        and isinstance(server.get("args"), list)
    }
