"""Deleting a log's oldest records, after a checkpoint in its chain has said so.

The checkpoint comes first, so a kill at any point leaves a log that verifies. Only a record whose
seal is intact, and which the next kept record follows, can end a cut. Otherwise a forger could
have the key's holder sign one.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

import attrs

from toolveto_audit._chain import Checkpoint, Head, Limit, Sealer, read_link
from toolveto_audit._record import opening, timestamp
from toolveto_audit._sources import (
    FileSource,
    StoreLog,
    can_read_backwards,
    read_lines,
    read_lines_backwards,
    rotated_files,
    rotation_folder,
    trim,
    with_rotated,
)

if TYPE_CHECKING:
    from toolveto_audit._file_log import FileLog

#: A log is pruned by this share of `keep_bytes` at a time.
STEPS = 8

_HOUR = 3600
_DAY = 24 * _HOUR
_CHECK_EVERY_SECONDS = 60.0
#: How long a backlog may hold up a program that is ending. The next one goes on with it.
_GRACE_SECONDS = 2.0
_MOST_ROWS_IN_A_CUT = 5000
_SAMPLED_ROWS = 500
#: A store's noted size is measured again if it is this many times what a sample suggests.
_DOUBTFUL_RATIO = 4
#: In the index's folder: the number of the last pruned record that the index has forgotten.
_FORGOTTEN = "forgotten"
_TIME = re.compile(rb'"time":"([^"]+)"')

_private = functools.partial(os.open, mode=0o600)


class _Dated(NamedTuple):
    """A record whose seal is intact. Times are in one form, so they compare as text."""

    before: Head
    head: Head
    time: str


@attrs.frozen
class Retention:
    """How much of a log to keep, and what is needed to judge its records."""

    days: int | None
    size: int | None
    sealer: Sealer
    clock: Callable[[], float]

    def expiry(self, slack: float = 0) -> str:
        """The time before which records are too old, or some seconds before that."""
        return timestamp(max(0, self.clock() - self.days * _DAY - slack)) if self.days else ""

    def date(self, line: bytes) -> _Dated | None:
        link, found = read_link(line := trim(line)), _TIME.search(line)
        if not (link and found and self.sealer.is_intact(line)):
            return None
        return _Dated(link.before, link.head, found[1].decode())

    def date_first(self, lines: Iterable[bytes]) -> _Dated | None:
        return self.date(_first_record(lines))

    def any_is_fresh(self, lines: Iterable[bytes]) -> bool:
        expiry = self.expiry().encode()
        return any(
            (found := _TIME.search(line)) and found[1] >= expiry and self.date(line)
            for line in lines
        )

    def require_sequel(self, last: _Dated, line: bytes) -> None:
        """Raise unless the first line to be kept follows the last record to go."""
        kept = self.date(line)
        if not (kept and kept.before == last.head):
            raise ValueError(
                f"record {last.head.seq} is due to go, but the next one does not follow it. "
                "Run `toolveto audit verify` to find the damage."
            )

    def checkpoint(self, last: _Dated) -> bytes:
        why: Limit = "keep_days" if last.time < self.expiry() else "keep_bytes"
        return f"{opening(self.clock())},{Checkpoint(last.head, last.time, why).fields()}".encode()


def _first_record(lines: Iterable[bytes]) -> bytes:
    return next(filter(read_link, map(trim, lines)), b"")


class _Pruner(Protocol):
    """What deletes the oldest records from one kind of log."""

    def has_grown(self, size: int, /) -> bool:
        """Note a new record's size, and say whether the limits should be checked now."""

    def steps(self) -> Iterator[None]:
        """Prune what is due, yielding wherever the work may be left for another process."""

    def oldest(self) -> _Dated | None:
        """The first record that is left, if it is sound."""


class PrunedLog:
    """A log that is pruned on a thread of its own, so that no call waits for that."""

    def __init__(self, log: FileLog | StoreLog, retention: Retention, index: Path) -> None:
        self._log = log
        self._retention = retention
        self._index = index
        self._pruner: _Pruner = (
            _StorePruner(log, retention)
            if isinstance(log, StoreLog)
            else _FilePruner(log, retention)
        )
        self._checked_at: float | None = None
        self._is_closing = False
        self._reset()

    def append(self, fields: bytes) -> None:
        self._log.append(fields)
        now, last = self._retention.clock(), self._checked_at
        has_grown = self._pruner.has_grown(len(fields))
        if has_grown or last is None or abs(now - last) >= _CHECK_EVERY_SECONDS:
            self._checked_at = now
            self._wake()

    def check_ready(self) -> None:
        self._log.check_ready()

    def close(self) -> None:
        self._is_closing = True
        if (thread := self._thread) and self._process == os.getpid():
            thread.join(2 * _GRACE_SECONDS)
        self._log.close()

    def _reset(self) -> None:
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._is_wanted = False

    def _wake(self) -> None:
        if self._process != os.getpid():
            self._reset()
        with self._lock:
            self._is_wanted = True
            if self._thread is None:
                # It is no daemon, or a short program would always end before it had pruned.
                thread = threading.Thread(target=self._work, name="toolveto-prune", daemon=False)
                with contextlib.suppress(RuntimeError):  # Python is exiting.
                    thread.start()
                    self._thread = thread

    def _work(self) -> None:
        deadline = time.monotonic() + _GRACE_SECONDS

        def must_stop() -> bool:
            is_ending = self._is_closing or not threading.main_thread().is_alive()
            return is_ending and time.monotonic() > deadline

        while self._take_turn():
            try:
                for _ in self._pruner.steps():
                    if must_stop():
                        break
                self._prune_index(must_stop)
            except Exception as error:
                import logging

                logging.getLogger("toolveto").warning(
                    "The audit log %s was not pruned, and goes on growing: %s",
                    self._log.name,
                    error,
                )

    def _prune_index(self, must_stop: Callable[[], bool]) -> None:
        """Have the readers' index forget its copies too, though nobody may search for months.

        The log itself says how far, so any writer makes up for one that was killed or locked out.
        """
        oldest = self._pruner.oldest() if self._index.is_dir() else None
        if not (oldest and (through := oldest.before.seq)):
            return
        note = self._index / _FORGOTTEN
        with contextlib.suppress(FileNotFoundError):
            if note.read_bytes() == b"%d" % through:
                return
        from toolveto_audit._search.index import forget  # SQLite is slow to import.

        if forget(self._index, through, must_stop):
            note.unlink(missing_ok=True)  # A link in its place must not be followed.
            with contextlib.suppress(FileExistsError), open(note, "xb", opener=_private) as file:
                file.write(b"%d" % through)

    def _take_turn(self) -> bool:
        with self._lock:
            is_wanted, self._is_wanted = self._is_wanted, False
            if not is_wanted:
                self._thread = None
            return is_wanted


class _FilePruner:
    """What deletes rotated files. The log's own lock is held only to append and to rotate."""

    def __init__(self, log: FileLog, retention: Retention) -> None:
        self._log = log
        self._retention = retention
        self._rotations = 0

    def has_grown(self, _size: int) -> bool:
        seen, self._rotations = self._rotations, self._log.rotations
        return seen != self._rotations

    def steps(self) -> Iterator[None]:
        if self._retention.days and self._is_due_to_rotate():
            self._log.rotate_if(self._is_due_to_rotate)
        if not rotated_files(self._log.path):
            return
        with self._log.sole_pruner() as is_sole:
            while is_sole and self._cut():
                yield

    def oldest(self) -> _Dated | None:
        with with_rotated(self._log.path) as sources:
            return self._retention.date_first(line for each in sources for line in each.lines())

    def _is_due_to_rotate(self) -> bool:
        """Whether the live file's first record is a day old, or cannot tell its age."""
        line, now = _first_record(_lines_of(self._log.path)), self._retention.clock()
        if not (first := self._retention.date(line)):
            return bool(line)
        return not timestamp(max(0, now - _DAY)) <= first.time <= timestamp(now + _DAY)

    def _cut(self) -> bool:
        """Delete the files that are due, and the start of one that is far too long or old."""
        retention, most = self._retention, self._log.max_bytes or 0
        sizes = {file: file.stat().st_size for file in rotated_files(self._log.path)}
        # Room is left for the file that is being written.
        excess = sum(sizes.values()) + most - retention.size if retention.size else 0
        last = shortened = None
        doomed: list[Path] = []
        unsound: list[Path] = []
        for file, size in sizes.items():
            end = self._last_of(file)
            if end is None:  # It goes with a later file.
                unsound.append(file)
            elif excess >= size or (excess > 0 and size <= most) or self._has_expired(file, end):
                last, doomed, unsound = end, [*doomed, *unsound, file], []
            else:
                if found := self._place_to_cut(file, excess):
                    last, doomed, shortened = found[0], [*doomed, *unsound], (file, found[1])
                break
            excess -= size
        if last is None or not (kept := self._record_after(*shortened or (doomed[-1], None))):
            return False
        retention.require_sequel(last, kept)
        self._log.append(retention.checkpoint(last))
        self._log.sync()
        for file in doomed:
            file.unlink(missing_ok=True)
        if shortened:
            self._drop_start(*shortened)
        return True

    def _has_expired(self, file: Path, end: _Dated) -> bool:
        # The last record alone may have been written by a clock that was not set yet.
        retention = self._retention
        return end.time < retention.expiry() and not retention.any_is_fresh(_lines_of(file))

    def _record_after(self, file: Path, offset: int | None) -> bytes:
        """The first record past a place in a rotated file, or past its end. Blank if none is."""
        with file.open("rb") as opened, with_rotated(self._log.path) as (*rotated, live):
            opened.seek(offset or 0)
            later = [each.lines() for each in rotated if each.path > file]
            return _first_record(itertools.chain(opened if offset else (), *later, live.lines()))

    def _place_to_cut(self, file: Path, excess: int) -> tuple[_Dated, int] | None:
        """The last record to drop from a file that is far too long or old, and where it ends."""
        retention = self._retention
        first = retention.date_first(_lines_of(file))
        if excess <= 0 and not (first and first.time < retention.expiry(slack=_DAY)):
            return None
        found, offset, expiry = None, 0, retention.expiry()
        with file.open("rb") as opened:
            for line in opened if can_read_backwards(opened) else ():
                if record := retention.date(line):
                    if offset >= excess and record.time >= expiry:
                        break
                    found = record, offset + len(line)
                offset += len(line)
        return found

    def _drop_start(self, file: Path, offset: int) -> None:
        if offset >= file.stat().st_size:
            file.unlink()
            return
        copy = rotation_folder(self._log.path) / ".shortened"
        try:
            with file.open("rb") as old, open(copy, "wb", opener=_private) as new:
                old.seek(offset)
                shutil.copyfileobj(old, new)
                new.flush()
                os.fsync(new.fileno())
            copy.replace(file)
        finally:
            copy.unlink(missing_ok=True)

    def _last_of(self, file: Path) -> _Dated | None:
        with file.open("rb") as opened:
            if can_read_backwards(opened):
                line = next(filter(read_link, read_lines_backwards(opened)), b"")
            else:
                records = collections.deque(filter(read_link, read_lines(opened)), 1)
                line = records[0] if records else b""
        return self._retention.date(line)


def _lines_of(file: Path) -> Iterator[bytes]:
    return FileSource(file, may_be_gone=True).lines()


class _StorePruner:
    """What deletes rows, in short transactions that leave the head alone. Any number may run."""

    def __init__(self, log: StoreLog, retention: Retention) -> None:
        self._log = log
        self._retention = retention
        self._step = (retention.size or 0) // STEPS
        self._written = 0

    def has_grown(self, size: int) -> bool:
        self._written += size
        if not self._step or self._written < self._step // 2:
            return False
        self._written = 0
        return True

    def steps(self) -> Iterator[None]:
        log, retention = self._log, self._retention
        while retention.size and log.measure_more():
            yield
        if self._size_is_doubtful():
            log.forget_size()
            while log.measure_more():
                yield
        # A log is let go some way past where it is cut to, so that checkpoints are few.
        oldest = self.oldest()
        is_too_old = retention.days and not (oldest and oldest.time >= retention.expiry(_HOUR))
        if not (is_too_old or self._excess(log.extent().size) > self._step):
            return
        newest = log.head().seq
        while last := self._last_to_drop(newest):
            if log.head() != last.head:
                [kept] = log.read(range(last.head.seq + 1, last.head.seq + 2))
                if log.first_number() > last.head.seq:
                    return  # Another process is pruning.
                retention.require_sequel(last, kept)
            log.append(retention.checkpoint(last))
            while log.drop_some(last.head.seq):
                yield
            yield

    def oldest(self) -> _Dated | None:
        return self._retention.date(next(self._log.lines()))

    def _size_is_doubtful(self) -> bool:
        """Whether the noted size calls for a cut that a sample of the rows does not bear out."""
        first, measured, size = self._log.extent()
        if self._excess(size) <= self._step:
            return False
        rows = range(first, measured + 1)
        stride = len(rows) // _SAMPLED_ROWS + 1
        estimate = stride * sum(map(len, self._log.read(rows[::stride])))
        return size > estimate * (_DOUBTFUL_RATIO if stride > 1 else 1)

    def _excess(self, size: int) -> int:
        return size - (STEPS - 2) * self._step if self._step else 0

    def _last_to_drop(self, newest: int) -> _Dated | None:
        extent, expiry, last = self._log.extent(), self._retention.expiry(), None
        excess = self._excess(extent.size)
        for line in self._log.read(range(extent.first, newest + 1)):
            if not line and self._log.extent().first != extent.first:
                return None  # Another process is pruning.
            if record := self._retention.date(line):
                if excess <= 0 and record.time >= expiry:
                    break
                last = record
                if last.head.seq - extent.first >= _MOST_ROWS_IN_A_CUT:
                    break
            excess -= len(line)
        # An old record that was copied to a later row must not be cut again and again.
        return last if last and last.head.seq >= extent.first else None
