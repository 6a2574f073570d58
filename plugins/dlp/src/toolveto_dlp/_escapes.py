"""Reading backslash escapes, and finding the way back to the text as it was written."""

import bisect
import re

#: Exactly one layer, for the inside of a JSON string.
JSON_ESCAPE = re.compile(rb'\\(u[0-9a-fA-F]{4}|["\\/bfnrt])')
#: Any number of layers, for text that may quote a string. It takes each run of backslashes
#: whole, escape or not, so that a long run is read once.
ANY_ESCAPE = re.compile(rb'\\+(u[0-9a-fA-F]{4}|["/bfnrt]|)')

_MEANINGS = {b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"": b"\\"}


class Unescaped:
    """A text with its escapes decoded."""

    def __init__(self, written: bytes, escape: re.Pattern[bytes]) -> None:
        # Where each escape ends in the decoded text, and how much longer the written one is there.
        self._ends = [0]
        self._shifts = [0]
        self.text = escape.sub(self._decode, written)

    def written_offset(self, offset: int) -> int:
        """Where a place in the decoded text is in the written one. Never inside an escape."""
        return offset + self._shifts[bisect.bisect_right(self._ends, offset) - 1]

    def _decode(self, escape: re.Match[bytes]) -> bytes:
        code = escape[1]
        if code.startswith(b"u"):
            meaning = chr(int(code[1:], 16)).encode("utf-8", "surrogatepass")
        else:
            meaning = _MEANINGS.get(code, code)
        self._shifts.append(self._shifts[-1] + len(escape[0]) - len(meaning))
        self._ends.append(escape.end() - self._shifts[-1])
        return meaning
