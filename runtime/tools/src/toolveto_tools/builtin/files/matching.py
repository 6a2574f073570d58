"""Where `edit` finds a text in a file, without looking inside a masked value.

If part of a secret could match, whether a guess matches would give it away piece by piece, and
`replace_all` could change a secret that the model never saw.
"""

from __future__ import annotations

import bisect
import os
from collections.abc import Iterator

from toolveto_tools.builtin.masks import PLACEHOLDER, Mask


class MaskedText:
    """A file's text, what the guard's masks make of it, and the spans that they hide."""

    def __init__(self, text: str, mask: Mask) -> None:
        self.text = text
        self.masked = mask(text)
        self._hidden = [] if self.masked == text else list(_hidden_spans(text, self.masked, mask))

    def find(self, wanted: str, start: int = 0) -> int:
        """As `str.find`, but a match has each masked value whole or not at all."""
        at = self.text.find(wanted, start)
        while at >= 0 and (self._is_inside(at) or self._is_inside(at + len(wanted))):
            at = self.text.find(wanted, at + 1)
        return at

    def split(self, wanted: str) -> list[str]:
        """As `str.split`, at the matches that `find` gives."""
        if not self._hidden:
            return self.text.split(wanted)
        pieces, start = [], 0
        while (at := self.find(wanted, start)) >= 0:
            pieces.append(self.text[start:at])
            start = at + len(wanted)
        return [*pieces, self.text[start:]]

    def _is_inside(self, position: int) -> bool:
        before = bisect.bisect_left(self._hidden, (position, 0))
        return before > 0 and position < self._hidden[before - 1][1]


def _hidden_spans(text: str, masked: str, mask: Mask) -> Iterator[tuple[int, int]]:
    shown_lines, offset = frozenset(masked.split("\n")), 0
    for line in text.split("\n"):
        if line and line not in shown_lines:
            shown = mask(line)
            # Otherwise the line is secret because of other lines, as in the middle of a key.
            spans = _replaced(line, shown) if shown in shown_lines else None
            yield from ((offset + start, offset + end) for start, end in spans or [(0, len(line))])
        offset += len(line) + 1


def _replaced(line: str, shown: str) -> list[tuple[int, int]] | None:
    """The spans of a line that its masked form lacks. None if the two cannot be lined up."""
    first, *rest = PLACEHOLDER.split(shown)
    if not rest:  # Another package's mask, whose marks are unknown.
        start = len(os.path.commonprefix([line, shown]))  # noqa: RUF071 (these are not paths)
        kept = len(os.path.commonprefix([line[start:][::-1], shown[start:][::-1]]))  # noqa: RUF071
        return [(start, len(line) - kept)]
    if not (line.startswith(first) and line.endswith(rest[-1])):
        return None
    spans, start, end = [], len(first), len(line) - len(rest[-1])
    for between in filter(None, rest[:-1]):
        at = line.find(between, start + 1, end)
        if at < 0:
            return None
        spans.append((start, at))
        start = at + len(between)
    return [*spans, (start, end)]
