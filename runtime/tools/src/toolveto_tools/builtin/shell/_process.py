"""Running a program so that it ends with its call, and keeping its output in bounded memory."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

from toolveto_tools.builtin._masks import MARGIN, Mask, as_whole_json, end_of, start_of

MAX_OUTPUT_BYTES = 256 * 1024

_NOTICE = "\n[truncated: the middle of {total:,} bytes is left out]\n"
_JSON_NOTICE = "\n[truncated: this is only the start of {total:,} bytes of JSON]"
_SHOWN = MAX_OUTPUT_BYTES // 2 - len(_NOTICE)
_KEPT = _SHOWN + MARGIN

# How long a child may hold the pipe once the shell has gone, as in `make > >(tee log)`.
_LINGER_SECONDS = 0.25
_REAP_SECONDS = 2


class Capture:
    """The start and the end of a command's output."""

    def __init__(self) -> None:
        self._head = bytearray()
        self._tail = bytearray()
        self.total = 0

    @property
    def truncated(self) -> bool:
        return self.total > MAX_OUTPUT_BYTES

    def add(self, chunk: bytes) -> None:
        self.total += len(chunk)
        self._head += chunk[: MAX_OUTPUT_BYTES - len(self._head)]
        self._tail += chunk
        del self._tail[:-_KEPT]

    def text(self, mask: Mask, *, masks_fields: bool = False) -> str:
        if not self.truncated:
            return _decode(self._head)
        head, tail = _decode(self._head), _decode(self._tail)
        start = start_of(head, len(_decode(self._head[:_SHOWN])) - 1, mask)
        if masks_fields and (whole := as_whole_json(start)) is not None:
            # No path leads to a value in the end of the output, so none of that can be shown.
            return mask(whole).removesuffix("\n") + _JSON_NOTICE.format(total=self.total)
        end = end_of(tail, len(_decode(self._tail[:MARGIN])), mask)
        return start.removesuffix("\n") + _NOTICE.format(total=self.total) + end


def _decode(output: bytearray) -> str:
    return output.decode("utf-8", "replace")


class _Watcher(asyncio.SubprocessProtocol):
    """A listener that tells a program's exit from the end of its output, unlike `Process.wait`."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self.exited = asyncio.Event()
        self.drained = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._capture.add(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self.drained.set()

    def process_exited(self) -> None:
        self.exited.set()


async def run_program(
    arguments: Sequence[str], cwd: Path, env: Mapping[str, str], timeout: float, capture: Capture
) -> int | None:
    """The exit code, as a shell would give it, or None if time ran out."""
    watcher = _Watcher(capture)
    starting = asyncio.ensure_future(
        asyncio.get_running_loop().subprocess_exec(
            lambda: watcher,
            *arguments,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            cwd=cwd,
            env=env,
            start_new_session=True,
        )
    )
    try:
        # Cancelled halfway, asyncio would kill the shell and leave its children.
        transport, _ = await asyncio.shield(starting)
    except asyncio.CancelledError:
        starting.add_done_callback(_abandon)
        await asyncio.wait([starting])
        raise
    try:
        try:
            if in_time := await _happens(watcher.exited, timeout):
                await _happens(watcher.drained, _LINGER_SECONDS)
        finally:
            _kill_all(transport.get_pid())
            await _happens(watcher.exited, _REAP_SECONDS)
        await _happens(watcher.drained, _LINGER_SECONDS)
    finally:
        transport.close()
    if not in_time:
        return None
    code = cast(int, transport.get_returncode())
    return code if code >= 0 else 128 - code


def _abandon(starting: asyncio.Future[tuple[asyncio.SubprocessTransport, _Watcher]]) -> None:
    if not starting.cancelled() and starting.exception() is None:
        transport, _ = starting.result()
        _kill_all(transport.get_pid())
        transport.close()


async def _happens(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


def _kill_all(leader: int) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(leader)], capture_output=True)
        return
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
    # `timeout` and `set -m` start groups of their own, but stay in the session.
    killed: set[int] = set()
    while strays := _session_members(leader) - killed:
        for stray in strays:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(stray, signal.SIGKILL)
        killed |= strays


def _session_members(leader: int) -> set[int]:
    members = set()
    if sys.platform == "linux":
        with suppress(OSError), os.scandir("/proc") as entries:
            for pid in (int(entry.name) for entry in entries if entry.name.isdigit()):
                with suppress(OSError):
                    if os.getsid(pid) == leader:
                        members.add(pid)
    return members
