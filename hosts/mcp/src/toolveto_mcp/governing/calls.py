"""The life of a request that brings data back: judged, perhaps asked about, sent and screened."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Mapping

from toolveto import Decision, Deny, Result, ToolError
from toolveto_cli.text import DENIAL_PREFIX
from toolveto_mcp.ends import Exchange
from toolveto_mcp.governing import asking
from toolveto_mcp.governing.governor import Governor
from toolveto_mcp.governing.results import Returned
from toolveto_mcp.governing.rounds import RESPONSES, STATE, Round, Rounds, StaleRound
from toolveto_mcp.governing.tasks import Tasks, id_of_task
from toolveto_mcp.protocol import headers, messages
from toolveto_mcp.protocol.messages import CALL, READ, Message, params_of, table_of
from toolveto_mcp.protocol.tools import Tool

Forward = Callable[[Exchange, Message, Mapping[str, str]], Awaitable[Message]]

_APPROVAL = "toolveto_approval"
_DATA = ("content", "structuredContent", "contents", "messages")
_CANCELLED = "The call was cancelled."


class Calls:
    def __init__(self, governor: Governor, forward: Forward) -> None:
        self._governor = governor
        self._guard = governor.guard
        self._forward = forward
        self._rounds = Rounds()
        self.questions = asking.Questions()
        self.tasks = Tasks(governor.guard)

    async def answer(self, exchange: Exchange, tool: Tool, *, elicits: bool) -> Message:
        asked = exchange.request
        try:
            earlier = self._rounds.take(exchange)
        except StaleRound as error:
            return messages.failure(asked["id"], messages.INVALID_PARAMS, str(error))
        rounds = {key: asked["params"][key] for key in (STATE, RESPONSES) if key in asked["params"]}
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
                return self._ask_by_result(exchange, Round(decision, rounds))
            decision = await self._ask_by_request(exchange, decision)
        exchange.is_held = False
        if decision.verdict != "allow":
            text = DENIAL_PREFIX + decision.message
            if isinstance(asked["params"].get("task"), dict) and not messages.is_stateless(asked):
                # The client takes only a task for a result, and would lose the reason.
                return messages.failure(asked["id"], messages.REFUSED, text)
            return messages.refusal(asked, text)
        return await self._run(exchange, tool, decision, rounds)

    def _ask_by_result(self, exchange: Exchange, round: Round) -> Message:
        question = {"method": asking.METHOD, "params": asking.question(self._guard, round.decision)}
        result = {
            "resultType": "input_required",
            "inputRequests": {_APPROVAL: question},
            STATE: self._rounds.begin(exchange, round),
        }
        return messages.success(exchange.request["id"], result)

    async def _ask_by_request(self, exchange: Exchange, decision: Decision) -> Decision:
        guard, request_id = self._guard, str(decision.request_id)
        try:
            answer = await self.questions.ask(
                exchange, asking.question(guard, decision), asking.seconds_for(guard, decision)
            )
        except asyncio.CancelledError:
            await guard.aresume(request_id, Deny(_CANCELLED))
            raise
        return await guard.aresume(request_id, answer)

    async def _run(
        self, exchange: Exchange, tool: Tool, decision: Decision, rounds: Message
    ) -> Message:
        asked, arguments = exchange.request, decision.call.args
        params = {k: v for k, v in params_of(asked).items() if k not in (STATE, RESPONSES)}
        if asked["method"] == CALL and (arguments or params.get("arguments")):
            params["arguments"] = arguments
        elif asked["method"] == READ:
            params["uri"] = arguments.get("uri")
        mirror = headers.mirror_arguments(tool.marks, arguments)
        try:
            response = await self._forward(
                exchange,
                {**asked, "params": {**params, **rounds}},
                headers.to_headers(mirror) if messages.is_stateless(asked) else {},
            )
        except asyncio.CancelledError:
            await self._guard.afinish(decision, Result(error=ToolError("cancelled", _CANCELLED)))
            raise
        finish = functools.partial(self._finish, asked, tool, decision)
        result = table_of(response.get("result"))
        if result.get("resultType") == "input_required":
            theirs = {STATE: result[STATE]} if STATE in result else {}
            result = {**result, STATE: self._rounds.begin(exchange, Round(decision, theirs))}
        elif (task := id_of_task(result)) is not None:
            self.tasks.add(task, exchange.caller, finish)
        else:
            return await finish(response)
        # A client that knows nothing of unfinished results would show whatever data one has.
        status = {key: value for key, value in result.items() if key not in _DATA}
        return messages.success(asked["id"], await self.tasks.screened(status, exchange.caller))

    async def _finish(
        self, asked: Message, tool: Tool, decision: Decision, response: Message
    ) -> Message:
        returned = Returned(asked, response, tool)
        return returned.repack(await self._guard.afinish(decision, returned.unpack()))
