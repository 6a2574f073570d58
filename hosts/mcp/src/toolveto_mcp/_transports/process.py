"""A child process that does not outlive the proxy, and neither do its own children."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import cast

from toolveto_common.errors import InputError
from toolveto_common.pending import MOST_BYTES

# These waits add up to less than the two seconds that clients give the proxy itself.
_LEAVING_SECONDS = 1.0
_TERMINATING_SECONDS = 0.5
_LAST_OUTPUT_SECONDS = 0.2
# A chunk is 256 KiB at most. With this many unread, the process has to wait.
_MOST_CHUNKS = 64
# The watchdog kills the server when its own input closes, which even SIGKILL of the proxy causes.
_WATCHDOG = 'read _; kill -s KILL -- "-$0"'


class Process(asyncio.SubprocessProtocol):
    """A server's process, with bounded buffers on its stdin and stdout."""

    def __init__(self) -> None:
        self._output: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._exited = asyncio.Event()
        self._transport: asyncio.SubprocessTransport | None = None
        self._watchdog: subprocess.Popen[bytes] | None = None

    async def start(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        try:
            await asyncio.get_running_loop().subprocess_exec(
                lambda: self, *command, stderr=None, env=environment, start_new_session=True
            )
        except OSError as error:
            raise InputError(f"cannot start {command[0]}: {error.strerror or error}.") from None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        with contextlib.suppress(FileNotFoundError):  # Windows, or an image with no shell.
            self._watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG, str(self._transport.get_pid())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._output.put_nowait(data)
        if self._output.qsize() >= _MOST_CHUNKS and not self._exited.is_set():
            self._stdout.pause_reading()

    async def read(self) -> bytes | None:
        """The next of what it writes to stdout, or None at the end."""
        if self._output.empty():
            self._stdout.resume_reading()
        return await self._output.get()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._end_output()

    def process_exited(self) -> None:
        self._exited.set()
        self._stdout.resume_reading()
        self._end_output()  # A child of its own may still hold the pipe.

    def _end_output(self) -> None:
        asyncio.get_running_loop().call_later(_LAST_OUTPUT_SECONDS, self._output.put_nowait, None)

    @property
    def status(self) -> int | None:
        return self._transport.get_returncode() if self._transport else None

    def write(self, data: bytes) -> None:
        if (stdin := self._stdin) and not stdin.is_closing():
            stdin.write(data)

    @property
    def is_backed_up(self) -> bool:
        """Whether so much waits for it to read that no more should be written."""
        return (stdin := self._stdin) is not None and stdin.get_write_buffer_size() > MOST_BYTES

    @property
    def _stdout(self) -> asyncio.ReadTransport:
        assert self._transport is not None
        return cast(asyncio.ReadTransport, self._transport.get_pipe_transport(1))

    @property
    def _stdin(self) -> asyncio.WriteTransport | None:
        pipe = self._transport.get_pipe_transport(0) if self._transport else None
        return cast(asyncio.WriteTransport | None, pipe)

    async def stop(self) -> None:
        """Close its input, then ask it to end, then kill all that is left."""
        if self._transport is None:
            return
        pid = self._transport.get_pid()
        try:
            if stdin := self._stdin:
                stdin.close()
            if not await self._exits_within(_LEAVING_SECONDS):
                _end_tree(pid, force=False)
                await self._exits_within(_TERMINATING_SECONDS)
        finally:
            _end_tree(pid, force=True)
            if self._watchdog:
                self._watchdog.kill()
                self._watchdog.communicate()
            await self._exits_within(_TERMINATING_SECONDS)
            self._transport.close()

    async def _exits_within(self, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._exited.wait(), seconds)
        return self._exited.is_set()


def _end_tree(pid: int, *, force: bool) -> None:
    with contextlib.suppress(OSError):
        if sys.platform != "win32":
            os.killpg(pid, signal.SIGKILL if force else signal.SIGTERM)
        elif not force:  # Windows can find a tree only while its root lives.
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)
