"""Reading a person's answer without holding up the event loop."""

import asyncio
import concurrent.futures
import os
import sys
import threading

from toolveto_common import output


def is_attended() -> bool:
    """Whether a person would see a question and could answer it."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    if sys.platform != "win32":
        try:  # A background job that reads the terminal is stopped.
            return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
        except OSError:
            return False
    return True


async def read_line(question: str) -> str | None:
    """None at the end of input. What was typed before the question is no answer to it."""
    _discard_input()
    output.write(question, sys.stderr)
    line: concurrent.futures.Future[bytes] = concurrent.futures.Future()
    line.set_running_or_notify_cancel()
    # A daemon, since a read cannot be cancelled and must not keep the process alive.
    threading.Thread(target=lambda: line.set_result(_read()), daemon=True).start()
    typed = b""
    try:
        typed = await asyncio.wrap_future(line)
    finally:
        if not typed:
            output.write("\n", sys.stderr)
    encoding = os.device_encoding(sys.stdin.fileno()) or "utf-8"
    return typed.decode(encoding, "replace") if typed else None


def _read() -> bytes:
    line = b""
    while not line.endswith(b"\n"):
        try:
            more = os.read(sys.stdin.fileno(), 4096)
        except OSError:  # The terminal has hung up.
            return b""
        if not more:
            return b""
        line += more
    return line


def _discard_input() -> None:
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        termios.tcflush(sys.stdin.fileno(), termios.TCIFLUSH)
