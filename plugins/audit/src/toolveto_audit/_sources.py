"""The places from which a log's lines are read."""

import contextlib
import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Protocol

import attrs

from toolveto import ToolvetoError
from toolveto_audit._disk import can_read_backwards, read_lines, read_lines_backwards, rotated_files

STDIN = Path("-")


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

    @property
    def name(self) -> str:
        return "<stdin>" if self.path == STDIN else str(self.path)

    def lines(self) -> Iterator[bytes]:
        with self._errors(), self._open() as file:
            yield from read_lines(file)

    def newest_lines(self) -> Iterator[bytes]:
        with self._errors(), self._open() as file:
            if can_read_backwards(file):
                yield from read_lines_backwards(file)
            else:
                yield from reversed(list(read_lines(file)))

    def _open(self) -> BinaryIO:
        if self.opened:
            return self.opened
        if self.path == STDIN:
            return open(sys.stdin.fileno(), "rb", closefd=False)
        return self.path.open("rb")

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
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
                yield [*map(FileSource, rotated), FileSource(path, file)]
                return


def _open_or_empty(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except FileNotFoundError:  # It is made at its first record.
        return io.BufferedReader(io.BytesIO())
