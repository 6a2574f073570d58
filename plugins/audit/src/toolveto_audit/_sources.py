"""A log's files: their names, and reading their lines in either direction."""

import codecs
import contextlib
import gzip
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, Protocol, cast

import attrs

from toolveto import ToolvetoError

STDIN = Path("-")

_ROTATED = re.compile(r"\d{12}\.jsonl(\.gz)?")

_BLOCK = 1 << 16
_GZIP = b"\x1f\x8b"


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
