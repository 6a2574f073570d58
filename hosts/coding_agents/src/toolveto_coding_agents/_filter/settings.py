"""How the filter is written before an MCP server, in any agent's settings."""

import shlex
from collections.abc import Mapping
from typing import Any

from toolveto_coding_agents._client import FILTER
from toolveto_coding_agents._command_line import HookCommand


def filter_words(command: HookCommand) -> list[str]:
    """The words that go before a server's own program."""
    return [*command.words(), FILTER, "mcp"]


def server_words(server: Mapping[str, Any]) -> list[str]:
    return [str(word) for word in (server.get("command"), *server.get("args", ()))]


def words_of_filter(server: Mapping[str, Any]) -> int:
    """How many of a server's words are the filter's, from whatever path. 0 if it has none."""
    words = server_words(server)
    if FILTER not in words[:-2] or not HookCommand.parse(shlex.join(words[: words.index(FILTER)])):
        return 0
    return words.index(FILTER) + 2
