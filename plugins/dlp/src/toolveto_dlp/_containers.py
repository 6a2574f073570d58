"""Taking containers and records apart, and making changed copies of the same type."""

import contextlib
import copy
import dataclasses
import operator
from collections import deque
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

import attrs

SEQUENCES = (list, tuple, deque)
SEQUENCES_AND_SETS = (*SEQUENCES, set, frozenset)
BYTES = (bytes, bytearray, memoryview)


def same(new: Iterable[Any], old: Iterable[Any]) -> bool:
    return all(map(operator.is_, new, old))


def mapping_like(table: Mapping[Any, Any], pairs: Iterable[tuple[Any, Any]]) -> Any:
    twin = _emptied(table, dict)
    for key, item in pairs:
        twin[key] = item
    return twin


def sequence_like(sequence: Any, items: list[Any]) -> Any:
    if type(sequence) is list:
        return items
    if isinstance(sequence, tuple):
        return getattr(type(sequence), "_make", tuple)(items)
    twin = _emptied(sequence, deque if isinstance(sequence, deque) else list)
    twin.extend(items)
    return twin


def bytes_like(data: object, text: str) -> bytes | bytearray:
    encoded = text.encode("utf-8", "surrogateescape")
    return bytearray(encoded) if isinstance(data, bytearray) else encoded


def record_like(record: object, fields: dict[str, Any]) -> object:
    twin = copy.copy(record)
    if twin is record:
        return fields
    for name, item in fields.items():
        # Past frozen classes, and past validators that would refuse a placeholder.
        object.__setattr__(twin, name, item)
    return twin


def record_fields(value: object) -> dict[str, Any] | None:
    """The fields of a record, or None for any other object."""
    names = _field_names(value)
    return None if names is None else {n: getattr(value, n) for n in names if hasattr(value, n)}


def _emptied(container: Any, base: type) -> Any:
    """An empty container of the same class, or of `base` if there is no safe way to get one."""
    if type(container) is not base and isinstance(container, base):
        with contextlib.suppress(Exception):
            twin: Any = copy.copy(container)
            if twin is not container:
                twin.clear()
                return twin
    return deque(maxlen=container.maxlen) if base is deque else base()


def _field_names(value: object) -> list[str] | None:
    cls = type(value)
    if isinstance(value, BaseException):  # Its text comes from `args`, which is no field.
        return None
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    if attrs.has(cls):
        return [field.name for field in attrs.fields(cls)]
    if isinstance(declared := getattr(cls, "model_fields", None), dict):
        return [*declared, "__pydantic_extra__", "__pydantic_private__"]
    return list(vars(value)) if isinstance(value, SimpleNamespace) else None
