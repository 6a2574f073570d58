"""Places in JSON values: what is at one, and at which of them two values differ."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from toolveto import thaw

Path = tuple[str | int, ...]

#: What a place holds if there is nothing at it. Unlike None, it is no value of JSON's.
ABSENT: Any = object()


def at(value: Any, path: Path) -> Any:
    for step in path:
        if isinstance(step, str):
            value = value.get(step, ABSENT) if isinstance(value, dict) else ABSENT
        else:
            value = value[step] if isinstance(value, list) and step < len(value) else ABSENT
    return value


def differences(one: Any, other: Any, path: Path = ()) -> Iterator[Path]:
    if isinstance(one, dict) and isinstance(other, dict):
        for key in {**one, **other}:
            yield from differences(one.get(key, ABSENT), other.get(key, ABSENT), (*path, key))
    elif are_parallel(one, other):
        for index, each in enumerate(one):
            yield from differences(each, other[index], (*path, index))
    elif repr(one) != repr(other):  # Equality takes 1 for true, and no NaN for itself.
        yield path


def are_same(one: Any, other: Any) -> bool:
    return next(differences(one, other), None) is None


def are_parallel(one: Any, other: Any) -> bool:
    return isinstance(one, list) and isinstance(other, list) and len(one) == len(other)


def patched(
    target: dict[str, Any], source: dict[str, Any], paths: Iterable[Path]
) -> dict[str, Any]:
    """A copy of `target` with what `source` has at the place for each path."""
    copy: dict[str, Any] = thaw(target)
    for path in paths:
        place = place_for(path, target, source)
        holder, value = at(copy, place[:-1]), at(source, place)
        if value is ABSENT:
            holder.pop(place[-1], None)
        else:
            holder[place[-1]] = thaw(value)
    return copy


def place_for(path: Path, target: Any, source: Any) -> Path:
    """As much of the path as leads through the same kinds of container in both."""
    for depth, step in enumerate(path):
        are_tables = isinstance(target, dict) and isinstance(source, dict)
        if not (are_tables or are_parallel(target, source)):
            return path[:depth]
        target, source = at(target, (step,)), at(source, (step,))
    return path
