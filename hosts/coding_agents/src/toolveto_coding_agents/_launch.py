"""Starting and stopping the resident process.

Whoever holds the lock beside the socket owns the socket. A hook that gets the lock listens at once
and hands both to the new process, so other hooks queue up instead of starting more.
"""

import _socket
import contextlib
import os
import sys
import time

from toolveto_coding_agents._client import LENGTH_BYTES, connect, enter_socket_folder, state_folder

_RETRY_SECONDS = 0.01
_STOP_SECONDS = 10.0
#: How many hooks may wait at a socket.
BACKLOG = 1024


def start_and_connect(name: str, seconds: float) -> _socket.socket:
    """A connection to the resident process, which is started if need be.

    The working folder must be the socket's. Raises OSError.
    """
    deadline = time.monotonic() + seconds
    while True:
        lock = os.open(f"{name}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            if _is_taken_now(lock):
                _start(name, lock)
        finally:
            os.close(lock)
        try:
            return connect(name, seconds)
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(_RETRY_SECONDS)


def stop_resident() -> bool:
    """Have this environment's resident process leave once it is idle. False if there is none."""
    if not hasattr(_socket, "AF_UNIX") or not os.path.isdir(state_folder()):
        return False
    try:
        with contextlib.chdir("."):
            connection = connect(enter_socket_folder(), _STOP_SECONDS)
        with contextlib.closing(connection):
            connection.sendall(bytes(LENGTH_BYTES))
            return bool(connection.recv(1))
    except OSError:
        return False


def _is_taken_now(lock: int) -> bool:
    import fcntl

    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _start(name: str, lock: int) -> None:
    import subprocess

    with contextlib.suppress(FileNotFoundError):
        os.unlink(name)
    with contextlib.closing(_socket.socket(_socket.AF_UNIX)) as listener:
        listener.bind(name)
        os.chmod(name, 0o600)
        listener.listen(BACKLOG)
        inherited = listener.fileno(), lock
        # Either flag keeps the working folder off the import path.
        flag = "-I" if sys.flags.isolated else "-P"
        command = [sys.executable, flag, "-m", "toolveto_coding_agents._resident", name]
        with open(f"{name}.log", "wb") as log:
            subprocess.Popen(
                [*command, *map(str, inherited)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=inherited,
                start_new_session=True,
            )
