"""How a call ends in an error: refusals, and exceptions on their way through `post_tool`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from toolveto._kernel.calls import ARTIFACT, Result, ToolError, related_exceptions
from toolveto._kernel.errors import ToolvetoError, describe
from toolveto._kernel.frozen import TooBig, require_within
from toolveto._kernel.records import SCALARS, record_fields
from toolveto._kernel.verdicts import Decision
from toolveto._state.values import is_same_value

PERMISSION_DENIED = "permission_denied"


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


def refused(decision: Decision, message: str, *, withheld: bool = False) -> Result:
    """The result of a call that was denied, or whose own result was withheld."""
    details = {"rule": decision.rule, "failed": decision.failed, "withheld": withheld}
    return Result(error=ToolError(PERMISSION_DENIED, message, details=details))


class _Boxed(SimpleNamespace):
    """An attribute that is circular or very deep, so that rules take it as an object, not data."""


class Raised:
    """An exception that a tool raised, as a result for the rules and then an exception again."""

    def __init__(self, exception: BaseException) -> None:
        self._exceptions = related_exceptions(exception)
        self._held = [_held_by(each) for each in self._exceptions]
        #: What to pass to `finish`. Notes and attributes, its causes' too, are the artifact.
        self.result = Result(None, exception, {ARTIFACT: self._held} if any(self._held) else {})

    def cleaned(self, final: Result) -> BaseException | None:
        """The exception, with the notes and attributes that the rules left in the final result.

        None if they changed what cannot be put back, such as its message or a cause's.
        """
        if final.error != self.result.error:
            return None
        held = final.metadata.get(ARTIFACT, [{}] * len(self._held))
        if not (isinstance(held, list) and len(held) == len(self._held)):
            return None
        if not all(map(_differs_only_in_attributes, held, self._held)):
            return None
        for exception, new, old in zip(self._exceptions, held, self._held, strict=True):
            for name, value in new.items():
                if name != "args" and value is not old[name]:
                    unboxed = value.value if isinstance(value, _Boxed) else value
                    object.__setattr__(exception, name, unboxed)
        return self._exceptions[0]


def _held_by(exception: BaseException) -> dict[str, Any]:
    """An exception's attributes, and under `args` those arguments that its message leaves out."""
    held = {**(record_fields(exception) or {}), **vars(exception)}
    given = {id(each): each for each in exception.args}
    with contextlib.suppress(Exception):  # One that is written in C shows its fields only here.
        attributes = set(map(id, held.values()))
        given |= {
            id(each): each for each in exception.__reduce__()[1] if id(each) not in attributes
        }
    message = describe(exception)
    if args := [each for each in given.values() if not _is_shown(each, message)]:
        held["args"] = args
    return {name: _boxed_if_deep(value) for name, value in held.items()}


def _boxed_if_deep(value: Any) -> Any:
    try:
        require_within([[[[value]]]], sys.maxsize)  # A result's metadata adds these levels.
    except TooBig:
        return _Boxed(value=value)
    return value


def _is_shown(arg: object, message: str) -> bool:
    if isinstance(arg, str):
        return arg in message
    # The members of a group are among the related exceptions.
    is_group = isinstance(arg, (list, tuple)) and all(isinstance(e, BaseException) for e in arg)
    return type(arg) in SCALARS or is_group


def _differs_only_in_attributes(new: object, old: Mapping[str, Any]) -> bool:
    if not isinstance(new, Mapping) or new.keys() != old.keys():
        return False
    return is_same_value(new.get("args"), old.get("args"))
