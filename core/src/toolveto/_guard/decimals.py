"""Numbers that have more digits than a double holds, which JSON text may carry."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

from toolveto._guard.mapping import map_items
from toolveto._kernel.records import SCALARS

_DIGITS_IN_A_DOUBLE = 15


class LongDecimal(float):
    """It is written, and compared by rules, in full. It is a float so that arithmetic works."""

    digits: str

    @classmethod
    def or_float(cls, digits: str) -> float:
        """The number with these digits: a plain float, unless that would round it."""
        number = float(digits)
        is_short = len(digits) <= _DIGITS_IN_A_DOUBLE and "e" not in digits and "E" not in digits
        if is_short or repr(number) == digits or Decimal(digits) == Decimal(repr(number)):
            return number
        exact = cls(number)
        exact.digits = digits
        return exact

    def __repr__(self) -> str:
        return self.digits


def lost_digits(value: Any) -> list[tuple[int, str]]:
    """What plain JSON would lose: each LongDecimal's position among the floats, and its digits."""
    floats: list[float] = []

    def note(number: float) -> float:
        floats.append(number)
        return number

    _map_floats(value, note)
    return [(at, each.digits) for at, each in enumerate(floats) if isinstance(each, LongDecimal)]


def with_digits(value: Any, lost: Iterable[tuple[int, str]]) -> Any:
    """A value that has been through plain JSON, with what `lost_digits` found put back."""
    digits, position = dict(lost), -1

    def restore(number: float) -> float:
        nonlocal position
        position += 1
        return LongDecimal.or_float(digits[position]) if position in digits else number

    return _map_floats(value, restore) if digits else value


def _map_floats(value: Any, change: Callable[[float], float]) -> Any:
    def visit(item: Any) -> Any:
        if isinstance(item, float):
            return change(item)
        return item if type(item) in SCALARS else map_items(item, visit)

    return visit(value)
