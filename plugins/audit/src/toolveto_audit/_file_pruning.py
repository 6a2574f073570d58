"""Deleting the oldest records of a log in files."""

from __future__ import annotations

import collections
import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from toolveto_audit._chain import read_link
from toolveto_audit._record import timestamp
from toolveto_audit._retention import DAY, Dated, Retention, first_record, open_private
from toolveto_audit._sources import (
    FileSource,
    can_read_backwards,
    read_lines,
    read_lines_backwards,
    rotated_files,
    rotation_folder,
    with_rotated,
)

if TYPE_CHECKING:
    from toolveto_audit._file_log import FileLog


class FilePruner:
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

    def oldest(self) -> Dated | None:
        with with_rotated(self._log.path) as sources:
            return self._retention.date_first(line for each in sources for line in each.lines())

    def _is_due_to_rotate(self) -> bool:
        """Whether the live file's first record is a day old, or cannot tell its age."""
        line, now = first_record(_lines_of(self._log.path)), self._retention.clock()
        if not (first := self._retention.date(line)):
            return bool(line)
        return not timestamp(max(0, now - DAY)) <= first.time <= timestamp(now + DAY)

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

    def _has_expired(self, file: Path, end: Dated) -> bool:
        # The last record alone may have been written by a clock that was not set yet.
        retention = self._retention
        return end.time < retention.expiry() and not retention.any_is_fresh(_lines_of(file))

    def _record_after(self, file: Path, offset: int | None) -> bytes:
        """The first record past a place in a rotated file, or past its end. Blank if none is."""
        with file.open("rb") as opened, with_rotated(self._log.path) as (*rotated, live):
            opened.seek(offset or 0)
            later = [each.lines() for each in rotated if each.path > file]
            return first_record(itertools.chain(opened if offset else (), *later, live.lines()))

    def _place_to_cut(self, file: Path, excess: int) -> tuple[Dated, int] | None:
        """The last record to drop from a file that is far too long or old, and where it ends."""
        retention = self._retention
        first = retention.date_first(_lines_of(file))
        if excess <= 0 and not (first and first.time < retention.expiry(slack=DAY)):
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
            with file.open("rb") as old, open(copy, "wb", opener=open_private) as new:
                old.seek(offset)
                shutil.copyfileobj(old, new)
                new.flush()
                os.fsync(new.fileno())
            copy.replace(file)
        finally:
            copy.unlink(missing_ok=True)

    def _last_of(self, file: Path) -> Dated | None:
        with file.open("rb") as opened:
            if can_read_backwards(opened):
                line = next(filter(read_link, read_lines_backwards(opened)), b"")
            else:
                records = collections.deque(filter(read_link, read_lines(opened)), 1)
                line = records[0] if records else b""
        return self._retention.date(line)


def _lines_of(file: Path) -> Iterator[bytes]:
    return FileSource(file, may_be_gone=True).lines()
