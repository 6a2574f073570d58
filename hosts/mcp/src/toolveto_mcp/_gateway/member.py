"""One of a gateway's servers: started, greeted, listed, and started again when it dies."""

import asyncio
import functools
import itertools
import secrets
import time
from collections.abc import Callable

import attrs

from toolveto import ToolvetoError
from toolveto_common import output
from toolveto_common.mcp import messages
from toolveto_common.mcp.gateway_names import prefix_for, shown_name
from toolveto_common.mcp.messages import Message, table_of
from toolveto_common.mcp.tools import Paging
from toolveto_mcp._gateway.eras import CHANGES, Bridge
from toolveto_mcp._governing.governor import Governor
from toolveto_mcp._peers import Caller, Exchange, Upstream
from toolveto_mcp._relay import Relay

#: Each method that lists, with the key of its list and the key that names an item.
LISTS = {
    "tools/list": ("tools", "name"),
    "prompts/list": ("prompts", "name"),
    "resources/list": ("resources", "uri"),
    "resources/templates/list": ("resourceTemplates", "uriTemplate"),
    "tasks/list": ("tasks", "taskId"),
}

# A package runner may have to download the server first.
_GREETING_SECONDS = 120.0
_LISTING_SECONDS = 3.0
_MOST_LISTS = 1000
_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 60.0

# Rules may show each caller a different list.
_ListKey = tuple[str, Caller]


@attrs.frozen
class Server:
    """How to govern one server, and how to connect to it."""

    governor: Governor
    #: A function that connects to it, given whether many clients will share it.
    upstream: Callable[[bool], Upstream]


class Member:
    """A server in one client's gateway. `hear` takes what it says outside any request."""

    def __init__(
        self,
        server: Server,
        hear: Callable[["Member", Relay, Message], None],
        *,
        shared: bool,
        owner: Caller | None,
    ) -> None:
        self._server = server
        self._hear_from = functools.partial(hear, self)
        self._shared = shared
        self._owner = owner
        self.name = server.governor.server
        self.prefix = prefix_for(self.name)
        #: None while the server is down.
        self.relay: Relay | None = None
        self.greeting: Message = {}
        #: Set once the first attempt to start it has ended, either way.
        self.tried = asyncio.Event()
        #: The server's own names for the tools and prompts that have been listed.
        self.own_names: dict[str, str] = {}
        #: The logging level and the subscriptions, as requests to repeat after a restart.
        self._standing: dict[object, Exchange] = {}
        self._lists: dict[_ListKey, list[Message]] = {}
        self._overdue: dict[_ListKey, asyncio.Task[list[Message] | None]] = {}

    def offers(self, capability: str) -> bool:
        return self.relay is not None and capability in table_of(self.greeting.get("capabilities"))

    @property
    def may_have_resources(self) -> bool:
        return "resources" in table_of(self.greeting.get("capabilities"))

    def _hear(self, message: Message) -> None:
        self._hear_from(self._latest, message)

    async def live(self, hello: Message, caller: Caller, *, stateless_first: bool) -> None:
        """Keep the server running until cancelled. `hello` is the params of `initialize`."""
        pause = _FIRST_PAUSE_SECONDS
        for attempt in itertools.count():
            began = time.monotonic()
            # Some servers exit when asked about the stateless protocol.
            probes = stateless_first and (attempt % 2 == 0 or "supportedVersions" in self.greeting)
            bridge = Bridge(self._server.upstream(self._shared), stateless_first=probes)
            relay = self._latest = Relay(
                self._server.governor,
                bridge,
                self._hear,
                shared=self._shared,
                owner=self._owner,
            )
            try:
                reason = await self._serve(relay, hello, caller)
            except ToolvetoError as error:
                reason = str(error)
            except TimeoutError:
                reason = f"It did not answer a greeting in {_GREETING_SECONDS:g} s."
            except Exception as error:  # Its text might quote the server's secrets.
                reason = f"It failed with {type(error).__name__}."
            finally:
                self.tried.set()
                await relay.close()
            if time.monotonic() - began > _GREETING_SECONDS + _LONGEST_PAUSE_SECONDS:
                pause = _FIRST_PAUSE_SECONDS
            output.say(f"{self.name}: {reason} The next attempt is in {pause:g} s.")
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)

    async def _serve(self, relay: Relay, hello: Message, caller: Caller) -> str:
        """Offer the server for as long as it runs, and return why it stopped."""
        await relay.open()
        async with asyncio.timeout(_GREETING_SECONDS):
            response = await self._ask(relay, "initialize", hello, caller)
        if "error" in response:
            return str(response["error"].get("message"))
        await relay.accept({"jsonrpc": "2.0", "method": "notifications/initialized"})
        self.greeting, self.relay = response["result"], relay
        try:
            for exchange in self._standing.values():
                relay.start(attrs.evolve(exchange))
            self.tried.set()
            self._announce()
            reason = await asyncio.shield(relay.ended)
        finally:
            self.relay = None
            self._lists.clear()
        self._announce()
        return reason

    def _announce(self, only: str = "") -> None:
        for method in CHANGES:
            kind = method.split("/")[1]
            if only.startswith(kind) or (
                not only and kind in table_of(self.greeting.get("capabilities"))
            ):
                self._hear({"jsonrpc": "2.0", "method": method})

    async def _ask(self, relay: Relay, method: str, params: Message, caller: Caller) -> Message:
        responses = [messages.failure(None, messages.INTERNAL_ERROR, "It gave no answer.")]

        def take(message: Message) -> None:
            (self._hear if "method" in message else responses.append)(message)

        task = relay.start(Exchange(_own_request(method, params), caller, take))
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
        return responses[-1]

    def tell(self, method: str, params: Message, caller: Caller) -> None:
        """Set the logging level, or begin or end a subscription, without waiting for the server."""

        def take(message: Message) -> None:
            if "method" in message:
                self._hear(message)

        key = params.get("uri")
        self._standing[key] = exchange = Exchange(_own_request(method, params), caller, take)
        if method == "resources/unsubscribe":
            del self._standing[key]
        if self.relay:
            self.relay.start(attrs.evolve(exchange))

    async def listed(self, method: str, meta: Message, caller: Caller) -> list[Message]:
        """All the items of a list. If the server is slow or fails, those that it gave last."""
        if not (self.relay and self.offers(method.partition("/")[0])):
            return []
        key = method, caller
        if key not in self._overdue:
            task = asyncio.create_task(self._read_pages(self.relay, method, meta, caller))
            await asyncio.wait([task], timeout=_LISTING_SECONDS)
            if task.done():
                self._keep(key, task.result())
            elif self._overdue.setdefault(key, task) is task:
                task.add_done_callback(functools.partial(self._take_late_list, key))
            else:
                task.cancel()
        return self._lists.get(key, [])

    def _keep(self, key: _ListKey, items: list[Message] | None) -> bool:
        """Keep a list that was read in full, and return whether it differs from the last."""
        if items is None or not self.relay or items == self._lists.get(key, []):
            return False
        if len(self._lists) >= _MOST_LISTS:
            del self._lists[next(iter(self._lists))]
        self._lists[key] = items
        return True

    def _take_late_list(self, key: _ListKey, task: asyncio.Task[list[Message] | None]) -> None:
        del self._overdue[key]
        if not task.cancelled() and self._keep(key, task.result()):
            self._announce(key[0])

    async def _read_pages(
        self, relay: Relay, method: str, meta: Message, caller: Caller
    ) -> list[Message] | None:
        key, naming = LISTS[method]
        found: dict[str, Message] = {}
        params: Message = {"_meta": meta} if meta else {}
        paging = Paging()
        while True:
            if (page := (await self._ask(relay, method, params, caller)).get("result")) is None:
                return None
            for item in page[key] if isinstance(page.get(key), list) else ():
                if isinstance(name := table_of(item).get(naming), str):
                    found.setdefault(name, item)
            if (cursor := paging.after(params, page)) is None:
                break
            params = {**params, "cursor": cursor}
        if naming == "name":
            self.own_names.update({shown_name(self.prefix, name): name for name in found})
        return list(found.values())


def _own_request(method: str, params: Message) -> Message:
    return messages.request(f"gateway-{secrets.token_hex(8)}", method, params)
