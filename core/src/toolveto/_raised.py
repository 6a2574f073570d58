"""An exception on its way through `post_tool`, for a host that will raise it again."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from toolveto._calls import ARTIFACT, Result, related_exceptions
from toolveto._containers import SCALARS, record_fields
from toolveto._errors import describe
from toolveto._frozen import is_same_value


class Raised:
    """An exception that a tool raised. Whoever catches it can read more than its message."""

    def __init__(self, exception: BaseException) -> None:
        self._exceptions = related_exceptions(exception)
        self._held = [_held_by(each) for each in self._exceptions]
        #: What to pass to `finish`. Notes and attributes, its causes' too, are the artifact.
        self.result = Result(None, exception, {ARTIFACT: self._held} if any(self._held) else {})

    def cleaned(self, final: Result) -> BaseException | None:
        """The exception, with the notes and attributes that the rules left in the final result.

        None if they changed what cannot be put back, such as its message.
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
                    object.__setattr__(exception, name, value)
        return self._exceptions[0]


def _held_by(exception: BaseException) -> dict[str, Any]:
    """An exception's attributes, and under `args` those arguments that its message leaves out."""
    given = {id(each): each for each in exception.args}
    with contextlib.suppress(Exception):  # One that is written in C shows its fields only here.
        given |= {id(each): each for each in exception.__reduce__()[1]}
    message = describe(exception)
    args = [each for each in given.values() if not _is_shown(each, message)]
    held = {**(record_fields(exception) or {}), **vars(exception), "args": args}
    return {name: value for name, value in held.items() if name != "args" or args}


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
