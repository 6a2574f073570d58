"""Where text can be cut before the policy sees it, since half a secret is not recognised."""

import re
from collections.abc import Iterator

from toolveto_tools.builtin.masks import Mask

#: How much text to keep beyond a cut, in order to see what the cut would split.
MARGIN = 64 * 1024

_REACH = 2048  # how far to look for a boundary
_RETREATS = (0, *(MARGIN >> halvings for halvings in range(9, -1, -1)))
# The best first: the end of a line, of a word, of a field, and then anywhere.
_BOUNDARIES = tuple(re.compile(each) for each in (r"\n", r"\s", r"[,;\"'<>]", r"."))


def start_of(text: str, end: int, mask: Mask) -> str:
    """As much of `text[:end]` as splits nothing that `mask` would hide."""
    cuts = _cuts(text, end, -1)
    return next((text[:cut] for cut in cuts if _is_clean(text, cut, mask)), "")


def end_of(text: str, start: int, mask: Mask) -> str:
    """As much of `text[start:]` as splits nothing that `mask` would hide."""
    cuts = _cuts(text, start, 1)
    return next((text[cut:] for cut in cuts if _is_clean(text, cut, mask)), "")


def _cuts(text: str, origin: int, direction: int) -> Iterator[int]:
    """Places to try, further and further from `origin`."""
    for retreat in _RETREATS:
        at = max(origin + direction * retreat, 0)
        low, high = sorted((at, max(at + direction * _REACH, 0)))
        for boundary in _BOUNDARIES:
            if ends := [found.end() for found in boundary.finditer(text, low, high)]:
                yield ends[0] if direction > 0 else ends[-1]


def _is_clean(text: str, cut: int, mask: Mask) -> bool:
    """Whether the two sides are masked apart just as they are together."""
    before, after = text[max(cut - MARGIN, 0) : cut], text[cut : cut + MARGIN]
    return mask(before) + mask(after) == mask(before + after)
