"""The life of a request that brings data back: judged, perhaps asked about, sent and screened."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping

from toolveto import Decision, Deny, Result, ToolError
from toolveto_common.mcp import asking, headers, messages
from toolveto_common.mcp.messages import CALL, READ, Message, meta_of, params_of, table_of
from toolveto_common.mcp.peers import Exchange
from toolveto_common.mcp.results import Returned
from toolveto_common.mcp.tools import Tool
from toolveto_common.serving.workers import in_thread, off_loop
from toolveto_common.text import DENIAL_PREFIX
from toolveto_mcp._governing import roots
from toolveto_mcp._governing.governor import Governor
from toolveto_mcp._governing.notifications import Asides, stand_in
from toolveto_mcp._governing.rounds import RESPONSES, STATE, Round, Rounds, StaleRound
from toolveto_mcp._governing.tasks import Tasks, id_of_task

Forward = Callable[[Exchange, Message, Mapping[str, str]], Awaitable[Message]]

_APPROVAL = "toolveto_approval"
_PROGRESS = "progressToken"
_DATA = ("content", "structuredContent", "contents", "messages")
_CANCELLED = "The call was cancelled."


class Calls:
    def __init__(self, governor: Governor, forward: Forward) -> None:
        self._governor = governor
        self._guard = governor.guard
        self._forward = forward
        self._rounds = Rounds(governor.guard)
        self._roots: dict[str, None] = {}
        self._at_server: dict[int, tuple[Exchange, Decision]] = {}
        self.questions = asking.Questions()
        self.tasks = Tasks(governor.guard, governor.server)

    @property
    def running(self) -> list[Decision]:
        """The decisions of the calls on which the server is working."""
        return [*(decision for _, decision in self._at_server.values()), *self.tasks.decisions]

    def asides_for(self, message: Message, exchange: Exchange | None) -> Asides:
        """What screens a server's message. One that names no request may be about any call."""
        if exchange is None:
            token = params_of(message).get(_PROGRESS)
            sources = [
                decision
                for each, decision in self._at_server.values()
                if token is not None and meta_of(each.request).get(_PROGRESS) == token
            ] or self.running
            method, caller = message["method"], None
        else:
            sources = [decision for each, decision in self._at_server.values() if each is exchange]
            method, caller = exchange.request["method"], exchange.caller
        calls = [each.call for each in sources] or [stand_in(self._governor.server, method, caller)]
        return Asides(self._guard, calls)

    async def note_roots(self, answer: object) -> str | None:
        """Learn any roots in a client's answer. Gives the reason if the server may not have them.

        Earlier roots still count, since nothing says when a server has stopped using them.
        """
        folders = list(roots.folders_in([answer]))
        self._roots.update(dict.fromkeys(folders))
        for decision in self.running if folders else ():
            if reason := await roots.objection(self._guard, decision, folders):
                return DENIAL_PREFIX + reason
        return None

    async def close(self) -> None:
        """Give a last record to the calls that wait for a task's result or for another round."""
        await self._rounds.close()
        await self.tasks.close()

    async def answer(self, exchange: Exchange, tool: Tool, *, elicits: bool) -> Message:
        asked = exchange.request
        try:
            earlier = await self._rounds.take(exchange)
        except StaleRound as error:
            return messages.failure(asked["id"], messages.INVALID_PARAMS, str(error))
        rounds = {key: asked["params"][key] for key in (STATE, RESPONSES) if key in asked["params"]}
        offered = roots.folders_in(table_of(rounds.get(RESPONSES)).values())
        exchange.roots = tuple(dict.fromkeys([*self._roots, *offered]))
        exchange.is_held = True
        if earlier is None:
            decision = await self._governor.admit(exchange, tool, elicits=elicits)
        elif earlier.decision.verdict == "ask":
            answer = asking.answer_in(table_of(rounds.get(RESPONSES)).get(_APPROVAL))
            decision = await self._guard.aresume(str(earlier.decision.request_id), answer)
            rounds = earlier.for_server
        else:  # The server asked. It is still one call, so nothing is asked or spent again.
            del rounds[STATE]
            decision, rounds = earlier.decision, {**rounds, **earlier.for_server}
        while decision.verdict == "ask":
            if messages.is_stateless(asked):
                return await self._ask_by_result(exchange, Round(decision, rounds))
            decision = await self._ask_by_request(exchange, decision)
        exchange.is_held = False
        if decision.verdict != "allow":
            return _denial(asked, decision.message)
        has_run = earlier is not None and earlier.decision is decision
        return await self._run(exchange, tool, decision, rounds, has_run=has_run)

    async def _ask_by_result(self, exchange: Exchange, round: Round) -> Message:
        handle = await self._rounds.begin(exchange, round)
        await self._rounds.drop_stale()
        question = await in_thread(asking.question, self._guard, round.decision)
        result = {
            "resultType": "input_required",
            "inputRequests": {_APPROVAL: {"method": asking.METHOD, "params": question}},
            STATE: handle,
        }
        return messages.success(exchange.request["id"], result)

    async def _ask_by_request(self, exchange: Exchange, decision: Decision) -> Decision:
        guard, request_id = self._guard, str(decision.request_id)
        try:
            question = await in_thread(asking.question, guard, decision)
            seconds = asking.seconds_for(guard, decision)
            answer = await self.questions.ask(exchange, question, seconds)
        except asyncio.CancelledError:
            await guard.aresume(request_id, Deny(_CANCELLED))
            raise
        return await guard.aresume(request_id, answer)

    async def _run(
        self, exchange: Exchange, tool: Tool, decision: Decision, rounds: Message, *, has_run: bool
    ) -> Message:
        asked = exchange.request
        reason: str | None = _CANCELLED
        try:
            reason = await roots.objection(self._guard, decision, [*exchange.roots, *self._roots])
        finally:
            if reason and has_run:
                await self._guard.afinish(decision, Result(error=ToolError("cancelled", reason)))
            elif reason:
                await self._guard.awithdraw(decision, reason)
        if reason:
            return _denial(asked, reason)
        finish = functools.partial(self._finish, asked, tool, decision)
        async with self._finishing_if_stopped(decision):
            response = await self._send(exchange, tool, decision, rounds)
            result, is_final = table_of(response.get("result")), False
            if result.get("resultType") == "input_required":
                round = Round(decision, {STATE: result[STATE]} if STATE in result else {})
                result = {**result, STATE: await self._rounds.begin(exchange, round)}
            elif (task := id_of_task(result)) is not None:
                await self.tasks.add(task, exchange, decision, finish)
            else:
                is_final = True
        if is_final:
            return await finish(response)
        await self._rounds.drop_stale()
        await self.tasks.drop_stale()
        # A client that knows nothing of unfinished results would show whatever data one has.
        status = {key: value for key, value in result.items() if key not in _DATA}
        status = await self.tasks.screened(status, exchange.caller, decision.call)
        return messages.success(asked["id"], status)

    async def _send(
        self, exchange: Exchange, tool: Tool, decision: Decision, rounds: Message
    ) -> Message:
        asked, arguments = exchange.request, decision.call.args
        params = {k: v for k, v in params_of(asked).items() if k not in (STATE, RESPONSES)}
        if asked["method"] == CALL and (arguments or params.get("arguments")):
            params["arguments"] = arguments
        elif asked["method"] == READ:
            params["uri"] = arguments.get("uri")
        mirror = headers.mirror_arguments(tool.marks, arguments)
        self._at_server[id(exchange)] = exchange, decision
        try:
            return await self._forward(
                exchange,
                {**asked, "params": {**params, **rounds}},
                headers.to_headers(mirror) if messages.is_stateless(asked) else {},
            )
        finally:
            del self._at_server[id(exchange)]

    async def _finish(
        self, asked: Message, tool: Tool, decision: Decision, response: Message
    ) -> Message:
        async with self._finishing_if_stopped(decision):
            returned = await off_loop(response, Returned, asked, response, tool)
            raw = await off_loop(response, returned.unpack)
        return await off_loop(response, returned.repack, await self._guard.afinish(decision, raw))

    @contextlib.asynccontextmanager
    async def _finishing_if_stopped(self, decision: Decision) -> AsyncIterator[None]:
        try:
            yield
        except BaseException:
            await self._guard.afinish(decision, Result(error=ToolError("cancelled", _CANCELLED)))
            raise


def _denial(asked: Message, reason: str) -> Message:
    if isinstance(asked["params"].get("task"), dict) and not messages.is_stateless(asked):
        # The client takes only a task for a result, and would lose the reason.
        return messages.failure(asked["id"], messages.REFUSED, DENIAL_PREFIX + reason)
    return messages.refusal(asked, DENIAL_PREFIX + reason)
