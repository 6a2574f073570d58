"""The life of a request that brings data back: judged, perhaps asked about, sent and screened."""

import asyncio
import contextlib
import functools
import itertools
import secrets
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping

from toolveto import Guard, Result, ToolError, ToolvetoError
from toolveto_common.mcp import asking, headers, messages
from toolveto_common.mcp.asking import RESPONSES, STATE
from toolveto_common.mcp.messages import CALL, READ, SUBJECTS, Message, meta_of, params_of, table_of
from toolveto_common.mcp.tools import Returned, Tool
from toolveto_common.pending import PendingCall
from toolveto_common.serving.workers import in_thread, off_loop
from toolveto_common.text import DENIAL_PREFIX
from toolveto_mcp._governing.catalog import CHANGED_MEANWHILE, Catalog
from toolveto_mcp._governing.governor import Governor, folders_in, objection_to_roots
from toolveto_mcp._governing.notifications import (
    MessageScreen,
    Tasks,
    id_of_task,
    placeholder_call,
    sign_ins,
)
from toolveto_mcp._peers import RENEWED, Caller, Exchange
from toolveto_mcp._pins.review import HeldTool, review, without_difference

Forward = Callable[[Exchange, Message, Mapping[str, str]], Awaitable[Message]]

_ROUND_SECONDS = 3600.0
_PROGRESS = "progressToken"
_DATA = ("content", "structuredContent", "contents", "messages")
_CANCELLED = "The call was cancelled."


class Questions:
    """The proxy's own requests to a client, under ids that the server cannot guess."""

    def __init__(self) -> None:
        self._prefix = f"toolveto-{secrets.token_hex(12)}-"
        self._numbers = itertools.count()
        self._open: dict[str, asyncio.Future[Message]] = {}

    async def elicit(self, exchange: Exchange, params: Message) -> object:
        id = f"{self._prefix}{next(self._numbers)}"
        self._open[id] = response = asyncio.get_running_loop().create_future()
        exchange.send(messages.request(id, asking.METHOD, params))
        try:
            return (await response).get("result")
        finally:
            if self._open.pop(id, None):
                exchange.send(messages.cancellation(id))

    def take(self, response: Message) -> bool:
        """Deliver a response, and return whether it was for the proxy and not for the server."""
        id = str(response.get("id"))
        waiting = self._open.pop(id, None)
        if waiting and not waiting.done():
            waiting.set_result(response)
        return id.startswith(self._prefix)


class Calls:
    """The tool calls, resource reads and prompts that are open on one connection to a server."""

    def __init__(
        self, governor: Governor, catalog: Catalog, forward: Forward, owner: Caller | None
    ) -> None:
        self._owner = owner
        self._governor = governor
        self._guard = governor.guard
        self._catalog = catalog
        #: The form of a changed tool that each review's guard shows to a person.
        self._reviews = weakref.WeakKeyDictionary[Guard, HeldTool]()
        self._forward = forward
        # A round's details are the state and the responses that are meant for the server.
        self._rounds = asking.Rounds[Message](_ROUND_SECONDS)
        self._roots: dict[str, None] = {}
        self._at_server: dict[int, tuple[Exchange, PendingCall]] = {}
        self.questions = Questions()
        self.tasks = Tasks(governor.guard, governor.server)

    @property
    def running(self) -> list[PendingCall]:
        """The calls on which the server is working."""
        return [*(pending for _, pending in self._at_server.values()), *self.tasks.running]

    def screen_for(self, message: Message, exchange: Exchange | None) -> MessageScreen:
        """What screens a server's message. One that names no request may be about any call."""
        if exchange is None:
            token = params_of(message).get(_PROGRESS)
            sources = [
                pending
                for each, pending in self._at_server.values()
                if token is not None and meta_of(each.request).get(_PROGRESS) == token
            ] or self.running
            method, caller = message["method"], self._owner
        else:
            sources = [pending for each, pending in self._at_server.values() if each is exchange]
            method, caller = exchange.request["method"], exchange.caller
        calls = [each.call for each in sources] or [
            placeholder_call(self._governor.server, method, caller)
        ]
        return MessageScreen(self._guard, calls)

    async def note_roots(self, answer: object) -> str | None:
        """Learn any roots in a client's answer. Gives the reason if the server may not have them.

        Earlier roots still count, since nothing says when a server has stopped using them.
        """
        folders = list(folders_in([answer]))
        self._roots.update(dict.fromkeys(folders))
        for pending in self.running if folders else ():
            if reason := await objection_to_roots(pending, folders):
                return DENIAL_PREFIX + reason
        return None

    async def close(self) -> None:
        """Give a last record to the calls that wait for a task's result or for another round."""
        await self._rounds.calls.abandon_all()
        await self.tasks.calls.abandon_all()

    async def answer(self, exchange: Exchange, tool: Tool, *, elicits: bool) -> Message:
        """The response to a new call, or to a stateless client's repeat of one."""
        asked, guard = exchange.request, self._guard
        rounds = {key: asked["params"][key] for key in (STATE, RESPONSES) if key in asked["params"]}
        earlier, for_server = None, Message()
        if isinstance(state := rounds.get(STATE), str) and state.startswith(asking.STATE_PREFIX):
            try:
                earlier, for_server = await self._rounds.take(_subject_of(exchange), state)
            except asking.StaleRound as error:
                return messages.failure(asked["id"], messages.INVALID_PARAMS, str(error))
        offered = folders_in(table_of(rounds.get(RESPONSES)).values())
        exchange.roots = tuple(dict.fromkeys([*self._roots, *offered]))
        if earlier and not earlier.request_id:
            # The server asked for this round. It is still one call, so nothing is spent again.
            del rounds[STATE]
            return await self._run(exchange, tool, earlier, rounds | for_server, has_run=True)
        # A person picks a prompt, so only its result is judged.
        if asked["method"] == messages.PROMPT:
            call, *_ = await self._governor.readings(exchange, tool)
            return await self._run(exchange, tool, PendingCall(guard, call), rounds)
        exchange.is_held = True
        if earlier:
            guard = earlier.guard
            decision, rounds = await asking.resume(earlier, rounds), for_server
        elif isinstance(tool, HeldTool):
            guard, call = await review(self._governor, exchange, tool)
            self._reviews[guard] = tool
            decision = await guard.aadmit(call, wait=not elicits)
        else:
            decision = await self._governor.admit(exchange, tool, elicits=elicits)
        if decision.verdict == "ask" and messages.is_stateless(asked):
            result = await self._rounds.ask(_subject_of(exchange), guard, decision, rounds)
            return messages.success(asked["id"], result)
        elicit = functools.partial(self.questions.elicit, exchange)
        decision = await asking.ask_until_settled(guard, decision, elicit)
        exchange.is_held = False
        if decision.verdict != "allow":
            return _denial(asked, without_difference(decision.message))
        pending = PendingCall.of(guard, decision)
        if decision.asks and asked["method"] == CALL:
            try:
                tool = await self._catalog.confirm(asked, decision.call, self._reviews.get(guard))
            except ToolvetoError as error:
                await pending.withdraw(str(error))
                return _denial(asked, str(error))
            except BaseException:
                await pending.withdraw(_CANCELLED)
                raise
        return await self._run(exchange, tool, pending, rounds)

    async def _run(
        self,
        exchange: Exchange,
        tool: Tool,
        pending: PendingCall,
        rounds: Message,
        has_run: bool = False,
    ) -> Message:
        asked = exchange.request

        async def stop(reason: str) -> None:
            if has_run:
                await pending.finish(Result(error=ToolError("cancelled", reason)))
            else:
                await pending.withdraw(reason)

        reason: str | None = _CANCELLED
        try:
            reason = await objection_to_roots(pending, [*exchange.roots, *self._roots])
        finally:
            if reason:
                await stop(reason)
        if reason:
            return _denial(asked, reason)
        finish = functools.partial(self._finish, asked, tool, pending)
        async with _finishing_if_stopped(pending):
            edition = self._catalog.edition
            response = await self._send(exchange, tool, pending, rounds)
            if (
                asked["method"] == CALL
                and table_of(response.get("error")).get("message") == RENEWED
            ):
                if edition == self._catalog.edition:
                    self._catalog.forget()
                if await self._catalog.find(asked) != tool:
                    await stop(CHANGED_MEANWHILE)
                    return _denial(asked, CHANGED_MEANWHILE)
                response = await self._send(exchange, tool, pending, rounds)
            result, is_final = table_of(response.get("result")), False
            if result.get("resultType") == "input_required":
                own = {STATE: result[STATE]} if STATE in result else {}
                state = await self._rounds.begin(_subject_of(exchange), pending, own)
                result = {**result, STATE: state}
            elif (task := id_of_task(result)) is not None:
                await self.tasks.add(task, exchange, pending, finish)
            else:
                is_final = True
        if is_final:
            return await finish(response)
        await self._rounds.calls.abandon_stale()
        await self.tasks.calls.abandon_stale()
        # A client that knows nothing of unfinished results would show whatever data one has.
        status = {key: value for key, value in result.items() if key not in _DATA}
        status = await self.tasks.screened(status, exchange.caller, pending.call)
        return messages.success(asked["id"], status)

    async def _send(
        self, exchange: Exchange, tool: Tool, pending: PendingCall, rounds: Message
    ) -> Message:
        asked, arguments = exchange.request, pending.call.args
        params = {k: v for k, v in params_of(asked).items() if k not in (STATE, RESPONSES)}
        if asked["method"] == CALL and (arguments or params.get("arguments")):
            params["arguments"] = arguments
        elif asked["method"] == READ:
            params["uri"] = arguments.get("uri")
        mirror = headers.mirror_arguments(tool.marks, arguments)
        self._at_server[id(exchange)] = exchange, pending
        try:
            return await self._forward(
                exchange,
                {**asked, "params": {**params, **rounds}},
                headers.to_headers(mirror) if messages.is_stateless(asked) else {},
            )
        finally:
            del self._at_server[id(exchange)]

    async def _finish(
        self, asked: Message, tool: Tool, pending: PendingCall, response: Message
    ) -> Message:
        async with _finishing_if_stopped(pending):
            returned = await off_loop(response, Returned, asked, response, tool)
            raw = await off_loop(response, returned.unpack)
        final = await off_loop(response, returned.repack, await pending.finish(raw))
        if sign_ins(response):
            screen = MessageScreen(self._guard, [pending.call])
            return await in_thread(screen.with_links, response, final)
        return final


@contextlib.asynccontextmanager
async def _finishing_if_stopped(pending: PendingCall) -> AsyncIterator[None]:
    try:
        yield
    except BaseException:
        await pending.finish(Result(error=ToolError("cancelled", _CANCELLED)))
        raise


def _subject_of(exchange: Exchange) -> object:
    """What a repeat must have in common with the call that it continues."""
    method, params = exchange.request["method"], params_of(exchange.request)
    return exchange.caller, method, params[SUBJECTS[method]], params.get("arguments") or {}


def _denial(asked: Message, reason: str) -> Message:
    if isinstance(asked["params"].get("task"), dict) and not messages.is_stateless(asked):
        # The client takes only a task for a result, and would lose the reason.
        return messages.failure(asked["id"], messages.REFUSED, DENIAL_PREFIX + reason)
    return messages.refusal(asked, DENIAL_PREFIX + reason)
