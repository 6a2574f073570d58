"""Strict, compact JSON, whatever a record holds."""

import json
import math
from collections import deque
from collections.abc import Mapping
from json.encoder import encode_basestring_ascii as _quote
from typing import Any

from toolveto import record_fields

# ASCII only, so that nothing in a record can break a line or steer a terminal that shows it.
_encode = json.JSONEncoder(allow_nan=False, check_circular=False, separators=(",", ":")).encode

# Python will not print an integer of more than 640 digits, at its strictest setting.
_MAX_INT_BITS = 2000
_SCALARS = frozenset({str, int, bool, type(None)})


def to_json(value: Any) -> str:
    """Common values skip the encoder, which costs more to start than they do to write."""
    if value is None:
        return "null"
    if type(value) is str:
        return _quote(value if value.isascii() else _plain(value, ()))
    if type(value) is bool:
        return "true" if value else "false"
    if type(value) is int and value.bit_length() <= _MAX_INT_BITS:
        return str(value)
    if isinstance(value, dict):
        members = []
        for key, item in value.items():
            if not (type(key) is str and key.isascii() and type(item) in _SCALARS):
                break
            members.append(f"{_quote(key)}:{to_json(item)}")
        else:
            return f"{{{','.join(members)}}}"
    return _encode(_plain(value, ()))


def _plain(value: Any, parents: tuple[int, ...]) -> Any:
    if isinstance(value, str):
        # A lone surrogate is spelt out, because strict parsers refuse it even as an escape.
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if value is None:
        return None
    if isinstance(value, int):
        return value if value.bit_length() <= _MAX_INT_BITS else hex(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else repr(value)
    if id(value) in parents:
        return "<cycle>"
    parents = (*parents, id(value))
    if isinstance(value, (dict, Mapping)):
        return _plain_table(value, parents)
    if isinstance(value, (list, tuple, set, frozenset, deque)):
        return [_plain(item, parents) for item in value]
    if (fields := record_fields(value)) is not None:  # Its repr may leave some out.
        return _plain_table(fields, parents)
    try:
        text = repr(value)
    except Exception:
        text = f"<{type(value).__name__}>"
    return _plain(text, parents)


def _plain_table(table: Mapping[Any, Any], parents: tuple[int, ...]) -> dict[str, Any]:
    plain: dict[str, Any] = {}
    for key, item in table.items():
        if type(key) is not str or not key.isascii():
            key = _free_name(key, parents, table, plain)
        is_plain = item is None or (type(item) is str and item.isascii())
        plain[key] = item if is_plain else _plain(item, parents)
    return plain


def _free_name(
    key: object, parents: tuple[int, ...], table: Mapping[Any, Any], plain: Mapping[str, Any]
) -> str:
    """A key as text that no other key has, so that 1 and "1" both keep their values."""
    shown = _plain(key, parents)
    name: str = shown if isinstance(shown, str) else _encode(shown)
    while name != key and (name in table or name in plain):
        name = f"{name}#{len(plain) + 1}"
    return name
