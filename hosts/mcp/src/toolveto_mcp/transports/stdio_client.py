"""A client that has started the proxy, and talks to it over stdin and stdout."""

import asyncio
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable

from toolveto_cli import output
from toolveto_mcp.ends import Caller, Exchange
from toolveto_mcp.protocol import messages
from toolveto_mcp.protocol.framing import LineReader
from toolveto_mcp.protocol.messages import Malformed, Message
from toolveto_mcp.relay import Relay, Send
from toolveto_mcp.transports.connections import Proxy, new_session

_CHUNK_BYTES = 64 * 1024


async def serve_stdio(proxy: Proxy) -> int:
    """Until either side leaves. The exit status is 1 if the server did."""
    loop = asyncio.get_running_loop()
    chunks: asyncio.Queue[bytes] = asyncio.Queue()
    left = loop.create_future()

    def leave(*_: object) -> None:
        if not left.done():
            left.set_result(None)

    def arrive(chunk: bytes) -> None:
        chunks.put_nowait(chunk) if chunk else leave()

    send = _claim_stdout(leave)
    signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(leave))
    own = None if proxy.session else new_session()
    caller = Caller(proxy.session or str(own), proxy.user)
    async with proxy.connect(send, forget=own) as relay:
        threading.Thread(target=_read_stdin, args=(loop, arrive), daemon=True).start()
        reading = asyncio.create_task(dispatch(chunks, relay, caller, send))
        try:
            await asyncio.wait([reading, left, relay.ended], return_when=asyncio.FIRST_COMPLETED)
        finally:
            reading.cancel()
        if left.done():
            return 0
        output.complain(relay.ended.result() if relay.ended.done() else repr(reading.exception()))
        return 1


def _claim_stdout(on_closed: Callable[[], None]) -> Send:
    """Keep stdout for messages. Whatever a plugin prints goes to stderr."""
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)

    def send(message: Message) -> None:
        # This blocks while the client does not read, which holds the server back in turn.
        rest = memoryview(messages.encode(message) + b"\n")
        try:
            while rest:
                rest = rest[os.write(stdout, rest) :]
        except OSError:
            on_closed()

    return send


def _read_stdin(loop: asyncio.AbstractEventLoop, arrive: Callable[[bytes], None]) -> None:
    """In a thread, which works on every system and goes on reading while a write blocks."""
    with contextlib.suppress(RuntimeError):  # The loop has closed.
        with contextlib.suppress(OSError):
            while chunk := os.read(0, _CHUNK_BYTES):
                loop.call_soon_threadsafe(arrive, chunk)
        loop.call_soon_threadsafe(arrive, b"")


async def dispatch(chunks: asyncio.Queue[bytes], relay: Relay, caller: Caller, send: Send) -> None:
    reader = LineReader(messages.MAX_CLIENT_BYTES)
    while True:
        for message in reader.feed(await chunks.get()):
            try:
                if isinstance(message, Malformed):
                    raise message
                if messages.is_request(message):
                    relay.start(Exchange(message, caller, send))
                else:
                    await asyncio.sleep(0)  # Lets the requests before it go first.
                    await relay.accept(message)
            except Malformed as error:
                send(error.reply)
