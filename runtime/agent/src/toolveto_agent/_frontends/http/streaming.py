"""A turn as server-sent events."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from toolveto_common import json_text
from toolveto_common.serving.workers import off_loop

if TYPE_CHECKING:
    from toolveto_agent import Turn

KEEP_ALIVE_SECONDS = 15.0


class EventStream(Response):
    """A turn as a response. Nothing is sent until it starts, so its errors can have a status."""

    def __init__(
        self, running: contextlib.AbstractAsyncContextManager[Turn], session: str, location: str
    ) -> None:
        self._running = running
        self._session = session
        self.init_headers(
            {
                "Content-Type": "text/event-stream",
                "Content-Location": location,
                # Without this header, nginx holds events back until its buffer is full.
                "X-Accel-Buffering": "no",
            }
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._running as turn:
            client = _Client(send, turn)
            await client.send(
                {"type": "http.response.start", "status": 200, "headers": self.raw_headers}
            )
            await client.write(_frame({"type": "session", "session": self._session}))
            tasks = [asyncio.create_task(each) for each in (client.watch(receive), client.ping())]
            try:
                async for event in turn:
                    fields = event.to_json()
                    await client.write(await off_loop(fields, _frame, fields))
            finally:
                for task in tasks:
                    task.cancel()
        await client.send({"type": "http.response.body"})


class _Client:
    """The receiver of a stream. Once it has gone, its turn is cancelled and writes are dropped."""

    def __init__(self, send: Send, turn: Turn) -> None:
        self._send = send
        self._turn = turn

    async def send(self, message: Message) -> None:
        try:
            await self._send(message)
        except OSError:
            self._turn.cancel()

    async def write(self, data: bytes) -> None:
        await self.send({"type": "http.response.body", "body": data, "more_body": True})

    async def watch(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._turn.cancel()

    async def ping(self) -> None:
        """Send keep-alives, since proxies drop quiet streams and only a write finds a lost peer."""
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            await self.write(b": keep-alive\n\n")


def _frame(event: Mapping[str, Any]) -> bytes:
    # The data is one line of ASCII, so no text in it can begin an event of its own.
    return f"event: {event['type']}\ndata: {json_text.dump(event)}\n\n".encode()
