"""Approver `terminal`: asks the person at the controlling terminal, or the console on Windows.

Standard input and output are never used, because they may carry a protocol. Every wait is a poll,
so that it can be cancelled, belongs to no one event loop, and works on macOS and Windows, whose
loops cannot watch a terminal.
"""

import asyncio
import contextlib
import locale
import os
import re
import sys
import threading
import time
from collections.abc import AsyncIterator, Iterator

import attrs

import toolveto
from toolveto import Allow, Decision, Deny
from toolveto_approvals.identity import account_name

POLL_SECONDS = 0.02
SCREENFUL = 1000

# Someone may be typing "y" as a prompt is withdrawn. That must not answer the next one.
_PAUSE_AFTER_WITHDRAWAL_SECONDS = 1.0

_QUESTION = 'Allow this call? [y/N, or "n" and a comment for the model] '
_WITHDRAWN = "\nThe request timed out or was cancelled. The call will not run.\n"
_REFUSAL = re.compile(r"no?(?:[\s,.:;!-]+(.*))?", re.IGNORECASE)
# Python calls these printable, but they draw nothing: fillers and variation selectors.
_BLANKS = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U000e0100-\U000e01ef]"
)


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


@toolveto.catalog.approvers.register("terminal")
@attrs.frozen
class TerminalApprover:
    """The approver that shows the asking rules and the whole call. Only "y" or "yes" approves."""

    async def __call__(self, decision: Decision) -> Allow | Deny:
        try:
            async with _prompts.take(), _free_console() as terminal:
                typed = await _ask(terminal, _describe(decision))
        except (OSError, EOFError) as error:
            return Deny(
                f"There is no terminal to ask on ({error}). "
                "Run in the foreground of one, or use another approver.",
                how="failed",
            )
        if typed.lower() in ("y", "yes"):
            return Allow(by=account_name())
        # Any other text may have been meant for another window, so the model does not get it.
        refusal = _REFUSAL.fullmatch(typed)
        return Deny((refusal and refusal[1]) or "", by=account_name())


class _PromptQueue:
    """The queue that lets one prompt show at a time, across a process's threads and loops."""

    def __init__(self) -> None:
        self.start_afresh()

    def start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._next_at = 0.0

    @contextlib.asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        while not self._lock.acquire(blocking=False):
            await asyncio.sleep(POLL_SECONDS)
        try:
            await asyncio.sleep(max(0, self._next_at - time.monotonic()))
            try:
                yield
            except asyncio.CancelledError:
                self._next_at = time.monotonic() + _PAUSE_AFTER_WITHDRAWAL_SECONDS
                raise
        finally:
            self._lock.release()


_prompts = _PromptQueue()
if hasattr(os, "register_at_fork"):  # The thread whose turn it is stays in the parent.
    os.register_at_fork(after_in_child=_prompts.start_afresh)


@contextlib.asynccontextmanager
async def _free_console() -> AsyncIterator[Console]:
    """The terminal, once no other process has a prompt on it."""
    pause = 0.0
    while True:
        try:
            console = Console()
            break
        except TerminalInUse:
            pause = _PAUSE_AFTER_WITHDRAWAL_SECONDS  # That prompt may end by being withdrawn.
            await asyncio.sleep(POLL_SECONDS)
    with contextlib.closing(console):
        await asyncio.sleep(pause)
        yield console


async def _ask(terminal: Console, description: str) -> str:
    text = description + _QUESTION
    try:
        # A long call takes a while to scroll by. What is typed meanwhile is no answer either.
        await terminal.write(text[:-SCREENFUL])
        terminal.discard_input()
        await terminal.write(text[-SCREENFUL:])
        return (await terminal.read_line()).strip()
    except asyncio.CancelledError:
        with contextlib.suppress(OSError):
            terminal.discard_input()
            terminal.write_now(_WITHDRAWN)
        raise


def _describe(decision: Decision) -> str:
    call = decision.call
    lines = ["", "toolveto: a call needs your approval"]
    # Many rules may ask about one piece that cannot be read. That is said once.
    for heading, *texts in dict.fromkeys(map(_grounds, decision.asks)):
        lines.append(heading)
        lines += (f"  | {line}" for text in texts if text for line in text.split("\n"))
    for name in ("session", "user", "agent", "cwd", "tool"):
        if value := getattr(call, name):
            lines.append(f"{name.capitalize()}: {value}")
    lines.append("Arguments:" if call.args else "Arguments: none")
    for name, value in toolveto.thaw(call.args).items():
        if not isinstance(value, str):
            lines.append(f"  {name} = {value!r}")
        elif "\n" in value:
            # The margin keeps a line of the call from passing for a line of the prompt.
            lines += [f"  {name} =", *(f"    | {line}" for line in value.split("\n"))]
        else:
            lines.append(f'  {name} = "{value}"')
    return "".join(f"{_visible(line)}\n" for line in lines)


def _grounds(ask: toolveto.Opinion) -> tuple[str, ...]:
    """A heading that says who asks, and then why, and about which piece."""
    rule = f"rule {ask.rule}" if ask.rule else "the policy's default"
    heading = f"Asked by {rule} ({ask.source})" if ask.source else f"Asked by {rule}"
    piece = "" if ask.piece in ask.reason else ask.piece
    return "Asked to be safe" if ask.unreadable else heading, ask.reason, ask.detail, piece


def _visible(text: str) -> str:
    """Text with every character that would steer the terminal, or hide in it, spelt out."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else _spelt(char) for char in text)
    return _BLANKS.sub(lambda blank: _spelt(blank[0]), text)


def _spelt(char: str) -> str:
    return f"<U+{ord(char):04X}>"
