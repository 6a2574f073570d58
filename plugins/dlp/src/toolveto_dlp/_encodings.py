"""Undoing base64, percent-encoding and backslash escapes, and telling text from binary."""

import binascii
import codecs
import re
from collections.abc import Callable
from urllib.parse import unquote, unquote_plus

from toolveto_dlp._findings import Span
from toolveto_dlp._lazy import lazy_pattern

_USUAL_WIDTHS = (60, 64, 76)
_NEXT_LINE = lazy_pattern(
    r"(?:\r?\n|(?:\\r)?\\n)[ \t]*([\w+/-]+(?:=+|(?=[\r\n\"'\\]|\Z)))", re.ASCII
)
_NOT_DATA = lazy_pattern(r"\\[rn]|[\s=]")
_CONTROL = lazy_pattern(r"[\x00-\x08\x0e-\x1a]")
_URL_SAFE = str.maketrans("-_", "+/")
_ESCAPE = lazy_pattern(r"\\+(?:u([0-9a-fA-F]{4})|(/))?")
_BASE64 = lazy_pattern(r"[A-Za-z0-9+/]+")
_CAPITAL = lazy_pattern(r"[A-Z]")
# This much of a compressed file's base64 has about 80 capitals and 60 different characters.
_SAMPLE, _FEWEST_CAPITALS, _FEWEST_DIFFERENT = 200, 50, 32
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"%PDF", b"PK\x03\x04", b"\x1f\x8b")


def base64_run(text: str, start: int, end: int) -> list[Span]:
    """The span of a run of base64, with its further lines if it is wrapped."""
    lines = [(start, end)]
    width = last = end - start
    while last == width >= min(_USUAL_WIDTHS) and text[end - 1] != "=":
        line = _NEXT_LINE.match(text, end)
        last = len(line[1]) if line else 0
        if not line or last > width or (last < width and (width * len(lines) + last) % 4):
            break
        lines.append(line.span(1))
        end = line.end()
    if len(lines) == 1 or width in _USUAL_WIDTHS:
        return [(start, end)]
    # At another width, each line may be a value of its own, and the last may be a word.
    whole = [(start, stop) for _, stop in lines[-2:] if _is_base64_of_text(text[start:stop])]
    return whole[-1:] + lines


def _base64_bytes(run: str) -> bytes:
    digits = _NOT_DATA.sub("", run).translate(_URL_SAFE)
    return binascii.a2b_base64((digits[:-1] if len(digits) % 4 == 1 else digits) + "==")


def _is_base64_of_text(run: str) -> bool:
    try:
        return not _CONTROL.search(_base64_bytes(run).decode())
    except UnicodeDecodeError:
        return False


def _from_base64(run: str) -> str:
    return as_text(_base64_bytes(run)) or ""


def _from_percent(run: str) -> str:
    # A plus is a space in a form, and itself anywhere else.
    return f"{unquote(run)}\0\n{unquote_plus(run)}" if "+" in run else unquote(run)


def _from_backslash(run: str) -> str:
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else found[2] or "\\", run)


DECODERS: dict[str, Callable[[str], str]] = {
    "base64": _from_base64,
    "percent": _from_percent,
    "backslash": _from_backslash,
}


def as_text(data: bytes) -> str | None:
    """The text in these bytes, which `as_bytes` turns back. None for binary content."""
    try:
        return data.decode(encoding_of(data))
    except UnicodeDecodeError:
        is_binary = b"\0" in data or data.startswith(_SIGNATURES)
        return None if is_binary else data.decode("utf-8", "surrogateescape")


def as_bytes(text: str, original: bytes) -> bytes:
    """An edited text, in the encoding of the bytes that it was read from."""
    if text.startswith("\ufeff"):
        return text.encode(encoding_of(original), "surrogateescape")
    return text.encode("utf-8", "surrogateescape")


def encoding_of(data: bytes) -> str:
    """The codec that a byte order mark names. It keeps the mark, as the first character."""
    marked = (name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark) and b"\0" in data)
    return next(marked, "utf-8")


def is_inside_binary(text: str, start: int, end: int) -> bool:
    """Whether a match is a chance stretch of a long base64 run, such as an image."""
    left = start - _SAMPLE
    if left < 0 or not _BASE64.fullmatch(text, left, min(end, start + 16)):
        return False
    # A long path has base64's alphabet too, but fewer capitals and different characters.
    sample = text[left:start]
    capitals = len(_CAPITAL.findall(sample))
    return capitals >= _FEWEST_CAPITALS and len(set(sample)) >= _FEWEST_DIFFERENT
