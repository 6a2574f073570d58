"""The router, which shows one client many servers as one, through a relay for each."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Mapping, Sequence

import attrs

from toolveto import Guard
from toolveto_common.mcp import headers, messages
from toolveto_common.mcp.gateway_names import SEPARATOR, is_shortened, shown_name
from toolveto_common.mcp.messages import Id, Message, meta_of, params_of, table_of
from toolveto_mcp._gateway import names
from toolveto_mcp._gateway.eras import CHANGES, STATELESS_VERSION, UNCACHED
from toolveto_mcp._gateway.greetings import greeting_for, hello_for
from toolveto_mcp._gateway.member import LISTS, Member, Server
from toolveto_mcp._gateway.questions import TOKEN, Questions
from toolveto_mcp._gateway.subscriptions import RESOURCES, UPDATED, Subscriptions
from toolveto_mcp._governing.notifications import id_of_task
from toolveto_mcp._peers import Caller, Exchange
from toolveto_mcp._relay import Relay, Send

# Some clients list tools only once, and some give up on a greeting after ten seconds.
_STARTING_SECONDS = 7.0
_JUDGING_SECONDS = 0.25
_PROGRESS = "notifications/progress"
_RESOURCE_LISTS = ("resources/list", "resources/templates/list")
_UNSUPPORTED_VERSION = -32022
_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")


class _Unroutable(Exception):
    """A request that no server can be given."""

    def __init__(self, text: str, code: int = messages.INVALID_PARAMS, **data: object) -> None:
        super().__init__(text)
        self.error = {"code": code, "message": text, **({"data": data} if data else {})}


class Router:
    """A Connection to many servers. Its arguments are those of a Relay."""

    def __init__(
        self, servers: Sequence[Server], unrelated: Send, *, shared: bool, owner: Caller | None
    ) -> None:
        members = [Member(server, self._hear, shared=shared, owner=owner) for server in servers]
        self._members = {member.prefix: member for member in members}
        self._unrelated = unrelated
        self._shared = shared
        self._lives: list[asyncio.Task[None]] = []
        self._starting: asyncio.Task[None] | None = None
        self._running: dict[asyncio.Task[None], Exchange] = {}
        self._by_id: dict[Id, asyncio.Task[None]] = {}
        #: Whether the client has a session, and so hears news without subscribing.
        self._has_session = False
        #: Servers' requests that wait for the client to finish its greeting. None after that.
        self._early: list[Message] | None = []
        self._claims = names.Claims()
        #: The members whose resources have been listed since they last changed.
        self._surveyed: set[Member] = set()
        #: The member that may report progress under each of the client's tokens.
        self._reporters: dict[Id, Member] = {}
        self._questions = Questions()
        self._subscriptions = Subscriptions()
        #: A gateway outlives its servers, so this is never done.
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    async def drain(self) -> None:
        while self._running:
            await asyncio.wait(self._running, timeout=_JUDGING_SECONDS)
            for task, exchange in self._running.items():
                if exchange.is_held and not task.cancelling():
                    task.cancel()

    async def close(self) -> None:
        starting = filter(None, [self._starting])
        tasks = [*self._running, *self._questions.deliveries, *self._lives, *starting]
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    # From the client

    def start(self, exchange: Exchange) -> asyncio.Task[None]:
        asked = exchange.request
        id = asked["id"]
        if id in self._by_id:
            raise messages.Malformed("has the id of a request that is still open.")
        member, name = None, ""
        if asked["method"] == messages.CALL and _is_supported(asked):
            member, name = self._named(asked["params"]["name"])
        if member and member.relay and name:  # The usual call needs no task but the relay's.
            task = self._hand_over(member, exchange, {"name": name})
        else:
            task = asyncio.create_task(self._answer(exchange))
        self._running[task] = exchange
        if not self._shared:
            self._by_id[id] = task
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[None]) -> None:
        asked = self._running.pop(task).request
        id = asked["id"]
        if task.cancelled() and messages.is_id(token := meta_of(asked).get(TOKEN)):
            self._reporters.pop(token, None)
        if self._by_id.get(id) is task:
            del self._by_id[id]

    async def accept(self, message: Message) -> None:
        method, params = message.get("method"), params_of(message)
        if method is None:
            if question := self._questions.open.pop(message.get("id", ""), None):
                if "result" in message:
                    own_id = functools.partial(_own_id, question.prefix)
                    message = {**message, "result": names.with_task_ids(message["result"], own_id)}
                self._questions.deliver(question.relay, {**message, "id": question.id})
        elif method == messages.CANCELLED:
            if messages.is_id(id := params.get("requestId")) and id in self._by_id:
                self._by_id[id].cancel()
        elif method == _PROGRESS:
            if messages.is_id(id := params.get(TOKEN)) and (
                question := self._questions.open.get(id)
            ):
                self._questions.deliver(
                    question.relay, messages.with_params(message, {TOKEN: question.token})
                )
        elif method == "notifications/initialized":
            if self._has_session:
                early, self._early = self._early or [], None
                for each in early:
                    self._unrelated(each)
        elif method == "notifications/roots/list_changed":
            for member in self._members.values():
                if member.relay:
                    self._questions.deliver(member.relay, message)

    async def _answer(self, exchange: Exchange) -> None:
        asked = exchange.request
        try:
            result = await self._respond(exchange)
        except _Unroutable as refusal:
            response = {"jsonrpc": "2.0", "id": asked["id"], "error": refusal.error}
        else:
            if result is None:
                return
            if messages.is_stateless(asked):
                result = {**result, "resultType": "complete"}
            response = await messages.prepared(messages.success(asked["id"], result))
        self._by_id.pop(asked["id"], None)
        exchange.send(response)

    async def _respond(self, exchange: Exchange) -> Message | None:
        """The gateway's own result, or None once a relay has answered."""
        asked = exchange.request
        method, params = asked["method"], params_of(asked)
        if not _is_supported(asked):
            raise _Unroutable(
                "Unsupported protocol version",
                _UNSUPPORTED_VERSION,
                supported=[STATELESS_VERSION],
                requested=meta_of(asked)[messages.VERSION],
            )
        has_session = not messages.is_stateless(asked)
        if method == "ping" and has_session:
            return {}
        self._starting = self._starting or asyncio.create_task(self._start_servers(exchange))
        if method == ("initialize" if has_session else "server/discover"):
            self._has_session |= has_session
            await asyncio.shield(self._starting)
            return greeting_for(asked, self._members.values())
        if method in LISTS:
            await asyncio.shield(self._starting)
            items = await self._list(method, exchange, list(self._members.values()))
            return {LISTS[method][0]: items, **({} if has_session else UNCACHED)}
        if method == messages.LISTEN:
            await self._listen(exchange)
        if method == "logging/setLevel" and has_session:
            if params.get("level") not in _LEVELS:
                raise _Unroutable(f"The level must be one of {', '.join(_LEVELS)}.")
            for member in self._members.values():
                member.tell(method, {"level": params["level"]}, exchange.caller)
            return {}
        if method in ("resources/subscribe", "resources/unsubscribe") and has_session:
            resource = await self._owner_of(uri := str(params.get("uri")), exchange)
            if method == "resources/subscribe":
                self._subscriptions.watch(resource, uri, exchange.caller, once=self._has_session)
            else:
                self._subscriptions.unwatch(resource, uri, exchange.caller)
            return {}
        member, changes = await self._destination(exchange)
        if method == "completion/complete" and not member.offers("completions"):
            return {"completion": {"values": []}}
        await self._hand_over(member, exchange, changes)
        return None

    async def _start_servers(self, first: Exchange) -> None:
        """Start every server for the client that sent this, and wait a little for them."""
        hello = hello_for(first.request, shared=self._shared)
        members, is_stateless = self._members.values(), messages.is_stateless(first.request)
        lives = (each.live(hello, first.caller, stateless_first=is_stateless) for each in members)
        self._lives += map(asyncio.create_task, lives)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_STARTING_SECONDS):
                for member in members:
                    await member.tried.wait()

    async def _list(self, method: str, exchange: Exchange, members: list[Member]) -> list[Message]:
        naming = LISTS[method][1]
        meta = {key: value for key, value in meta_of(exchange.request).items() if key != TOKEN}
        lists = await asyncio.gather(*(m.listed(method, meta, exchange.caller) for m in members))
        found = [(m, item) for m, items in zip(members, lists, strict=True) for item in items]
        if method in _RESOURCE_LISTS:
            for member, item in found:
                self._claims.add(member.prefix, item[naming])
        elif method == "tools/list":
            for member, item in found:  # The page of an MCP App need not be listed.
                page = table_of(table_of(item.get("_meta")).get("ui")).get("resourceUri")
                if isinstance(page, str):
                    self._claims.add(member.prefix, page)
        show = {"name": shown_name, "taskId": _shown_id}.get(naming, self._claims.shown)
        return [{**item, naming: show(member.prefix, item[naming])} for member, item in found]

    async def _listen(self, exchange: Exchange) -> None:
        """Serve a stateless client's subscription until it is dropped."""
        wanted = table_of(params_of(exchange.request).get("notifications"))
        agreed: Message = {key: True for key in CHANGES.values() if wanted.get(key) is True}
        uris, watched, subscriptions = wanted.get(RESOURCES), [], self._subscriptions
        exchange.is_held = True
        try:
            for uri in map(str, uris) if isinstance(uris, list) else ():
                with contextlib.suppress(_Unroutable):
                    resource = await self._owner_of(uri, exchange)
                    subscriptions.watch(resource, uri, exchange.caller, once=self._has_session)
                    watched.append((resource, uri))
                    agreed.setdefault(RESOURCES, []).append(uri)
            await subscriptions.serve(exchange, agreed)
        finally:
            for resource, uri in watched:
                subscriptions.unwatch(resource, uri, exchange.caller)

    # Finding a request's server

    async def _destination(self, exchange: Exchange) -> tuple[Member, Message]:
        """The server that a request is for, and the params that it knows by other values."""
        method, params = exchange.request["method"], params_of(exchange.request)
        subject = table_of(params.get("ref")) if method == "completion/complete" else params
        if method.startswith("tasks/"):
            prefix = str(params.get("taskId")).partition(SEPARATOR)[0]
            if prefix not in self._members:
                raise _Unroutable("There is no such task.")
            return self._members[prefix], {}
        if method == messages.READ or subject.get("type") == "ref/resource":
            member, own = await self._owner_of(str(subject.get("uri")), exchange)
            changes = {"uri": own}
        elif method in (messages.CALL, messages.PROMPT, "completion/complete"):
            kind = "tool" if method == messages.CALL else "prompt"
            member, own = await self._bearer_of(str(subject.get("name")), kind, exchange)
            changes = {"name": own}
        else:
            raise _Unroutable("Method not found", messages.METHOD_NOT_FOUND)
        await member.tried.wait()
        return member, changes if subject is params else {"ref": subject | changes}

    def _named(self, shown: str) -> tuple[Member | None, str]:
        """The server that a name leads to, and its own name, which is empty if not yet known."""
        prefix, _, name = shown.partition(SEPARATOR)
        member = self._members.get(prefix)
        if member and is_shortened(name):
            name = member.own_names.get(shown, "")
        return member, name

    async def _bearer_of(self, shown: str, kind: str, exchange: Exchange) -> tuple[Member, str]:
        member, name = self._named(shown)
        if member and not name:
            await member.tried.wait()
            await self._list(f"{kind}s/list", exchange, [member])
            member, name = self._named(shown)
        if not member or (member.relay and not name):
            raise _Unroutable(f"There is no such {kind}. Use a name from the list: SERVER__NAME.")
        return member, name

    async def _owner_of(self, uri: str, exchange: Exchange) -> tuple[Member, str]:
        prefix, own = names.unqualified(uri)
        if prefix is None and self._starting:
            await asyncio.shield(self._starting)
            unknown = [each for each in self._members.values() if each not in self._surveyed]
            await asyncio.gather(*(self._list(each, exchange, unknown) for each in _RESOURCE_LISTS))
            self._surveyed.update(unknown)
        owners = {prefix} & self._members.keys() if prefix else self._claims.owners(uri)
        if len(owners) > 1:
            choices = " or ".join(names.qualified(each, uri) for each in sorted(map(str, owners)))
            raise _Unroutable(f"Several servers offer this resource. Ask for {choices}.", uri=uri)
        if not owners and prefix is None:  # A server may have resources that it does not list.
            owners = {each.prefix for each in self._members.values() if each.may_have_resources}
        if len(owners) != 1:
            raise _Unroutable("Resource not found", uri=uri)
        return self._members[str(owners.pop())], own

    def _hand_over(
        self, member: Member, exchange: Exchange, changes: Message
    ) -> asyncio.Task[None]:
        """Give a request to a server's relay. The listener still watches the same exchange."""
        if not (relay := member.relay):
            text = (
                f"The MCP server {member.name} is not running. toolveto keeps trying to start it."
            )
            raise _Unroutable(text, messages.INTERNAL_ERROR)
        asked, send = exchange.request, exchange.send
        token = meta_of(asked).get(TOKEN)
        if messages.is_id(token) and not self._shared:
            self._reporters[token] = member

        def send_back(message: Message) -> None:
            if "method" in message:
                is_foreign = (
                    message["method"] == _PROGRESS and params_of(message).get(TOKEN) != token
                )
                if not is_foreign:
                    self._pass_on(member, relay, message, send)
                return
            self._by_id.pop(asked["id"], None)
            result = message.get("result")
            if messages.is_id(token) and not id_of_task(result or {}):
                self._reporters.pop(token, None)
            shown = result and self._shown_result(member, result, params_of(asked).get("uri"))
            send(message if shown is result else {**message, "result": shown})

        own_id = functools.partial(_own_id, member.prefix)
        params = names.with_task_ids({**params_of(asked), **changes}, own_id)
        exchange.request, exchange.send = {**asked, "params": params}, send_back
        if exchange.headers:
            exchange.headers = {
                k: v for k, v in exchange.headers.items() if k != headers.NAME_HEADER
            }
        return relay.start(exchange)

    # From the servers

    def _shown_result(self, member: Member, result: Message, asked_uri: object) -> Message:
        """A result with the client's names for tasks and resources. The same one if it has none."""

        def shown(item: object) -> object:
            table = table_of(item)
            for key in ("resource", "content"):
                if key in table and (inner := shown(table[key])) is not table[key]:
                    return {**table, key: inner}
            if not isinstance(uri := table.get("uri"), str):
                return item
            if table.get("type") == "resource_link" and uri.startswith(("http://", "https://")):
                return item  # The client opens it itself, and several servers may link to it.
            is_asked = names.qualified(member.prefix, uri) == asked_uri
            new = asked_uri if is_asked else self._claims.shown(member.prefix, uri)
            return item if new == uri else {**table, "uri": new}

        for key in ("content", "contents", "messages"):
            if (
                isinstance(items := result.get(key), list)
                and (new := [*map(shown, items)]) != items
            ):
                result = {**result, key: new}
        return names.with_task_ids(result, functools.partial(_shown_id, member.prefix))

    def _hear(self, member: Member, relay: Relay, message: Message) -> None:
        """Take a message that belongs to no request."""
        token = params_of(message).get(TOKEN)
        if message["method"] != _PROGRESS or (
            messages.is_id(token) and self._reporters.get(token) is member
        ):
            self._pass_on(member, relay, message, None)

    def _pass_on(self, member: Member, relay: Relay, message: Message, send: Send | None) -> None:
        """Give the client a server's message, by `send` if it is about a request."""
        method, params = message["method"], params_of(message)
        if method in CHANGES:
            self._surveyed.discard(member)
            self._broadcast(method, {})
        elif method == UPDATED:
            watched = self._subscriptions.watched.get((member, uri := str(params.get("uri"))))
            for shown in watched or [self._claims.shown(member.prefix, uri)]:
                self._broadcast(method, {"uri": shown})
        elif method == messages.CANCELLED:
            for id in self._questions.cancel(relay, params.get("requestId")):
                (send or self._unrelated)(messages.with_params(message, {"requestId": id}))
        elif not method.startswith("notifications/subscriptions/"):
            shown_params = names.with_task_ids(params, functools.partial(_shown_id, member.prefix))
            if shown_params is not params:
                message = {**message, "params": shown_params}
            if "id" in message:
                if not send and self._has_session:
                    send = self._unrelated if self._early is None else self._early.append
                self._questions.ask(member.prefix, relay, message, send)
            elif send:
                send(message)
            elif self._early is None or (method == _PROGRESS and not self._shared):
                self._unrelated(message)

    def _broadcast(self, method: str, params: Message) -> None:
        if self._early is None:
            self._unrelated({"jsonrpc": "2.0", "method": method, "params": params})
        self._subscriptions.tell(method, params)


def _is_supported(asked: Message) -> bool:
    return bool(meta_of(asked).get(messages.VERSION, STATELESS_VERSION) == STATELESS_VERSION)


def _shown_id(prefix: str, task: str) -> str:
    return prefix + SEPARATOR + task


def _own_id(prefix: str, task: str) -> str:
    return task.removeprefix(prefix + SEPARATOR)


@attrs.frozen
class Gateway:
    """A Service that opens a router for each client."""

    guard: Guard
    servers: Sequence[Server]
    session: str | None = None
    user: str | None = None
    context: Mapping[str, object] = attrs.Factory(dict)

    @contextlib.asynccontextmanager
    async def connect(
        self,
        unrelated: Send,
        *,
        shared: bool = False,
        forget: str | None = None,
        owner: Caller | None = None,
    ) -> AsyncIterator[Router]:
        router = Router(self.servers, unrelated, shared=shared, owner=owner)
        try:
            yield router
        finally:
            await router.close()
            if forget:
                await self.guard.aforget_session(forget)
