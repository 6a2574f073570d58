"""Reading JSON text by position, so that it can be edited in place.

Valid JSON is checked and skipped by the library's parser. `Fragments` reads the rest: JSON that is
cut short, has comments, or has other text around it.
"""

import bisect
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, count
from operator import add
from typing import Any, NamedTuple

from toolveto_dlp._findings import Span
from toolveto_dlp._lazy import lazy_pattern

#: A start, an end, and the text to put there.
Edit = tuple[int, int, str]

JSON_START = lazy_pattern(r'[\ufeff \t\r\n]*+(?=["\[{])')
_SPACE = lazy_pattern(r"[ \t\r\n]*")
STRING = lazy_pattern(r'"([^"\\]*+(?:\\.[^"\\]*+)*+)"')
_TO_A_CLOSING_BRACKET = lazy_pattern(r'(?:[^"\]}]++|"[^"]*+")*+[\]}]?')
_LIST_AFTER_KEY = lazy_pattern(r'"\s*:\s*\[')
_CLOSERS = {"[": "]", "{": "}"}
# Stretches that touch are joined, while their parts still fit in a processor's cache.
_LONG_ENOUGH = 64 * 1024
# This decoder only checks validity, so it builds nothing that could be large or refused.
_SKIPPER = json.JSONDecoder(object_pairs_hook=len, parse_int=len, parse_float=len, strict=False)

_ESCAPE = lazy_pattern(r"(?i)\\(?:ud[89ab]..\\ud[c-f]..|(?-i:u)....|.)", re.DOTALL)
DECODER = json.JSONDecoder(strict=False)

_OPENING = lazy_pattern(r"[\[{]")
_TOKEN = lazy_pattern(
    r"""[\[\]{}] | -?\d[\w.+-]* | (?P<word>\w+)
    | "(?P<written>(?:[^"\\\n]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+)
      (?:[^"\\\n]++|\\.?)*+ "? (?P<colon>\s*+:)?""",
    re.VERBOSE,
)


def skip_space(text: str, at: int) -> int:
    return _reach(_SPACE, text, at)


def skip_value(text: str, at: int) -> int:
    """Where the value that starts here ends. Raises ValueError if it is not JSON."""
    try:
        return _SKIPPER.raw_decode(text, at)[1]
    except RecursionError:
        return _skip_deep_value(text, at)


def _skip_deep_value(text: str, at: int) -> int:
    """Where a value ends that is nested too deeply for the library's parser."""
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
    """Spans of valid JSON, widened to closing brackets and past any list under a telling key.

    The stretches do not overlap, and each can be split and read without the rest.
    """
    # With escaped quotes blanked out, each quote opens or closes a string.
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


def unescape(written: str) -> str:
    """The meaning of what stands between the quotes of a valid JSON string."""
    return str(DECODER.raw_decode(f'"{written}"')[0]) if "\\" in written else written


def escape(text: str) -> str:
    return json.dumps(text)[1:-1]


def spellings(text: str) -> tuple[str, ...]:
    """The text, and how it would be written inside quotes."""
    return tuple(dict.fromkeys([text, escape(text), json.dumps(text, ensure_ascii=False)[1:-1]]))


class Offsets:
    """A map from places in a decoded JSON string to places in the written one."""

    def __init__(self, written: str) -> None:
        # Where each escape ends in the decoded text, and how much longer the written one is there.
        self._ends = [0]
        self._shifts = [0]
        shift = 0
        for found in _ESCAPE.finditer(written):
            start, end = found.span()
            shift += end - start - 1
            self._shifts.append(shift)
            self._ends.append(end - shift)

    def written(self, offset: int) -> int:
        return offset + self._shifts[bisect.bisect_right(self._ends, offset) - 1]


class Value(NamedTuple):
    """A string, a number or a literal, or the bracket that opens a list or an object."""

    token: re.Match[str]
    #: How many brackets are open around it.
    depth: int
    #: Its key or position, if it has one.
    step: str | None

    @property
    def opens(self) -> bool:
        return self.token[0] in "[{"

    @property
    def written(self) -> str:
        """The inside of a string, up to any escape that is broken."""
        return self.token["written"] or ""


class Fragments:
    """An iterator over the values within a text's brackets. It passes over whatever is not JSON."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0

    def __iter__(self) -> Iterator[Value]:
        # For each open list, its next position. An object has None.
        positions: list[Iterator[int] | None] = []
        key = None
        while token := self._next(is_inside=bool(positions)):
            step, key = key, None
            if token[0] in "]}":
                positions.pop()
            elif token["colon"]:
                key = unescape(token["written"])
            elif token["word"] in (None, "true", "false", "null", "NaN", "Infinity"):
                if step is None and positions and (position := positions[-1]):
                    step = str(next(position))
                yield (value := Value(token, len(positions), step))
                if value.opens and self._at == token.end():
                    positions.append(count() if token[0] == "[" else None)

    def take(self, value: Value) -> tuple[Any, int]:
        """The latest value, decoded, and where it ends. The iterator then skips its contents."""
        depth = int(value.opens)
        while depth and (token := self._next(is_inside=True)):
            depth += (token[0] in "[{") - (token[0] in "]}")
        if depth:
            self._at = len(self._text) + 1
        written = self._text[value.token.start() : self._at]
        end = value.token.start() + len(written)
        try:
            return DECODER.decode(written), end
        except ValueError:
            return value.written or written, end

    def _next(self, *, is_inside: bool) -> re.Match[str] | None:
        # Outside brackets, a quote need not open a string.
        start = None if is_inside else _OPENING.search(self._text, self._at)
        if not (is_inside or start):
            return None
        token = _TOKEN.search(self._text, start.start() if start else self._at)
        self._at = token.end() if token else self._at
        return token
