"""Small things done to text: making it safe to show, counting, and comparing keys."""

import json
from datetime import UTC, datetime

from toolveto_common.errors import InputError

#: How a denial starts for a model. `learn` knows one in a message history by these words.
DENIAL_PREFIX = "Denied by policy: "


#: The codec for a file that starts with these bytes: UTF-8, UTF-16 or UTF-32, as for a policy.
encoding_of = json.detect_encoding


def decode_text(data: bytes, place: object) -> str:
    """The text of a file that a person saved. Raises InputError, which names `place`."""
    try:
        return data.decode(encoding_of(data)).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{place}:{line}: is not UTF-8 or UTF-16. Save it as UTF-8.") from None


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
    """A number with its noun, as in "1 rule" and "1,200 rules"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def iso_seconds(text: str) -> float | None:
    """An ISO date or time, in UTC unless it says, as seconds since 1970. None if it is neither."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        return None
