"""A client that has started the proxy, and talks to it over stdin and stdout."""

import asyncio
import signal

from toolveto_common import output
from toolveto_common.mcp import framing, messages
from toolveto_common.mcp.messages import Malformed, Message
from toolveto_common.mcp.pipes import Pipes
from toolveto_common.mcp.server_options import new_session
from toolveto_common.serving.limits import CALL_LIMIT
from toolveto_common.serving.workers import share_the_interpreter
from toolveto_mcp._peers import Caller, Exchange
from toolveto_mcp._relay import Proxy, Relay, Send

# A script may close stdin after its last request, and still read the answers.
_LAST_ANSWERS_SECONDS = 3.0


async def serve_stdio(proxy: Proxy) -> int:
    """Relay until either side leaves, and return the exit status: 1 if the server left."""
    loop = asyncio.get_running_loop()
    chunks: asyncio.Queue[bytes] = asyncio.Queue()
    left = loop.create_future()

    def leave(*_: object) -> None:
        if not left.done():
            left.set_result(None)

    def arrive(chunk: bytes) -> None:
        chunks.put_nowait(chunk)
        if not chunk:
            loop.call_later(_LAST_ANSWERS_SECONDS, leave)

    def send(message: Message) -> None:
        try:
            pipes.write(messages.encode(message) + b"\n")
        except OSError:
            leave()

    pipes = Pipes(arrive)
    share_the_interpreter()
    for name in ("SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(leave))
    own = None if proxy.session else new_session()
    caller = Caller(proxy.session or str(own), proxy.user)
    async with proxy.connect(send, forget=own) as relay:
        reading = asyncio.create_task(dispatch(chunks, relay, caller, send))
        try:
            await asyncio.wait([reading, left, relay.ended], return_when=asyncio.FIRST_COMPLETED)
        finally:
            reading.cancel()
        if relay.ended.done():
            output.complain(relay.ended.result())
            return 1
        if reading.done():
            reading.result()
        return 0


async def dispatch(chunks: asyncio.Queue[bytes], relay: Relay, caller: Caller, send: Send) -> None:
    """Hand the relay each message in the chunks, which end with an empty one."""
    reader = framing.LineReader(CALL_LIMIT.sent)
    has_ended = False
    while not has_ended:
        chunk = await chunks.get()
        has_ended = not chunk
        for frame in reader.cut(chunk or b"\n"):
            # Messages are read in turn, so that a cancellation cannot overtake its request.
            message = await framing.read(frame, CALL_LIMIT)
            try:
                if isinstance(message, Malformed):
                    raise message
                if messages.is_request(message):
                    relay.start(Exchange(message, caller, send))
                else:
                    await asyncio.sleep(0)  # Earlier requests start first.
                    await relay.accept(message)
            except Malformed as error:
                send(error.reply)
                if error.is_response and isinstance(error, framing.Oversized):
                    # Without this, the server would wait for ever for the answer to its question.
                    await relay.accept(messages.failure(error.id, error.code, str(error)))
    await relay.drain()
