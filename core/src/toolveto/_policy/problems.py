"""Collecting everything that is wrong, instead of stopping at the first fault."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import attrs
from cattrs.errors import ClassValidationError, IterableValidationError

from toolveto._kernel.errors import PluginError, ToolvetoError, describe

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


class Problems(ValueError):
    """Faults, each as the keys that lead to it and a message. Raise it if it has any."""

    def __init__(self) -> None:
        self.found: list[Problem] = []

    def add(self, message: str, *keys: str | int) -> None:
        self.found.append((keys, message))

    def at(self, *keys: str | int) -> _Noting:
        """Note whatever the block raises, and carry on after it."""
        return _Noting(self.found, keys)

    def raise_if_any(self) -> None:
        if self.found:
            raise self

    def messages(self) -> list[str]:
        """Each fault, after the key that it is about."""
        return [f"{_place(keys)}: {message}" if keys else message for keys, message in self.found]

    def __str__(self) -> str:
        return " ".join(self.messages())


class _Noting:
    """The context manager of `Problems.at`. A generator would slow the load of a large policy."""

    __slots__ = ("_found", "_keys")

    def __init__(self, found: list[Problem], keys: Keys) -> None:
        self._found = found
        self._keys = keys

    def __enter__(self) -> None:
        pass

    def __exit__(self, _cls: object, error: BaseException | None, _traceback: object) -> bool:
        if isinstance(error, Exception):
            self._found += _flatten(error, self._keys)
            return True
        return False


def must_be(wanted: str, value: object) -> str:
    """The message for a value of the wrong type."""
    shown = "a table" if isinstance(value, Mapping) else repr(value)[:80]
    return f"must be {wanted}, not {shown}."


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
