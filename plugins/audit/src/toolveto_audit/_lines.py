"""The lines of a log file in either direction, however the file was saved."""

import codecs
import gzip
import io
import os
from collections.abc import Iterator
from typing import BinaryIO, cast

_BLOCK = 1 << 16
_GZIP = b"\x1f\x8b"
_UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def read_lines(file: BinaryIO) -> Iterator[bytes]:
    """Every line in UTF-8, without its ending. If the last has an ending, a blank one follows."""
    start = _start(file)
    if start == _GZIP:
        yield from read_lines(cast(BinaryIO, gzip.GzipFile(fileobj=file)))
        return
    encoding = "utf-16" if start in _UTF16 else "utf-8-sig"
    text = "\n"
    # Universal newlines. Bytes that are not UTF-8 come back as they were.
    errors = "replace" if start in _UTF16 else "surrogateescape"
    with io.TextIOWrapper(file, encoding, errors) as texts:
        for text in texts:
            yield text.removesuffix("\n").encode(errors="surrogateescape")
    if text.endswith("\n"):
        yield b""


def can_read_backwards(file: BinaryIO) -> bool:
    return file.seekable() and _start(file) not in (_GZIP, *_UTF16)


def _start(file: BinaryIO) -> bytes:
    return cast(io.BufferedReader, file).peek(2)[:2]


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
