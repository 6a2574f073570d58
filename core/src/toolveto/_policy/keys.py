"""The keys of a policy's tables: which spellings count as one, and which keys are unknown."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import attrs

from toolveto._kernel.errors import did_you_mean
from toolveto._policy.problems import Problems, must_be

Names = tuple[str, ...]


def fold(key: object) -> str:
    """A key without the differences that do not matter: letter case, `_` and `-`."""
    return str(key).lower().replace("_", "").replace("-", "")


@functools.lru_cache(maxsize=256)
def setting_names(cls: type) -> Names:
    """The keys that an attrs class takes."""
    return tuple(field.alias for field in attrs.fields(cls) if field.init)


def declared(plugin: object, name: str, default: Any = None) -> Any:
    """An attribute that a plugin offers to the kernel. A setting of that name is only a setting."""
    cls = plugin if isinstance(plugin, type) else type(plugin)
    if attrs.has(cls) and name in setting_names(cls):
        return default
    return getattr(plugin, name, default)


def respell(table: object, names: Names, problems: Problems) -> dict[str, Any]:
    """A copy of a table, with each key that stands for one of `names` spelt that way."""
    if type(table) is dict and _as_set(names).issuperset(table):
        return table.copy()
    if not isinstance(table, Mapping):
        raise TypeError(must_be("a table", table))
    spelling = _by_folded_name(names)
    respelt: dict[str, Any] = {}
    written: dict[str, object] = {}
    for key, value in table.items():
        name = spelling.get(fold(key), str(key))
        if name in written:
            problems.add(f"{written[name]!r} and {key!r} are the same key. Keep one.")
        written[name] = key
        respelt[name] = value
    return respelt


def refuse_unknown(
    table: Mapping[str, Any], names: Names, problems: Problems, cls: type | None = None
) -> None:
    """Note each key that is not one of `names`, with the class's `key_hints` entry if any."""
    for key in table:
        if key not in names:
            hints = {fold(name): hint for name, hint in declared(cls, "key_hints", {}).items()}
            known = dict.fromkeys(names)
            fix = hints.get(fold(key)) or f"{did_you_mean(key, known)}Known: {', '.join(known)}."
            problems.add(f"unknown key {key!r}. {fix}")


@functools.lru_cache(maxsize=256)
def _as_set(names: Names) -> frozenset[str]:
    return frozenset(names)


@functools.lru_cache(maxsize=256)
def _by_folded_name(names: Names) -> dict[str, str]:
    return {fold(name): name for name in names}
