"""The supervisor's end of its connection to the starter, which is process 1 in the sandbox."""

import errno
import json
import os
import select
import shutil
import signal
import socket
import struct
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import BinaryIO, Literal, Self

import attrs

from toolveto_sandbox import SandboxError
from toolveto_sandbox._process.syscall_filter import syscall_filter

_SOCKET, _SCRIPT = "starter.sock", "starter.py"
_MILLISECONDS_TO_END = 2000


@attrs.frozen
class Arrival:
    """A sandbox that waits for its command. Whoever accepted it closes its descriptors."""

    #: The starter, as the supervisor numbers processes.
    pid: int
    #: A descriptor of its mount namespace.
    namespace: int
    #: A socket that listens inside, for each port that was asked for.
    listeners: dict[int, socket.socket]


@attrs.frozen(kw_only=True)
class Placement:
    """How the command stands to the supervisor's process group and terminal."""

    #: Whether it gets a session or a process group of its own, or shares the supervisor's group.
    grouping: Literal["session", "group", "shared"] = "session"
    has_terminal: bool = False
    #: Whether its group becomes the terminal's foreground group.
    takes_terminal: bool = False
    #: Whether no shell is above the supervisor to resume it, so that Ctrl-Z is to do nothing.
    is_orphaned: bool = False
    #: The descriptor, inherited through bubblewrap, that becomes its standard error.
    stderr: int = 2


class Channel:
    """The connection to one sandbox's starter. The sandbox ends when it is closed.

    `folder` is a private folder, which the sandbox sees at `inside`. Any thread may call any
    method. The command inherits the signals that are ignored or blocked when this is made.
    """

    def __init__(self, folder: str, inside: str, *, in_foreground: bool) -> None:
        self._filter = syscall_filter()
        if in_foreground and not self._filter:
            raise SandboxError(
                f"the sandbox does not know the system calls of {os.uname().machine}, so it cannot "
                "keep a command from typing into your terminal. Use an x86 or ARM machine."
            )
        python = os.path.realpath(sys.executable)
        #: What bubblewrap is to run.
        self.command = [python, "-I", "-S", f"{inside}/{_SCRIPT}", f"{inside}/{_SOCKET}"]
        #: `foreground.run` replaces this before it spawns the sandbox.
        self.placement = Placement()
        # Python ignores these two by itself, whatever its caller did.
        inherited = signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}
        self._ignored = [it for it in inherited if signal.getsignal(it) is signal.SIG_IGN]
        self._blocked = list(signal.pthread_sigmask(signal.SIG_BLOCK, []))
        self._lock = threading.RLock()
        self._connection: socket.socket | None = None
        self._in_foreground = in_foreground
        self._reports: BinaryIO | None = None
        self._requests: socket.socket | None = None
        self._one_request = threading.Lock()
        self._is_closed = False
        self._is_decided = threading.Event()
        #: Messages for the running command, which wait until there is one.
        self._held: list[Mapping[str, object]] = []
        self._path = os.path.join(folder, _SOCKET)
        shutil.copyfile(
            os.path.join(os.path.dirname(__file__), _SCRIPT), os.path.join(folder, _SCRIPT)
        )
        self._listener = _listen_in(folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def accept(self, listen: Sequence[int]) -> Arrival | None:
        """Wait for the starter, and have it listen on these loopback ports, 0 for any.

        Returns None if the channel is closed first, or if the starter fails.
        """
        ports = sorted(set(listen), reverse=True)  # A free port must not be one that is named.
        try:
            connection, _ = self._listener.accept()
            with self._lock:
                if self._is_closed:
                    connection.close()
                    return None
                self._connection = connection
                self._stop_listening()
                self._send({"listen": ports})
            peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            _, descriptors = _receive(connection, 2 + len(ports))
        except OSError:
            descriptors = []
        if len(descriptors) != 2 + len(ports):
            for descriptor in descriptors:
                os.close(descriptor)
            self.close()
            return None
        namespace, requests, *listening = descriptors
        self._requests = socket.socket(fileno=requests)
        listeners = [socket.socket(fileno=descriptor) for descriptor in listening]
        pid = struct.unpack("3i", peer)[0]
        return Arrival(pid, namespace, dict(zip(ports, listeners, strict=True)))

    def release(
        self, argv: Sequence[str], cwd: str | os.PathLike[str], environ: Mapping[str, str]
    ) -> None:
        """Have the starter run the command, with exactly these variables."""
        self._decide(
            argv=[_spelt(word) for word in argv],
            cwd=_spelt(cwd),
            environ={_spelt(name): _spelt(value) for name, value in environ.items()},
            ignored=self._ignored,
            blocked=self._blocked,
            filter=(self._filter or b"").hex(),
        )

    def refuse(self, text: str) -> None:
        """Have the starter print a line on standard error, and exit with 125."""
        self._decide(refusal=_spelt(text.rstrip("\n") + "\n"))

    def new_socket(self, family: int) -> socket.socket:
        """An unconnected stream socket in the sandbox's network. It waits for `release`."""
        with self._one_request:
            if not self._requests:
                raise OSError(errno.ENOTCONN, "the sandbox has not started")
            self._requests.send(bytes([family]), socket.MSG_NOSIGNAL)
            answer, descriptors = _receive(self._requests, 1)
        if not descriptors:
            number = answer[0] if answer else errno.ECONNRESET
            raise OSError(number, os.strerror(number))
        return socket.socket(fileno=descriptors[0])

    def signal(self, number: int) -> None:
        """Send a signal to the command, and to its group if it has a session of its own."""
        self._tell({"signal": number})

    def resume(self, *, stops: int, takes_terminal: bool) -> None:
        """Continue the command after this many reported stops, and maybe give it the terminal."""
        self._tell({"stops": stops, "takes_terminal": takes_terminal})

    def reports(self) -> Iterator[dict[str, int]]:
        """What becomes of a foreground command: `{"stopped": signal}` or `{"ended": status}`."""
        self._is_decided.wait()
        if self._reports:
            with self._reports, suppress(ConnectionError):
                yield from map(json.loads, self._reports)

    def close(self) -> None:
        """End the sandbox, and wait until everything in it has been killed."""
        with self._lock:
            if self._is_closed:
                return
            self._is_closed = True
            self._is_decided.set()
            self._stop_listening()
            if connection := self._connection:
                connection.shutdown(socket.SHUT_WR)
                ended = select.poll()
                ended.register(connection, select.POLLRDHUP)
                ended.poll(_MILLISECONDS_TO_END)
                connection.shutdown(socket.SHUT_RD)
                connection.close()
            if self._requests:
                self._requests.shutdown(socket.SHUT_RDWR)
                with self._one_request:
                    self._requests.close()

    def _stop_listening(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # Closing alone does not wake `accept`.
            os.unlink(self._path)
        self._listener.close()

    def _decide(self, **order: object) -> None:
        with self._lock:
            if self._in_foreground and self._connection and not self._is_closed:
                # The socket stays open for this file, so `close` cannot cut off the last report.
                self._reports = self._connection.makefile("rb")
            for message in (order | attrs.asdict(self.placement), *self._held):
                self._send(message)
            self._is_decided.set()

    def _tell(self, message: Mapping[str, object]) -> None:
        with self._lock:
            if self._is_decided.is_set():
                self._send(message)
            else:
                self._held.append(message)

    def _send(self, message: Mapping[str, object]) -> None:
        if self._connection and not self._is_closed:
            with suppress(ConnectionError):  # The sandbox has ended, as its spawner will learn.
                self._connection.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)


def _listen_in(folder: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.settimeout(None)
    # A socket's path may have only 107 bytes, so the folder is named by a descriptor.
    descriptor = os.open(folder, os.O_PATH)
    try:
        listener.bind(f"/proc/self/fd/{descriptor}/{_SOCKET}")
    finally:
        os.close(descriptor)
    listener.listen(1)
    return listener


def _receive(connection: socket.socket, most: int) -> tuple[bytes, list[int]]:
    """A short message, and the descriptors that came with it."""
    # `socket.recv_fds` drops its flags, and a child of another thread must not inherit these.
    connection.settimeout(None)
    data, parts, _, _ = connection.recvmsg(64, socket.CMSG_SPACE(4 * most), socket.MSG_CMSG_CLOEXEC)
    return data, [descriptor for _, _, part in parts for descriptor in memoryview(part).cast("i")]


def _spelt(value: str | os.PathLike[str]) -> str:
    """A value's bytes as text for a message. The two sides need not share a locale."""
    return os.fsencode(value).decode("latin-1")
