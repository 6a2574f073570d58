"""A log's files: their names, and their lines in either direction."""

import codecs
import gzip
import io
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

_ROTATED = re.compile(r"\d{12}\.jsonl(\.gz)?")

_BLOCK = 1 << 16
_GZIP = b"\x1f\x8b"


def lock_path(log: Path) -> Path:
    return log.with_name(f"{log.name}.lock")


def rotation_folder(log: Path) -> Path:
    """The folder for a log's older files, so that one path protects them all."""
    return log.with_name(f"{log.name}.old")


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
