"""Relays that outlast one HTTP request: one for each session, and one for stateless clients."""

import asyncio
import time
from typing import Any

from toolveto import ToolvetoError
from toolveto_common import output
from toolveto_common.mcp.messages import Message, encode
from toolveto_common.mcp.peers import Caller
from toolveto_common.pending import BoundedTable
from toolveto_mcp._relay import Relay
from toolveto_mcp._transports.connections import Proxy
from toolveto_mcp._transports.http_streams import MOST_WAITING_BYTES, Stream

_IDLE_SECONDS = 1800.0
_CHECK_SECONDS = 60.0
_MOST_UNDELIVERED = 100


class Link:
    """It ends with its server, when closed, or when it has long been idle."""

    def __init__(self, proxy: Proxy, owner: Caller | None, forget: str | None = None) -> None:
        #: None for the link that stateless clients share.
        self.owner = owner
        self.forget = forget
        self.used = time.monotonic()
        self._replies: list[Stream] = []
        self._standing: Stream | None = None
        self._undelivered = BoundedTable[Message](_MOST_UNDELIVERED, MOST_WAITING_BYTES)
        loop = asyncio.get_running_loop()
        self._closing: asyncio.Future[None] = loop.create_future()
        self._opened: asyncio.Future[Relay] = loop.create_future()
        self.life = asyncio.create_task(self._live(proxy))

    @property
    def is_open(self) -> bool:
        return not self._closing.done()

    @property
    def is_idle(self) -> bool:
        streams = (*self._replies, self._standing)
        # With no reply yet, its first request is still waiting for the server to start.
        return bool(self._replies) and not any(stream and stream.is_open for stream in streams)

    async def relay(self) -> Relay:
        """Raises ToolvetoError if the server cannot be started."""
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
        if self.owner is None:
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

    async def _live(self, proxy: Proxy) -> None:
        shared = self.owner is None
        try:
            async with proxy.connect(
                self._send_unrelated, shared=shared, forget=self.forget
            ) as relay:
                self._opened.set_result(relay)
                ends: list[asyncio.Future[Any]] = [self._closing, relay.ended]
                while not any(end.done() for end in ends) and (shared or not self._is_abandoned):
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
