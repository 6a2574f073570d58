"""Small things done to text: making it safe to show, counting, and comparing keys."""

from __future__ import annotations

__all__ = ["DENIAL_PREFIX", "clip", "counted", "fold", "printable"]

#: How a denial starts for a model. `learn` knows one in a message history by these words.
DENIAL_PREFIX = "Denied by policy: "


def printable(text: str) -> str:
    """Text on one line, with escapes, bidi controls and other unseen characters spelt out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def clip(text: str, width: int) -> str:
    """Printable text of at most `width` characters, marked if it was cut."""
    text = printable(text[: width + 1])
    return text if len(text) <= width else text[: width - 3] + "..."


def fold(key: object) -> str:
    """A key without the differences that a policy ignores: letter case, `_` and `-`."""
    return str(key).lower().replace("_", "").replace("-", "")


def counted(number: int, noun: str) -> str:
    """As in "1 rule" and "1,200 rules"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
