"""Masking what a server says beside a result: progress, logs, questions and task statuses.

These skip post_tool, where a gate or a log would take each for the result of a call.
"""

from typing import Any

from toolveto import Guard
from toolveto_mcp.protocol.messages import Message, table_of

# Only what is meant to be read. Masking an id or a token would break the protocol.
_READABLE = frozenset(
    {
        "data",
        "message",
        "messages",
        "reason",
        "statusMessage",
        "systemPrompt",
        "io.modelcontextprotocol/model-immediate-response",
    }
)
_WRAPPERS = frozenset({"params", "error", "task", "_meta"})


def masked(guard: Guard, table: Message, session: str | None) -> Message:
    """A message, or an unfinished result, with its readable parts masked."""

    def part(key: str, value: Any) -> Any:
        if key in _READABLE:
            return guard.mask(value, session=session)
        if key in _WRAPPERS and isinstance(value, dict):
            return masked(guard, value, session)
        if key == "inputRequests":
            return {k: masked(guard, table_of(v), session) for k, v in table_of(value).items()}
        return value

    return {key: part(key, value) for key, value in table.items()}
