"""Recognising JSON text, and cutting it up so that it can be edited in place."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import accumulate

from toolveto_dlp._findings import Span

#: A start, an end, and the text to put there.
Edit = tuple[int, int, str]

JSON_START = re.compile(r'[\ufeff \t\r\n]*+(?=["\[{])')
_SPACE = re.compile(r"[ \t\r\n]*")
STRING = re.compile(r'"([^"\\]*+(?:\\.[^"\\]*+)*+)"')
_TO_A_CLOSING_BRACKET = re.compile(r'(?:[^"\]}]++|"[^"]*+")*+[\]}]?')
# Only validity matters, so nothing is built that could be large or refused.
_SKIPPER = json.JSONDecoder(object_pairs_hook=len, parse_int=len, parse_float=len, strict=False)


def skip_space(text: str, at: int) -> int:
    return _reach(_SPACE, text, at)


def skip_value(text: str, at: int) -> int:
    return _SKIPPER.raw_decode(text, at)[1]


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
    except (ValueError, RecursionError):
        return False
    return True


def stretches(text: str, spans: Iterable[Span]) -> Iterator[Span]:
    """Widen spans of valid JSON to closing brackets, across which no key says anything.

    The stretches do not overlap, and each can be split and read without the rest.
    """
    # Each quote that is left opens or closes a string.
    plain = text.replace("\\\\", "__").replace('\\"', "__") if "\\" in text else text
    end = 0
    for first, last in spans:
        if last <= end:
            continue
        start = max(first, end)
        if plain.count('"', end, start) % 2:
            start = plain.rindex('"', end, start)
        if plain.count('"', start, last) % 2:
            last = plain.index('"', last) + 1
        start -= _reach(_TO_A_CLOSING_BRACKET, plain[end:start][::-1], 0)
        end = _reach(_TO_A_CLOSING_BRACKET, plain, last)
        yield start, end


def split(text: str) -> list[str]:
    """Valid JSON cut at the quotes of its strings, which are the parts at odd positions."""
    return STRING.split(text) if '\\"' in text else text.split('"')


def part_starts(parts: list[str]) -> list[int]:
    """Where each part was in the text: after all earlier ones, and a quote for each."""
    return [0, *accumulate(map((1).__add__, map(len, parts)))]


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
