"""Reading and writing the controlling terminal, or the console on Windows.

Every wait is a poll, so that it can be cancelled, belongs to no one event loop, and works on macOS
and Windows, whose loops cannot watch a terminal.
"""

import asyncio
import contextlib
import locale
import os
import sys
from collections.abc import Iterator

POLL_SECONDS = 0.02
SCREENFUL = 1000


class TerminalInUse(Exception):
    """Another process is showing a prompt on the terminal."""


if sys.platform == "win32":
    import msvcrt

    class Console:
        """The Windows console."""

        def __init__(self) -> None:
            self._output = open("CONOUT$", "w", encoding="utf-8")  # noqa: PTH123, SIM115

        def close(self) -> None:
            self._output.close()

        def discard_input(self) -> None:
            while msvcrt.kbhit():
                msvcrt.getwch()

        def write_now(self, text: str) -> None:
            print(text, end="", file=self._output, flush=True)

        async def write(self, text: str) -> None:
            for start in range(0, len(text), SCREENFUL):
                self.write_now(text[start : start + SCREENFUL])
                await asyncio.sleep(0)

        async def read_line(self) -> str:
            line = ""
            while True:
                while not msvcrt.kbhit():
                    await asyncio.sleep(POLL_SECONDS)
                key = msvcrt.getwch()
                if key in "\r\x03\x1a":  # Enter, Ctrl-C, Ctrl-Z
                    self.write_now("\n")
                    return line if key == "\r" else ""
                if key == "\b" and line:
                    line = line[:-1]
                    self.write_now("\b \b")
                elif key.isprintable():
                    line += key
                    self.write_now(key)

else:
    import fcntl
    import termios

    class Console:
        """The controlling terminal, in line mode for as long as it is open."""

        def __init__(self) -> None:
            self._encoding = locale.getencoding()
            with contextlib.ExitStack() as undo:
                self._fd = os.open("/dev/tty", os.O_RDWR | os.O_NONBLOCK | os.O_NOCTTY)
                undo.callback(os.close, self._fd)
                # A background job that touches the terminal is stopped, timeout and all.
                if os.tcgetpgrp(self._fd) != os.getpgrp():
                    raise OSError("this process is in the background")
                self._lock()
                undo.enter_context(self._line_mode())
                self.close = undo.pop_all().close

        def _lock(self) -> None:
            """Lock this terminal against other processes' prompts. Raises TerminalInUse.

            Every terminal shares /dev/tty, so each locks the byte at its session's number.
            """
            try:
                fcntl.lockf(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, os.getsid(0))
            except (BlockingIOError, PermissionError):
                raise TerminalInUse from None
            except OSError:
                pass  # POSIX lets a system refuse locks on a device.

        @contextlib.contextmanager
        def _line_mode(self) -> Iterator[None]:
            """Turn on echo and line input for a while. The host may have set raw mode."""
            before = termios.tcgetattr(self._fd)
            input_flags, output_flags, control_flags, local_flags, *rest = before
            during = [
                input_flags | termios.ICRNL,
                output_flags | termios.OPOST | termios.ONLCR,
                control_flags,
                local_flags | termios.ICANON | termios.ECHO,
                *rest,
            ]
            termios.tcsetattr(self._fd, termios.TCSANOW, during)
            try:
                yield
            finally:
                with contextlib.suppress(termios.error):  # The terminal has hung up.
                    termios.tcsetattr(self._fd, termios.TCSANOW, before)

        def discard_input(self) -> None:
            try:
                termios.tcflush(self._fd, termios.TCIFLUSH)
            except termios.error as error:
                raise OSError(*error.args) from error

        def write_now(self, text: str) -> None:
            os.write(self._fd, text.encode(self._encoding))

        async def write(self, text: str) -> None:
            rest = memoryview(text.encode(self._encoding, "backslashreplace"))
            while rest:
                try:
                    rest = rest[os.write(self._fd, rest) :]
                except BlockingIOError:
                    await asyncio.sleep(POLL_SECONDS)

        async def read_line(self) -> str:
            line = b""
            while not line.endswith(b"\n"):
                try:
                    more = os.read(self._fd, 4096)
                except BlockingIOError:
                    await asyncio.sleep(POLL_SECONDS)
                    continue
                if not more:
                    raise EOFError("its input ended")
                line += more
            return line.decode(self._encoding, "replace")
