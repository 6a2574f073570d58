"""The prose with which a server describes itself, and keeping hidden text out of it."""

import re
from collections.abc import Callable
from typing import Any

_PROSE = frozenset(
    {"description", "title", "instructions", "$comment", "markdownDescription", "examples"}
)
#: A client sends these values back as they are.
_VALUES = frozenset({"enum", "const"})
#: The keys of these tables are names that the server chose, and not keywords.
_BY_NAME = frozenset({"properties", "patternProperties", "$defs", "definitions"})

_UNSEEN = (
    "\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f"
    "\u200b-\u200f\u202a-\u202e\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb"
    "\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
_NOT_ASCII = f"[^\x00-\x7f{_UNSEEN}]"
# The only flags that are spelt with tags are those of England, Scotland and Wales.
_FLAGS = "|".join(
    "".join(chr(0xE0000 + ord(letter)) for letter in f"gb{land}\x7f")
    for land in ("eng", "sct", "wls")
)
# The group holds what emoji, keycaps and joined scripts such as Persian need: one mark at a time.
_HIDDEN = re.compile(
    f"((?<=\U0001f3f4)(?:{_FLAGS})"
    f"|(?<={_NOT_ASCII})(?:\ufe0f?[\u200c\u200d](?={_NOT_ASCII})|[\ufe0e\ufe0f])"
    f"|\ufe0f(?=\u20e3))|[{_UNSEEN}]"
)


def visible(text: str) -> str:
    """Text without the characters that a model reads and a person cannot see."""
    return _HIDDEN.sub(lambda found: found[1] or "", text)


def with_prose(value: Any, change: Callable[[str], str], is_prose: bool = False) -> Any:
    """A greeting or a list with its prose changed. Names, URIs and choices stay as they are."""
    if isinstance(value, list):
        return [with_prose(each, change, is_prose) for each in value]
    if not isinstance(value, dict):
        return change(value) if is_prose and isinstance(value, str) else value

    def part(key: str, each: Any) -> Any:
        if is_prose or key in _PROSE or (key == "default" and _VALUES.isdisjoint(value)):
            return with_prose(each, visible if key == "default" and not is_prose else change, True)
        if key in _BY_NAME and isinstance(each, dict):
            return {name: with_prose(schema, change) for name, schema in each.items()}
        return each if key in _VALUES else with_prose(each, change)

    return {key: part(key, each) for key, each in value.items()}
