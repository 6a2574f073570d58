"""Weighing and comparing the values that are kept in memory or in a store."""

from __future__ import annotations

import sys
from typing import Any

from toolveto._kernel.calls import MAX_ARGS_BYTES
from toolveto._kernel.frozen import TooBig, require_within

# What each item takes up in memory: a pointer, and an object's header.
_HELD_ITEM_BYTES = 64


def held_bytes(value: Any) -> int:
    """Roughly the memory that a value takes up."""
    try:
        return require_within(value, sys.maxsize, _HELD_ITEM_BYTES)
    except TooBig:  # A record around arguments that are at the limit of depth.
        return MAX_ARGS_BYTES


def is_same_value(one: object, other: object) -> bool:
    """Equality that, unlike Python's, tells 1 from true and from 1.0."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(is_same_value(one[k], other[k]) for k in one)
    if isinstance(one, (list, tuple)) and isinstance(other, (list, tuple)):
        return len(one) == len(other) and all(map(is_same_value, one, other))
    try:
        return one is other or (type(one) is type(other) and bool(one == other))
    except Exception:  # An array, say, which has no single answer.
        return False
