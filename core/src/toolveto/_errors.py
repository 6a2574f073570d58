"""The exceptions that toolveto raises."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import TYPE_CHECKING

import attrs

if TYPE_CHECKING:
    from toolveto._calls import ToolError


class ToolvetoError(Exception):
    """The base of every exception here."""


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


class PluginError(ToolvetoError):
    """A plugin is missing, broken or claimed by two distributions."""


class ToolFailed(ToolvetoError):
    """A guarded function gave no result. `error` is what the policy lets its caller see."""

    def __init__(self, error: ToolError) -> None:
        super().__init__(error)
        self.error = error

    def __str__(self) -> str:
        return self.error.message


class Denied(ToolFailed):
    """The policy denied a call to a guarded function, or withheld its result."""

    @property
    def rule(self) -> str | None:
        """The id of the deciding rule, or None for the policy's default."""
        return self.error.details.get("rule")


class InvalidPoint(ToolvetoError, ValueError):
    """No hook point has this name."""


class BlankName(ToolvetoError, ValueError):
    """A handler needs a name."""


class InvalidHandler(ToolvetoError, TypeError):
    """The handler cannot be called at this point."""


class DuplicateName(ToolvetoError, ValueError):
    """The point already has a handler of this name."""


class _FireStopped(ToolvetoError):
    def __init__(self, point: str, name: str, reason: str) -> None:
        super().__init__(point, name, reason)
        self.point = point
        self.name = name
        self.reason = reason


class Vetoed(_FireStopped):
    """A handler said no."""

    def __str__(self) -> str:
        return f"{self.name!r} vetoed {self.point}" + (f": {self.reason}" if self.reason else "")


class HookFailed(_FireStopped):
    """A handler raised, or returned something that is not an answer."""

    def __str__(self) -> str:
        return f"{self.name!r} failed at {self.point}: {self.reason}"


def describe(error: BaseException) -> str:
    """An exception's type and message on one line."""
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def did_you_mean(word: object, choices: Iterable[str]) -> str:
    """A sentence, with a trailing space, that offers the nearest choice. Empty if none is near."""
    nearest = difflib.get_close_matches(str(word).lower()[:100], list(choices), n=1)
    return f"Did you mean {nearest[0]!r}? " if nearest else ""
