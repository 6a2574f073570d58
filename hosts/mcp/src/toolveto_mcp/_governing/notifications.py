"""What a server says beside a call's response: progress, logs, questions, and tasks' results."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import attrs

from toolveto import Call, Denied, Guard
from toolveto_common.mcp import messages
from toolveto_common.mcp.messages import Message, table_of
from toolveto_common.pending import BoundedTable, PendingCall, PendingCalls, weigh
from toolveto_common.serving.workers import in_thread
from toolveto_mcp._peers import Caller, Exchange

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

#: A function that passes a response through `post_tool`.
Finish = Callable[[Message], Awaitable[Message]]

_is_link = re.compile(r"https?://[!-~]+").fullmatch
_TOKEN_NAME = re.compile(r"(?<=[?&])token=")

_MOST = 1000
_UNKNOWN = (
    "toolveto does not know which call began this task, so it cannot check the result. "
    "Call the tool again."
)


def placeholder_call(server: str, method: str, caller: Caller | None) -> Call:
    """What rules see as the source of something that came of no tool call."""
    session, user = (caller.session, caller.user) if caller else (None, None)
    context = {**(caller.context if caller else {}), "server": server}
    return Call(f"{server}:{method}", session=session, user=user, context=context)


@attrs.frozen
class MessageScreen:
    """A screen for a server's messages, under the rules for each call that may be their source.

    Messages pass the redacting rules and then the masks. They are never finished as results, or a
    gate or a log would take each for the end of a call. Its methods may block, so they are for a
    worker thread.
    """

    _guard: Guard
    _sources: Sequence[Call]

    def message(self, table: Message) -> Message:
        """A message, or an unfinished result, with all but its handles screened."""
        redacted = _changed(table, self._redact_or_explain, whole=("data",))
        return self.with_links(table, _changed(redacted, self._mask, whole=("data", "messages")))

    def with_links(self, original: Message, screened: Message) -> Message:
        """A screened error, with the sign-in links that were redacted only for the name `token`.

        A link must pass the rules with that parameter renamed, so it carries nothing that the
        server could not have sent anyway.
        """
        before, after = sign_ins(original), sign_ins(screened)
        if not before or len(before) != len(after):
            return screened
        kept = [
            {**new, "url": old["url"]} if self._may_restore(old, new) else new
            for old, new in zip(before, after, strict=True)
        ]
        error = screened["error"]
        return {**screened, "error": {**error, "data": {**error["data"], "elicitations": kept}}}

    def _may_restore(self, old: object, new: object) -> bool:
        link = table_of(old).get("url")
        if table_of(old).get("mode") != "url" or not isinstance(link, str) or not _is_link(link):
            return False
        renamed, redacted = _TOKEN_NAME.sub("t=", link), self._redact_or_explain(link)
        # A change that any other rule made to the link stands.
        is_only_redacted = table_of(new).get("url") in (redacted, self._mask(redacted))
        return is_only_redacted and self._mask(self._redact_or_explain(renamed)) == renamed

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
        call = self._sources[0]
        return self._guard.mask(value, session=call.session, user=call.user, context=call.context)


def sign_ins(response: Message) -> list[Any]:
    """The elicitations in the error with which a server sends the user to a page first."""
    error = table_of(response.get("error"))
    listed = table_of(error.get("data")).get("elicitations")
    return listed if error.get("code") == messages.URL_REQUIRED and isinstance(listed, list) else []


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


def id_of_task(result: Message) -> str | None:
    """The id of the task that a call's result announces, in either era."""
    task = result if result.get("resultType") == "task" else table_of(result.get("task"))
    id = task.get("taskId")
    return id if isinstance(id, str) else None


@attrs.define
class _Task:
    """What is kept of a task beside its call."""

    caller: Caller
    call: Call
    #: The function that will finish a running task, or the screened outcome of an ended one.
    outcome: Finish | Message
    lock: asyncio.Lock = attrs.Factory(asyncio.Lock)


class Tasks:
    """The tasks that are running on a server, and the screened outcomes of those that ended."""

    def __init__(self, guard: Guard, server: str) -> None:
        self._guard = guard
        self._server = server
        self.calls = PendingCalls[_Task](_MOST)
        self._ended = BoundedTable[_Task](_MOST)

    @property
    def running(self) -> list[PendingCall]:
        return [pending for _, (pending, _) in self.calls.items()]

    async def add(self, id: str, exchange: Exchange, pending: PendingCall, finish: Finish) -> None:
        task = _Task(exchange.caller, pending.call, finish)
        await self.calls.add(id, pending, task, exchange.request)
        self._ended.pop(id)

    def knows(self, id: object) -> bool:
        return self._find(id) is not None

    def is_anothers(self, id: object, caller: Caller | None) -> bool:
        task = self._find(id)
        if task is None:
            # A remote server takes all who sign in to the proxy for one, and shows each every task.
            return isinstance(id, str) and caller is not None and caller.expires is not None
        return caller is not None and task.caller != caller

    def _find(self, id: object) -> _Task | None:
        if not isinstance(id, str):
            return None
        return running[1] if (running := self.calls.get(id)) else self._ended.get(id)

    async def outcome(self, id: object, response: Message, *, is_final: bool) -> Message:
        """A task's result or error, as one of those keys. Rules see it once, however often read."""
        task = self._find(id)
        if task is None:
            return {"error": {"code": messages.INVALID_PARAMS, "message": _UNKNOWN}}
        async with task.lock:
            if not callable(task.outcome):
                return task.outcome
            if self._find(id) is not task:  # The task was dropped while this reader waited.
                return await self.outcome(id, response, is_final=is_final)
            finished = await task.outcome(response)
            outcome: Message = {k: finished[k] for k in ("result", "error") if k in finished}
            if is_final:
                size = await weigh(vars(task.call), outcome)
                task.outcome = outcome
                self.calls.pop(str(id))
                self._ended.put(str(id), task, size)
                self._ended.drop_stale()
            return outcome

    async def screened(
        self, status: Message, caller: Caller | None, source: Call | None = None
    ) -> Message:
        """A status, screened as its task's or as `source`'s. A result in it passes every rule."""
        if task := self._find(status.get("taskId")):
            source = source or task.call
        screen = MessageScreen(
            self._guard, [source or placeholder_call(self._server, "tasks/get", caller)]
        )
        rest = {key: value for key, value in status.items() if key not in ("result", "error")}
        rest = await in_thread(screen.message, rest)
        for key in ("result", "error"):
            if isinstance(status.get(key), dict):
                outcome = await self.outcome(
                    status.get("taskId"), {key: status[key]}, is_final=True
                )
                if key not in outcome:
                    rest["status"] = "completed" if "result" in outcome else "failed"
                return {**rest, **outcome}
        return rest
