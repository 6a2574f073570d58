"""A private file that only grows, and that other processes may share or rotate."""

import os
import stat
import sys
import threading
import time
import weakref
from pathlib import Path

_OWNER_ONLY = 0o600
_WRITE_SECONDS = 0.05
# Without it, opening a pipe that nobody reads would hang the call instead of denying it.
_NO_WAIT = getattr(os, "O_NONBLOCK", 0)
_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | _NO_WAIT | getattr(os, "O_BINARY", 0)


class _Handle:
    """An open file. It is closed when dropped, since a guard need not be."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.descriptor = os.open(path, _FLAGS, _OWNER_ONLY)
        self.close = weakref.finalize(self, os.close, self.descriptor)
        self.close.atexit = False  # Other exit handlers may still make calls.
        self._status = os.fstat(self.descriptor)
        mode = self._status.st_mode
        if sys.platform != "win32":
            os.set_blocking(self.descriptor, True)
            if stat.S_ISREG(mode) and stat.S_IMODE(mode) != _OWNER_ONLY:
                os.fchmod(self.descriptor, _OWNER_ONLY)
        #: Whether the file ends in part of a line, after a crash or on a full disk.
        self.torn = stat.S_ISREG(mode) and self._status.st_size > 0 and _ends_mid_line(path)

    def is_at(self, path: str) -> bool:
        try:
            return os.path.samestat(self._status, os.stat(path))  # noqa: PTH116 (Path's is slower)
        except OSError:
            return False


def _ends_mid_line(path: Path) -> bool:
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - 1))
        if file.read(1) in (b"\n", b""):
            return False
        # A line that another writer is still adding is not torn.
        time.sleep(_WRITE_SECONDS)
        return file.seek(0, os.SEEK_END) == size


class LogFile:
    """Opened at the first line, and again whenever its path leads somewhere new."""

    def __init__(self, path: Path) -> None:
        self._path = str(path)
        self._lock = threading.Lock()
        self._handle: _Handle | None = None

    def append(self, line: bytes) -> None:
        """Add a whole line, or raise OSError."""
        with self._lock:
            try:
                self._write(line)
            except OSError as error:
                self._release()
                raise OSError(
                    f"cannot write the audit log {self._path} ({error.strerror or error}). "
                    "Make it writable, or change the rule's path."
                ) from error

    def close(self) -> None:
        with self._lock:
            self._release()

    def _write(self, line: bytes) -> None:
        if self._handle is None or not self._handle.is_at(self._path):
            self._release()
            self._handle = _Handle(Path(self._path))
        handle = self._handle
        if handle.torn:
            line = b"\n" + line
        # One write, which O_APPEND keeps whole beside those of other processes.
        if os.write(handle.descriptor, line) < len(line):
            raise OSError("only part of a record was written; the disk may be full")
        handle.torn = False

    def _release(self) -> None:
        handle, self._handle = self._handle, None
        if handle:
            handle.close()
