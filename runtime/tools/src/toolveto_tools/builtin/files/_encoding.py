"""A file's text in bounded blocks. A file is UTF-8, unless a byte order mark says otherwise."""

import codecs
import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from toolveto_common.text import encoding_of, printable
from toolveto_tools import Failure

MARK = "\ufeff"
#: A file up to this size is handled in one piece. No more of a line than this is sure to be seen.
BLOCK = 8 << 20
#: How much of its neighbours comes with a block: more than the longest private key.
_MARGIN = 128 << 10
_SAMPLE = 8192


class Binary(Exception):
    """The file is not text."""


class Block(NamedTuple):
    """Whole lines, in UTF-8 with LF, and some of the text on either side."""

    lines: bytes
    before: bytes = b""
    after: bytes = b""
    #: Whether its first line was too long to hold, and has lost its end.
    is_cut: bool = False

    def in_context(self) -> str:
        return b"".join((self.before, self.lines, self.after)).decode(errors="replace")


@contextlib.contextmanager
def requiring_text(path: str) -> Iterator[None]:
    """Turn the errors of `codec_of`, `blocks` and decoding into a Failure that names the file."""
    try:
        yield
    except Binary:
        message = f"{printable(path)} is binary, or is UTF-16 with no byte order mark."
        suggestion = "Use a program that knows its format, or convert it to UTF-8."
        raise Failure("binary_file", message, suggestion) from None
    except UnicodeDecodeError as error:
        message = f"{printable(path)} is not valid {error.encoding.upper()}."
        suggestion = "Find out its encoding and convert it, as in `iconv -f cp1251 -t utf-8`."
        raise Failure("encoding", message, suggestion) from None


def codec_of(start: bytes) -> str:
    """The codec for a file that starts so. It decodes a byte order mark as MARK. Raises Binary."""
    codec = encoding_of(start)
    if codec in ("utf-16", "utf-32"):  # Naming the byte order keeps it when the file is saved.
        return f"{codec}-{'le' if start[0] == 0xFF else 'be'}"
    if start.find(0, 0, _SAMPLE) >= 0:
        raise Binary
    return "utf-8"


def blocks(
    descriptor: int, size: int, is_wanted: Callable[[bytes], bool] | None = None
) -> Iterable[Block]:
    """A file's text, in bounded memory. Raises Binary or UnicodeDecodeError, perhaps partway.

    A small UTF-8 file gives no block if `is_wanted` rejects its bytes.
    """
    if size > _MARGIN:  # Checking the start spares reading much of a large binary file.
        codec_of(os.read(descriptor, _SAMPLE))
        os.lseek(descriptor, 0, os.SEEK_SET)
    data = os.read(descriptor, min(size + 1, BLOCK))
    codec = codec_of(data)
    if len(data) == size < BLOCK and codec == "utf-8":  # The usual file needs no second read.
        if not data.isascii():
            data.decode()  # Checking before `is_wanted` keeps errors from revealing a match.
        if is_wanted and not is_wanted(data):
            return []
        return [Block(_with_lf(data.removeprefix(codecs.BOM_UTF8)))]
    rest = iter(functools.partial(os.read, descriptor, BLOCK), b"")
    texts = codecs.iterdecode(itertools.chain([data.removeprefix(MARK.encode(codec))], rest), codec)
    chunks = (text.encode() for text in texts)
    return [Block(_with_lf(b"".join(chunks)))] if size < BLOCK else _with_margins(chunks)


def _with_margins(chunks: Iterator[bytes]) -> Iterator[Block]:
    before, current, is_cut = b"", b"", False
    for lines, is_following_cut in _whole_lines(chunks):
        following = _with_lf(lines)
        if current:
            yield Block(current, before, following[:_MARGIN], is_cut)
        before = (before + current[-_MARGIN:])[-_MARGIN:]
        current, is_cut = following, is_following_cut
    yield Block(current, before, is_cut=is_cut)


def _with_lf(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n") if b"\r" in data else data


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
        else:
            is_cut = True
    if unfinished:
        yield unfinished, is_cut
