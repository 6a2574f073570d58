"""Running one command behind the filter, with its status, signals and terminal as they were."""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which is slow.
import os
import select
import time

from toolveto_coding_agents._filter.link import Link, write_all
from toolveto_coding_agents._filter.messages import END, JUDGE, REDACT, REFUSED, TYPED
from toolveto_coding_agents._filter.stream import Stream
from toolveto_coding_agents._filter.tickets import Ticket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import NoReturn

#: The status of a command that was not run, as a shell gives it.
NOT_RUN = 126
_READ_BYTES = 1 << 16
#: A command that has ended has left no more than this in a pipe.
_MOST_READS_AT_END = 32
_INTERRUPTS = b"\x03\x04\x1a"
_NOT_PLAIN = bytes(set(range(32)) - set(b"\r\n" + _INTERRUPTS) | {127})
_NO_EDITING = (
    b"toolveto cannot judge what a tab or a control key does in a shell. "
    b"Send plain lines, or run the program as a command of its own."
)


def run_command(argv: list[str], ticket: Ticket) -> "NoReturn":
    """Run the command, and end as it does."""
    environ, questions = ticket.displaced | dict(os.environ), ticket.questions
    if not questions:
        become(argv, environ)
    link = Link(ticket, argv[-1])
    if JUDGE in questions:
        outcome, reason = link.ask(JUDGE, b"", b"")
        if outcome == REFUSED:
            write_all(2, reason + b"\n")
            os._exit(NOT_RUN)
    relay = _Relay(link, argv, environ)
    if os.isatty(1) and (REDACT in questions or TYPED in questions):
        status = relay.run_in_terminal(TYPED in questions)
    else:
        status = relay.run((1, 2) if REDACT in questions else ())
    if END in questions:
        link.through_pipes(END, b"", b"%d" % os.waitstatus_to_exitcode(status))
    # A job that the command left in the background still has to be heard.
    if relay.outputs and not os.fork():
        relay.run_until_closed()
        os._exit(0)
    exit_as(status)


def start(argv: list[str], environ: dict[str, str], descriptors: dict[int, int]) -> int:
    """Start a program with some of its standard streams replaced, and return its process id."""
    return os.fork() or become(argv, environ, descriptors)


def become(
    argv: list[str], environ: dict[str, str], descriptors: dict[int, int] | None = None
) -> "NoReturn":
    """Replace this process with a program. If its input is a new terminal, it takes control."""
    try:
        for number, descriptor in (descriptors or {}).items():
            os.dup2(descriptor, number)
        if descriptors and 0 in descriptors and os.isatty(0):
            import fcntl
            import termios

            os.setsid()
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores these.
            _signal.signal(number, _signal.SIG_DFL)
        os.execvpe(argv[0], argv, environ)
    except OSError as error:
        write_all(2, os.fsencode(f"toolveto cannot run {argv[0]}: {error.strerror}\n"))
    finally:
        os._exit(NOT_RUN)


def pass_on(signals: "Iterable[int]", child: int) -> None:
    def send(number: int, _frame: object) -> None:
        try:
            os.kill(child, number)
        except ProcessLookupError:
            exit_as(number)

    for number in signals:
        _signal.signal(number, send)


def exit_as(status: int) -> "NoReturn":
    """End this process as a child with that wait status ended."""
    if os.WIFSIGNALED(status):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if (number := os.WTERMSIG(status)) != _signal.SIGKILL:
            _signal.signal(number, _signal.SIG_DFL)
        os.kill(os.getpid(), number)
    os._exit(os.WEXITSTATUS(status))


class _Relay:
    """The copying of a command's output to the agent, and of what is typed to its terminal."""

    def __init__(self, link: Link, argv: list[str], environ: dict[str, str]) -> None:
        self._link, self._argv, self._environ = link, argv, environ
        #: For each descriptor that the command's output comes from, where it goes.
        self.outputs: dict[int, tuple[Stream, int]] = {}
        self._terminal: int | None = None
        self._keyboard: _Keyboard | None = None
        self._typed = b""

    def run(self, filtered: tuple[int, ...]) -> int:
        """Run a command with pipes for these outputs, and return its wait status."""
        ends: dict[int, int] = {}
        for number in filtered:
            # Outputs that go to one place share a pipe, which keeps their order.
            if ends and os.path.sameopenfile(1, number):
                ends[number] = ends[1]
            else:
                source, ends[number] = os.pipe()
                self._listen(source, number)
        child = start(self._argv, self._environ, ends)
        for end in set(ends.values()):
            os.close(end)
        # These come to the whole process group, and a second one means "now" to many programs.
        for number in (_signal.SIGINT, _signal.SIGQUIT):
            _signal.signal(number, _signal.SIG_IGN)
        pass_on((_signal.SIGTERM, _signal.SIGHUP), child)
        return self._until_exit(child)

    def run_in_terminal(self, is_shell: bool) -> int:
        """Run a command in a terminal of its own, and return its wait status."""
        import termios
        import tty

        terminal, inner = os.openpty()
        termios.tcsetattr(inner, termios.TCSANOW, termios.tcgetattr(1))
        termios.tcsetwinsize(inner, termios.tcgetwinsize(1))
        tty.setraw(1, termios.TCSANOW)
        child = start(self._argv, self._environ, dict.fromkeys((0, 1, 2), inner))
        os.close(inner)
        self._terminal, self._keyboard = terminal, _Keyboard(self._link, is_shell)
        self._listen(terminal, 1)
        pass_on((_signal.SIGTERM, _signal.SIGHUP, _signal.SIGINT, _signal.SIGQUIT), child)
        status = self._until_exit(child)
        self.outputs.clear()  # A terminal closes with its command.
        return status

    def run_until_closed(self) -> None:
        _signal.set_wakeup_fd(-1)
        for number in (_signal.SIGTERM, _signal.SIGHUP):
            _signal.signal(number, _signal.SIG_IGN)
        while self.outputs:
            self._step([])

    def _listen(self, source: int, target: int) -> None:
        os.set_blocking(source, False)
        self.outputs[source] = Stream(self._link.ask), target

    def _until_exit(self, child: int) -> int:
        woken, waker = os.pipe()
        os.set_blocking(waker, False)
        _signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        _signal.signal(_signal.SIGCHLD, lambda *_: None)
        while not (ended := os.waitpid(child, os.WNOHANG))[0]:
            if woken in self._step([woken]):
                os.read(woken, _READ_BYTES)
        for source in list(self.outputs):
            for _ in range(_MOST_READS_AT_END):
                if not self._read(source):
                    break
            if source in self.outputs:
                self._show(source, self.outputs[source][0].finish())
        return ended[1]

    def _step(self, others: list[int]) -> list[int]:
        """Wait for something to do, and do it. Returns the descriptors that could be read."""
        dues = [stream.due for stream, _ in self.outputs.values() if stream.due is not None]
        seconds = max(min(dues) - time.monotonic(), 0) if dues else None
        is_open = self._keyboard and self._terminal in self.outputs
        keyboard = [0] if is_open and not self._typed else []
        terminal = [self._terminal] if is_open and self._typed and self._terminal else []
        readable, writable, _ = select.select(
            [*self.outputs, *keyboard, *others], terminal, [], seconds
        )
        if writable:
            self._typed = self._typed[os.write(writable[0], self._typed) :]
        if self._keyboard and 0 in readable:
            if keys := _read_or_end(0):
                self._typed = self._keyboard.admitted(keys)
            else:
                self._keyboard = None
        for source, (stream, _) in list(self.outputs.items()):
            if source in readable:
                self._read(source)
            if stream.due is not None and stream.due <= (now := time.monotonic()):
                self._show(source, stream.release(now))
        return readable

    def _read(self, source: int) -> bool:
        """Take in what a command has written, and return whether there may be more at once."""
        stream, data = self.outputs[source][0], _read_or_end(source)
        if data:
            stream.add(data, time.monotonic())
        elif data is not None:
            self._show(source, stream.finish())
            self.outputs.pop(source, None)
        return bool(data)

    def _show(self, source: int, data: bytes) -> None:
        try:
            write_all(self.outputs[source][1], data)
        except OSError:  # The agent has stopped listening, and the command is to find that out.
            del self.outputs[source]
            os.close(source)


def _read_or_end(descriptor: int) -> bytes | None:
    """What can be read now: None if nothing, and empty at the end."""
    try:
        return os.read(descriptor, _READ_BYTES)
    except BlockingIOError:
        return None
    except OSError:  # A terminal reports its end as an error.
        return b""


class _Keyboard:
    """The judge of what is typed into a shell, each line of which is a command."""

    def __init__(self, link: Link, is_shell: bool) -> None:
        self._link = link
        self._is_shell = is_shell
        #: The start of a command that the shell has been sent, and has not run.
        self._unfinished = b""
        #: The commands that it has been sent, any of which may have changed its folder.
        self._earlier = b""

    def admitted(self, keys: bytes) -> bytes:
        """The keys if they may be sent. Otherwise none, and the agent is told why."""
        if not self._is_shell:
            return keys
        if any(map(keys.__contains__, _NOT_PLAIN)):
            return self._refuse(_NO_EDITING)
        # Ctrl-C drops a line, but what came before it may have run.
        parts = (self._unfinished + keys).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        for part in parts.translate(None, _INTERRUPTS[1:]).split(_INTERRUPTS[:1]):
            lines, _, rest = part.rpartition(b"\n")
            if lines.strip():
                outcome, reason = self._link.ask(TYPED, self._earlier, lines)
                if outcome == REFUSED:
                    return self._refuse(reason)
                self._earlier += b"" if lines.endswith(b"\\") else lines + b"\0"
        self._unfinished = part if lines.endswith(b"\\") else rest
        return keys

    def _refuse(self, reason: bytes) -> bytes:
        write_all(1, b"\r\n" + reason.replace(b"\n", b"\r\n") + b"\r\n")
        # Ctrl-C makes the shell drop the start of the refused command.
        keys, self._unfinished = _INTERRUPTS[:1] if self._unfinished else b"", b""
        return keys
