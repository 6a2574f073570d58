"""Inline code as a parser can take it: bounded in size, with a name in place of each hole."""

import re

from toolveto_shell._bash.words import UNKNOWN, hole, split_holes
from toolveto_shell._limits import PastLimit

MAX_CODE = 256 * 1024

# It is a name in every language, and it is also itself inside a string.
_STAND_IN = re.compile(r"__hole(\d{1,6})__")


class Source:
    """A text to parse. `holes` are those of the texts that were read before it."""

    def __init__(self, code: str, holes: list[str] | None = None) -> None:
        if len(code) > MAX_CODE:
            raise PastLimit(f"its code is longer than the limit of {MAX_CODE:,} characters")
        self.holes = holes or []
        parts = split_holes(code)
        for at in range(1, len(parts), 2):
            self.holes.append(parts[at])
            parts[at] = f"__hole{len(self.holes) - 1}__"
        self.data = "".join(parts).encode(errors="replace")

    def with_holes(self, literal: str) -> str:
        """A literal's text, with its holes back. The system ends a path or a command at a NUL."""
        text = literal.partition("\0")[0]
        return _STAND_IN.sub(self._hole, text) if self.holes else text

    def as_written(self, quote: str) -> str:
        """Part of the code, for a message."""
        if not self.holes:
            return quote
        parts = split_holes(self.with_holes(quote))
        parts[1::2] = [f"${name}" if name else "…" for name in parts[1::2]]
        return "".join(parts)

    def _hole(self, found: re.Match[str]) -> str:
        return hole(self.holes[int(found[1])]) if int(found[1]) < len(self.holes) else UNKNOWN
