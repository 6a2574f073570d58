"""Running a sandbox as the caller's own job, with the caller's terminal and signals.

Nothing relays the terminal. The command uses it directly, and the supervisor does for the command
what a shell does for a job.
"""

import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NoReturn

from toolveto_sandbox import SandboxError
from toolveto_sandbox._process.channel import Channel, Placement

_HEARD = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "WINCH")
_JOB_CONTROL = ("TSTP", "TTIN", "TTOU", "CONT")
# An event is one byte: one of these, a signal's number, or `_STOPPED` plus that of a stop signal.
_EXITED, _AWAKE, _STOPPED = 0, 127, 128


def run(
    argv: list[str], channel: Channel, before_resuming: Callable[[], object] = lambda: None
) -> int:
    """Spawn bubblewrap, and return the command's status, which is negative for a signal.

    This needs the main thread, and closes the channel. `before_resuming` is called when the
    supervisor has been suspended, before the command goes on.
    """
    heard = [getattr(signal, f"SIG{name}") for name in _HEARD + _JOB_CONTROL]
    with ExitStack() as stack:
        complaints = stack.enter_context(tempfile.TemporaryFile())
        events, post = stack.enter_context(_events(heard))
        stack.callback(channel.close)
        job = _Job(channel, post, before_resuming)
        process = _spawn(argv, channel, complaints.fileno(), heard)
        threads = [
            threading.Thread(target=job.read_reports, daemon=True),
            threading.Thread(target=job.wait_for, args=[process], daemon=True),
        ]
        for thread in threads:
            thread.start()
        try:
            for event in _until_exit(events):
                job.handle(event)
        finally:
            channel.close()
            for thread in threads:
                thread.join()
            job.finish()
        if job.status is not None:
            return job.status
        complaints.seek(0)
        if complaint := complaints.read().decode(errors="replace").strip():
            raise SandboxError(_explain(complaint))
        # Something killed the sandbox itself, or closed the channel.
        return -signal.SIGKILL


def exit_like(status: int) -> NoReturn:
    """End this process as the command ended. A shell leaves a loop only if a signal killed it."""
    if status < 0:
        import resource  # Windows has none.

        for stream in (sys.stdout, sys.stderr):
            with suppress(AttributeError, OSError, ValueError):
                stream.flush()
        # A core dump of the supervisor would hold the secrets that the command was not given.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)


class _Job:
    """The supervisor's half of job control, for one run of a command."""

    def __init__(
        self, channel: Channel, post: Callable[[int], object], before_resuming: Callable[[], object]
    ) -> None:
        self.status: int | None = None
        self._channel = channel
        self._post = post
        self._before_resuming = before_resuming
        #: The signals that came to the supervisor since it was last suspended.
        self._received: set[int] = set()
        self._stops = 0
        self._is_suspended = False
        self._awaits_sigcont = False

    def read_reports(self) -> None:
        for report in self._channel.reports():
            if "stopped" in report:
                self._post(_STOPPED + report["stopped"])
            else:
                self.status = report["ended"]

    def wait_for(self, process: subprocess.Popen[bytes]) -> None:
        process.wait()
        self._post(_EXITED)

    def handle(self, event: int) -> None:
        if event > _STOPPED:
            self._suspend(event - _STOPPED)
        elif event == _AWAKE:
            self._is_suspended = False
            self._before_resuming()
            self._resume()
            if signal.SIGTSTP in self._received:  # It came since, and resuming has undone it.
                self._channel.signal(signal.SIGTSTP)
        elif event == signal.SIGCONT:
            self._awaits_sigcont = False
            if not self._is_suspended:
                self._resume()
        elif signal.getsignal(event) is _note:
            self._received.add(event)
            self._channel.signal(event)

    def finish(self) -> None:
        """Take the terminal back, and pass on an interrupt that only the command's group got."""
        if not _take_terminal_back():
            return
        number = -(self.status or 0)
        is_interrupt = number in (signal.SIGINT, signal.SIGQUIT) and number not in self._received
        if is_interrupt and self._channel.placement.takes_terminal:
            signal.signal(number, signal.SIG_IGN)
            os.killpg(0, number)

    def _may_give_terminal(self) -> bool:
        return self._channel.placement.grouping == "group" and _front(0) == os.getpgrp()

    def _resume(self) -> None:
        self._channel.resume(stops=self._stops, takes_terminal=self._may_give_terminal())

    def _suspend(self, cause: int) -> None:
        """Stop as the command has. The starter has stopped everything else in the sandbox."""
        self._stops += 1
        wants_terminal = cause in (signal.SIGTTIN, signal.SIGTTOU)
        if wants_terminal and self._may_give_terminal():
            # A shell's `fg` does not tell a job that is running.
            self._resume()
            return
        if wants_terminal and self._awaits_sigcont:
            # The last stop was discarded: this group is orphaned, and will never get the terminal.
            self._channel.signal(signal.SIGHUP)
            time.sleep(0.1)
        # Unlike SIGSTOP, these are discarded where no shell is there to continue the job.
        number = cause if wants_terminal else signal.SIGTSTP
        # The user's shell may be waiting for a script that started the supervisor. One call stops
        # both, so that `fg` cannot come between.
        stops_group = self._channel.placement.has_terminal and number not in self._received
        self._received.clear()
        self._is_suspended = self._awaits_sigcont = True
        signal.signal(number, signal.SIG_DFL)
        os.kill(0 if stops_group else os.getpid(), number)
        signal.signal(number, _note)
        # Signals that came meanwhile, as from `kill %1`, are ahead of this in the queue.
        self._post(_AWAKE)


def _note(*_: object) -> None:
    """A handler with nothing to do, since Python has already written the signal's number."""


@contextmanager
def _events(heard: list[int]) -> Iterator[tuple[int, Callable[[int], object]]]:
    """A pipe that gets a byte for each signal, whichever thread it hits, and a way to add one."""
    with ExitStack() as stack:
        reader, writer = os.pipe()
        stack.callback(os.close, reader)
        stack.callback(os.close, writer)
        os.set_blocking(writer, False)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer))
        for number in heard:
            stack.callback(signal.signal, number, signal.signal(number, _note) or signal.SIG_DFL)
        mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, heard)
        stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        yield reader, lambda event: os.write(writer, bytes([event]))


def _until_exit(reader: int) -> Iterator[int]:
    """The events, with signals first: a stop may be reported before its signal is noted."""
    more = select.poll()
    more.register(reader, select.POLLIN)
    while True:
        batch = os.read(reader, 4096)
        # A handler runs as the read returns, and so writes after it.
        if more.poll(0):
            batch += os.read(reader, 4096)
        yield from (event for event in batch if _EXITED < event < _AWAKE)
        if _EXITED in batch:
            return
        yield from (event for event in batch if event >= _AWAKE)


def _spawn(
    argv: list[str], channel: Channel, complaints: int, heard: list[int]
) -> subprocess.Popen[bytes]:
    # Where the caller closed standard error, descriptor 2 may be any file of the supervisor's.
    stderr = os.dup(2) if sys.__stderr__ else os.open(os.devnull, os.O_WRONLY)
    channel.placement = _placement(stderr)
    # Bubblewrap inherits the mask, and so outlives every signal that is meant for the command.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, heard)
    try:
        return subprocess.Popen(argv, env={}, stderr=complaints, pass_fds=[stderr])
    except OSError as error:
        raise SandboxError(
            f"{argv[0]}: {error.strerror}. Install the bubblewrap package."
        ) from None
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.close(stderr)


def _placement(stderr: int) -> Placement:
    with _terminal() as terminal:
        if terminal is None:
            return Placement(grouping="group", stderr=stderr)
    # The rest of a pipeline needs the terminal too. And a group that was made outside this pid
    # namespace has the number 0, by which the terminal could not be given back to it.
    if _front(0) is None or _front(1) is None or not os.getpgrp():
        return Placement(grouping="shared", has_terminal=True, stderr=stderr)
    return Placement(
        grouping="group",
        has_terminal=True,
        takes_terminal=_front(0) == os.getpgrp(),
        is_orphaned=os.getpgrp() == os.getsid(0),
        stderr=stderr,
    )


@contextmanager
def _terminal() -> Iterator[int | None]:
    """The controlling terminal, if there is one."""
    with ExitStack() as stack:
        terminal = None
        with suppress(OSError):
            terminal = os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK)
            stack.callback(os.close, terminal)
        yield terminal


def _front(descriptor: int) -> int | None:
    """The foreground group, or None if the descriptor is not the controlling terminal."""
    try:
        return os.tcgetpgrp(descriptor)
    except OSError:
        return None


def _take_terminal_back() -> bool:
    """Take the terminal if its foreground group ended with the sandbox, and say whether it had."""
    with _terminal() as terminal, suppress(OSError):
        if terminal is None or not (front := os.tcgetpgrp(terminal)):
            return False
        try:
            os.killpg(front, 0)
        except ProcessLookupError:
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
            try:
                os.tcsetpgrp(terminal, os.getpgrp())
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            return True
    return False


def _explain(complaint: str) -> str:
    """The error for a sandbox that ended before its command did, from what it printed."""
    text = f"the sandbox failed: {complaint}"
    if any(word in complaint for word in ("namespace", "uid map", "RTM_NEW", "mount proc")):
        text += (
            "\nThis machine does not let bubblewrap make namespaces. On Ubuntu, load the AppArmor "
            "profile bwrap-userns-restrict. Elsewhere, set the sysctl user.max_user_namespaces "
            "above 0, and kernel.unprivileged_userns_clone to 1 if it exists. In Docker, pass "
            "--security-opt for seccomp=unconfined, apparmor=unconfined and systempaths=unconfined."
        )
    return text
