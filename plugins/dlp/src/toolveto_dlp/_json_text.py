"""Recognising JSON text, and cutting it up so that it can be edited in place."""

import json
import re
from collections.abc import Iterable

#: A start, an end, and the text to put there.
Edit = tuple[int, int, str]

JSON_START = re.compile(r'[\ufeff \t\r\n]*+(?=["\[{])')
SPACE = re.compile(r"[ \t\r\n]*")
_STRING = re.compile(r'"([^"\\]*+(?:\\.[^"\\]*+)*+)"')
# Only validity matters, so nothing is built that could be large or refused.
_SKIPPER = json.JSONDecoder(object_pairs_hook=len, parse_int=len, parse_float=len, strict=False)


def skip_space(text: str, at: int) -> int:
    return space.end() if (space := SPACE.match(text, at)) else at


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


def split(text: str) -> list[str]:
    """Valid JSON cut at the quotes of its strings, which are the parts at odd positions."""
    return _STRING.split(text) if '\\"' in text else text.split('"')


def apply(edits: Iterable[Edit], text: str) -> str:
    parts: list[str] = []
    at = 0
    for start, end, new in edits:
        parts += text[at:start], new
        at = end
    parts.append(text[at:])
    return "".join(parts)
