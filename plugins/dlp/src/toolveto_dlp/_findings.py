"""What was found, and what stands in for it."""

from collections.abc import Callable
from typing import Any, NamedTuple

#: Takes a label and the original value, and returns the text that stands in for it.
Replace = Callable[[str, Any], str]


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
