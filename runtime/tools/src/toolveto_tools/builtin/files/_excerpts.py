"""Showing part of a file without showing part of a secret.

Redaction sees only what a tool returns, and would not know half a token, or a line from the middle
of a key. So each line is first compared with what the guard's masks make of the text around it.
"""

from __future__ import annotations

import re

from toolveto_tools.builtin._masks import PLACEHOLDER, Mask
from toolveto_tools.builtin.files._encoding import BLOCK, Block

LINE_BYTES = 2000
PAGE_BYTES = 1 << 20
#: The last column that can be read: well before an endless line is cut, even in 4-byte characters.
LAST_COLUMN = BLOCK // 8

_HIDDEN = "[line hidden: it holds sensitive data]"
#: What stands in for text that was left out, and so must not be saved in its place.
OMISSION = re.compile(rf"{re.escape(_HIDDEN)}| \[line clipped: read on with column=\d+\]")


class Excerpts:
    """The lines of one block, as they may be shown apart from the rest."""

    def __init__(self, block: Block, mask: Mask) -> None:
        self._block = block
        self._mask = mask
        text = block.in_context()
        masked = self._mask(text)
        self._safe_lines = None if masked == text else frozenset(masked.split("\n"))

    def masked_lines(self) -> bytes:
        """The block with nothing that is masked, and with each line where it was."""
        if self._safe_lines is None:
            return self._block.lines
        lines = map(self._masked, self._block.lines.decode().split("\n"))
        return "\n".join(_HIDDEN if line is None else line for line in lines).encode()

    def without_marks(self, masked: bytes) -> bytes:
        """What `masked_lines` gave, with a NUL for each thing that stands in for a secret."""
        pairs = zip(
            self._block.lines.decode().split("\n"), masked.decode().split("\n"), strict=False
        )
        return "\n".join(
            line if line == real else PLACEHOLDER.sub("\0", line.replace(_HIDDEN, "\0"))
            for real, line in pairs
        ).encode()

    def show(self, line: str, *, label: str = "", column: int = 1) -> str:
        masked = self._masked(line)
        if masked is None:
            return label + _HIDDEN
        # What redaction will still find is left to it, since it may tokenize or withhold.
        if masked != line and (
            column > 1 or is_long(line) or self._mask(label + line) != label + masked
        ):
            line = masked
        return label + _clip(line, column)

    def _masked(self, line: str) -> str | None:
        """The line with its masks, or None if it is secret because of other lines."""
        if self._safe_lines is None or not line or line in self._safe_lines:
            return line
        masked = self._mask(line)
        return masked if masked in self._safe_lines else None


def is_long(line: str) -> bool:
    return len(line) > LINE_BYTES or len(line.encode()) > LINE_BYTES


def _clip(line: str, column: int) -> str:
    start = column - 1
    part = line[start : start + LINE_BYTES].encode()[:LINE_BYTES].decode(errors="ignore")
    end = start + len(part)
    return part if end >= len(line) else f"{part} [line clipped: read on with column={end + 1}]"
