"""The destination `syslog`: the local socket, or a server over UDP or TCP.

`logging.handlers.SysLogHandler` is not used, since it hides failures and lets long lines be cut.
"""

import contextlib
import json
import os
import re
import socket
import sys
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from urllib.parse import urlsplit

import attrs

from toolveto_audit._chain import SEAL_LENGTH

_LOCAL = "unix:///var/run/syslog" if sys.platform == "darwin" else "unix:///dev/log"
_PORT = 514
_PRIORITY = "<86>"  # The facility is authpriv, which only administrators read; the level is info.
_TIMEOUT_SECONDS = 3.0

# By default, rsyslog cuts a message at 8,096 bytes. Quoting can double the length of a part.
_LONGEST_LINE = 7600
_PART_LENGTH = 3700


@attrs.define(eq=False)
class Syslog:
    """A connection to a syslog daemon, made at first use and again after a failure."""

    name: str
    address: str = _LOCAL
    _socket: socket.socket | None = attrs.field(default=None, init=False)
    #: The process that made the socket, and the lock on it.
    _owner: tuple[int, threading.Lock] = attrs.field(
        init=False, factory=lambda: (os.getpid(), threading.Lock())
    )

    def __attrs_post_init__(self) -> None:
        if not re.fullmatch(r"[\w.-]{1,23}", self.name, re.ASCII):
            raise ValueError("a name for syslog has up to 23 letters, digits, dots and dashes.")
        try:
            url = urlsplit(self.address)
            is_local = url.scheme == "unix" and url.path and not url.netloc
            is_remote = url.scheme in ("udp", "tcp") and url.hostname and url.port != 0
        except ValueError:
            is_local = is_remote = False
        if not (is_local or is_remote):
            raise ValueError(
                "its address is not one for syslog. "
                "Write udp://HOST:PORT, tcp://HOST:PORT or unix:///PATH."
            )

    def send(self, line: str) -> None:
        with self._connection() as connection:
            ending = "\n" if connection.type == socket.SOCK_STREAM else ""
            for part in _parts(line):
                connection.sendall(f"{self._header()}{part}{ending}".encode())
            if code := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(code, os.strerror(code))

    def check_ready(self) -> None:
        with self._connection():
            pass

    def close(self) -> None:
        connection, self._socket = self._socket, None
        if connection:
            connection.close()

    @contextlib.contextmanager
    def _connection(self) -> Iterator[socket.socket]:
        if self._owner[0] != os.getpid():  # A child's lines would mix with its parent's.
            self._owner = os.getpid(), threading.Lock()
            self.close()
        with self._owner[1]:
            try:
                if self._socket and not self._is_alive(self._socket):
                    self.close()
                self._socket = self._socket or self._connect()
                yield self._socket
            except OSError as error:
                self.close()
                raise OSError(
                    f"cannot send the audit log to syslog at {self.address} "
                    f"({error.strerror or error}). Start it, or change the rule's address."
                ) from error

    def _is_alive(self, connection: socket.socket) -> bool:
        """Whether the daemon is still there. A write to a closed stream would succeed once."""
        if connection.type == socket.SOCK_STREAM:
            connection.setblocking(False)
            try:
                return bool(connection.recv(1024))
            except OSError as error:
                return isinstance(error, BlockingIOError)
            finally:
                connection.settimeout(_TIMEOUT_SECONDS)
        if self.address.startswith("unix:"):
            # Connecting again finds the socket of a daemon that has restarted.
            return connection.connect_ex(urlsplit(self.address).path) == 0
        return True

    def _connect(self) -> socket.socket:
        url = urlsplit(self.address)
        if url.scheme == "tcp":
            return socket.create_connection((url.hostname, url.port or _PORT), _TIMEOUT_SECONDS)
        if url.scheme == "udp":
            found = socket.getaddrinfo(url.hostname, url.port or _PORT, type=socket.SOCK_DGRAM)
            return _datagrams_to(found[0][0], found[0][4])
        if sys.platform == "win32":
            raise OSError("Windows has no local syslog")
        return _datagrams_to(socket.AF_UNIX, url.path)

    def _header(self) -> str:
        tag = f"toolveto-{self.name}"
        if self.address.startswith("unix:"):  # A local daemon adds the time and the host.
            return f"{_PRIORITY}{tag}[{os.getpid()}]: "
        now = datetime.now(UTC).isoformat()  # This is the form of RFC 5424.
        return f"{_PRIORITY}1 {now} {socket.gethostname()} {tag} {os.getpid()} - - "


def _datagrams_to(family: int, address: str | tuple[object, ...]) -> socket.socket:
    connection = socket.socket(family, socket.SOCK_DGRAM)
    try:
        connection.settimeout(_TIMEOUT_SECONDS)
        connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection


def _parts(line: str) -> Iterator[str]:
    """A line, or if it is too long, numbered pieces of it that are each a JSON object."""
    if len(line) <= _LONGEST_LINE:
        yield line
        return
    starts, record = range(0, len(line), _PART_LENGTH), line[-SEAL_LENGTH:].split('"')[3]
    for number, start in enumerate(starts, 1):
        text = line[start : start + _PART_LENGTH]
        part = {"part": number, "parts": len(starts), "record": record, "text": text}
        yield json.dumps(part, separators=(",", ":"))
