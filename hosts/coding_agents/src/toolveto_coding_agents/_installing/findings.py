"""One line of the doctor's report."""

from typing import Literal, NamedTuple

__all__ = ["Finding"]


class Finding(NamedTuple):
    label: Literal["ok", "policy", "broken", "warning", "limit"]
    text: str
