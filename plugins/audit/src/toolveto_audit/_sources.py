"""The places from which a log's lines are read."""

import contextlib
import gzip
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Protocol

import attrs

from toolveto_audit._errors import UnreadableLog
from toolveto_audit._lines import can_read_backwards, read_lines, read_lines_backwards

STDIN = Path("-")


class Source(Protocol):
    @property
    def name(self) -> str: ...

    def lines(self) -> Iterator[bytes]:
        """Oldest first. The last is blank, unless it was never finished."""

    def newest_lines(self) -> Iterator[bytes]: ...


@attrs.frozen
class FileSource:
    path: Path
    #: For a rule's own file, which does not exist until its first record.
    missing_ok: bool = False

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
        if self.path == STDIN:
            return open(sys.stdin.fileno(), "rb", closefd=False)
        return self.path.open("rb")

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            if not self.missing_ok:
                raise UnreadableLog(f"{self.name}: does not exist. Check the path.") from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise UnreadableLog(
                f"{self.name}: is a damaged gzip file ({error}). Use another copy."
            ) from None
