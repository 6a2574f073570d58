"""What stands before a match. Padding, however long, does not put it out of reach."""

import re

_SPACES = re.compile(r"(\s)\s+")
_NAME = re.compile(r"[\w.-]*")
_USUAL_NAME = 64


def words_before(text: str, at: int, width: int) -> str:
    """The last `width` characters before a place, with each run of white space cut to one."""
    reach = width
    while True:
        before = text[max(0, at - reach) : at]
        if _SPACES.search(before):
            before = _SPACES.sub(r"\1", before)
        if len(before) >= width or reach >= at:
            return before[-width:]
        reach *= 4


def name_start(text: str, at: int) -> int:
    """Where the name starts that goes on at this place."""
    while (name := _NAME.match(text[max(0, at - _USUAL_NAME) : at][::-1])) and name.end():
        at -= name.end()
    return at
