"""Masking what a server says beside a result: progress, logs, questions and task statuses.

These skip post_tool, where a gate or a log would take each for the result of a call.
"""

from typing import Any

from toolveto import Guard
from toolveto_mcp.protocol.messages import Message

# Masked as a whole, so that a key such as "password" tells on its value. Elsewhere each text is
# masked alone, since a form may well have a field of that name.
_PAYLOADS = frozenset({"data", "messages"})
# The client has to use these as they are.
_HANDLES = frozenset(
    {
        "id",
        "jsonrpc",
        "method",
        "elicitationId",
        "nextCursor",
        "progressToken",
        "requestId",
        "requestState",
        "taskId",
        "uri",
        "url",
        "io.modelcontextprotocol/subscriptionId",
    }
)


def masked_result(guard: Guard, result: Message, session: str | None) -> Message:
    """The result of a method that toolveto does not know, where any member may be a payload."""
    frame = {key: value for key, value in result.items() if key in _HANDLES or key == "_meta"}
    payload = {key: value for key, value in result.items() if key not in frame}
    return {**guard.mask(payload, session=session), **masked(guard, frame, session)}


def masked(guard: Guard, table: Message, session: str | None) -> Message:
    """A message, or an unfinished result, with all but its handles masked."""

    def part(key: str, value: Any) -> Any:
        if isinstance(value, str):
            return value if key in _HANDLES else guard.mask(value, session=session)
        if key in _PAYLOADS:
            return guard.mask(value, session=session)
        if isinstance(value, list):
            return [part("", each) for each in value]
        return masked(guard, value, session) if isinstance(value, dict) else value

    return {key: part(key, value) for key, value in table.items()}
