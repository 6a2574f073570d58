"""What was found, and what stands in for it."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

#: Takes a label and the original value, and returns the text that stands in for it.
Replace = Callable[[str, Any], str]

Span = tuple[int, int]
#: A start, a rank that orders hits with one start, an end and a label. Tuples are fast to make.
Hit = tuple[int, int, int, str]

LABEL = re.compile(r"[A-Za-z0-9_-]{1,39}")
#: A placeholder or a token, which is never itself a hit.
STAND_IN = re.compile(rf"\[(?:REDACTED:{LABEL.pattern}|TOKEN:{LABEL.pattern}:[0-9a-f]{{1,64}})\]")


class Finding(NamedTuple):
    """One hit."""

    label: str
    #: Dotted, and made of redacted keys, so it is safe to show.
    path: str
    #: What a tool must get back if the replacement is substituted in decoded data.
    original: Any

    def __repr__(self) -> str:
        return f"Finding({self.label!r}, {self.path!r})"


def placeholder(label: str, _original: object = None) -> str:
    return f"[REDACTED:{label}]"


def has_stand_in(text: str) -> bool:
    return "[REDACTED:" in text or "[TOKEN:" in text
