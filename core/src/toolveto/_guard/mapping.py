"""Making a changed copy of nested data, in its own types."""

from __future__ import annotations

import contextlib
import io
import operator
import os
import pickle
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from toolveto._kernel.errors import PluginError
from toolveto._kernel.records import (
    COLLECTIONS,
    SCALARS,
    container_like,
    record_fields,
    record_like,
)


def map_items(
    value: Any, change: Callable[[Any], Any], change_key: Callable[[str], Any] | None = None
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


def _renamed(table: dict[Any, Any], change: Callable[[str], Any]) -> dict[Any, Any] | None:
    """A table with its keys changed, and numbered where they collide. None if none changes."""
    keys = [change(key) if key and isinstance(key, str) else key for key in table]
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
            text = os.fsdecode(item)
            if (changed := change(text)) == text or isinstance(item, str):
                return item if changed == text else changed
            return os.fsencode(changed) if isinstance(item, bytes) else type(item)(changed)
        if type(item) in SCALARS:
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

    # A database row cannot be pickled, but its items can. A connection or a lock has no text.
    with contextlib.suppress(Exception):
        Reader(io.BytesIO(), 4).dump(list(thing) if isinstance(thing, Sequence) else thing)
    return found
