"""Collecting everything that is wrong, instead of stopping at the first fault."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from cattrs.errors import ClassValidationError, IterableValidationError

from toolveto._errors import PluginError, describe


class Problems(ValueError):
    """Faults, each as the keys that lead to it and a message. Raise it if it has any."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[tuple[tuple[str | int, ...], str]] = []

    def add(self, message: str, *keys: str | int) -> None:
        self.found.append((keys, message))

    @contextlib.contextmanager
    def at(self, *keys: str | int) -> Iterator[None]:
        """Note whatever the block raises, and carry on after it."""
        try:
            yield
        except Exception as error:
            self.found += _flatten(error, keys)

    def raise_if_any(self) -> None:
        if self.found:
            raise self

    def messages(self) -> list[str]:
        """Each fault, after the key that it is about."""
        return [f"{_place(keys)}: {message}" if keys else message for keys, message in self.found]

    def __str__(self) -> str:
        return " ".join(self.messages())


def _place(keys: tuple[str | int, ...]) -> str:
    return "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in keys)[1:]


def _flatten(
    error: BaseException, keys: tuple[str | int, ...]
) -> list[tuple[tuple[str | int, ...], str]]:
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
