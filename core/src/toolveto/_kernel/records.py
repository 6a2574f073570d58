"""Reading containers and records, and making changed copies that keep their type."""

from __future__ import annotations

import copy
import dataclasses
import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, cast

import attrs

SCALARS = frozenset({str, int, float, bool, type(None)})
COLLECTIONS = (list, tuple, set, frozenset, deque)

# How to fill a blank instance of each. A subclass's own methods may refuse, or have side effects.
_FILLERS: dict[type, Callable[[Any, Any], object]] = {
    OrderedDict: lambda twin, table: [OrderedDict.__setitem__(twin, *p) for p in table.items()],
    dict: dict.update,
    list: list.extend,
    set: set.update,
    bytearray: bytearray.extend,
    deque: deque.extend,
}


def record_fields(value: object) -> dict[str, Any] | None:
    """The fields of a dataclass, an attrs instance or a model with `model_fields`, or None."""
    cls = type(value)
    names: Iterable[str]
    if dataclasses.is_dataclass(cls):
        names = (field.name for field in dataclasses.fields(cls))
    elif attrs.has(cls):
        names = (field.name for field in attrs.fields(cls))
    elif isinstance(declared := getattr(cls, "model_fields", None), dict):
        names = declared
    else:
        return None
    fields = {name: getattr(value, name) for name in names if hasattr(value, name)}
    return {**_extras(value), **fields}


def _extras(record: object) -> dict[str, Any]:
    """What a model holds beyond its declared fields."""
    return (hasattr(type(record), "model_extra") and cast(Any, record).model_extra) or {}


def record_like(record: object, fields: Mapping[str, Any]) -> Any:
    """A copy of a record with these fields. One that is its own copy is returned as it is."""
    twin = copy.copy(record)
    if twin is not record:
        for name, item in fields.items():
            if name in _extras(twin):
                _extras(twin)[name] = item
            else:
                object.__setattr__(twin, name, item)
    return twin


def container_like(model: Any, content: Any) -> Any:
    """A container of the model's type and attributes that holds `content`, a dict or a sequence.

    For a mapping, `content` must have the model's keys. If the type cannot be copied, the result
    is `content` itself.
    """
    cls = type(model)
    if cls is type(content):
        return content
    if cls is MappingProxyType:
        return MappingProxyType(content)
    try:
        if isinstance(model, tuple):
            if all(map(operator.is_, model, content)):
                return model
            return _with_attributes(tuple.__new__(cls, content), model)
        for base, fill in _FILLERS.items():
            if isinstance(model, base):
                twin = _with_attributes(base.__new__(cls), model)  # type: ignore[call-overload]
                fill(twin, content)
                return twin
        # deepcopy takes what is in its memo as copied already.
        return copy.deepcopy(model, {id(model[key]): item for key, item in content.items()})
    except Exception:
        return tuple(content) if isinstance(model, tuple) else content


def _with_attributes(twin: Any, model: Any) -> Any:
    if isinstance(model, deque):
        deque.__init__(twin, (), model.maxlen)
    elif isinstance(model, defaultdict):
        twin.default_factory = model.default_factory
    state: Any = object.__getstate__(model)
    if getattr(model, "__dict__", None) is model:  # A dict whose keys are its attributes.
        state = {"__dict__": twin}
    for attributes in state if isinstance(state, tuple) else [state]:
        for name, item in (attributes or {}).items():
            object.__setattr__(twin, name, item)
    return twin
