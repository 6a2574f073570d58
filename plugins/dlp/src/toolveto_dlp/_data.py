"""Redacting nested data, without changing the original."""

import contextlib
import copy
import dataclasses
import operator
from collections import deque
from collections.abc import Hashable, Mapping
from types import SimpleNamespace
from typing import Any

import attrs

from toolveto_dlp._findings import Finding, Replace
from toolveto_dlp._names import Numbering
from toolveto_dlp._scanner import Scanner
from toolveto_dlp._text import redact_text

# Numbers outside this range have too few or too many digits to be anyone's.
_SMALLEST, _LARGEST = 10**8, 10**20


class Redaction:
    """One value's redacted form, and what was found in it. Clean parts are shared, not copied."""

    def __init__(self, scanner: Scanner, value: Any, replace: Replace) -> None:
        self._scanner = scanner
        self._replace = replace
        self._path: list[object] = []
        self.findings: list[Finding] = []
        self.value = self._redact(value)

    def _redact(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._string(value)
        if value is None:
            return None
        if isinstance(value, (int, float)):
            return self._object(value) if _SMALLEST <= abs(value) < _LARGEST else value
        if isinstance(value, (dict, Mapping)):
            return self._mapping(value)
        if isinstance(value, (list, tuple, deque)):
            return self._sequence(value)
        if isinstance(value, (set, frozenset)):
            return self._set(value)
        if isinstance(value, (bytes, bytearray, memoryview)):
            redacted = self._text(bytes(value))
            if redacted is None:
                return value
            return bytearray(redacted) if isinstance(value, bytearray) else redacted
        names = _field_names(value)
        return self._object(value) if names is None else self._record(value, names)

    def _text(self, text: bytes) -> bytes | None:
        redacted, found = redact_text(self._scanner, text, self._note)
        return redacted if found else None

    def _note(self, label: str, original: Any) -> str:
        self.findings.append(Finding(label, ".".join(map(str, self._path)), original))
        return self._replace(label, original)

    def _string(self, value: str) -> str:
        # JSON can carry a lone surrogate, which strict UTF-8 cannot.
        text = value.encode("utf-8", "surrogatepass")
        redacted = None if self._scanner.is_clean(text) else self._text(text)
        return value if redacted is None else redacted.decode("utf-8", "surrogatepass")

    def _object(self, value: object) -> object:
        """What cannot be rebuilt is replaced by its redacted text, if that has a hit."""
        for show in (str, repr):
            text = show(value)
            if (redacted := self._string(text)) is not text:
                return redacted
        return value

    def _at(self, step: object, value: Any) -> Any:
        self._path.append(step)
        redacted = self._redact(value)
        self._path.pop()
        return redacted

    def _mapping(self, table: Mapping[Any, Any]) -> Any:
        old_keys, old_items = list(table), list(table.values())
        keys = self._distinct(old_keys)
        items = list(map(self._at, keys, old_items))
        if keys is old_keys and _same(items, old_items):
            return table
        twin = _emptied(table, dict)
        for key, item in zip(keys, items, strict=True):
            twin[key] = item
        return twin

    def _sequence(self, sequence: list[Any] | tuple[Any, ...] | deque[Any]) -> Any:
        items = [self._at(position, item) for position, item in enumerate(sequence)]
        if _same(items, sequence):
            return sequence
        if isinstance(sequence, tuple):
            return getattr(type(sequence), "_make", tuple)(items)
        twin = _emptied(sequence, deque if isinstance(sequence, deque) else list)
        twin.extend(items)
        return twin

    def _set(self, members: set[Any] | frozenset[Any]) -> Any:
        old = list(members)
        new = self._distinct(old)
        return members if new is old else type(members)(new)

    def _distinct(self, old: list[Hashable]) -> list[Hashable]:
        """Keys or members, redacted and still all different. The same list if they are clean."""
        new = list(map(self._redact, old))
        if _same(new, old):
            return old
        numbering = Numbering(name for name, was in zip(new, old, strict=True) if name is was)
        for position, name in enumerate(new):
            if name is not old[position] and (suffix := numbering.suffix(name)):
                new[position] = f"{name}{suffix}"
        return new

    def _record(self, record: object, names: list[str]) -> object:
        old = {name: getattr(record, name) for name in names if hasattr(record, name)}
        new = list(map(self._at, old, old.values()))
        if _same(new, old.values()):
            return record
        twin = copy.copy(record)
        if twin is record:
            return dict(zip(old, new, strict=True))
        for name, item in zip(old, new, strict=True):
            # Past frozen classes, and past validators that would refuse a placeholder.
            object.__setattr__(twin, name, item)
        return twin


def _same(new: list[Any], old: Any) -> bool:
    return all(map(operator.is_, new, old))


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
    """The fields of a record, or None for any other object."""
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
