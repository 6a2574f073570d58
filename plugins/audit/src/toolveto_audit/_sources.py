"""Where a log's lines are kept: its files, which are read in either direction, or the store."""

import codecs
import contextlib
import functools
import gzip
import io
import itertools
import json
import os
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol, cast

import attrs

from toolveto import Shared, State, ToolvetoError
from toolveto_audit._chain import START, Head, Sealer

STDIN = Path("-")

_ROTATED = re.compile(r"\d{12}\.jsonl(\.gz)?")

_BLOCK = 1 << 16
_GZIP = b"\x1f\x8b"

_BATCH = 50
_EXTENT_VERSION = 1


class UnreadableLog(ToolvetoError):
    """A log cannot be read or verified as asked. The message has the place, cause and fix."""


class KeyNeeded(UnreadableLog):
    """The log is keyed, and no key was given."""


class Source(Protocol):
    """A file or a store that holds a log's lines."""

    @property
    def name(self) -> str: ...

    def lines(self) -> Iterator[bytes]:
        """The lines, oldest first. The last is blank, unless it was never finished."""

    def newest_lines(self) -> Iterator[bytes]: ...


@attrs.frozen
class FileSource:
    """A log's file, or stdin."""

    path: Path
    #: The file, if it is open already and may since have been renamed.
    opened: BinaryIO | None = None
    #: It may be pruned at any time, so it counts as empty if it has gone.
    may_be_gone: bool = False

    @property
    def name(self) -> str:
        return "<stdin>" if self.path == STDIN else str(self.path)

    def lines(self) -> Iterator[bytes]:
        with self.errors(), self.open() as file:
            yield from read_lines(file)

    def newest_lines(self) -> Iterator[bytes]:
        with self.errors(), self.open() as file:
            if can_read_backwards(file):
                yield from read_lines_backwards(file)
            else:
                yield from reversed(list(read_lines(file)))

    def open(self) -> BinaryIO:
        if self.opened:
            return self.opened
        if self.path == STDIN:
            return open(sys.stdin.fileno(), "rb", closefd=False)
        return _open_or_empty(self.path) if self.may_be_gone else self.path.open("rb")

    @contextlib.contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise UnreadableLog(f"{self.name}: does not exist. Check the path.") from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise UnreadableLog(
                f"{self.name}: is a damaged gzip file ({error}). Use another copy."
            ) from None


@contextlib.contextmanager
def with_rotated(path: Path) -> Iterator[list[FileSource]]:
    """A file and those before it, with none missed or repeated if it rotates meanwhile."""
    while True:
        rotated = rotated_files(path)
        with _open_or_empty(path) as file:
            if rotated_files(path) == rotated:
                older = [FileSource(each, may_be_gone=True) for each in rotated]
                yield [*older, FileSource(path, file)]
                return


def _open_or_empty(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except FileNotFoundError:  # A log is made at its first record.
        return io.BufferedReader(io.BytesIO())


def lock_path(log: Path) -> Path:
    return log.with_name(f"{log.name}.lock")


def rotation_folder(log: Path) -> Path:
    """The folder for a log's older files, so that one path protects them all."""
    return log.with_name(f"{log.name}.old")


def index_folder(log: Path) -> Path:
    """The folder for a log's index, which holds copies of its records."""
    return log.with_name(f"{log.name}.index")


def rotated_path(log: Path, last_seq: int) -> Path:
    """The name for a full file, padded so that a shell's wildcard gives the files in order."""
    return rotation_folder(log) / f"{last_seq:012}.jsonl"


def rotated_files(log: Path) -> list[Path]:
    """A log's older files, oldest first."""
    return sorted(file for file in rotation_folder(log).glob("*") if _ROTATED.fullmatch(file.name))


def read_lines(file: BinaryIO) -> Iterator[bytes]:
    """Every line in UTF-8, without its ending. If the last has an ending, a blank one follows."""
    start = _start(file)
    if start.startswith(_GZIP):
        yield from read_lines(cast(BinaryIO, gzip.GzipFile(fileobj=file)))
        return
    encoding, text = json.detect_encoding(start), "\n"
    # Bytes that are not UTF-8 must reach the hash as they were.
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    with io.TextIOWrapper(file, encoding, errors) as texts:
        for text in texts:
            yield text.removesuffix("\n").encode(errors="surrogateescape")
    if text.endswith("\n"):
        yield b""


def can_read_backwards(file: BinaryIO) -> bool:
    """Whether the file can seek, and is plain UTF-8."""
    start = _start(file)
    is_utf8 = json.detect_encoding(start).startswith("utf-8")
    return file.seekable() and is_utf8 and not start.startswith(_GZIP)


def _start(file: BinaryIO) -> bytes:
    return cast(io.BufferedReader, file).peek(4)[:4]


def read_lines_backwards(file: BinaryIO) -> Iterator[bytes]:
    """The lines that are not blank, last first. The file is UTF-8 and can seek."""
    position, rest = file.seek(0, os.SEEK_END), b""
    while position:
        size = min(position, max(_BLOCK, len(rest)))
        position = file.seek(position - size)
        rest, *lines = (file.read(size) + rest).replace(b"\r", b"\n").split(b"\n")
        yield from filter(None, map(trim, reversed(lines)))
    if rest := trim(rest):
        yield rest


def trim(line: bytes) -> bytes:
    """A line without what an editor may have put around it."""
    return line.removeprefix(codecs.BOM_UTF8).strip()


def parse(line: bytes) -> dict[str, Any] | None:
    """The record in a line, or None if it holds none."""
    try:
        record = json.loads(trim(line).decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) and "event" in record else None


class Extent(NamedTuple):
    """What is left of a log in the store."""

    #: The first record that has not been pruned.
    first: int = 1
    #: The records from that one up to `measured` take `size` bytes.
    measured: int = 0
    size: int = 0


class StoreLog:
    """A log in the policy's store: each line under its number, and the head beside them."""

    def __init__(self, shared: Shared, name: str, sealer: Sealer) -> None:
        self._shared = shared
        self.name = f"store:{name}"
        self._space = f"audit:{name}"
        self._sealer = sealer

    def append(self, fields: bytes) -> None:
        def add(state: State) -> bool:
            line, head = self._sealer.seal(_head(state), fields)
            is_taken = state.get(str(head.seq)) is not None
            is_taken = is_taken or (head.seq == 1 and _extent(state).first > 1)
            # The head is written even then, so that losing a race is told from this and retried.
            state.set("head", state.get("head") if is_taken else str(head))
            if not is_taken:
                state.set(str(head.seq), line.decode())
            return is_taken

        if self._shared.transact(self._space, add):
            raise self._head_fault()

    def check_ready(self) -> None:
        """Raise OSError if the head was changed. The guard tries the store itself."""

        def is_behind(state: State) -> bool:
            seq = _head(state).seq
            return state.get(str(seq + 1)) is not None or seq + 1 < _extent(state).first

        before = self.head()
        # If the head has moved, the next record is another writer's.
        if self._shared.transact(self._space, is_behind) and self.head() == before:
            raise self._head_fault()

    def _head_fault(self) -> OSError:
        return OSError(f"{self.name} goes on past its head, which was changed. Restore that row.")

    def close(self) -> None:
        """Do nothing, since the guard closes its store."""

    def head(self) -> Head:
        return self._shared.transact(self._space, _head)

    def extent(self) -> Extent:
        return self._shared.transact(self._space, _extent)

    def first_number(self) -> int:
        return self.extent().first

    def measure_more(self) -> bool:
        """Add some new records to the extent's size, and say whether any are left."""
        last = self.head().seq

        def measure(state: State) -> bool:
            first, measured, size = _extent(state)
            if numbers := range(measured + 1, last + 1)[:_BATCH]:
                size += sum(map(len, _lines(numbers, state)))
                _set_extent(state, Extent(first, numbers[-1], size))
            return measured + _BATCH < last

        return self._shared.transact(self._space, measure)

    def forget_size(self) -> None:
        """Have `measure_more` begin again at the first record."""

        def forget(state: State) -> None:
            first = _extent(state).first
            _set_extent(state, Extent(first, first - 1, 0))

        self._shared.transact(self._space, forget)

    def drop_some(self, through: int) -> bool:
        """Delete some of the records up to a number, and say whether any are left."""

        def drop(state: State) -> bool:
            first, measured, size = _extent(state)
            if numbers := range(first, through + 1)[:_BATCH]:
                size -= sum(map(len, _lines(range(first, min(measured, numbers[-1]) + 1), state)))
                for number in numbers:
                    state.delete(str(number))
                _set_extent(state, Extent(numbers[-1] + 1, max(measured, numbers[-1]), size))
            return first + _BATCH <= through

        return self._shared.transact(self._space, drop)

    def lines(self) -> Iterator[bytes]:
        """The lines from `first_number` on, with a blank for each record that is missing."""
        first, last = self.first_number(), self.head().seq
        yield from self.read(range(first, last + 1))
        # Any beyond the head count too, or deleting that one row would hide them.
        yield from itertools.takewhile(bool, self.read(range(last + 1, sys.maxsize)))
        yield b""

    def newest_lines(self) -> Iterator[bytes]:
        yield from self.read(range(self.head().seq, self.first_number() - 1, -1))

    def read(self, numbers: range) -> Iterator[bytes]:
        for start in range(0, len(numbers), _BATCH):
            read = functools.partial(_lines, numbers[start : start + _BATCH])
            yield from self._shared.transact(self._space, read)


def _head(state: State) -> Head:
    saved = state.get("head")
    return START if saved is None else Head.parse(saved)


def _extent(state: State) -> Extent:
    saved = state.get("extent")
    if saved is None:
        return Extent()
    if saved["version"] != _EXTENT_VERSION:
        raise UnreadableLog(
            "the log in the store was pruned by a later toolveto. Upgrade this one."
        )
    return Extent(saved["first"], saved["measured"], saved["size"])


def _set_extent(state: State, extent: Extent) -> None:
    state.set("extent", {"version": _EXTENT_VERSION, **extent._asdict()})


def _lines(numbers: range, state: State) -> list[bytes]:
    return [str(state.get(str(number), "")).encode() for number in numbers]
