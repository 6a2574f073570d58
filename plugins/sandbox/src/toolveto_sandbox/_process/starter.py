"""Process 1 of a sandbox. It runs the command when the supervisor says so, and ends with it.

It is run as a script, with the standard library alone. Its argument is the supervisor's socket,
over which each side sends lines of JSON. `channel.py` is the other end.
"""

import ctypes
import errno
import json
import os
import select
import signal
import socket
import struct
import sys
import time
from collections.abc import Callable
from contextlib import suppress

TYPE_CHECKING = False  # Importing `typing` would delay every start.
if TYPE_CHECKING:
    from typing import Any, NoReturn

_NOT_STARTED, _NOT_EXECUTABLE, _NOT_FOUND = 125, 126, 127
_PR_SET_DUMPABLE, _PR_SET_NAME, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 4, 15, 22, 38
_SECCOMP_MODE_FILTER = 2
_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF = 444, 446
_LANDLOCK_ASK_VERSION, _LANDLOCK_VERSION_WITH_SCOPES = 1, 6
_SCOPE_ABSTRACT_SOCKETS, _SCOPE_SIGNALS = 1, 2
#: Where `_status` has the addresses at which a process's arguments start and end.
_ARGUMENTS = slice(45, 47)
#: How long a pager or an editor has to restore the terminal once its parent has stopped.
_SECONDS_TO_STOP = 0.3

_libc = ctypes.CDLL(None, use_errno=True)


class Supervisor:
    """The connection to the supervisor. The sandbox ends when it does."""

    def __init__(self, path: str) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(path)
        self._unread = b""
        #: Where the supervisor asks for new sockets, and the end of that which it is given.
        self.requests, self.requester = socket.socketpair(type=socket.SOCK_SEQPACKET)

    @property
    def has_spoken(self) -> bool:
        """Whether a whole message has been read from the socket, and waits for `receive`."""
        return b"\n" in self._unread

    def receive(self) -> "dict[str, Any]":
        while not self.has_spoken:
            if not (data := self.socket.recv(1 << 16)):
                raise ConnectionResetError
            self._unread += data
        line, _, self._unread = self._unread.partition(b"\n")
        return dict(json.loads(line))

    def send(self, *descriptors: int, **message: object) -> None:
        socket.send_fds(self.socket, [json.dumps(message).encode() + b"\n"], descriptors)

    def answer_request(self) -> None:
        """Pass out a new socket of the family that one byte names, or send the error's number."""
        if not (family := self.requests.recv(1)):
            raise ConnectionResetError
        try:
            made = socket.socket(family[0])
        except OSError as error:
            self.requests.send(bytes([error.errno or errno.EIO]))
            return
        with made:
            socket.send_fds(self.requests, [b"\0"], [made.fileno()])


class Job:
    """The running command, and whatever it has started."""

    def __init__(self, pid: int, order: "dict[str, Any]") -> None:
        self.pid = pid
        self._grouping = order["grouping"]
        self._has_terminal = order["has_terminal"]
        self._was_told_to_stop = False
        self._stops = 0
        self._is_suspended = False
        #: The group to which the terminal is given.
        self._front = pid
        #: The processes that `resume` continues.
        self._paused: list[int] = []

    def pass_on(self, number: int) -> None:
        """Deliver a signal that the supervisor got, unless the command got it too.

        This process is in the supervisor's group and blocks signals, so one that went to the
        whole group, as the terminal's do, is pending here.
        """
        went_to_group = signal.sigtimedwait([number], 0) is not None
        if number in (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU):
            if self._is_suspended:
                return
            self._was_told_to_stop = self._grouping != "session"
        group = os.getpgid(self.pid)
        if not went_to_group and self._grouping != "session":
            os.kill(self.pid, number)
        elif group != os.getpgrp():
            os.killpg(group, number)

    def suspend(self) -> bool:
        """Stop everything, now that the command has stopped, if the supervisor is to stop too."""
        if not (self._has_terminal or self._was_told_to_stop):
            self._paused = [self.pid]
            return False
        self._was_told_to_stop = False
        self._stops += 1
        self._is_suspended = True
        group = os.getpgid(self.pid)
        deadline = time.monotonic() + _SECONDS_TO_STOP
        while True:
            before = _processes()
            states = {state for its, state in before.values() if its == group}
            if states <= {b"T", b"Z"} or time.monotonic() > deadline:
                break
            time.sleep(0.005)
        os.kill(-1, signal.SIGSTOP)
        # A job that a shell inside had suspended stays so.
        kept = {pid for pid, (its, state) in before.items() if state == b"T" and its != group}
        # Children go first, so that a shell does not find its job stopped.
        self._paused = sorted(_processes().keys() - kept.difference(self._paused), reverse=True)
        if self._has_terminal and self._grouping == "group":
            with suppress(OSError):
                self._front = os.tcgetpgrp(0) or group
        return True

    def resume(self, stops: int, takes_terminal: bool) -> None:
        """Continue what was stopped, unless the supervisor has yet to hear of the latest stop."""
        if stops != self._stops:
            return
        self._is_suspended = False
        if takes_terminal:
            with suppress(OSError):
                os.tcsetpgrp(0, self._front)
        while self._paused:
            with suppress(ProcessLookupError):
                os.kill(self._paused.pop(0), signal.SIGCONT)
        # SIGCONT cancels a Ctrl-Z that has only just come, so `pass_on` must deliver that anew.
        signal.sigtimedwait([signal.SIGTSTP], 0)


def _processes() -> dict[int, tuple[int, bytes]]:
    """For each other process in the sandbox, its group and the letter for its state."""
    found = {}
    for name in os.listdir("/proc"):
        if name.isdigit() and name != "1":
            with suppress(OSError, ValueError):
                state, _, group, *_ = _status(name)
                found[int(name)] = int(group), state
    return found


def _status(process: str) -> list[bytes]:
    """The fields of a process's `stat` that follow its name."""
    with open(f"/proc/{process}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()


def main(path: str) -> int:
    if os.getpid() != 1:  # Anywhere else, a signal to every process would reach the user's own.
        sys.exit("toolveto: the starter must be process 1 of a sandbox.")
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
    try:
        supervisor = Supervisor(path)
        status = _serve(supervisor)
    except (ConnectionError, FileNotFoundError):  # The supervisor has gone.
        status = -signal.SIGKILL
    # The kernel would do this too, but only after the supervisor has seen the socket close.
    with suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)
    return status if status >= 0 else 128 - status


def _serve(supervisor: Supervisor) -> int:
    _pass_out(supervisor, supervisor.receive()["listen"])
    # The command has the same user, and could otherwise trace this process or take its socket.
    _call(_libc.prctl, _PR_SET_DUMPABLE, 0)
    _rename(b"init")
    order = supervisor.receive()
    os.dup2(order["stderr"], 2)
    if "refusal" in order:
        os.write(2, _bytes(order["refusal"]))
        status = _NOT_STARTED
    else:
        status = _follow(_start(order), supervisor)
    supervisor.send(ended=status)
    return status


def _pass_out(supervisor: Supervisor, ports: list[int]) -> None:
    """Hand over the mount namespace, the way to ask for sockets, and a listener on each port."""
    descriptors = [os.open("/proc/self/ns/mnt", os.O_RDONLY), supervisor.requester.detach()]
    for port in ports:
        descriptors.append(socket.create_server(("127.0.0.1", port), backlog=1024).detach())
    supervisor.send(*descriptors)
    for descriptor in descriptors:
        os.close(descriptor)


def _rename(name: bytes) -> None:
    """Replace this process's name and arguments, so that `pkill -f toolveto` misses it.

    `Job.pass_on` would take such a signal for one that went to the whole group.
    """
    _call(_libc.prctl, _PR_SET_NAME, name)
    start, end = map(int, _status("self")[_ARGUMENTS])
    if end - start > len(name):
        ctypes.memmove(start, name.ljust(end - start, b"\0"), end - start)


def _start(order: "dict[str, Any]") -> Job:
    """Fork the command, and wait until it has its group."""
    signal.signal(signal.SIGCHLD, lambda *_: None)
    # The command was not there for these, so `pass_on` must deliver them.
    while signal.sigtimedwait(signal.valid_signals(), 0):
        pass
    prepared, closed_by_child = os.pipe()
    if not (pid := os.fork()):
        try:
            _prepare(order)
            os.closerange(3, 1 + max(map(int, os.listdir("/proc/self/fd"))))
            signal.pthread_sigmask(signal.SIG_SETMASK, order["blocked"])
            _execute(order)
        except Exception as error:
            _fail(_NOT_STARTED, b"the sandbox could not start the command", str(error))
    if order["is_orphaned"]:
        os.setsid()  # With its parent in another session, the command's group is orphaned too.
    os.close(closed_by_child)
    os.read(prepared, 1)
    os.close(prepared)
    return Job(pid, order)


def _follow(job: Job, supervisor: Supervisor) -> int:
    """Reap processes and obey the supervisor until the command ends. Returns its status."""
    connection, requests = supervisor.socket.fileno(), supervisor.requests.fileno()
    woken, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
        if pid == job.pid:
            if not os.WIFSTOPPED(status):
                return os.waitstatus_to_exitcode(status)
            if job.suspend():
                supervisor.send(stopped=os.WSTOPSIG(status))
        # Orphans that end without pause must not keep the supervisor from being heard.
        timeout = 0 if pid or supervisor.has_spoken else None
        ready = select.select([woken, connection, requests], [], [], timeout)[0]
        if woken in ready:
            os.read(woken, 4096)
        if requests in ready:
            supervisor.answer_request()
        if connection in ready or supervisor.has_spoken:
            message = supervisor.receive()
            if "signal" in message:
                job.pass_on(message["signal"])
            else:
                job.resume(**message)


def _prepare(order: "dict[str, Any]") -> None:
    """Give this process the command's group, restrictions, folder and signal dispositions."""
    if order["grouping"] == "session":
        os.setsid()
    elif order["grouping"] == "group":
        os.setpgid(0, 0)
        if order["takes_terminal"]:
            os.tcsetpgrp(0, os.getpid())
    _restrict(bytes.fromhex(order["filter"]))
    try:
        os.chdir(_bytes(order["cwd"]))
    except OSError as error:
        _fail(_NOT_STARTED, _bytes(order["cwd"]), f"{error.strerror} in the sandbox")
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_IGN if number in order["ignored"] else signal.SIG_DFL)


def _restrict(syscall_filter: bytes) -> None:
    _call(_libc.prctl, _PR_SET_NO_NEW_PRIVS, 1)
    if syscall_filter:
        steps = ctypes.create_string_buffer(syscall_filter)
        program = struct.pack("HP", len(syscall_filter) // 8, ctypes.addressof(steps))
        _call(_libc.prctl, _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program)
    try:
        version = _call(_libc.syscall, _LANDLOCK_CREATE_RULESET, 0, 0, _LANDLOCK_ASK_VERSION)
    except OSError:
        return
    if version >= _LANDLOCK_VERSION_WITH_SCOPES:
        # Any right to files would forbid mounting, which an agent's own sandbox has to do.
        scopes = struct.pack("QQQ", 0, 0, _SCOPE_ABSTRACT_SOCKETS | _SCOPE_SIGNALS)
        ruleset = _call(_libc.syscall, _LANDLOCK_CREATE_RULESET, scopes, len(scopes))
        _call(_libc.syscall, _LANDLOCK_RESTRICT_SELF, ruleset)


def _call(function: Callable[..., int], *arguments: int | bytes) -> int:
    """Call prctl or syscall. Both take whole words, and the unused ones must be zero."""
    padded = (*arguments, 0, 0, 0, 0)[:5]
    result = function(*(ctypes.c_ulong(it) if isinstance(it, int) else it for it in padded))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _execute(order: "dict[str, Any]") -> "NoReturn":
    """Become the command, which is looked for as a shell would look for it."""
    argv = [_bytes(word) for word in order["argv"]]
    environ = {_bytes(name): _bytes(value) for name, value in order["environ"].items()}
    name = argv[0]
    folders = [b""] if b"/" in name else environ.get(b"PATH", os.defpath.encode()).split(b":")
    failure = None
    for path in (os.path.join(folder, name) for folder in folders):
        try:
            os.execve(path, argv, environ)
        except OSError as error:
            if error.errno == errno.ENOEXEC:
                os.execve(b"/bin/sh", [b"sh", b"--", path, *argv[1:]], environ)
            if os.path.isfile(path) or (path == name and os.path.isdir(path)):
                failure = failure or (path, error.errno)
    if not failure:
        _fail(_NOT_FOUND, name, "command not found in the sandbox")
    path, number = failure
    if number == errno.ENOENT:
        _fail(_NOT_FOUND, path, "its interpreter was not found in the sandbox")
    _fail(_NOT_EXECUTABLE, path, os.strerror(errno.EISDIR if os.path.isdir(path) else number or 0))


def _fail(status: int, subject: bytes, cause: str) -> "NoReturn":
    try:
        os.write(2, b"toolveto: %s: %s\n" % (subject, cause.encode(errors="replace")))
    finally:
        os._exit(status)


def _bytes(text: str) -> bytes:
    """The bytes that a message spells as text. The two sides need not share a locale."""
    return text.encode("latin-1")


if __name__ == "__main__":
    os._exit(main(sys.argv[1]))
