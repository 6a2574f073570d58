"""The settings that put the filter before Copilot's stdio MCP servers, to redact their errors."""

from pathlib import Path
from typing import Any, NamedTuple

from toolveto_coding_agents._filter.settings import filter_words, server_words, words_of_filter
from toolveto_coding_agents._settings_file import JsonText
from toolveto_coding_agents.agent import HookCommand

_SERVERS = "mcpServers"


class FilteredServers(NamedTuple):
    """The filter, as the command of each stdio MCP server, with the server's as its arguments."""

    path: Path
    command: HookCommand
    purpose: str = "the filter before each stdio MCP server"

    def added(self, text: str) -> str:
        start = filter_words(self.command)
        for name, server in _stdio_servers(text).items():
            if server_words(server)[: len(start)] != start:
                config, place = _unwrapped(JsonText(text), name), (_SERVERS, name)
                own = config.at((*place, "command"))
                config = config.prepend((*place, "args"), [*start[1:], own])
                text = config.replace((*place, "command"), start[0]).text
        return text

    def removed(self, text: str) -> str:
        for name in _stdio_servers(text):
            text = _unwrapped(JsonText(text), name).text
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


def _unwrapped(config: JsonText, name: str) -> JsonText:
    server = config.at(place := (_SERVERS, name))
    if not (length := words_of_filter(server)):
        return config
    config = config.replace((*place, "command"), server_words(server)[length])
    return config.remove_first((*place, "args"), length)
