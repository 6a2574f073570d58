"""A client that has started the proxy, and talks to it over stdin and stdout."""

import asyncio

from toolveto_common import output
from toolveto_common.mcp import framing, messages
from toolveto_common.mcp.messages import Malformed
from toolveto_common.mcp.pipes import messages_in, open_stdio
from toolveto_common.mcp.server_options import new_session
from toolveto_mcp._peers import Caller, Connection, Exchange, Service
from toolveto_mcp._relay import Send

# A script may close stdin after its last request, and still read the answers.
_LAST_ANSWERS_SECONDS = 3.0


async def serve_stdio(proxy: Service) -> int:
    """Relay until either side leaves, and return the exit status: 1 if the server left."""
    loop = asyncio.get_running_loop()
    chunks: asyncio.Queue[bytes] = asyncio.Queue()
    left = loop.create_future()

    def leave() -> None:
        if not left.done():
            left.set_result(None)

    def arrive(chunk: bytes) -> None:
        chunks.put_nowait(chunk)
        if not chunk:
            loop.call_later(_LAST_ANSWERS_SECONDS, leave)

    send = open_stdio(arrive, leave)
    own = None if proxy.session else new_session()
    caller = Caller(proxy.session or str(own), proxy.user, proxy.context)
    async with proxy.connect(send, forget=own, owner=caller) as relay:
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


async def dispatch(
    chunks: asyncio.Queue[bytes], relay: Connection, caller: Caller, send: Send
) -> None:
    """Hand the relay each message in the chunks, which end with an empty one."""
    async for message in messages_in(chunks):
        try:
            if isinstance(message, Malformed):
                raise message
            if messages.is_request(message):
                relay.start(Exchange(message, caller, send))
            else:
                await asyncio.sleep(0)  # A cancellation must not overtake its request.
                await relay.accept(message)
        except Malformed as error:
            send(error.reply)
            if error.is_response and isinstance(error, framing.Oversized):
                # Without this, the server would wait for ever for the answer to its question.
                await relay.accept(messages.failure(error.id, error.code, str(error)))
    await relay.drain()
