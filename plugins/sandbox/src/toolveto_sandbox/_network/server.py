"""The thread that accepts a sandbox's connections, and carries bytes for its forwarded ports."""

import asyncio
import contextlib
import logging
import socket
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from toolveto_sandbox._network.dialer import Dialer, Stream
from toolveto_sandbox._network.hosts import Destination
from toolveto_sandbox._network.judge import Refused

Handler = Callable[[Stream], Awaitable[None]]

CHUNK_BYTES = 256 * 1024
#: Each takes two of the supervisor's descriptors, of which it may have only 1,024. More wait.
_MOST_CONNECTIONS = 256
#: Enough that a few slow lookups hold nothing else up.
_WORKERS = 32
_RETRY_SECONDS = 0.1
_LOOPBACKS = ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))

_log = logging.getLogger("toolveto")


class Server:
    """Listening sockets, each with what serves it. It closes them when it has run."""

    def __init__(self) -> None:
        self._handlers: dict[socket.socket, Handler] = {}

    def add(self, listener: socket.socket, handler: Handler) -> None:
        listener.setblocking(False)
        self._handlers[listener] = handler

    def forward(self, listener: socket.socket, dialer: Dialer, destination: Destination) -> None:
        """Pass each connection that is made inside on to one place outside."""

        async def carry(client: Stream) -> None:
            with contextlib.suppress(Refused):  # Its protocol is not known, so it is only closed.
                await splice(client, (await dialer.dial(destination)).stream)

        self.add(listener, carry)

    def publish(self, port: int, new_socket: Callable[[int], socket.socket]) -> None:
        """Pass each connection to a port of the machine's loopback on to that port inside."""

        async def carry(client: Stream) -> None:
            for family, address in _LOOPBACKS:
                inside = await asyncio.to_thread(new_socket, family)
                with inside, contextlib.suppress(ConnectionRefusedError):
                    inside.setblocking(False)
                    await asyncio.get_running_loop().sock_connect(inside, (address, port))
                    await splice(client, Stream(*await asyncio.open_connection(sock=inside)))
                    return

        try:
            self.add(socket.create_server(("127.0.0.1", port)), carry)
        except OSError as error:  # A second sandbox in one project must still start.
            _log.warning("Port %d of the sandbox is not published: %s", port, error.strerror)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Serve on a thread of its own. Every connection is dropped at the end."""
        loop, stop = asyncio.new_event_loop(), asyncio.Event()
        loop.set_default_executor(ThreadPoolExecutor(_WORKERS, "toolveto-proxy"))
        serving = self._serve(stop)
        thread = threading.Thread(
            target=loop.run_until_complete, args=[serving], name="toolveto-proxy", daemon=True
        )
        thread.start()
        try:
            yield
        finally:
            loop.call_soon_threadsafe(stop.set)
            thread.join()
            loop.close()
            for listener in self._handlers:
                listener.close()

    async def _serve(self, stop: asyncio.Event) -> None:
        room = asyncio.Semaphore(_MOST_CONNECTIONS + len(self._handlers) - 1)
        tasks = {asyncio.create_task(_accept(*each, room)) for each in self._handlers.items()}
        await stop.wait()
        tasks |= {each for each in asyncio.all_tasks() if each is not asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _accept(listener: socket.socket, handler: Handler, room: asyncio.Semaphore) -> None:
    serving: set[asyncio.Task[None]] = set()
    while True:
        await room.acquire()
        try:
            connection, _ = await asyncio.get_running_loop().sock_accept(listener)
        except OSError:  # The process may be out of descriptors for a moment.
            room.release()
            await asyncio.sleep(_RETRY_SECONDS)
            continue
        serving.add(task := asyncio.create_task(_handle(connection, handler)))
        task.add_done_callback(serving.discard)
        task.add_done_callback(lambda _: room.release())


async def _handle(connection: socket.socket, handler: Handler) -> None:
    try:
        with contextlib.suppress(OSError):
            # asyncio does this only for a socket whose protocol number it was told.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            async with closing(Stream(*await asyncio.open_connection(sock=connection))) as client:
                await handler(client)
    except Exception:
        _log.exception("A connection of the sandbox was dropped.")


@contextlib.asynccontextmanager
async def closing(stream: Stream) -> AsyncIterator[Stream]:
    """Close a stream when all that was written has gone, or at once after a failure."""
    try:
        yield stream
        stream.writer.close()
        await stream.writer.wait_closed()
    finally:
        stream.writer.transport.abort()


async def splice(client: Stream, server: Stream) -> None:
    """Carry bytes both ways until both sides have finished or one fails. It closes `server`."""

    async def carry(source: Stream, sink: Stream) -> None:
        while data := await source.reader.read(CHUNK_BYTES):
            sink.writer.write(data)
            await sink.writer.drain()
        if sink.writer.can_write_eof():
            sink.writer.write_eof()
        else:
            sink.writer.close()

    async with closing(server):
        sending = asyncio.create_task(carry(client, server))
        receiving = asyncio.create_task(carry(server, client))
        try:
            await asyncio.gather(sending, receiving)
        finally:
            sending.cancel()
            receiving.cancel()
