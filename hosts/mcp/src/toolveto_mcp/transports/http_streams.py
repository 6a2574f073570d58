"""The reply to one HTTP request: a single JSON message, or a stream of events."""

import asyncio
from collections.abc import Callable, Mapping

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from toolveto_mcp.protocol import messages
from toolveto_mcp.protocol.messages import Message

# A comment this often keeps a held call from looking like a dead connection.
_KEEPALIVE_SECONDS = 15.0
_MOST_WAITING = 10_000
_STATELESS_STATUS = {-32020: 400, -32021: 400, -32022: 400, messages.METHOD_NOT_FOUND: 404}


def json_reply(message: Message, status: int, headers: Mapping[str, str] | None = None) -> Response:
    return Response(messages.encode(message), status, headers, "application/json")


class Stream:
    """An ASGI reply that sends what it is given, up to a response or `end`."""

    def __init__(self, *, stateless: bool = False, standing: bool = False) -> None:
        self._statuses = _STATELESS_STATUS if stateless else {}
        self._standing = standing
        self._queue: asyncio.Queue[Message | None] = asyncio.Queue()
        self.headers: dict[str, str] = {}
        self.is_open = True
        self.response: Message | None = None
        #: Called when the reply is over, whoever ended it.
        self.on_close: Callable[[], object] = lambda: None

    def send(self, message: Message) -> None:
        # A client that does not read loses notifications, rather than fill the memory.
        if self.is_open and ("id" in message or self._queue.qsize() < _MOST_WAITING):
            self._queue.put_nowait(message)
            if "method" not in message:
                self.response = message
                self.end()

    def end(self, *_: object) -> None:
        self.is_open = False
        self._queue.put_nowait(None)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        watching = asyncio.create_task(self._end_on_disconnect(receive))
        try:
            message = {} if self._standing else await self._next()
            if message and "method" not in message:
                code = message.get("error", {}).get("code")
                status = self._statuses.get(code, 200) if type(code) is int else 200
                await json_reply(message, status, self.headers)(scope, receive, send)
            else:
                await self._send_events(message, send)
        finally:
            watching.cancel()
            self.is_open = False
            self.on_close()

    async def _send_events(self, message: Message | None, send: Send) -> None:
        headers = {**self.headers, "content-type": "text/event-stream", "x-accel-buffering": "no"}
        raw = [(name.encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": 200, "headers": raw})
        while message is not None:
            event = b"event: message\ndata: " + messages.encode(message) if message else b":"
            await send({"type": "http.response.body", "body": event + b"\n\n", "more_body": True})
            message = await self._next()
        await send({"type": "http.response.body"})

    async def _next(self) -> Message | None:
        """An empty message stands for a silence."""
        try:
            async with asyncio.timeout(_KEEPALIVE_SECONDS):
                return await self._queue.get()
        except TimeoutError:
            return {}

    async def _end_on_disconnect(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self.end()
