"""Calls that the server runs as tasks, whose results come later and by other messages."""

import asyncio
from collections.abc import Awaitable, Callable

import attrs

from toolveto import Call, Decision, Guard
from toolveto_common.mcp import messages
from toolveto_common.mcp.messages import Message, table_of
from toolveto_common.mcp.peers import Caller, Exchange
from toolveto_common.serving.keeper import ABANDONED, Keeper, weigh
from toolveto_common.serving.workers import in_thread
from toolveto_mcp._governing.notifications import Asides, stand_in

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
class _Running:
    caller: Caller
    decision: Decision
    finish: Finish
    lock: asyncio.Lock = attrs.Factory(asyncio.Lock)


@attrs.frozen
class _Ended:
    caller: Caller
    decision: Decision
    outcome: Message


class Tasks:
    def __init__(self, guard: Guard, server: str) -> None:
        self._guard = guard
        self._server = server
        self._running = Keeper[_Running](_MOST)
        self._ended = Keeper[_Ended](_MOST)

    @property
    def decisions(self) -> list[Decision]:
        """Those of the calls whose tasks have not ended."""
        return [task.decision for _, task in self._running.items()]

    async def add(self, id: str, exchange: Exchange, decision: Decision, finish: Finish) -> None:
        size = await weigh(vars(decision.call), exchange.request)
        self._ended.pop(id)
        self._running.put(id, _Running(exchange.caller, decision, finish), size)

    async def drop_stale(self) -> None:
        await self._abandon(self._running.drop_stale())

    async def close(self) -> None:
        await self._abandon(self._running.drop_all())

    async def _abandon(self, tasks: list[_Running]) -> None:
        for task in tasks:
            await self._guard.afinish(task.decision, ABANDONED)

    def knows(self, id: object) -> bool:
        return self._find(id) is not None

    def is_anothers(self, id: object, caller: Caller | None) -> bool:
        task = self._find(id)
        return task is not None and caller is not None and task.caller != caller

    def _find(self, id: object) -> _Running | _Ended | None:
        return (self._running.get(id) or self._ended.get(id)) if isinstance(id, str) else None

    async def outcome(self, id: object, response: Message, *, is_final: bool) -> Message:
        """A task's result or error, as one of those keys. Rules see it once, however often read."""
        if isinstance(task := self._find(id), _Running):
            async with task.lock:
                if self._find(id) is task:  # No other reader has ended it meanwhile.
                    outcome = _payload(await task.finish(response))
                    if is_final:
                        await self._end(str(id), _Ended(task.caller, task.decision, outcome))
                    return outcome
        if isinstance(task := self._find(id), _Ended):
            return task.outcome
        return {"error": {"code": messages.INVALID_PARAMS, "message": _UNKNOWN}}

    async def _end(self, id: str, ended: _Ended) -> None:
        size = await weigh(vars(ended.decision.call), ended.outcome)
        self._running.pop(id)
        self._ended.put(id, ended, size)
        self._ended.drop_stale()

    async def screened(
        self, status: Message, caller: Caller | None, source: Call | None = None
    ) -> Message:
        """A status, screened as its task's or as `source`'s. A result in it passes every rule."""
        if task := self._find(status.get("taskId")):
            source = source or task.decision.call
        asides = Asides(self._guard, [source or stand_in(self._server, "tasks/get", caller)])
        rest = {key: value for key, value in status.items() if key not in ("result", "error")}
        rest = await in_thread(asides.message, rest)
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
