"""A log in a private file, which processes share, mend after a crash, and rotate."""

import contextlib
import errno
import functools
import os
import stat
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from toolveto_audit._chain import FIRST, START, Head, Link, Sealer, read_link, torn_field
from toolveto_audit._lock_file import OWNER_ONLY, LockFile, Note, OpenFile
from toolveto_audit._sources import (
    FileSource,
    read_lines_backwards,
    rotated_files,
    rotated_path,
    rotation_folder,
)

PATIENCE_SECONDS = 5.0
_PRUNERS_PATIENCE_SECONDS = 0.2

_WINDOWS = sys.platform == "win32"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_UNKNOWN_SIZE = 10**19


class _PrunedLink(OSError):
    """A pruned log's path is a symbolic link."""


class FileLog:
    """A log in a file, opened at the first record and again whenever its path leads elsewhere."""

    def __init__(
        self,
        path: Path,
        sealer: Sealer,
        *,
        fsync: bool,
        max_bytes: int | None,
        is_pruned: bool = False,
        patience: float | None = None,
    ) -> None:
        self.path = path
        self.name = str(path)
        self._sealer = sealer
        self._fsync = fsync
        self.max_bytes = max_bytes
        self._is_pruned = is_pruned
        #: How many times this writer has rotated the file.
        self.rotations = 0
        self._patience = patience
        self._turn = threading.Lock()
        self._lock: LockFile | None = None
        self._file: OpenFile | None = None
        _logs.add(self)

    def append(self, fields: bytes) -> None:
        """Add a whole record, or raise OSError."""
        self._with_lock(functools.partial(self._try_append, fields))

    def rotate_if(self, is_due: Callable[[], bool]) -> None:
        """Move the file aside, if that is still due once the lock is held."""

        def rotate(lock: LockFile) -> bool:
            file, size = self._current_file()
            # After a crash there is no such head, until the next record has mended the file.
            if (head := lock.head_if_at(file.status.st_ino, size)) and is_due():
                self._rotate(head)
            return True

        self._with_lock(rotate)

    def check_ready(self) -> None:
        """Raise OSError if a record could not be written now."""
        self._with_lock(self._try_room)

    def sync(self) -> None:
        """Make what has been written survive a power cut. No writer waits for this."""
        with contextlib.suppress(FileNotFoundError), self.path.open("r+b") as file:
            os.fsync(file.fileno())
        _sync_folder(self.path.parent)

    @contextlib.contextmanager
    def sole_pruner(self) -> Iterator[bool]:
        """Take the lock on the rotated files, and say whether it came in time."""
        lock = LockFile(rotation_folder(self.path) / ".pruning")
        try:
            lock.acquire(time.monotonic(), _PRUNERS_PATIENCE_SECONDS)
        except TimeoutError:
            lock.close()
            yield False
            return
        try:
            yield True
        finally:
            lock.release()
            lock.close()

    def close(self) -> None:
        with self._turn:
            self._close_files()

    def restart_in_child(self) -> None:
        """Drop the files after a fork, or the child would share its parent's lock."""
        self._turn = threading.Lock()
        self._close_files()

    def _with_lock(self, work: Callable[[LockFile], bool]) -> None:
        """Do some work, which returns False if the files have changed and must be opened again."""
        since = time.monotonic()
        with self._turn:
            try:
                while not self._try_with_lock(work, since):
                    self._close_files()
            except OSError as error:
                self._close_files()
                raise OSError(
                    f"cannot write the audit log {self.path} ({error.strerror or error}). "
                    f"{_fix(error)}"
                ) from error

    def _try_with_lock(self, work: Callable[[LockFile], bool], since: float) -> bool:
        if self._lock is None:
            self._refuse_special_file()
            self._lock = LockFile(self.path)
        lock = self._lock
        if lock.process != os.getpid():  # A fork from C, such as uWSGI's, runs no hooks.
            return False
        lock.acquire(since, self._patience or PATIENCE_SECONDS)
        try:
            return work(lock)
        finally:
            if _WINDOWS:  # On Windows, nobody can rename a file that is open.
                self._close_log()
            lock.release()

    def _try_append(self, fields: bytes, lock: LockFile) -> bool:
        file, size = self._current_file()
        inode, lead, is_first = file.status.st_ino, b"", False
        head = lock.head_if_at(inode, size)
        if head is None:
            if lock.was_replaced():
                return False
            head, lead, marks = self._recover(lock.read())
            fields, is_first = marks + fields, marks.startswith(FIRST)
            # However many writers die, the note is then at most one record behind.
            lock.write(head, inode, _UNKNOWN_SIZE)
        line, new_head = self._sealer.seal(head, fields)
        line = b"%b%b\n" % (lead, line)
        is_full = self.max_bytes and size + len(line) > self.max_bytes
        if is_full and not is_first:
            if self._rotate(head):
                return False
            file, _ = self._current_file()
        # After a short write, the next one raises the real cause.
        rest = line
        while rest := rest[os.write(file.descriptor, rest) :]:
            pass
        if self._fsync:
            os.fsync(file.descriptor)
            if is_first:
                _sync_folder(self.path.parent)
        lock.write(new_head, inode, size + len(line))
        return True

    def _try_room(self, lock: LockFile) -> bool:
        """Open the file afresh, and see whether its disk has room."""
        self._close_log()
        _, size = self._current_file()
        lock.try_room()
        if self.max_bytes and size:
            folder = rotation_folder(self.path)
            if not all(
                os.access(each, os.W_OK) for each in (folder, folder.parent) if each.exists()
            ):
                raise PermissionError(f"it cannot be rotated into {folder}")
        return True

    def _current_file(self) -> tuple[OpenFile, int]:
        """The file that the path leads to now, and its size."""
        if file := self._file:
            try:
                status = os.stat(self.name)  # noqa: PTH116 (Path's is slower)
                if status.st_ino == file.status.st_ino and status.st_dev == file.status.st_dev:
                    return file, status.st_size
            except FileNotFoundError:
                pass
            self._close_log()
        self._refuse_special_file()
        file = self._file = OpenFile(self.path, os.O_RDWR | os.O_APPEND)
        if sys.platform != "win32" and stat.S_IMODE(file.status.st_mode) != OWNER_ONLY:
            os.fchmod(file.descriptor, OWNER_ONLY)
        return file, file.status.st_size

    def _refuse_special_file(self) -> None:
        if self._is_pruned and self.path.is_symlink():
            raise _PrunedLink(f"it is a link to {os.path.realpath(self.path)}")
        with contextlib.suppress(FileNotFoundError):
            if not stat.S_ISREG(self.path.stat().st_mode):
                raise OSError('it is not a regular file; for a stream, use to = "stdout"')

    def _recover(self, note: Note | None) -> tuple[Head, bytes, bytes]:
        """The head after a crash or a rotation, what ends the last line, and marks to record."""
        assert self._file is not None
        with open(self._file.descriptor, "rb", closefd=False) as file:
            last, fragments = _find_last_record(file)
            file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
            lead = b"" if file.read(1) in (b"", b"\n") else b"\n"
        marks = (b"" if last else FIRST) + (torn_field(fragments) if fragments else b"")
        if note is None:
            last = last or self._last_kept_record()
            return last.head if last else START, lead, marks
        last = last or self._unnoted_record(note)
        # A note that is ahead means that records were cut. Going on from it keeps that visible.
        return last.head if last and last.head.seq > note.head.seq else note.head, lead, marks

    def _last_kept_record(self) -> Link | None:
        """The last rotated record of a log that deletes its oldest files.

        If such a log's numbers began again, its newest files would be taken for the oldest.
        """
        if not (self._is_pruned and (rotated := rotated_files(self.path))):
            return None
        lines = FileSource(rotated[-1], may_be_gone=True).newest_lines()
        return next(filter(None, map(read_link, lines)), None)

    def _unnoted_record(self, note: Note) -> Link | None:
        """The record that a writer added to a since renamed file just before it died."""
        with contextlib.suppress(OSError), os.scandir(self.path.resolve().parent) as entries:
            for entry in entries:
                if entry.inode() == note.inode and entry.is_file():
                    with Path(entry).open("rb") as file:
                        last, _ = _find_last_record(file)
                    return last if last and last.before == note.head else None
        return None

    def _rotate(self, head: Head) -> bool:
        """Move the full file aside, or return False if that must wait for a later record."""
        target = rotated_path(self.path, head.seq)
        if target.exists():
            raise OSError(f"it is full, and {target} is in the way of rotating it")
        self._close_log()
        target.parent.mkdir(mode=0o700, exist_ok=True)
        try:
            self.path.rename(target)
        except PermissionError:
            if _WINDOWS:  # Somebody is reading it.
                return False
            raise
        self.rotations += 1
        if self._fsync:
            _sync_folder(target.parent)
        return True

    def _close_log(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def _close_files(self) -> None:
        self._close_log()
        lock, self._lock = self._lock, None
        if lock:
            lock.close()


def _find_last_record(file: BinaryIO) -> tuple[Link | None, list[bytes]]:
    """A file's last whole record, and the lines after it."""
    fragments: list[bytes] = []
    for line in read_lines_backwards(file):
        if link := read_link(line):
            return link, fragments[::-1]
        fragments.append(line)
    return None, fragments[::-1]


def _sync_folder(path: Path) -> None:
    """Sync a folder, or a power cut could lose a new name and the synced file with it."""
    if not _WINDOWS:
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _fix(error: OSError) -> str:
    if error.errno in _NO_ROOM:
        return "Free some disk space, or raise the limit."
    if isinstance(error, _PrunedLink):
        return "Pruning would delete only the link. Use that path, or link the folder instead."
    if isinstance(error, TimeoutError):
        return "Resume or end that process."
    return "Make it writable, or change the rule's path."


def _restart_all() -> None:
    for log in _logs:
        log.restart_in_child()


_logs: weakref.WeakSet[FileLog] = weakref.WeakSet()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_restart_all)
