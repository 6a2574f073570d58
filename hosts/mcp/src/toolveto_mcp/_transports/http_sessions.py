"""What the HTTP listener keeps open: a stream for each reply, and a relay for each session."""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from toolveto import ToolvetoError
from toolveto_common import output
from toolveto_common.mcp import messages
from toolveto_common.mcp.messages import Message, encode
from toolveto_common.pending import BoundedTable
from toolveto_mcp._peers import Caller, Connection, Service

# A comment this often keeps a held call from looking like a dead connection.
_KEEPALIVE_SECONDS = 15.0
_MOST_WAITING = 10_000
MOST_WAITING_BYTES = 16 * 1024 * 1024
_SILENCE = b":"
_STATELESS_STATUS = {-32020: 400, -32021: 400, -32022: 400, messages.METHOD_NOT_FOUND: 404}

_IDLE_SECONDS = 1800.0
_CHECK_SECONDS = 60.0
_MOST_UNDELIVERED = 100


def json_reply(message: Message, status: int, headers: Mapping[str, str] | None = None) -> Response:
    return Response(messages.encode(message), status, headers, "application/json")


class Stream:
    """An ASGI reply that sends what it is given, up to a response or `end`."""

    def __init__(self, *, stateless: bool = False, standing: bool = False) -> None:
        self._statuses = _STATELESS_STATUS if stateless else {}
        self._standing = standing
        self._queue: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._waiting_bytes = 0
        #: The status to give if the response is the only message.
        self._status: int | None = None
        self.headers: dict[str, str] = {}
        self.is_open = True
        self.has_result = False
        #: Called when the reply is over, whoever ended it.
        self.on_close: Callable[[], object] = lambda: None

    def send(self, message: Message) -> None:
        if not self.is_open:
            return
        is_response = "method" not in message
        # A client that does not read loses other messages, rather than fill the memory.
        if is_response or (
            self._queue.qsize() < _MOST_WAITING and self._waiting_bytes < MOST_WAITING_BYTES
        ):
            self._queue.put_nowait(line := messages.encode(message))
            self._waiting_bytes += len(line)
        if is_response:
            code = message.get("error", {}).get("code")
            self._status = self._statuses.get(code, 200) if type(code) is int else 200
            self.has_result = "result" in message
            self.end()

    def end(self, *_: object) -> None:
        self.is_open = False
        self._queue.put_nowait(None)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        watching = asyncio.create_task(self._end_on_disconnect(receive))
        try:
            line = _SILENCE if self._standing else await self._next()
            if line and line != _SILENCE and self._status and not self._waiting_bytes:
                reply = Response(line, self._status, self.headers, "application/json")
                await reply(scope, receive, send)
            else:
                await self._send_events(line, send)
        finally:
            watching.cancel()
            self.is_open = False
            self.on_close()

    async def _send_events(self, line: bytes | None, send: Send) -> None:
        headers = {**self.headers, "content-type": "text/event-stream", "x-accel-buffering": "no"}
        raw = [(name.encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": 200, "headers": raw})
        while line is not None:
            event = line if line == _SILENCE else b"event: message\ndata: " + line
            await send({"type": "http.response.body", "body": event + b"\n\n", "more_body": True})
            line = await self._next()
        await send({"type": "http.response.body"})

    async def _next(self) -> bytes | None:
        try:
            async with asyncio.timeout(_KEEPALIVE_SECONDS):
                line = await self._queue.get()
        except TimeoutError:
            return _SILENCE
        self._waiting_bytes -= len(line or b"")
        return line

    async def _end_on_disconnect(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self.end()


class Session:
    """A relay that outlasts one request. It ends with its server, when closed, or once idle."""

    def __init__(
        self,
        proxy: Service,
        owner: Caller | None,
        forget: str | None = None,
        *,
        stateless: bool = False,
    ) -> None:
        self._stateless = stateless
        #: The client, or None for the session that stateless clients share.
        self.owner = owner
        self.user = owner.user if owner else None
        self.forget = forget
        self.used = time.monotonic()
        self._replies: list[Stream] = []
        self._standing: Stream | None = None
        self._undelivered = BoundedTable[Message](_MOST_UNDELIVERED, MOST_WAITING_BYTES)
        loop = asyncio.get_running_loop()
        self._closing: asyncio.Future[None] = loop.create_future()
        self._opened: asyncio.Future[Connection] = loop.create_future()
        self.life = asyncio.create_task(self._live(proxy))

    @property
    def is_open(self) -> bool:
        return not self._closing.done()

    @property
    def is_idle(self) -> bool:
        streams = (*self._replies, self._standing)
        # With no reply yet, its first request is still waiting for the server to start.
        return bool(self._replies) and not any(stream and stream.is_open for stream in streams)

    async def relay(self) -> Connection:
        """The relay, once it is open. Raises ToolvetoError if the server cannot be started."""
        self.used = time.monotonic()
        return await asyncio.shield(self._opened)

    def close(self) -> None:
        if self.is_open:
            self._closing.set_result(None)

    def add_reply(self, stream: Stream) -> None:
        self._replies = [*(each for each in self._replies if each.is_open), stream]

    def open_standing(self) -> Stream:
        """The stream for messages that belong to no request. A new one replaces the last."""
        if self._standing:
            self._standing.end()
        self._standing = Stream(standing=True)
        for message in self._undelivered.drop_all():
            self._standing.send(message)
        return self._standing

    def _send_unrelated(self, message: Message) -> None:
        if self._stateless:
            return
        # A stdio server does not say which request a message is about. Most are about the last.
        streams = [*reversed(self._replies), self._standing]
        if message["method"].endswith(("/list_changed", "/updated")):
            streams.reverse()
        if stream := next((each for each in streams if each and each.is_open), None):
            stream.send(message)
        else:
            self._undelivered.put(object(), message, len(encode(message)))
            self._undelivered.drop_stale()

    async def _live(self, proxy: Service) -> None:
        is_lasting = self.owner is None
        try:
            async with proxy.connect(
                self._send_unrelated, shared=self._stateless, forget=self.forget, owner=self.owner
            ) as relay:
                self._opened.set_result(relay)
                ends: list[asyncio.Future[Any]] = [self._closing, relay.ended]
                while not any(end.done() for end in ends) and (
                    is_lasting or not self._is_abandoned
                ):
                    await asyncio.wait(
                        ends, timeout=_CHECK_SECONDS, return_when=asyncio.FIRST_COMPLETED
                    )
                self.close()
                if relay.ended.done():
                    output.say(relay.ended.result())
        except ToolvetoError as error:
            output.complain(str(error))
            if not self._opened.done():
                self._opened.set_exception(error)
        finally:
            self.close()
            self._opened.cancel()
            if self._standing:
                self._standing.end()

    @property
    def _is_abandoned(self) -> bool:
        if not self.is_idle:
            self.used = time.monotonic()
        return time.monotonic() - self.used > _IDLE_SECONDS
