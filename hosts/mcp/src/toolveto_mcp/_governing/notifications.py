"""Screening what a server says beside a result: progress, logs, questions and task statuses.

These pass the redacting rules and then the masks. They are never finished as results, or a gate
or a log would take each for the end of a call.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from toolveto import Call, Denied, Guard
from toolveto_common.mcp.messages import Message, table_of
from toolveto_mcp._peers import Caller

# Under these keys, a word or a media type tells a client how to read the rest, and is no content.
_LABELS = frozenset(
    {"type", "role", "level", "mode", "format", "status", "resultType", "cacheScope", "mimeType"}
)
_is_label = re.compile(r"[a-z_-]{1,32}|[a-z]{1,16}/[a-z0-9.+-]{1,80}").fullmatch
# The keys whose values a client must send back or follow, so they stay unchanged.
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


def placeholder_call(server: str, method: str, caller: Caller | None) -> Call:
    """What rules see as the source of something that came of no tool call."""
    session, user = (caller.session, caller.user) if caller else (None, None)
    return Call(f"{server}:{method}", session=session, user=user, context={"server": server})


@attrs.frozen
class MessageScreen:
    """A screen for a server's messages, under the rules for each call that may be their source.

    Its methods may block, so they are for a worker thread.
    """

    _guard: Guard
    _sources: Sequence[Call]

    def message(self, table: Message) -> Message:
        """A message, or an unfinished result, with all but its handles screened."""
        redacted = _changed(table, self._redact_or_explain, whole=("data",))
        return _changed(redacted, self._mask, whole=("data", "messages"))

    def result(self, result: Message) -> Message:
        """The result of a method that toolveto does not know. Raises Denied."""
        frame = {k: v for k, v in result.items() if k == "_meta" or not _is_content(k, v)}
        payload = {key: value for key, value in result.items() if key not in frame}
        return {**table_of(self._mask(self._redact(payload))), **self.message(frame)}

    def _redact(self, value: Any) -> Any:
        for call in self._sources:
            value = self._guard.redact(call, value)
        return value

    def _redact_or_explain(self, value: Any) -> Any:
        try:
            return self._redact(value)
        except Denied as denial:  # The rest of the message may be what keeps a call going.
            return str(denial)

    def _mask(self, value: Any) -> Any:
        return self._guard.mask(value, session=self._sources[0].session)


def _is_content(key: str, value: Any) -> bool:
    if not isinstance(value, str):
        return True
    return key not in _HANDLES and not (key in _LABELS and _is_label(value))


def _changed(table: Message, change: Callable[[Any], Any], whole: tuple[str, ...]) -> Message:
    """The table with each text changed alone, since a form may have a field named "password".

    What is under a key in `whole` is changed at once, so that such a name tells on its value.
    """

    def part(key: str, value: Any) -> Any:
        if key in whole or (isinstance(value, str) and _is_content(key, value)):
            return change(value)
        if isinstance(value, list):
            return [part("", each) for each in value]
        return _changed(value, change, whole) if isinstance(value, dict) else value

    return {key: part(key, value) for key, value in table.items()}
