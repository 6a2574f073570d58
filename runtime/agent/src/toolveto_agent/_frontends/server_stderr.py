"""Relaying an MCP server's stderr with masks, since it may quote the model or a secret."""

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncIterator
from typing import TextIO

from toolveto import Guard, ToolvetoError
from toolveto_common import output

_CHUNK_BYTES = 64 * 1024
_LONGEST_LINE = 1024 * 1024
_DRAIN_SECONDS = 1.0


@contextlib.asynccontextmanager
async def relayed_stderr(name: str, guard: Guard) -> AsyncIterator[TextIO]:
    """A file for the server to write to. Its lines go to our stderr, masked and labelled."""
    reading, writing = os.pipe()
    relay = threading.Thread(target=_relay, args=(reading, name, guard), daemon=True)
    relay.start()
    try:
        with os.fdopen(writing, "w") as file:
            yield file
    finally:
        # The wait is limited, since a process that the server left may hold the pipe open.
        await asyncio.to_thread(relay.join, _DRAIN_SECONDS)


def _relay(descriptor: int, name: str, guard: Guard) -> None:
    """Show a pipe's lines. Those that arrive together are masked together, as a key spans many."""
    unfinished = b""
    with os.fdopen(descriptor, "rb", buffering=0) as pipe:
        while chunk := pipe.read(_CHUNK_BYTES):
            lines, _, rest = chunk.rpartition(b"\n")
            if len(rest) < len(chunk):
                _show(unfinished + lines, name, guard)
                unfinished = b""
            if len(unfinished) <= _LONGEST_LINE:
                unfinished += rest
    if unfinished:
        _show(unfinished, name, guard)


def _show(data: bytes, name: str, guard: Guard) -> None:
    lines = data.decode(errors="backslashreplace").split("\n")
    # Part of an overlong line was dropped, so a secret in it may have been cut in two.
    if len(data.partition(b"\n")[0]) > _LONGEST_LINE:
        lines[0] = "(not shown, because the line is over 1 MiB)"
    try:
        text = str(guard.mask("\n".join(lines)))
    except ToolvetoError:
        text = "(not shown, because a mask failed)"
    for line in text.split("\n"):
        output.say(f"[{name}] {line.rstrip()}")
