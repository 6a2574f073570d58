"""Finding the way from a decoded JSON string back to the string as it was written."""

import bisect
import json
import re

_ESCAPE = re.compile(r"(?i)\\(?:ud[89ab]..\\ud[c-f]..|(?-i:u)....|.)", re.DOTALL)
_DECODER = json.JSONDecoder(strict=False)


def unescape(written: str) -> str:
    """The meaning of what stands between the quotes of a valid JSON string."""
    return str(_DECODER.raw_decode(f'"{written}"')[0]) if "\\" in written else written


def escape(text: str) -> str:
    return json.dumps(text)[1:-1]


def spellings(text: str) -> tuple[str, ...]:
    """The text, and how it would be written inside quotes."""
    return tuple(dict.fromkeys([text, escape(text), json.dumps(text, ensure_ascii=False)[1:-1]]))


class Offsets:
    """Maps places in a decoded string to places in the written one, never inside an escape."""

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
