"""Streaming the lines of a file, however it was saved."""

from __future__ import annotations

import codecs
import io
import json
from collections.abc import Callable, Iterator
from typing import Any

from toolveto_cli.errors import InputError

__all__ = ["read_lines"]

# Room for the largest arguments and the largest result that a guard accepts.
_MAX_LINE_MIB = 300
_MAX_LINE = _MAX_LINE_MIB * 1024 * 1024
_BYTES_TO_SNIFF = 4

# Text is decoded ahead of the line being read, so a bad byte leaves a mark to find there.
# JSON never holds a bare NUL.
_BAD_BYTE = "\0"
_MARK_BAD_BYTES = "toolveto_cli.mark"


def _mark_bad_bytes(error: UnicodeError) -> tuple[str | bytes, int]:
    if not isinstance(error, UnicodeDecodeError):
        raise error
    try:
        return codecs.lookup_error("surrogatepass")(error)
    except UnicodeDecodeError:
        return _BAD_BYTE, error.end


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


def read_lines(
    file: io.BufferedIOBase, name: str, before_read: Callable[[int], None]
) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, with its number. Only LF, CRLF and CR end a line.

    `before_read` runs whenever reading might wait, with the bytes used since it last ran.
    """
    head = file.read(_BYTES_TO_SNIFF)
    buffered = io.BufferedReader(_Rewound(head, file, before_read))
    with io.TextIOWrapper(buffered, json.detect_encoding(head), _MARK_BAD_BYTES) as text:
        for number, line in enumerate(iter(lambda: text.readline(_MAX_LINE), ""), 1):
            if len(line) == _MAX_LINE:
                raise InputError(
                    f"{name}:{number}: is longer than the limit of {_MAX_LINE_MIB} MiB. "
                    "Put each call on a line of its own."
                )
            if _BAD_BYTE in line:
                raise InputError(
                    f"{name}:{number}: is not UTF-8 or UTF-16 text. "
                    "Save the file, uncompressed, as UTF-8."
                )
            # Files that were joined with cat have byte-order marks in the middle.
            if line := line.lstrip("\ufeff").rstrip():
                yield number, line
