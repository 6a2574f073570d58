"""Reading JSON that no parser accepts: it is cut short, has comments, or has text around it."""

import json
import re
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

from toolveto_dlp._escapes import unescape

_OPENING = re.compile(r"[\[{]")
_TOKEN = re.compile(
    r"""[\[\]{}] | -?\d[\w.+-]* | (?P<word>\w+)
    | "(?P<written>(?:[^"\\\n]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+)
      (?:[^"\\\n]++|\\.?)*+ "? (?P<colon>\s*+:)?""",
    re.VERBOSE,
)
_DECODER = json.JSONDecoder(strict=False)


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
    """The values in a text's brackets, in order. Whatever else stands among them is passed over."""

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
        """What the latest value means and where it ends. Nothing within it is then listed."""
        depth = int(value.opens)
        while depth and (token := self._next(is_inside=True)):
            depth += (token[0] in "[{") - (token[0] in "]}")
        if depth:
            self._at = len(self._text) + 1
        written = self._text[value.token.start() : self._at]
        end = value.token.start() + len(written)
        try:
            return _DECODER.decode(written), end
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
