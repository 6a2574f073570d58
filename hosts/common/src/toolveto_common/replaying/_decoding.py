"""Streaming the text of a file, however it was saved."""

import codecs
import contextlib
import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from toolveto_common.errors import InputError
from toolveto_common.text import encoding_of

# Room for the largest arguments and the largest result that a guard accepts.
MAX_VALUE = 300 * 1024 * 1024
TOO_LONG = "is longer than the limit of 300 MiB. Put each call or message on a line of its own."
NOT_TEXT = "is not UTF-8 or UTF-16 text. Save the file as UTF-8."
_GZIP = b"\x1f\x8b"
_HEAD_BYTES = 4

# Text is decoded ahead of the line being read, so a bad byte leaves a mark to find there.
# JSON never holds a bare NUL.
BAD_BYTE = "\0"
_MARK_BAD_BYTES = "toolveto.mark"


def _mark_bad_bytes(error: UnicodeError) -> tuple[str | bytes, int]:
    if not isinstance(error, UnicodeDecodeError):
        raise error
    try:
        return codecs.lookup_error("surrogatepass")(error)
    except UnicodeDecodeError:
        return BAD_BYTE, error.end


codecs.register_error(_MARK_BAD_BYTES, _mark_bad_bytes)


class _Rewound(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe cannot seek."""

    def __init__(
        self, head: bytes, rest: io.BufferedIOBase, before_read: Callable[[int], None]
    ) -> None:
        self._head = head
        self._rest = rest
        self._before_read = before_read
        self._last_size = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._before_read(self._last_size)
        chunk, self._head = self._head or self._rest.read1(len(buffer)), b""
        self._last_size = size = len(chunk)
        buffer[:size] = chunk
        return size


@contextlib.contextmanager
def open_text(
    file: io.BufferedIOBase, name: str, before_read: Callable[[int], None]
) -> Iterator[TextIO]:
    """A file's text, unzipped if need be. LF, CRLF and CR all read as LF.

    `before_read` runs whenever reading might wait, with the bytes used since it last ran.
    """
    head = file.read(_HEAD_BYTES)
    buffered = io.BufferedReader(_Rewound(head, file, before_read))
    if not head.startswith(_GZIP):
        encoding = encoding_of(head.strip(b"\0") and head)  # A crash may leave a run of zeros.
        with io.TextIOWrapper(buffered, encoding, _MARK_BAD_BYTES) as text:
            yield text
        return
    try:
        with gzip.GzipFile(fileobj=buffered) as inner, open_text(inner, name, _ignore) as unzipped:
            yield unzipped
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise InputError(f"{name}: is a damaged gzip file. Copy or compress it again.") from None


def _ignore(_size: int) -> None:
    """Report no progress, which is measured in a file's bytes and not in those they unzip to."""
