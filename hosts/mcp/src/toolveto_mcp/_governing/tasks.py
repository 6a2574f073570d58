"""Calls that the server runs as tasks, whose results come later and by other messages."""

import asyncio
from collections.abc import Awaitable, Callable

import attrs

from toolveto import Call, Guard
from toolveto_common.mcp import messages
from toolveto_common.mcp.messages import Message, table_of
from toolveto_common.pending import BoundedTable, PendingCall, PendingCalls, weigh
from toolveto_common.serving.workers import in_thread
from toolveto_mcp._governing.notifications import MessageScreen, placeholder_call
from toolveto_mcp._peers import Caller, Exchange

#: A function that passes a response through `post_tool`.
Finish = Callable[[Message], Awaitable[Message]]

_MOST = 1000
_UNKNOWN = (
    "toolveto does not know which call began this task, so it cannot check the result. "
    "Call the tool again."
)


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
        return task is not None and caller is not None and task.caller != caller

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
            outcome = _payload(await task.outcome(response))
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


def _payload(response: Message) -> Message:
    return {key: response[key] for key in ("result", "error") if key in response}
