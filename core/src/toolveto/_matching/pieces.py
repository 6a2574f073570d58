"""The parts in which a value is judged."""

from __future__ import annotations

import datetime
import enum
import os
import re
import uuid
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from typing import Any

import attrs

from toolveto._kernel.records import COLLECTIONS, SCALARS

_LONG_EXPONENT = re.compile(r"\s*+[-+]?(?:\d++\.?\d*+|\.\d++)[eE][-+]?\d++\s*+", re.ASCII)


@attrs.frozen
class Opaque:
    """An op cannot tell. It stands for a piece, or is an op's answer about one."""

    #: Completes "opaque, because ...".
    why: str
    #: The piece as it was written. An op's answer can leave it out.
    text: str = ""
    #: The op gave up at a limit. The call is then denied, so that padding hides nothing.
    past_limit: bool = attrs.field(default=False, kw_only=True)

    def __str__(self) -> str:
        return self.text


#: Stands for an item under `*` that lacks the rest of a path. It matches nothing, so it cannot
#: be permitted for the sake of its neighbours.
ABSENT = Opaque("it is absent", "(absent from an item)")


def items(value: Any) -> Iterator[Any]:
    """The items of a list, however deeply nested; any other value is its own only item."""
    if type(value) in SCALARS:
        yield value
    elif isinstance(value, COLLECTIONS):
        for item in value:
            yield from items(item)
    else:
        yield _as_sent(value)


def _as_sent(value: Any) -> Any:
    """What a Python value would be had it come as JSON, so that one policy fits every host."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, (bytes, os.PathLike)):
        return os.fsdecode(value)
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, str):
        return str.__str__(value)
    return str(value) if isinstance(value, uuid.UUID) else value


def as_text(piece: Any) -> str | None:
    """Text as it is, and a number or a boolean as JSON spells it. None for anything else."""
    if isinstance(piece, str):
        return piece
    if isinstance(piece, bool):
        return "true" if piece else "false"
    return str(piece) if isinstance(piece, (int, float, Decimal)) else None


def as_number(piece: Any) -> Decimal | None:
    """The exact value of a number, or of text that spells one. None for anything else, and NaN."""
    if isinstance(piece, bool) or not isinstance(piece, (str, int, float, Decimal)):
        return None
    try:
        number = Decimal(str(piece) if isinstance(piece, float) else piece)
    except InvalidOperation:
        # Decimal refuses an exponent of 19 digits, which tools read as infinity or zero.
        return Decimal(float(piece)) if _LONG_EXPONENT.fullmatch(str(piece)) else None
    return None if number.is_nan() else number
