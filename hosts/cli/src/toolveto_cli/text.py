"""Making text from a call, a trace or a policy safe to show."""

from __future__ import annotations

__all__ = ["DENIAL_PREFIX", "clip", "counted", "printable"]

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


def counted(number: int, noun: str) -> str:
    """As in "1 rule" and "1,200 rules"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
