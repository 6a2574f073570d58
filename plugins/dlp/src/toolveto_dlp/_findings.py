"""Hits and findings, and the stand-ins that replace them."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

#: A function from a label and a value to the text that stands in for the value.
Replace = Callable[[str, Any], str]

Span = tuple[int, int]
#: A start, a rank that orders hits with one start, an end and a label. Tuples are fast to make.
Hit = tuple[int, int, int, str]

LABEL = re.compile(r"[A-Za-z0-9_-]{1,39}")
#: A placeholder or a token, which is never itself a hit.
STAND_IN = re.compile(rf"\[(?:REDACTED:{LABEL.pattern}|TOKEN:{LABEL.pattern}:[0-9a-f]{{1,64}})\]")


class Obstacle(str):
    """A description of an object that may not be shown: its type, and the reason."""

    def as_finding(self) -> "Finding":
        return Finding("unreadable", "", self)


class Finding(NamedTuple):
    """The record of one value that was replaced, or of one Obstacle."""

    label: str
    #: The dotted path to the value. Its keys are redacted, so it is safe to show.
    path: str
    #: The value that was replaced, decoded, as a tool gets it back for a token.
    original: Any

    @property
    def obstacle(self) -> str:
        return self.original if isinstance(self.original, Obstacle) else ""

    def __repr__(self) -> str:
        return f"Finding({self.label!r}, {self.path!r})"


def placeholder(label: str, _original: object = None) -> str:
    return f"[REDACTED:{label}]"


def obstacle_in(findings: Iterable[Finding]) -> str | None:
    """The end of a sentence about the first object that may not be shown, if there is one."""
    obstacle = next((finding.obstacle for finding in findings if finding.obstacle), None)
    return obstacle and f"an object of type {obstacle}. Use plain data, such as a list or a text."


def has_stand_in(text: str) -> bool:
    return "[REDACTED:" in text or "[TOKEN:" in text
