"""The reply to one HTTP request: a single JSON message, or a stream of events."""

import asyncio
from collections.abc import Callable, Mapping

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from toolveto_common.mcp import messages
from toolveto_common.mcp.messages import Message

# A comment this often keeps a held call from looking like a dead connection.
_KEEPALIVE_SECONDS = 15.0
_MOST_WAITING = 10_000
MOST_WAITING_BYTES = 16 * 1024 * 1024
_SILENCE = b":"
_STATELESS_STATUS = {-32020: 400, -32021: 400, -32022: 400, messages.METHOD_NOT_FOUND: 404}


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
