"""The answering end of the hook's socket. It believes nothing of what a client sends."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable

from toolveto_coding_agents._client import (
    LENGTH_BYTES,
    LONGEST_TIMEOUT_SECONDS,
    Reply,
    Request,
    pack,
    unpack,
    unpack_texts,
)
from toolveto_common.serving.workers import unless_left

MOST_REQUEST_BYTES = 256 << 20


async def read_body(reader: asyncio.StreamReader) -> bytes:
    """The bytes of one request. Raises EOFError, or ValueError if there are too many."""
    length = int.from_bytes(await reader.readexactly(LENGTH_BYTES))
    if length > MOST_REQUEST_BYTES:
        raise ValueError(f"the request is over {MOST_REQUEST_BYTES >> 20} MiB")
    return await reader.readexactly(length)


def request_in(body: bytes) -> Request:
    """The request that `_client.exchange` packed. Raises ValueError."""
    words, variables, stdin = unpack(body)
    deadline, folder, *argv = unpack_texts(words)
    parts = variables.decode(errors="surrogatepass").split("\0") if variables else []
    if not float(deadline) < time.monotonic() + LONGEST_TIMEOUT_SECONDS:
        raise ValueError("the request has no deadline")
    return argv, folder, dict(zip(parts[::2], parts[1::2], strict=True)), stdin, float(deadline)


async def packed_reply(answering: Awaitable[Reply], reader: asyncio.StreamReader) -> bytes:
    """The bytes of a reply. If the client leaves, the work is cancelled, and EOFError raised."""
    reply = await unless_left(answering, _until_closed(reader))
    if reply is None:
        raise EOFError
    return pack(*map(str, reply))


async def _until_closed(reader: asyncio.StreamReader) -> None:
    with contextlib.suppress(OSError):
        await reader.read(1)
