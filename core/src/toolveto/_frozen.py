"""Read-only copies of nested data, so that what was judged is what runs."""

from __future__ import annotations

import copy
import dataclasses
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn, TypeVar, cast

import attrs

from toolveto._limits import MAX_DEPTH, MIB, TooBig

T = TypeVar("T")

_new, _set_attribute = object.__new__, object.__setattr__

SCALARS = frozenset({str, int, float, bool, type(None)})
COLLECTIONS = (list, tuple, set, frozenset, deque)


def _refuse(*_args: object, **_kwargs: object) -> NoReturn:
    raise TypeError("this value is read-only; change a copy of it, such as toolveto.thaw(value)")


class FrozenDict(dict[Any, Any]):
    """A dict that refuses changes. It still compares and serialises as a dict."""

    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class FrozenList(list[Any]):
    """A list that refuses changes."""

    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class _WasSpecial(FrozenDict):
    """A defaultdict, a Counter or the like. It thaws to a copy of `blank`."""

    __slots__ = ("blank",)
    blank: dict[Any, Any]


class _WasSet(frozenset[Any]):
    """A frozenset that thaws to a set."""

    __slots__ = ()


EMPTY = FrozenDict()


def with_class_defaults(cls: type[T]) -> type[T]:
    """Put an attrs class's defaults on the class itself, so that `assemble` can leave them out."""
    for field in attrs.fields(cast(Any, cls)):
        if field.default is not attrs.NOTHING:
            setattr(cls, field.name, field.default)
    return cls


def assemble(cls: type[T], fields: dict[str, Any]) -> T:
    """A frozen instance with these as its `__dict__`, at half the cost of its `__init__`."""
    instance = _new(cls)
    _set_attribute(instance, "__dict__", fields)
    return instance


def record_fields(value: object) -> dict[str, Any] | None:
    """The fields of a dataclass, an attrs instance or a pydantic model; otherwise None."""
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
    """What a pydantic model holds beyond its declared fields."""
    return getattr(record, "__pydantic_extra__", None) or {}


def freeze(value: Any) -> Any:
    """A read-only deep copy. Objects that are not data, such as a connection, are shared."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, Mapping):
        table = {key: freeze(item) for key, item in value.items()}
        if not isinstance(value, (defaultdict, OrderedDict, Counter)):
            return FrozenDict(table)
        special = _WasSpecial(table)
        special.blank = copy.copy(value)
        special.blank.clear()
        return special
    if isinstance(value, list):
        return FrozenList(map(freeze, value))
    if isinstance(value, set):
        return _WasSet(value)
    if isinstance(value, bytearray):
        return bytes(value)
    return _rebuild(value, freeze)


def thaw(value: Any) -> Any:
    """An ordinary, editable deep copy of a call's arguments or any part of them."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, Mapping):
        table = copy.copy(value.blank) if isinstance(value, _WasSpecial) else {}
        for key, item in value.items():
            table[key] = thaw(item)
        return table
    if isinstance(value, list):
        return [thaw(item) for item in value]
    if isinstance(value, _WasSet):
        return set(value)
    return _rebuild(value, thaw)


def _rebuild(value: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map(convert, value))
    if isinstance(value, deque):
        return deque(map(convert, value), value.maxlen)
    fields = record_fields(value)
    if fields is None:
        return value
    twin = copy.copy(value)
    if twin is not value:
        for name, item in fields.items():
            if name in _extras(twin):
                _extras(twin)[name] = convert(item)
            else:
                object.__setattr__(twin, name, convert(item))
    return twin


def require_within(value: Any, max_bytes: int) -> None:
    """Raise TooBig if the value, roughly as JSON, is larger or nested deeper than allowed."""
    # UTF-8 takes at most four bytes a character.
    if type(value) in SCALARS and (type(value) is not str or len(value) <= max_bytes // 4):
        return

    def spend(values: list[Any], budget: int, depth: int) -> int:
        for item in values:
            if isinstance(item, str):
                budget -= len(item if item.isascii() else item.encode("utf-8", "surrogatepass"))
            elif type(item) is int:
                budget -= item.bit_length() * 3 // 10  # Its digits, near enough.
            elif type(item) in SCALARS:
                continue
            elif isinstance(item, (bytes, bytearray)):
                budget -= len(item)
            elif (children := _children(item)) is not None:
                if depth == MAX_DEPTH:
                    raise TooBig(f"nested deeper than the limit of {MAX_DEPTH} levels, or circular")
                budget = spend(children, budget - 2 * len(children), depth + 1)
        if budget < 0:
            raise TooBig(f"larger than the limit of {max_bytes // MIB} MiB")
        return budget

    spend([value], max_bytes, 0)


def _children(value: Any) -> list[Any] | None:
    if isinstance(value, COLLECTIONS):
        return list(value)
    table = value if isinstance(value, (dict, Mapping)) else record_fields(value)
    return None if table is None else [*table, *table.values()]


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
