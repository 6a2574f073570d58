"""Stdin and stdout as the streams that the MCP SDK serves.

The SDK's own transport reads in a thread that no signal can end, and has no limit on a line.
"""

import asyncio
import contextlib
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.server import Server
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from toolveto_common.mcp import messages
from toolveto_common.mcp.messages import Malformed, Message
from toolveto_common.mcp.pipes import messages_in, open_stdio

# A script may close stdin after its last request. A client waits two seconds before it signals.
_LAST_ANSWERS_SECONDS = 1.0


async def serve_stdio(server: Server[Any]) -> None:
    """Serve until the client leaves or a signal comes, and then cancel the open calls."""
    wire = _Wire()
    to_server, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, from_server = anyio.create_memory_object_stream[SessionMessage]()
    async with asyncio.TaskGroup() as group:
        group.create_task(wire.read(to_server))
        group.create_task(wire.write(from_server))
        with incoming, outgoing:
            await server.run(incoming, outgoing, server.create_initialization_options())


class _Wire:
    """The carrier of messages between this process's pipes and the SDK's streams."""

    def __init__(self) -> None:
        self._chunks: asyncio.Queue[bytes] = asyncio.Queue()
        self._send = open_stdio(self._chunks.put_nowait, self.leave, "SIGINT")
        self._unanswered: set[object] = set()
        self._settled = asyncio.Event()
        self._has_left = False

    def leave(self) -> None:
        self._has_left = True
        self._settled.set()
        self._chunks.put_nowait(b"")

    async def read(self, to_server: MemoryObjectSendStream[SessionMessage | Exception]) -> None:
        with to_server:
            async for message in messages_in(self._chunks, exact=False):
                if self._has_left:
                    return
                if taken := self._take(message):
                    await to_server.send(taken)
            if self._unanswered and not self._has_left:
                self._settled.clear()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._settled.wait(), _LAST_ANSWERS_SECONDS)

    async def write(self, from_server: MemoryObjectReceiveStream[SessionMessage]) -> None:
        with from_server:
            async for each in from_server:
                message = each.message.model_dump(by_alias=True, exclude_unset=True)
                self._send(await messages.prepared(message))
                if "method" not in message:
                    self._settle(message.get("id"))

    def _take(self, message: Message | Malformed) -> SessionMessage | None:
        if isinstance(message, Malformed):
            self._send(message.reply)
            return None
        try:
            parsed = jsonrpc_message_adapter.validate_python(message, by_name=False)
        except ValueError:
            self._send(Malformed("is not JSON-RPC.", sent=message).reply)
            return None
        if messages.is_request(message):
            self._unanswered.add(message["id"])
        elif message.get("method") == messages.CANCELLED:
            self._settle(messages.params_of(message).get("requestId"))
        return SessionMessage(parsed)

    def _settle(self, id: object) -> None:
        if messages.is_id(id):
            self._unanswered.discard(id)
        if not self._unanswered:
            self._settled.set()
