"""Op `shell_call`: match the calls in code that a shell line gives to an interpreter."""

import fnmatch
import re
from collections.abc import Callable, Sequence
from typing import Self

import attrs

import toolveto
from toolveto import Call
from toolveto_shell._command import Command
from toolveto_shell._commands import split_commands
from toolveto_shell.languages import Calls

_VALUE = re.compile(r"([^\s()]+)(?:\((.*)\))?")


@toolveto.op("shell_call")
@attrs.frozen
class ShellCall:
    """A shell line whose inline code calls this function."""

    value: tuple[str, ...]
    #: For each value, globs for the function's name and for its first argument.
    _globs: list[tuple[str, str]] = attrs.field(init=False, repr=False)

    splitter = split_commands
    verb = "runs"

    @_globs.default
    def _compile(self) -> list[tuple[str, str]]:
        globs = []
        for value in self.value:
            if not (found := _VALUE.fullmatch(value)):
                raise ValueError(f"{value!r} is not a call. Write it as `os.fork` or `*.drop()`.")
            argument = "*" if found[2] is None else found[2].strip("'\"")
            globs.append((_folded(found[1]), _folded(argument)))
        return globs

    def matches(self, piece: Command, call: Call, permitting: bool) -> bool:
        # Code can make calls that are not seen, so the ones that are seen permit nothing.
        return not permitting and self._first_match(piece) is not None

    def culprit(self, piece: Command, call: Call) -> tuple[str, str] | None:
        found = self._first_match(piece)
        return ("call", found.quote) if found else None

    def _first_match(self, piece: Command) -> Calls | None:
        for each in piece.calls:
            name, argument = _folded(each.name), _folded(each.argument)
            for names, arguments in self._globs:
                if fnmatch.fnmatchcase(name, names) and fnmatch.fnmatchcase(argument, arguments):
                    return each
        return None

    @classmethod
    def shortlist(cls, ops: Sequence[Self]) -> Callable[[Command], list[int]]:
        return lambda piece: list(range(len(ops))) if piece.calls else []


def _folded(name: str) -> str:
    """One spelling for `dropDatabase` and `drop_database`."""
    return name.lower().replace("_", "")
