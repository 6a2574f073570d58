"""Checking a policy's tables: which keys they may have, and collecting all that is wrong."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any, Self

import attrs
from cattrs.errors import ClassValidationError, IterableValidationError

from toolveto._kernel.errors import PluginError, ToolvetoError, describe, did_you_mean

Keys = tuple[str | int, ...]
Problem = tuple[Keys, str]


@attrs.frozen
class Fault:
    """One thing wrong with a policy: where it is, then why and what to try."""

    file: str
    place: str
    message: str

    def __str__(self) -> str:
        return ": ".join(part for part in (self.file, self.place, self.message) if part)


class PolicyError(ToolvetoError):
    """A policy was refused. `faults` has everything that is wrong with it."""

    def __init__(self, faults: Iterable[Fault]) -> None:
        self.faults = tuple(faults)
        super().__init__(self.faults)

    def __str__(self) -> str:
        return "\n".join(map(str, self.faults))


class Unavailable(PolicyError):
    """A base that is fetched from elsewhere has nothing good to give, which may yet change."""


class Problems(ValueError):
    """Faults, each as the keys that lead to it and a message. Raise it if it has any."""

    def __init__(self) -> None:
        self.found: list[Problem] = []
        self._places: list[Keys] = []

    @staticmethod
    def of(error: Exception, *keys: str | int) -> Problems:
        """The faults that an error stands for, under some keys."""
        problems = Problems()
        problems.note(error, *keys)
        return problems

    def add(self, message: str, *keys: str | int) -> None:
        self.found.append((keys, message))

    def note(self, error: Exception, *keys: str | int) -> None:
        """Add what an error says. Code that runs for every rule catches errors itself, for free."""
        self.found += _flatten(error, keys)

    def at(self, *keys: str | int) -> Self:
        """In a `with` statement: note whatever the block raises, and carry on after it."""
        self._places.append(keys)
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, _cls: object, error: BaseException | None, _traceback: object) -> bool:
        keys = self._places.pop()
        if isinstance(error, Exception):
            self.found += _flatten(error, keys)
        return isinstance(error, Exception)

    def raise_if_any(self) -> None:
        if self.found:
            raise self

    def messages(self) -> list[str]:
        """Each fault, after the key that it is about."""
        return [f"{_place(keys)}: {message}" if keys else message for keys, message in self.found]

    def __str__(self) -> str:
        return " ".join(self.messages())


def must_be(wanted: str, value: object) -> str:
    """The message for a value of the wrong type."""
    if (name := ref_in(value)) is not None:
        return f"no value is named {name!r}. Set it under [values]."
    if isinstance(value, Mapping) and "env" in value and len(value) > 1:
        return f"takes only env and default, but has {', '.join(map(str, value))}."
    shown = "a table" if isinstance(value, Mapping) else repr(value)[:80]
    return f"must be {wanted}, not {shown}."


def ref_in(value: object) -> object:
    """The name in `{ ref = "name" }`, or None if the value is anything else."""
    if type(value) is str or not isinstance(value, (dict, Mapping)) or len(value) != 1:
        return None
    ((key, name),) = value.items()
    return name if fold(key) == "ref" else None


def _place(keys: Keys) -> str:
    return "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in keys)[1:]


def _flatten(error: BaseException, keys: Keys) -> list[Problem]:
    if isinstance(error, Problems):
        return [((*keys, *inner), message) for inner, message in error.found]
    if isinstance(error, ClassValidationError):
        fields, others = error.group_exceptions()
        causes = [(cause, (*keys, note.name)) for cause, note in fields]
    elif isinstance(error, IterableValidationError):
        entries, others = error.group_exceptions()
        causes = [(cause, (*keys, note.index)) for cause, note in entries]
    elif isinstance(error, KeyError) and keys and error.args == keys[-1:]:
        return [(keys, "is missing. Add it.")]
    elif isinstance(error, (ValueError, TypeError, PluginError)) and error.args:
        return [(keys, str(error.args[0]))]
    else:
        return [(keys, describe(error))]
    causes += [(cause, keys) for cause in others]
    return [problem for cause, where in causes for problem in _flatten(cause, where)]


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
    return default if name in _settings_of(cls) else getattr(plugin, name, default)


@functools.lru_cache(maxsize=256)
def _settings_of(cls: type) -> Names:
    return setting_names(cls) if attrs.has(cls) else ()


def respell(table: object, names: Names, problems: Problems) -> dict[str, Any]:
    """A copy of a table, with each key that stands for one of `names` spelt that way."""
    if type(table) is dict:
        for key in table:
            if key not in names:
                break
        else:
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
def _by_folded_name(names: Names) -> dict[str, str]:
    return {fold(name): name for name in names}
