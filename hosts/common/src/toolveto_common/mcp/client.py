"""A connection to an MCP server, through the official SDK, that any task may use or close.

The SDK's client must be entered and left by one task, so each connection has a task of its own.
The SDK is slow to import, so import this module only when a connection is needed.
"""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any, TextIO

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import ValidationError

from toolveto_common.mcp import messages
from toolveto_common.mcp.messages import Message
from toolveto_common.mcp.tools import list_tools

Transport = contextlib.AbstractAsyncContextManager[Any]

# A call's own timeout is for the caller to keep.
_HTTP_TIMEOUT = httpx2.Timeout(30.0, read=None)


class Unreachable(Exception):
    """Raised if a connection could not be made, or has ended. The text says why."""


def stdio(
    command: Sequence[str], env: Mapping[str, str], cwd: str | None, stderr: TextIO
) -> Transport:
    program, *args = command
    server = StdioServerParameters(command=program, args=args, env=dict(env), cwd=cwd)
    return stdio_client(server, stderr)


@contextlib.asynccontextmanager
async def http(url: str, headers: Mapping[str, str]) -> AsyncIterator[Any]:
    async with (
        httpx2.AsyncClient(headers=headers, timeout=_HTTP_TIMEOUT) as client,
        streamable_http_client(url, http_client=client, keep_open_on_network_error=True) as streams,
    ):
        yield streams


class Connection:
    """One connection. It begins to connect at once, and is never opened again after it ends."""

    def __init__(self, transport: Transport, start_seconds: float) -> None:
        self._start_seconds = start_seconds
        self._client: Client | None = None
        self._why_ended: str | None = None
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + start_seconds)
        #: Done when nothing of the connection is left.
        self.owner = asyncio.create_task(self._hold(transport))

    @property
    def has_ended(self) -> bool:
        return self._why_ended is not None

    def end(self, why: str) -> None:
        self._why_ended = self._why_ended or why
        self._scope.cancel()
        self._settled.set()

    async def definitions(self) -> list[Message]:
        """The server's tools. Raises Unreachable."""

        async def fetch(params: Message) -> Message:
            page = await self._request(lambda client: client.list_tools(**params))
            if "error" in page and page["error"]["code"] != messages.METHOD_NOT_FOUND:
                raise Unreachable(f"it refused to list its tools: {page['error']['message']}")
            return page

        await self._settled.wait()
        try:
            async with asyncio.timeout(self._start_seconds):
                return await list_tools(fetch) or []
        except (TimeoutError, ValueError):
            raise Unreachable("it gave no usable list of tools") from None

    async def call(self, tool: str, arguments: Message) -> Message:
        """The response, with its `result` or its `error`. Raises Unreachable."""
        return await self._request(lambda client: client.call_tool(tool, arguments))

    async def _request(self, send: Callable[[Client], Awaitable[types.Result]]) -> Message:
        await self._settled.wait()
        if self._client is None or self.has_ended:
            raise Unreachable(self._why_ended)
        try:
            result = await send(self._client)
        except (ConnectionClosedError, SessionNotFoundError) as error:
            self.end(_cause_of(error))
            raise Unreachable(self._why_ended) from None
        except MCPError as error:
            return {"error": error.error.model_dump(mode="json", exclude_none=True)}
        return {"result": result.model_dump(mode="json", by_alias=True, exclude_unset=True)}

    async def _hold(self, transport: Transport) -> None:
        # Results are not held to their schema: the tool has run, and a model can read any shape.
        try:
            with self._scope:
                async with Client(transport, cache=None, validate_tool_results=False) as client:
                    self._scope.deadline = math.inf
                    self._client = client
                    self._settled.set()
                    await anyio.sleep_forever()
            self.end(f"it did not answer within {self._start_seconds:g} s")
        except Exception as error:
            self.end(_cause_of(error))
        finally:
            self.end("its event loop was stopped")


async def definitions_at(transport: Transport, seconds: float) -> list[Message]:
    """A server's tools, over a connection that is made only to list them. Raises Unreachable."""
    connection = Connection(transport, seconds)
    try:
        return await connection.definitions()
    finally:
        connection.end("its tools have been listed")
        await connection.owner


def _cause_of(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError):
        # Only the type, since the text of a network error may hold a URL's secret.
        network = error.__cause__
        return f"the network failed ({type(network).__name__})" if network else "it has stopped"
    if isinstance(error, SessionNotFoundError):
        return "it has forgotten the session"
    if isinstance(error, OSError) and error.filename:
        return f"it cannot be started ({error.filename}: {error.strerror})"
    if isinstance(error, MCPError):
        return f"it refused the connection ({error.message})"
    if isinstance(error, ValidationError):
        return "its answer does not follow the protocol"
    return f"the connection failed ({type(error).__name__})"
