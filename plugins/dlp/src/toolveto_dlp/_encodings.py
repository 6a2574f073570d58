"""One layer of base64, percent-encoding or backslash escapes, and telling text from binary."""

import binascii
import re
from collections.abc import Callable
from urllib.parse import unquote, unquote_plus

from toolveto_dlp._findings import Span

_WRAP_WIDTHS = (60, 64, 76)
_NEXT_LINE = re.compile(r"(?:\r?\n|(?:\\r)?\\n)[ \t]*([\w+/-]+(?:=+|(?=[\r\n\"'\\]|\Z)))", re.ASCII)
_NOT_DATA = re.compile(r"\\[rn]|[\s=]")
_URL_SAFE = str.maketrans("-_", "+/")
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|(/))?")
_BASE64 = re.compile(r"[A-Za-z0-9+/]+")
_LONGER_THAN_A_PATH = 200
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"%PDF", b"PK\x03\x04", b"\x1f\x8b")


def base64_run(text: str, start: int, end: int) -> list[Span]:
    """The run, with its further lines if it is wrapped."""
    width = last = end - start
    while last == width and width in _WRAP_WIDTHS and text[end - 1] != "=":
        line = _NEXT_LINE.match(text, end)
        last = len(line[1]) if line else 0
        if line and last <= width and last % 4 == 0:
            end = line.end()
        else:
            break
    return [(start, end)]


def _from_base64(run: str) -> str:
    digits = _NOT_DATA.sub("", run).translate(_URL_SAFE)
    data = binascii.a2b_base64((digits[:-1] if len(digits) % 4 == 1 else digits) + "==")
    return as_text(data) or ""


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
    """The text in these bytes, which `surrogateescape` turns back. None for binary content."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        is_binary = b"\0" in data or data.startswith(_SIGNATURES)
        return None if is_binary else data.decode("utf-8", "surrogateescape")


def is_inside_binary(text: str, start: int, end: int) -> bool:
    """Whether a match is a chance stretch of a long base64 run, such as an image."""
    left = start - _LONGER_THAN_A_PATH
    return left >= 0 and bool(_BASE64.fullmatch(text, left, min(end, start + 16)))
