"""Serving the editor that started this process.

The SDK's own streams share stdout with whatever a plugin or a tool prints.
"""

import asyncio
import collections
import contextlib
from typing import Any

from acp.agent.connection import AgentSideConnection

from toolveto_agent._frontends.acp.connection import Connection
from toolveto_agent._frontends.acp.requests import ClientLimits
from toolveto_agent._frontends.setup import Agents, on_first_signal
from toolveto_common.mcp import messages
from toolveto_common.mcp.framing import LineReader
from toolveto_common.mcp.pipes import Pipes
from toolveto_common.serving.limits import CALL_LIMIT

# A script may close stdin straight after its last request.
_LAST_ANSWERS_SECONDS = 1.0


async def serve_stdio(agents: Agents) -> None:
    """Serve until stdin ends or a signal comes. Running turns are cancelled; parked ones stay."""
    transport, loop = _Transport(), asyncio.get_running_loop()
    # The check loads plugins, which may print, so it waits until stdout is redirected.
    await agents.check()
    with on_first_signal(lambda _number: loop.call_soon_threadsafe(transport.end)):
        async with (
            Connection(agents, ClientLimits()) as connection,
            AgentSideConnection(connection.attach, transport, listening=False) as protocol,
        ):
            await protocol.listen()


class _Transport:
    """JSON-RPC messages over stdin and stdout, for the SDK."""

    def __init__(self) -> None:
        self._chunks: asyncio.Queue[bytes] = asyncio.Queue()
        self._pipes = Pipes(self._chunks.put_nowait)
        self._lines = LineReader(CALL_LIMIT.sent)
        self._received: collections.deque[dict[str, Any]] = collections.deque()
        self._has_ended = False
        self._owed: list[object] = []
        self._answered = asyncio.Event()

    def end(self) -> None:
        self._chunks.put_nowait(b"")

    async def receive(self) -> dict[str, Any] | None:
        while not self._received and not self._has_ended:
            chunk = await self._chunks.get()
            self._has_ended = not chunk
            for message in self._lines.feed(chunk or b"\n"):
                if isinstance(message, messages.Malformed):
                    await self.send(message.reply)
                else:
                    self._received.append(message)
        if not self._received:
            await self._let_answers_out()
            return None
        message = self._received.popleft()
        if messages.is_request(message) and message["method"] != "session/prompt":
            self._owed.append(message["id"])
        return message

    async def send(self, message: dict[str, Any]) -> None:
        try:
            self._pipes.write(messages.encode(message) + b"\n")
        except OSError:
            self.end()
        if "method" not in message and message.get("id") in self._owed:
            self._owed.remove(message["id"])
            self._answered.set()

    async def close(self) -> None:
        """Leave stdout redirected, so that nothing printed later reaches the editor."""

    async def _let_answers_out(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_ANSWERS_SECONDS):
                while self._owed:
                    self._answered.clear()
                    await self._answered.wait()
