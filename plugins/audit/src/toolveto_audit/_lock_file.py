"""The file beside a log by which its writers take turns, and which notes the log's head."""

import os
import random
import re
import sys
import time
import weakref
from pathlib import Path
from typing import NamedTuple

import filelock

from toolveto_audit._chain import START, Head
from toolveto_audit._sources import lock_path

OWNER_ONLY = 0o600
_LONGEST_PAUSE_SECONDS = 0.002

# Notes have one width, so that each replaces the last in place, even on a full disk.
_NOTE_LENGTH = 160
_TRIAL_BYTES = 8192
_NOTE_PATTERN = re.compile(rb"(\d{1,18}) ([0-9a-f]{64}) (\d+) (\d+)\n")


if sys.platform == "win32":

    def _read_at(descriptor: int, length: int, offset: int) -> bytes:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, length)

    def _write_at(descriptor: int, data: bytes, offset: int) -> int:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.write(descriptor, data)

else:
    _read_at, _write_at = os.pread, os.pwrite


class Note(NamedTuple):
    """The last record written, the file that took it, and that file's size afterwards."""

    head: Head
    inode: int
    size: int


class OpenFile:
    """A private file. It is closed when dropped, since a guard need not be."""

    def __init__(self, path: Path, flags: int) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        flags |= os.O_CREAT | getattr(os, "O_BINARY", 0)
        self.descriptor = os.open(path, flags, OWNER_ONLY)
        self.close = weakref.finalize(self, os.close, self.descriptor)
        self.close.atexit = False  # Other exit handlers may still make calls.
        self.status = os.fstat(self.descriptor)


class LockFile:
    """A log's lock, which the system frees if its holder dies, and the note of its head.

    filelock locks a descriptor that stays open. Its FileLock would reopen the file for each record.
    """

    def __init__(self, log: Path) -> None:
        self._path = lock_path(log)
        self._file = OpenFile(self._path, os.O_RDWR)
        self._descriptor = self._file.descriptor
        self.process = os.getpid()
        # This writer's last note, which need not be parsed if nobody has written since.
        self._written: bytes | None = None
        self._noted = START, 0, 0

    def acquire(self, since: float, patience: float) -> None:
        """Take the lock. `since` is when the caller began to wait, perhaps behind other threads."""
        # The lock is polled, since a blocking lock would hang every call behind a stopped process.
        while not filelock.lock_descriptor(self._descriptor, blocking=False):
            if time.monotonic() > since + patience:
                raise TimeoutError(
                    f"another process has held {self._path} for {patience:g} seconds"
                )
            time.sleep(random.uniform(0, _LONGEST_PAUSE_SECONDS))

    def release(self) -> None:
        filelock.unlock_descriptor(self._descriptor)

    def close(self) -> None:
        self._file.close()

    def try_room(self) -> None:
        """Raise OSError if the disk, or the user's share of it, is full."""
        size = os.fstat(self._descriptor).st_size
        try:
            end = size
            while end < size + _TRIAL_BYTES:
                end += _write_at(self._descriptor, b" " * _TRIAL_BYTES, end)
        finally:
            os.ftruncate(self._descriptor, size)

    def was_replaced(self) -> bool:
        """Whether the path now leads to another file, which other writers are locking."""
        try:
            return not os.path.samestat(self._file.status, self._path.stat())
        except FileNotFoundError:
            return True

    def head_if_at(self, inode: int, size: int) -> Head | None:
        """The noted head, if the log is as its last writer left it."""
        if _read_at(self._descriptor, _NOTE_LENGTH, 0) == self._written:
            head, noted_inode, noted_size = self._noted
        elif note := self.read():
            head, noted_inode, noted_size = note
        else:
            return None
        return head if noted_inode == inode and noted_size == size else None

    def read(self) -> Note | None:
        match = _NOTE_PATTERN.match(_read_at(self._descriptor, _NOTE_LENGTH, 0))
        return match and Note(Head(int(match[1]), match[2]), int(match[3]), int(match[4]))

    def write(self, head: Head, inode: int, size: int) -> None:
        self._noted = head, inode, size
        self._written = (b"%d %b %d %d\n" % (head.seq, head.hash, inode, size)).ljust(_NOTE_LENGTH)
        _write_at(self._descriptor, self._written, 0)
