"""Bringing an index up to date with its log.

The index holds the same records as the log, in the same order. The log may have gained records at
its end, and lost some at its start. Any other difference makes the index stale. A file that is as
it was is not read again, and one that has only grown is known by a checksum of its older bytes.
Any other file is compared line by line.
"""

import contextlib
import json
import os
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import BinaryIO

import attrs

from toolveto_audit._search.tables import Tables, next_id
from toolveto_audit._sources import FileSource, Source, parse, read_lines, trim
from toolveto_audit._store_log import StoreLog

#: A callback that is given the work done and the work in all, in bytes or in records.
Progress = Callable[[int, int], object]

_LINES_PER_REPORT = 1000
_LINES_PER_COMMIT = 50_000
_MOST_PLACES = 10
_BLOCK = 1 << 18


class Stale(Exception):
    """The log is no longer the one that was indexed."""


@attrs.define
class Part:
    """How much of one file, or of the store, is in the index."""

    #: A file's device and inode.
    identity: str
    #: Its size and times, once it has been read to its end.
    stamp: str = ""
    #: The ids of its first and last records.
    first: int | None = None
    last: int | None = None
    #: The lines that were read, and their bytes if the file is plain UTF-8.
    lines: int = 0
    offset: int = 0
    #: The checksums of all of them, with their endings, and of the last.
    checksum: int = 0
    last_checksum: int = 0
    #: How many lines are not records, and the numbers of the first few.
    skipped: int = 0
    skipped_lines: list[int] = attrs.Factory(list)
    #: Whether part of a line follows, which its writer may yet finish.
    is_torn: bool = False


@attrs.frozen
class Skipped:
    """The lines of a log that are not records: how many, and where the first few are."""

    count: int = 0
    places: tuple[str, ...] = ()


class Update:
    """One pass over a log's sources. Raises Stale."""

    def __init__(self, tables: Tables, progress: Progress) -> None:
        self._tables = tables
        self._progress = progress
        self._saved = [each for (each,) in tables.execute("SELECT json FROM parts ORDER BY rowid")]
        self._parts: list[Part] = []
        #: The id of the last record that was found in the log, and of the last in the index.
        self._position = 0
        self._end: int = tables.value("SELECT max(id) FROM records") or 0
        self._done = self._total = 0

    def run(self, sources: Sequence[Source]) -> Skipped:
        known = {part.identity: part for part in (Part(**json.loads(s)) for s in self._saved)}
        sizes = [_size(source) for source in sources]
        self._total = sum(sizes)
        for source, size in zip(sources, sizes, strict=True):
            if isinstance(source, StoreLog):
                self._read_store(source, known.get(source.name))
            else:
                assert isinstance(source, FileSource)
                with source.errors(), source.open() as file:
                    self._read_file(file, known)
            self._done += size
        if self._position < self._end:
            raise Stale
        self._commit()
        places = [
            f"{source.name}:{number}"
            for source, part in zip(sources, self._parts, strict=True)
            for number in (*part.skipped_lines, *([part.lines + 1] if part.is_torn else []))
        ]
        count = sum(part.skipped + part.is_torn for part in self._parts)
        return Skipped(count, tuple(places[:_MOST_PLACES]))

    def _read_file(self, file: BinaryIO, known: dict[str, Part]) -> None:
        try:
            status = os.fstat(file.fileno())
        except OSError:  # It stands in for a file that does not exist.
            self._parts.append(Part(""))
            return
        identity = f"{status.st_dev} {status.st_ino}"
        stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        part = known.get(identity)
        if part and part.stamp == stamp:
            self._keep(part)
            return
        if part and _seek_new_lines(file, part):
            self._keep(part)
        else:
            self._parts.append(part := Part(identity))
        part.stamp, lines = "", read_lines(file)
        line = next(lines, b"")
        for following in lines:
            self._take(part, line)
            line = following
            if part.lines % _LINES_PER_REPORT == 0:
                self._report(part, min(part.offset, status.st_size))
        # The last line has no ending. Unless it is a whole record, it is read again next time.
        part.is_torn = bool(trim(line)) and parse(line) is None
        if trim(line) and not part.is_torn:
            self._take(part, line)
        part.stamp = stamp

    def _read_store(self, store: StoreLog, part: Part | None) -> None:
        first, last = store.first_number(), store.head().seq
        self._total = last
        if part and part.first and part.last and first <= part.lines <= last:
            (line,) = store.read(range(part.lines, part.lines + 1))
            if zlib.crc32(line) != part.last_checksum:
                raise Stale
            part.first = max(part.first, first)
            self._keep(part)
        else:
            self._parts.append(part := Part(store.name, lines=first - 1))
        self._take_rows(part, store.read(range(part.lines + 1, last + 1)))

    def _take_rows(self, part: Part, lines: Iterable[bytes]) -> None:
        for line in lines:
            self._take(part, line)
            if part.lines % _LINES_PER_REPORT == 0:
                self._report(part, part.lines)

    def _keep(self, part: Part) -> None:
        """Accept the records of a part without reading them again."""
        if part.first and part.last:
            if not self._position:
                self._tables.remove_before(part.first)
            if self._following()[0] != part.first:
                raise Stale
            self._position = part.last
        self._parts.append(part)

    def _take(self, part: Part, line: bytes) -> None:
        part.lines += 1
        part.offset += len(line) + 1
        part.checksum = zlib.crc32(line + b"\n", part.checksum)
        part.last_checksum = zlib.crc32(line)
        if not (line := trim(line)):
            return
        if self._find(line) or self._add(line):
            part.first, part.last = part.first or self._position, self._position
        else:
            part.skipped += 1
            if len(part.skipped_lines) < _MOST_PLACES:
                part.skipped_lines.append(part.lines)

    def _find(self, line: bytes) -> bool:
        """Move on to this line in the index, if it is there."""
        if self._position == self._end:
            return False
        id, checksum = self._following()
        if checksum != zlib.crc32(line):
            if self._position or not (record := parse(line)):
                return False
            id = next_id(record, 0)  # The records before it may have been pruned.
            if self._tables.value("SELECT checksum FROM lines WHERE id = ?", id) != zlib.crc32(
                line
            ):
                return False
            self._tables.remove_before(id)
        self._position = id
        return True

    def _add(self, line: bytes) -> bool:
        if not (record := parse(line)):
            return False
        if self._position < self._end:
            raise Stale
        self._position = self._end = next_id(record, self._end)
        self._tables.add(self._end, record, line)
        return True

    def _following(self) -> tuple[int, int]:
        """The id and the checksum of the next record in the index."""
        following = "SELECT id, checksum FROM lines WHERE id > ? ORDER BY id LIMIT 1"
        return self._tables.execute(following, (self._position,)).fetchone() or (0, 0)

    def _report(self, part: Part, done: int) -> None:
        # A build that is interrupted goes on from its last commit.
        if part.lines % _LINES_PER_COMMIT == 0:
            self._commit()
        self._progress(min(self._done + done, self._total), self._total)

    def _commit(self) -> None:
        saved = [json.dumps(attrs.asdict(part)) for part in self._parts]
        if saved != self._saved:
            self._tables.execute("DELETE FROM parts")
            self._tables.connection.executemany("INSERT INTO parts VALUES (?)", zip(saved))
            self._saved = saved
        self._tables.connection.commit()


def _seek_new_lines(file: BinaryIO, part: Part) -> bool:
    """Go to the first line that is not in the index, if those before it are as they were."""
    if not (part.lines and file.seekable()):
        return False
    # All of them are read, since a secret that is overwritten in place changes no length.
    checksum, left = 0, part.offset
    while block := file.read(min(left, _BLOCK)):
        checksum, left = zlib.crc32(block, checksum), left - len(block)
    is_same = not left and checksum == part.checksum and file.read(1) in (b"", b"{")
    file.seek(part.offset if is_same else 0)
    return is_same


def _size(source: Source) -> int:
    with contextlib.suppress(OSError):
        if isinstance(source, FileSource):
            return source.path.stat().st_size
    return 0
