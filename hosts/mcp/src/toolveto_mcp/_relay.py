"""The relay, which carries messages between a client and a server over any transports."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Mapping

import attrs

from toolveto import Guard, ToolvetoError
from toolveto_common import output
from toolveto_common.mcp import headers, messages
from toolveto_common.mcp.asking import asks_the_client
from toolveto_common.mcp.listing import TOOLS_CHANGED, Listing
from toolveto_common.mcp.messages import Id, Message, params_of, table_of
from toolveto_common.mcp.tools import Tool, definitions_in
from toolveto_common.serving.workers import in_thread, off_loop
from toolveto_mcp._governing.calls import Calls
from toolveto_mcp._governing.catalog import Catalog
from toolveto_mcp._governing.descriptions import visible, with_prose
from toolveto_mcp._governing.governor import Governor
from toolveto_mcp._peers import Caller, Exchange, Upstream

Send = Callable[[Message], None]

_TRACE_HEADERS = ("traceparent", "tracestate", "baggage")
# The methods that describe the server. A client needs their names and schemas unchanged.
_DESCRIBING = frozenset({"prompts/list", "resources/list", "resources/templates/list"})
_GREETINGS = ("initialize", "server/discover")
_ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
_TOOL_CHANGES = {"toolsListChanged": True}
_LAST_RESULTS_SECONDS = 5.0
_JUDGING_SECONDS = 0.25


class Relay:
    """One connection to a server, with the policy applied to what passes.

    `unrelated` takes the server's messages that belong to no request. A `shared` relay has many
    clients, whose ids mean nothing to one another. Any other has one, its `owner`.
    """

    def __init__(
        self,
        governor: Governor,
        upstream: Upstream,
        unrelated: Send,
        *,
        shared: bool = False,
        owner: Caller | None = None,
    ) -> None:
        self._governor = governor
        self._guard = governor.guard
        self._upstream = upstream
        self._unrelated = functools.partial(self._from_server, unrelated, None)
        self._shared = shared
        self._catalog = Catalog(governor, upstream, self._unrelated, self._announce_change)
        self._calls = Calls(governor, self._catalog, self._forward, owner)
        self._listing = Listing(self._guard, governor.could_run)
        self._notify = unrelated
        #: The open subscriptions to changes in the list of tools, by identity.
        self._subscribers: dict[int, Exchange] = {}
        self._stop_announcing: Callable[[], None] = lambda: None
        self._capabilities: object = None
        #: Whether the client sent `initialize`. A stateless one hears only what it subscribes to.
        self._is_greeted = False
        self._running: dict[asyncio.Task[None], Exchange] = {}
        self._by_id: dict[Id, asyncio.Task[None]] = {}
        #: A future that gets the reason when the server has gone for good.
        self.ended = upstream.ended

    async def open(self) -> None:
        self._stop_announcing = self._listing.on_change(self._announce_change)
        await self._upstream.open(self._unrelated)

    async def drain(self) -> None:
        """Wait for the open requests, and drop those that are waiting for a person."""
        while self._running:
            await asyncio.wait(self._running, timeout=_JUDGING_SECONDS)
            for task, exchange in self._running.items():
                if exchange.is_held and not task.cancelling():
                    task.cancel()

    async def close(self) -> None:
        """Drop the open requests, and end the connection to the server."""
        self._stop_announcing()
        try:
            sent = [task for task, exchange in self._running.items() if exchange.is_forwarded]
            if sent and self.ended.done():
                await asyncio.wait(sent, timeout=_LAST_RESULTS_SECONDS)
            for task in self._running:
                task.cancel()
            await asyncio.gather(*self._running, return_exceptions=True)
            await self._calls.close()
        finally:
            await self._upstream.close()

    # From the client

    def start(self, exchange: Exchange) -> asyncio.Task[None]:
        """Begin to answer a request. Cancelling the task drops it. Raises Malformed."""
        id = exchange.request["id"]
        if id in self._by_id:
            raise messages.Malformed("has the id of a request that is still open.")
        task = asyncio.create_task(self._answer(exchange))
        self._running[task] = exchange
        if not self._shared:
            self._by_id[id] = task
        task.add_done_callback(self._forget)
        return task

    async def accept(self, message: Message) -> None:
        """Take a notification or a response."""
        if message.get("method") == messages.CANCELLED:
            id = params_of(message).get("requestId")
            if messages.is_id(id) and id in self._by_id:
                self._by_id[id].cancel()
        elif "method" in message or not self._calls.questions.take(message):
            if reason := await self._calls.note_roots(message.get("result")):
                message = messages.failure(message["id"], messages.REFUSED, reason)
            await self._upstream.send(message)

    def _forget(self, task: asyncio.Task[None]) -> None:
        exchange = self._running.pop(task)
        id = exchange.request["id"]
        if self._by_id.get(id) is task:
            del self._by_id[id]
        if task.cancelled() and self.ended.done():
            exchange.send(messages.failure(id, messages.INTERNAL_ERROR, self.ended.result()))

    async def _answer(self, exchange: Exchange) -> None:
        id = exchange.request["id"]
        try:
            response = await messages.prepared(await self._respond(exchange))
        except Exception as error:
            response = messages.failure(id, messages.INTERNAL_ERROR, _report(error))
        self._by_id.pop(id, None)
        exchange.send(response)

    async def _respond(self, exchange: Exchange) -> Message:
        asked = exchange.request
        method = asked["method"]
        if method in messages.SUBJECTS:
            return await self._fetch(exchange)
        if method.startswith("tasks/"):
            return await self._ask_after_task(exchange)
        if method == messages.LISTEN and self._guard.status.watching and _wants_changes(asked):
            return await self._subscribe(exchange)
        if method == "initialize":
            self._capabilities, self._is_greeted = params_of(asked).get("capabilities"), True
        edition = self._catalog.edition
        response = await self._forward(exchange, asked, {})
        if "error" in response:
            return await self._screened_error(exchange, response)
        result = response["result"]
        if method == "tools/list":
            result = await self._catalog.pinned_page(asked, result, edition)
            result = await off_loop(result, self._advertised, asked, result)
        elif method in _GREETINGS:
            result = _promising_changes(result) if self._guard.status.watching else result
        elif result and method not in _DESCRIBING:
            result = await in_thread(self._calls.screen_for(response, exchange).result, result)
        if method == "tools/list" or method in _GREETINGS or method in _DESCRIBING:
            result = await in_thread(self._with_safe_prose, result, exchange.caller)
        return {**response, "result": result}

    def _with_safe_prose(self, result: Message, caller: Caller) -> Message:
        @functools.cache
        def safe(text: str) -> str:
            session, user, context = caller.session, caller.user, caller.context
            return str(self._guard.mask(visible(text), session=session, user=user, context=context))

        return table_of(with_prose(result, safe))

    async def _fetch(self, exchange: Exchange) -> Message:
        asked = exchange.request
        if asked["method"] == messages.CALL:
            tool = await self._catalog.find(asked)
        else:
            tool = Tool.described({"name": asked["method"], "annotations": {"readOnlyHint": True}})
        if exchange.headers is not None and messages.is_stateless(asked):
            mirror = headers.mirror_arguments(tool.marks, asked["params"].get("arguments"))
            if text := headers.mismatch(mirror, exchange.headers):
                return messages.failure(asked["id"], messages.HEADER_MISMATCH, text)
        return await self._calls.answer(exchange, tool, elicits=self._elicits(asked))

    def _elicits(self, asked: Message) -> bool:
        """Whether an ask goes to the client."""
        return asks_the_client(self._guard, self._capabilities_of(asked))

    def _capabilities_of(self, asked: Message) -> object:
        own = messages.meta_of(asked).get(messages.CAPABILITIES)
        return own if messages.is_stateless(asked) else self._capabilities

    def _advertised(self, asked: Message, page: Message) -> Message:
        offered = definitions_in(page)
        shown = self._listing.show([tool["name"] for tool in offered], self._capabilities_of(asked))
        tools = [tool for tool in offered if tool["name"] in shown]
        # All pages need one scope, and the policy may hide a tool on any other.
        is_paged = page.get("nextCursor") is not None or params_of(asked).get("cursor") is not None
        if "cacheScope" in page and (is_paged or tools != page.get("tools")):
            page = {**page, "cacheScope": "private"}
        return {**page, "tools": tools}

    async def _subscribe(self, exchange: Exchange) -> Message:
        """Relay a subscription, and add the changes that the policy makes to the list of tools."""
        send = exchange.send

        def send_and_subscribe(message: Message) -> None:
            if message.get("method") == _ACKNOWLEDGED:  # Nothing may be sent before this.
                agreed = table_of(params_of(message).get("notifications")) | _TOOL_CHANGES
                message = messages.with_params(message, {"notifications": agreed})
                self._subscribers[id(exchange)] = exchange
            send(message)

        exchange.send = send_and_subscribe
        try:
            response = await self._forward(exchange, exchange.request, {})
            if table_of(response.get("error")).get("code") == messages.METHOD_NOT_FOUND:
                # The server has no subscriptions, so the proxy serves this one until it is dropped.
                exchange.is_forwarded, exchange.is_held = False, True
                exchange.announce(_ACKNOWLEDGED, {})
                await asyncio.Future[None]()
            return await self._screened_error(exchange, response)
        finally:
            self._subscribers.pop(id(exchange), None)

    def _announce_change(self) -> None:
        if self._is_greeted:
            self._notify({"jsonrpc": "2.0", "method": TOOLS_CHANGED})
        for exchange in self._subscribers.values():
            exchange.announce(TOOLS_CHANGED, {})

    async def _ask_after_task(self, exchange: Exchange) -> Message:
        asked, tasks = exchange.request, self._calls.tasks
        id = params_of(asked).get("taskId")
        if tasks.is_anothers(id, exchange.caller):
            return messages.failure(asked["id"], messages.INVALID_PARAMS, "There is no such task.")
        response = await self._forward(exchange, asked, {})
        if asked["method"] == "tasks/result" and ("result" in response or tasks.knows(id)):
            # An error may be the transport's, with the result still to come.
            outcome = await tasks.outcome(id, response, is_final="result" in response)
            return {"jsonrpc": "2.0", "id": asked["id"], **outcome}
        if "error" in response:
            return await self._screened_error(exchange, response)
        result = await tasks.screened(response["result"], exchange.caller)
        if isinstance(listed := response["result"].get("tasks"), list):
            result["tasks"] = [
                await tasks.screened(each, exchange.caller)
                for each in map(table_of, listed)
                if not tasks.is_anothers(each.get("taskId"), exchange.caller)
            ]
        return {**response, "result": result}

    async def _screened_error(self, exchange: Exchange, response: Message) -> Message:
        return await in_thread(self._calls.screen_for(response, exchange).message, response)

    async def _forward(
        self, exchange: Exchange, message: Message, extra: Mapping[str, str]
    ) -> Message:
        given = exchange.headers or {}
        # Only a stateless request's name has been checked against its body.
        routing = (headers.NAME_HEADER,) if given and messages.is_stateless(message) else ()
        passed = {name: given[name] for name in (*routing, *_TRACE_HEADERS) if name in given}
        related = functools.partial(self._from_server, exchange.send, exchange)
        exchange.is_forwarded = True
        return await self._upstream.request(message, {**passed, **extra}, related)

    # From the server

    async def _from_server(self, send: Send, exchange: Exchange | None, message: Message) -> None:
        caller = exchange.caller if exchange else None
        method, tasks = message["method"], self._calls.tasks
        if method == TOOLS_CHANGED:
            self._catalog.forget()
        try:
            if not method.startswith("notifications/tasks"):
                screen = self._calls.screen_for(message, exchange)
                send(await messages.prepared(await in_thread(screen.message, message)))
                return
            # News can overtake the result that announces its task. The client's next poll has it.
            id = params_of(message).get("taskId")
            if tasks.knows(id) and not tasks.is_anothers(id, caller):
                status = await tasks.screened(params_of(message), caller)
                send(await messages.prepared({**message, "params": status}))
        except Exception as error:
            text = _report(error)
            if "id" in message:
                await self.accept(messages.failure(message["id"], messages.INTERNAL_ERROR, text))


def _wants_changes(asked: Message) -> bool:
    return _TOOL_CHANGES.items() <= table_of(params_of(asked).get("notifications")).items()


def _promising_changes(greeting: Message) -> Message:
    """A server's greeting, which says that its list of tools may change."""
    offered = table_of(greeting.get("capabilities"))
    if not isinstance(tools := offered.get("tools"), dict):
        return greeting
    return {**greeting, "capabilities": {**offered, "tools": {**tools, "listChanged": True}}}


def _report(error: Exception) -> str:
    # The text of any other error might quote data that has not been masked.
    cause = str(error) if isinstance(error, ToolvetoError) else type(error).__name__
    text = f"toolveto could not check a message, so it did not pass it on: {cause}"
    output.complain(text)
    return text


@attrs.frozen
class Proxy:
    """What a listener needs to open a relay for each client."""

    governor: Governor
    #: A function that connects to the server, given whether many clients will share it.
    upstream: Callable[[bool], Upstream]
    session: str | None = None
    user: str | None = None
    context: Mapping[str, object] = attrs.Factory(dict)

    @property
    def guard(self) -> Guard:
        return self.governor.guard

    @contextlib.asynccontextmanager
    async def connect(
        self,
        unrelated: Send,
        *,
        shared: bool = False,
        forget: str | None = None,
        owner: Caller | None = None,
    ) -> AsyncIterator[Relay]:
        """An open relay. `forget` is a session whose state ends with it."""
        relay = Relay(self.governor, self.upstream(shared), unrelated, shared=shared, owner=owner)
        try:
            await relay.open()
            yield relay
        finally:
            await relay.close()
            if forget:
                await self.governor.guard.aforget_session(forget)
