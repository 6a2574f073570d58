"""What a relay needs of the transports on its two sides."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

import attrs

from toolveto import Guard
from toolveto_common.mcp.messages import SUBSCRIPTION, Message

#: The versions of the protocol that have sessions, the oldest first.
HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")

#: An upstream's error for a tool call that must be checked against a new session's tools.
RENEWED = "The MCP server had ended the session, so the call did not run. Make it again."

#: A function that takes a request or a notification from the server.
Listener = Callable[[Message], Awaitable[None]]


@attrs.frozen
class Caller:
    """Whose calls these are, and what rules know of them. None of it comes from a message."""

    session: str
    user: str | None = None
    context: Mapping[str, Any] = attrs.field(factory=dict, hash=False)
    #: When the JWT that vouches for the caller ends, as a Unix time. None without one.
    expires: float | None = attrs.field(default=None, eq=False)


@attrs.define
class Exchange:
    """One request from a client, and the way back to it."""

    request: Message
    caller: Caller
    send: Callable[[Message], None]
    #: The HTTP headers, by their names in lower case. None over stdio.
    headers: Mapping[str, str] | None = None
    #: The client's folders, from which the server may start a relative path.
    roots: tuple[str, ...] = ()
    #: Whether the guard has the request, and may be waiting for a person.
    is_held: bool = False
    is_forwarded: bool = False

    def announce(self, method: str, params: Message) -> None:
        """Send a notification on the subscription that this request opened."""
        meta = {SUBSCRIPTION: self.request["id"]}
        self.send({"jsonrpc": "2.0", "method": method, "params": {**params, "_meta": meta}})


class Upstream(Protocol):
    """A connection to a server."""

    #: A future that gets the reason when the server has gone for good.
    ended: asyncio.Future[str]

    async def open(self, unrelated: Listener) -> None:
        """Connect. `unrelated` gets the messages that belong to no request."""

    async def request(
        self, message: Message, headers: Mapping[str, str], related: Listener
    ) -> Message:
        """The response, or an error in its place. If cancelled, it tells the server."""

    async def send(self, message: Message) -> None:
        """Deliver a notification or a response."""

    async def close(self) -> None: ...


class Connection(Protocol):
    """What a listener gives one client's messages to: a relay, or a router to several."""

    #: A future that gets the reason when there is nothing left to serve.
    ended: asyncio.Future[str]

    def start(self, exchange: Exchange) -> asyncio.Task[None]:
        """Begin to answer a request. Cancelling the task drops it. Raises Malformed."""

    async def accept(self, message: Message) -> None:
        """Take a notification or a response."""

    async def drain(self) -> None:
        """Wait for the open requests, and drop those that are waiting for a person."""


class Service(Protocol):
    """What a listener serves: a proxy for one server, or a gateway to many."""

    @property
    def guard(self) -> Guard: ...
    @property
    def session(self) -> str | None: ...
    @property
    def user(self) -> str | None: ...
    @property
    def context(self) -> Mapping[str, object]: ...

    def connect(
        self,
        unrelated: Callable[[Message], None],
        *,
        shared: bool = False,
        forget: str | None = None,
        owner: Caller | None = None,
    ) -> AbstractAsyncContextManager[Connection]:
        """An open connection. `forget` is a session whose state ends with it."""
