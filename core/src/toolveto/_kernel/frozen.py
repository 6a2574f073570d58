"""Read-only copies of nested data, in its own types, so that what was judged is what runs."""

import copy
import dataclasses
import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from types import MappingProxyType
from typing import Any, NoReturn, cast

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


MIB = 1024 * 1024
MAX_DEPTH = 100

# As JSON: a comma and a space, and the digits of a typical float.
_ITEM_BYTES, _FLOAT_BYTES = 2, 8


class TooBig(ValueError):
    """A value is past a limit, which the message names."""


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


class _Retyped:
    """A read-only stand-in for another type of container. `model` is one with the same items."""

    __slots__ = ()
    model: Any


class _RetypedDict(FrozenDict, _Retyped): ...


class _RetypedList(FrozenList, _Retyped): ...


class _RetypedSet(frozenset[Any], _Retyped): ...


class _RetypedBytes(bytes, _Retyped): ...


EMPTY = FrozenDict()


def freeze(value: Any) -> Any:
    """A read-only deep copy. Objects that are not data, such as a connection, are shared."""
    cls = type(value)
    if cls in SCALARS:
        return value
    if cls is list or cls is FrozenList:
        return FrozenList(map(freeze, value))
    if cls is tuple:
        return value if SCALARS.issuperset(map(type, value)) else tuple(map(freeze, value))
    if cls is dict or cls is FrozenDict:
        table = dict(value)
        for key, item in table.items():
            if type(item) is not str:
                table[key] = freeze(item)
        return FrozenDict(table)
    if isinstance(value, _Retyped):
        return value
    if isinstance(value, Mapping):
        return _retyped(_RetypedDict, value, {key: freeze(item) for key, item in value.items()})
    if isinstance(value, list):
        return _retyped(_RetypedList, value, list(map(freeze, value)))
    if isinstance(value, set):
        return _retyped(_RetypedSet, value, set(value))
    if isinstance(value, bytearray):
        return _retyped(_RetypedBytes, value, bytearray(value))
    return _rebuild(value, freeze)


def _retyped(cls: type[Any], original: Any, content: Any) -> Any:
    frozen = cls(content)
    frozen.model = container_like(original, content)
    return frozen


def thaw(value: Any) -> Any:
    """An editable deep copy of a call's arguments or any part of them, in their own types."""
    if type(value) in SCALARS:
        return value
    content: Any
    if isinstance(value, Mapping):
        content = {key: thaw(item) for key, item in value.items()}
    elif isinstance(value, list):
        content = [thaw(item) for item in value]
    elif isinstance(value, _RetypedSet):
        content = set(value)
    elif isinstance(value, _RetypedBytes):
        content = bytearray(value)
    else:
        return _rebuild(value, thaw)
    return container_like(value.model, content) if isinstance(value, _Retyped) else content


def _rebuild(value: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, (tuple, deque)):
        return container_like(value, list(map(convert, value)))
    fields = record_fields(value)
    if fields is None:
        return value
    return record_like(value, {name: convert(item) for name, item in fields.items()})


def require_within(
    value: Any, max_bytes: int, item_bytes: int = _ITEM_BYTES, object_bytes: int = 0
) -> int:
    """A value's size, roughly as JSON. Raises TooBig as soon as it is too large or too deep.

    `item_bytes` is what each key and item costs besides its content, and `object_bytes` what an
    object costs that is not data.
    """
    # UTF-8 takes at most four bytes a character.
    if type(value) is str and len(value) <= max_bytes // 4:
        return len(value)
    if value is None:
        return 0

    def spend(values: Collection[Any], budget: int, depth: int) -> int:
        for item in values:
            cls = type(item)
            if cls is str and item.isascii():
                budget -= len(item)
            elif isinstance(item, str):
                is_plain = item.isascii() or len(item) > budget
                budget -= len(item if is_plain else item.encode("utf-8", "surrogatepass"))
            elif cls is int:
                budget -= item.bit_length() * 3 // 10  # Its digits, near enough.
            elif cls in SCALARS:
                budget -= _FLOAT_BYTES if cls is float else 0
            elif cls is not dict and isinstance(item, (bytes, bytearray)):
                budget -= len(item)
            elif (inner := item if cls is dict else _container_in(item)) is None:
                budget -= object_bytes
            elif depth == MAX_DEPTH:
                raise TooBig(f"nested deeper than the limit of {MAX_DEPTH} levels, or circular")
            else:
                is_table = cls is dict or not isinstance(inner, COLLECTIONS)
                budget -= item_bytes * len(inner) * (2 if is_table else 1)
                if budget >= 0:
                    items = [*inner, *inner.values()] if is_table else inner
                    budget = spend(items, budget, depth + 1)
            if budget < 0:
                raise TooBig(f"larger than the limit of {max_bytes // MIB} MiB")
        return budget

    return max_bytes - spend((value,), max_bytes, 0)


def _container_in(value: Any) -> Any:
    """A collection or a table as it is, a record's fields, or else None."""
    return value if isinstance(value, (*COLLECTIONS, dict, Mapping)) else record_fields(value)
