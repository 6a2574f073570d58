"""A server's own stdin and stdout, whether they are pipes, files or a terminal."""

import asyncio
import contextlib
import os
import select
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable

from toolveto_common.mcp import framing, messages
from toolveto_common.mcp.messages import Malformed, Message
from toolveto_common.serving.limits import CALL_LIMIT
from toolveto_common.serving.workers import share_the_interpreter

_CHUNK_BYTES = 64 * 1024


class Pipes:
    """This process's stdin and stdout, kept for the protocol.

    `arrive` gets each chunk of input on the loop, and an empty one at the end. Whatever a plugin
    prints goes to stderr.
    """

    def __init__(self, arrive: Callable[[bytes], None]) -> None:
        self._arrive = arrive
        self._loop = asyncio.get_running_loop()
        sys.stdout.flush()
        self._stdout = os.dup(1)
        os.dup2(2, 1)
        try:
            self._loop.add_reader(0, self._take_input)
            self._is_polling = True
        except (NotImplementedError, OSError):  # Stdin cannot be polled on Windows, or as a file.
            self._is_polling = False
            threading.Thread(target=self._read_in_thread, daemon=True).start()

    def write(self, data: bytes) -> None:
        """Write to stdout, blocking while the client does not read. Raises OSError."""
        rest = memoryview(data)
        while rest:
            if not self._is_polling:
                rest = rest[os.write(self._stdout, rest) :]
            elif select.select([0], [self._stdout], [])[1]:
                rest = rest[os.write(self._stdout, rest[: select.PIPE_BUF]) :]
            else:  # The client may read nothing until it has finished writing.
                self._take_input()

    def _take_input(self) -> None:
        # `write` may have taken the input that the loop saw, and a read would then block.
        if not self._is_polling or not select.select([0], [], [], 0)[0]:
            return
        chunk = _read()
        if not chunk:
            self._is_polling = False
            self._loop.remove_reader(0)
        self._arrive(chunk)

    def _read_in_thread(self) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            while chunk := _read():
                self._loop.call_soon_threadsafe(self._arrive, chunk)
            self._loop.call_soon_threadsafe(self._arrive, b"")


def open_stdio(
    arrive: Callable[[bytes], None], leave: Callable[[], None], *signals: str
) -> Callable[[Message], None]:
    """The function that sends a client a message. A signal or a closed stdout calls `leave`."""
    pipes, loop = Pipes(arrive), asyncio.get_running_loop()
    share_the_interpreter()
    for name in ("SIGTERM", "SIGHUP", *signals):
        number = getattr(signal, name, None)
        # A signal that is ignored, as SIGHUP is under nohup, stays so.
        if number and (name in signals or signal.getsignal(number) != signal.SIG_IGN):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(leave))

    def send(message: Message) -> None:
        try:
            pipes.write(messages.encode(message) + b"\n")
        except OSError:
            leave()

    return send


async def messages_in(
    chunks: asyncio.Queue[bytes], *, exact: bool = True
) -> AsyncIterator[Message | Malformed]:
    """A client's messages, in order, from chunks that end with an empty one."""
    reader, chunk = framing.LineReader(CALL_LIMIT.sent), None
    while chunk != b"":
        chunk = await chunks.get()
        for frame in reader.cut(chunk or b"\n"):
            yield await framing.read(frame, CALL_LIMIT, exact=exact)


def _read() -> bytes:
    try:
        return os.read(0, _CHUNK_BYTES)
    except OSError:
        return b""
