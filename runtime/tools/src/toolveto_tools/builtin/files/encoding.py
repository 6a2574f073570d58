"""Text as people save it: any common encoding and line ending, and any size."""

from __future__ import annotations

import codecs
import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

#: A file up to this size is handled in one piece. No more of a line than this is sure to be seen.
BLOCK = 8 << 20
#: How much of its neighbours comes with a block: more than the longest private key.
_MARGIN = 128 << 10
_SAMPLE = 8192
# UTF-32's mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_ANY_MARK = tuple(_MARKS)


class Binary(Exception):
    """The file is not text."""


class Encoding(NamedTuple):
    codec: str = "utf-8"
    mark: bytes = b""
    errors: str = "strict"


class Block(NamedTuple):
    """Whole lines, in UTF-8 with LF, and some of the text on either side."""

    lines: bytes
    before: bytes = b""
    after: bytes = b""
    #: Whether its first line was too long to hold, and has lost its end.
    is_cut: bool = False

    def in_context(self) -> str:
        return b"".join((self.before, self.lines, self.after)).decode(errors="replace")


_PLAIN = Encoding()


def decode(data: bytes) -> tuple[str, Encoding]:
    """A whole file's text, and the encoding that turns it back into the same bytes."""
    codec, mark, _ = _sniff(data)
    try:
        return data[len(mark) :].decode(codec), Encoding(codec, mark)
    except UnicodeDecodeError:
        if codec != "utf-8":
            raise Binary from None
    if _is_mostly_utf8(data):
        errors = "surrogateescape"
        return data[len(mark) :].decode(codec, errors), Encoding(codec, mark, errors)
    text, codec = _decode_legacy(data[len(mark) :])
    return text, Encoding(codec, mark)


def blocks(
    descriptor: int, size: int, is_wanted: Callable[[bytes], bool] | None = None
) -> Iterable[Block]:
    """A file's text, in bounded memory. Raises Binary.

    `is_wanted` may be shown a whole file that extends ASCII, to spare decoding it.
    """
    if size > _MARGIN:  # Spares reading much of a large binary file.
        _sniff(os.read(descriptor, _SAMPLE))
        os.lseek(descriptor, 0, os.SEEK_SET)
    data = os.read(descriptor, min(size + 1, BLOCK))
    codec, mark, _ = _sniff(data)
    if len(data) == size < BLOCK and codec == "utf-8":  # The usual file needs no second read.
        is_needed = is_wanted is None or is_wanted(data)
        return [Block(_normalize(data[len(mark) :]))] if is_needed else []
    chunks = _chunks(descriptor, data[len(mark) :])
    if codec != "utf-8":
        chunks = (text.encode() for text in codecs.iterdecode(chunks, codec, "replace"))
    if size < BLOCK:
        return [Block(_normalize(b"".join(chunks)))]
    return _with_margins(chunks)


def _with_margins(chunks: Iterator[bytes]) -> Iterator[Block]:
    before, current, is_cut = b"", b"", False
    for lines, is_following_cut in _whole_lines(chunks):
        following = _normalize(lines)
        if current:
            yield Block(current, before, following[:_MARGIN], is_cut)
        before = (before + current[-_MARGIN:])[-_MARGIN:]
        current, is_cut = following, is_following_cut
    yield Block(current, before, is_cut=is_cut)


def _sniff(data: bytes) -> Encoding:
    if data.startswith(_ANY_MARK):
        return next(
            Encoding(codec, mark) for mark, codec in _MARKS.items() if data.startswith(mark)
        )
    if data.find(0, 0, _SAMPLE) < 0:
        return _PLAIN
    # UTF-16 without a mark is known by Latin letters, whose other byte is zero.
    even, odd = data[0:_SAMPLE:2], data[1:_SAMPLE:2]
    for codec, low, high in (("utf-16-le", even, odd), ("utf-16-be", odd, even)):
        if 0 not in low and high.count(0) > 0.8 * len(high):
            return Encoding(codec)
    raise Binary


def _is_mostly_utf8(data: bytes) -> bool:
    """Whether its stray bytes are no more than its well-formed characters beyond ASCII."""
    valid = data.decode(errors="ignore")
    return len(data) - len(valid.encode()) <= len(valid) - len(valid.encode("ascii", "ignore"))


def _decode_legacy(data: bytes) -> tuple[str, str]:
    try:
        return data.decode("cp1252"), "cp1252"
    except UnicodeDecodeError:
        return data.decode("latin-1"), "latin-1"


def _normalize(data: bytes) -> bytes:
    if not data.isascii():
        try:
            data.decode()
        except UnicodeDecodeError:
            is_utf8 = _is_mostly_utf8(data)
            data = (data.decode(errors="replace") if is_utf8 else _decode_legacy(data)[0]).encode()
    return data.replace(b"\r\n", b"\n") if b"\r" in data else data


def _chunks(descriptor: int, chunk: bytes) -> Iterator[bytes]:
    yield chunk
    while chunk := os.read(descriptor, BLOCK):
        yield chunk


def _whole_lines(chunks: Iterator[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Chunks cut again at line ends, and whether the rest of an overlong line was dropped."""
    unfinished, is_cut = b"", False
    for chunk in chunks:
        end = chunk.rfind(b"\n") + 1
        if end:
            yield unfinished + chunk[chunk.find(b"\n") if is_cut else 0 : end], is_cut
            unfinished, is_cut = chunk[end:], False
        elif len(unfinished) < BLOCK:
            unfinished += chunk
        elif not is_cut:
            # Half a character would make the line look like Latin-1.
            unfinished, is_cut = unfinished.rstrip(bytes(range(128, 256))) or unfinished, True
    if unfinished:
        yield unfinished, is_cut
