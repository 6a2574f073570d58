"""The lines of a log file in either direction, however the file was saved."""

import codecs
import gzip
import io
import json
import os
from collections.abc import Iterator
from typing import BinaryIO, cast

_BLOCK = 1 << 16
_GZIP = b"\x1f\x8b"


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
