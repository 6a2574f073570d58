"""Making a changed copy of nested data in its own types: its texts, or its long numbers."""

import io
import itertools
import operator
import os
import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from pathlib import PurePath
from typing import Any
from uuid import UUID

from toolveto._kernel.errors import PluginError
from toolveto._kernel.frozen import COLLECTIONS, SCALARS, container_like, record_fields, record_like


def map_items(
    value: Any, change: Callable[[Any], Any], change_key: Callable[[Any], Any] | None = None
) -> Any:
    """A container or record with each item changed. The same object if nothing is."""
    if isinstance(value, COLLECTIONS):
        items = list(map(change, value))
        if all(map(operator.is_, items, value)):
            return value
        return frozenset(items) if isinstance(value, frozenset) else container_like(value, items)
    table = value if isinstance(value, Mapping) else record_fields(value) or {}
    pairs = list(table.items())
    changed = {key: change(item) for key, item in pairs}
    if change_key and table is value and (renamed := _renamed(changed, change_key)):
        return container_like(value, renamed) if isinstance(value, dict) else renamed
    if all(changed[key] is item for key, item in pairs):
        return value
    if table is value:
        return container_like(value, changed)
    twin = record_like(value, changed)
    return changed if twin is value else twin


def _renamed(table: dict[Any, Any], change: Callable[[Any], Any]) -> dict[Any, Any] | None:
    """A table with its keys changed, and numbered where they collide. None if none changes."""
    keys = [key and change(key) for key in table]
    if keys == list(table):
        return None
    uses: Counter[Any] = Counter()
    renamed = {}
    for key, item in zip(keys, table.values(), strict=True):
        uses[key] += 1
        renamed[key if uses[key] == 1 else f"{key} ({uses[key]})"] = item
    return renamed


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    """A value with `change` applied to each text in it: strings, keys, bytes and paths.

    Containers and records keep their types, and the original is not altered. Raises PluginError
    if `change` would alter text in any other object, which in a hook withholds the result.
    """

    def visit(item: Any) -> Any:
        if isinstance(item, (str, bytes, PurePath)):
            if (text := change(old := os.fsdecode(item))) == old:
                return item
            if isinstance(item, PurePath):
                return type(item)(text)
            return text if isinstance(item, str) else os.fsencode(text)
        if type(item) in SCALARS or isinstance(item, (Number, date, time, timedelta, UUID, Enum)):
            return item
        if isinstance(item, (Mapping, *COLLECTIONS)) or record_fields(item) is not None:
            return map_items(item, visit, visit)
        if any(change(text) != text for text in _texts_in(item)):
            raise PluginError(
                f"a {type(item).__name__} holds text to redact, and cannot be rebuilt. "
                "Have the tool return lists, dicts and text"
            )
        return item

    return visit(value)


def _texts_in(thing: object) -> set[str]:
    """The texts in an object of any type: how it prints, and all that pickle finds in it."""
    found = {str(thing), repr(thing)}

    class Reader(pickle.Pickler):
        def persistent_id(self, part: Any) -> str | None:
            if isinstance(part, (str, bytes, bytearray)):
                found.add(os.fsdecode(bytes(part) if isinstance(part, bytearray) else part))
            return "" if isinstance(part, (str, bytes, bytearray)) or callable(part) else None

        def reducer_override(self, part: Any) -> Any:
            try:
                return part.__reduce_ex__(4)
            except Exception:  # A database row has only its items to give, and a lock has nothing.
                return tuple, (list(part) if isinstance(part, Sequence) else [],)

    Reader(io.BytesIO(), 4).dump(thing)
    return found


class LongDecimal(float):
    """A JSON number with more digits than a float holds. It is written and compared in full."""

    def __init__(self, digits: str) -> None:
        self.digits = digits

    def __repr__(self) -> str:
        return self.digits


def lost_digits(value: Any) -> list[tuple[int, str]]:
    """What plain JSON would lose: each LongDecimal's position among the floats, and its digits."""
    floats: list[float] = []
    _map_floats(value, floats.append)
    return [(at, each.digits) for at, each in enumerate(floats) if isinstance(each, LongDecimal)]


def with_digits(value: Any, lost: Iterable[tuple[int, str]]) -> Any:
    """A value that has been through plain JSON, with what `lost_digits` found put back."""
    digits, positions = dict(lost), itertools.count()

    def restore(_number: float) -> float | None:
        return LongDecimal(text) if (text := digits.get(next(positions))) else None

    return _map_floats(value, restore) if digits else value


def _map_floats(value: Any, change: Callable[[float], float | None]) -> Any:
    """A value with each float changed. Where `change` gives None, the float stays."""
    if isinstance(value, float):
        return value if (changed := change(value)) is None else changed
    return value if type(value) in SCALARS else map_items(value, lambda v: _map_floats(v, change))
