"""Calls that the server runs as tasks, whose results come later and by other messages."""

import asyncio
from collections.abc import Awaitable, Callable

import attrs

from toolveto import Guard
from toolveto_mcp.ends import Caller
from toolveto_mcp.governing.asides import masked
from toolveto_mcp.protocol import messages
from toolveto_mcp.protocol.messages import Message, table_of

#: Passes a response through post_tool.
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
    caller: Caller
    finish: Finish
    lock: asyncio.Lock = attrs.Factory(asyncio.Lock)
    outcome: Message | None = None


class Tasks:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._known: dict[str, _Task] = {}

    def add(self, id: str, caller: Caller, finish: Finish) -> None:
        self._known[id] = _Task(caller, finish)
        if len(self._known) > _MOST:
            done = (id for id, task in self._known.items() if task.outcome)
            del self._known[next(done, next(iter(self._known)))]

    def knows(self, id: object) -> bool:
        return isinstance(id, str) and id in self._known

    def is_anothers(self, id: object, caller: Caller | None) -> bool:
        return self.knows(id) and caller is not None and self._known[str(id)].caller != caller

    async def outcome(self, id: object, response: Message, *, is_final: bool) -> Message:
        """A task's result or error, as one of those keys. Rules see it once, however often read."""
        if not self.knows(id):
            return {"error": {"code": messages.INVALID_PARAMS, "message": _UNKNOWN}}
        task = self._known[str(id)]
        async with task.lock:
            outcome = task.outcome or _payload(await task.finish(response))
            if is_final:
                task.outcome = outcome
            return outcome

    async def screened(self, status: Message, caller: Caller | None) -> Message:
        """A task's status, masked, in which any result or error has passed the rules."""
        rest = {key: value for key, value in status.items() if key not in ("result", "error")}
        rest = masked(self._guard, rest, caller.session if caller else None)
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
