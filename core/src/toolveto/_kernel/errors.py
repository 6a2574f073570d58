"""The kernel's exceptions, and two helpers for wording an error."""

import difflib
from collections.abc import Iterable


class ToolvetoError(Exception):
    """The base of every exception that toolveto raises."""


class UnreadableEntry(ToolvetoError):
    """One stored entry cannot be read, though the store is working."""


class PluginError(ToolvetoError):
    """A plugin is missing or broken, or has a name that is taken.

    If a hook raises this, its message is shown even after the tool has run.
    """


class InvalidPoint(ToolvetoError, ValueError):
    """No hook point has this name."""


class BlankName(ToolvetoError, ValueError):
    """A handler's name is blank."""


class InvalidHandler(ToolvetoError, TypeError):
    """The handler cannot be called at this point."""


class DuplicateName(ToolvetoError, ValueError):
    """The point already has a handler of this name."""


def describe(error: BaseException) -> str:
    """An exception's type and message on one line."""
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def did_you_mean(word: object, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence, with a trailing space, that offers the nearest choice. Empty if none is near."""
    nearest = difflib.get_close_matches(str(word).lower()[:100], list(choices), 1, cutoff)
    return f"Did you mean {nearest[0]!r}? " if nearest else ""
