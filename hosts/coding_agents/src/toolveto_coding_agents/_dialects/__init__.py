"""How each coding agent spells events and replies. Nothing here imports the kernel."""

from toolveto_coding_agents._dialects.base import BadEvent, Dialect, Event, Json, Pass, Replacement
from toolveto_coding_agents._dialects.claude_code import ClaudeCode
from toolveto_coding_agents._dialects.codex import Codex
from toolveto_coding_agents._dialects.copilot import Copilot
from toolveto_coding_agents._dialects.cursor import Cursor
from toolveto_coding_agents._dialects.gemini import Gemini

__all__ = [
    "DIALECTS",
    "BadEvent",
    "Dialect",
    "Event",
    "Json",
    "Pass",
    "Replacement",
    "dialect_for",
]

DIALECTS: dict[str, Dialect] = {
    each.name: each for each in (ClaudeCode(), Codex(), Gemini(), Cursor(), Copilot())
}


def dialect_for(host: str, payload: Json) -> Dialect:
    """The dialect of a payload. Cursor and Copilot also run Claude Code's hooks, with their own."""
    if host not in DIALECTS:
        raise BadEvent(f"the host {host!r} is unknown. Name one of: {', '.join(DIALECTS)}.")
    if host == ClaudeCode.name:
        if "cursor_version" in payload:
            return DIALECTS[Cursor.name]
        if "timestamp" in payload and payload.keys().isdisjoint(("tool_use_id", "permission_mode")):
            return DIALECTS[Copilot.name]
    return DIALECTS[host]
