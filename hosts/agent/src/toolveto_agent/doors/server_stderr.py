"""An MCP server's stderr. It may quote the model, so it must not reach a terminal as it is."""

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncIterator
from typing import TextIO

from toolveto_cli import output

_LONGEST_LINE = 4096
_DRAIN_SECONDS = 1.0


@contextlib.asynccontextmanager
async def relayed_stderr(name: str) -> AsyncIterator[TextIO]:
    """A file for the server to write to. Its lines go to our stderr, printable and labelled."""
    reading, writing = os.pipe()
    relay = threading.Thread(target=_relay, args=(reading, name), daemon=True)
    relay.start()
    try:
        with os.fdopen(writing, "w") as file:
            yield file
    finally:
        # Not for ever, since a process that the server left behind may hold the pipe open.
        await asyncio.to_thread(relay.join, _DRAIN_SECONDS)


def _relay(descriptor: int, name: str) -> None:
    with os.fdopen(descriptor, encoding="utf-8", errors="backslashreplace") as lines:
        while line := lines.readline(_LONGEST_LINE):
            output.say(f"[{name}] {line.rstrip()}")
