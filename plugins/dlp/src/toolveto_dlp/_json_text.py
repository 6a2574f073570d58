"""Recognising JSON text, and cutting it up so that it can be edited in place."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, count
from operator import add

from toolveto_dlp._escapes import unescape
from toolveto_dlp._findings import Span

#: A start, an end, and the text to put there.
Edit = tuple[int, int, str]

JSON_START = re.compile(r'[\ufeff \t\r\n]*+(?=["\[{])')
_SPACE = re.compile(r"[ \t\r\n]*")
STRING = re.compile(r'"([^"\\]*+(?:\\.[^"\\]*+)*+)"')
_TO_A_CLOSING_BRACKET = re.compile(r'(?:[^"\]}]++|"[^"]*+")*+[\]}]?')
_LIST_AFTER_KEY = re.compile(r'"\s*:\s*\[')
_CLOSERS = {"[": "]", "{": "}"}
# Stretches that touch are joined, while their parts still fit in a processor's cache.
_LONG_ENOUGH = 64 * 1024
# Only validity matters, so nothing is built that could be large or refused.
_SKIPPER = json.JSONDecoder(object_pairs_hook=len, parse_int=len, parse_float=len, strict=False)


def skip_space(text: str, at: int) -> int:
    return _reach(_SPACE, text, at)


def skip_value(text: str, at: int) -> int:
    """Where the value that starts here ends. Raises ValueError if it is not JSON."""
    try:
        return _SKIPPER.raw_decode(text, at)[1]
    except RecursionError:
        return _skip_deep_value(text, at)


def _skip_deep_value(text: str, at: int) -> int:
    """The library's parser recurses, so here it is given only what does not nest."""
    closers: list[str] = []
    while True:
        if closers and closers[-1] == "}":
            _expect('"', text, at)
            at = _expect(":", text, skip_space(text, _SKIPPER.raw_decode(text, at)[1]))
        if closer := _CLOSERS.get(text[at : at + 1]):
            closers.append(closer)
            at = skip_space(text, at + 1)
            if not text.startswith(closer, at):
                continue
        else:
            at = _SKIPPER.raw_decode(text, at)[1]
        while closers and text.startswith(closers[-1], at := skip_space(text, at)):
            closers.pop()
            at += 1
        if not closers:
            return at
        at = _expect(",", text, at)


def _expect(mark: str, text: str, at: int) -> int:
    if not text.startswith(mark, at):
        raise ValueError(f"expected {mark}")
    return skip_space(text, at + 1)


def is_json(text: str) -> bool:
    """Whether the text is an object, an array or a string, or several, as in JSON Lines."""
    start = JSON_START.match(text)
    if not start:
        return False
    at = start.end()
    try:
        while at < len(text):
            if text[at] not in '"[{':
                return False
            at = skip_space(text, skip_value(text, at))
    except ValueError:
        return False
    return True


def stretches(text: str, spans: Iterable[Span], tells: Callable[[str], object]) -> Iterator[Span]:
    """Widen spans of valid JSON to closing brackets, and to the end of a list under a telling key.

    The stretches do not overlap, and each can be split and read without the rest.
    """
    # Each quote that is left opens or closes a string.
    plain = text.replace("\\\\", "__").replace('\\"', "__") if "\\" in text else text
    start = end = 0
    for first, last in spans:
        if last <= end:
            continue
        first = max(first, end)
        if plain.count('"', end, first) % 2:
            first = plain.rindex('"', end, first)
        if plain.count('"', first, last) % 2:
            last = plain.index('"', last) + 1
        first -= _reach(_TO_A_CLOSING_BRACKET, plain[end:first][::-1], 0)
        if first > end or end - start > _LONG_ENOUGH:
            if end:
                yield start, end
            start = first
        end, skipped = _reach(_TO_A_CLOSING_BRACKET, plain, last), 0
        for found in _LIST_AFTER_KEY.finditer(plain, first, end):
            key = text[plain.rfind('"', 0, found.start()) + 1 : found.start()]
            if found.start() >= skipped and tells(unescape(key)):
                skipped = skip_value(text, found.end() - 1)
        end = max(end, skipped)
    yield start, end


def split(text: str) -> list[str]:
    """Valid JSON cut at the quotes of its strings, which are the parts at odd positions."""
    return STRING.split(text) if '\\"' in text else text.split('"')


def part_starts(parts: Iterable[str], gap: int = 1) -> list[int]:
    """Where each part starts when they are joined by a quote, or by a gap of another length."""
    return list(map(add, accumulate(map(len, parts), initial=0), count(0, gap)))


def apply(edits: Iterable[Edit], text: str) -> str:
    parts: list[str] = []
    at = 0
    for start, end, new in edits:
        parts += text[at:start], new
        at = end
    parts.append(text[at:])
    return "".join(parts)


def _reach(pattern: re.Pattern[str], text: str, at: int) -> int:
    return found.end() if (found := pattern.match(text, at)) else at
