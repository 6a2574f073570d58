"""Op `shell_path`: match the files that the commands of a shell line name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, Self

import attrs

import toolveto
from toolveto import Call, Opaque
from toolveto_shell.commands import Command, split_commands
from toolveto_shell.globs import Globs, match
from toolveto_shell.touched import Touch, touched

_NOT_KNOWN = Opaque("one of its paths is not known until it runs; spell the path out")


@toolveto.op("shell_path")
@attrs.frozen
class ShellPath:
    value: tuple[str, ...]
    #: A folder's glob matches only the folder, and not what is in it.
    exact: bool = False
    #: Which uses of a file count. A program that is not known may do anything, so it writes.
    access: tuple[Literal["list", "read", "write", "redirect"], ...] = ("list", "read", "write")
    #: Also match the policy's own files, and those that its plugins write.
    policy_files: bool = False
    _globs: Globs = attrs.field(init=False, repr=False)

    splitter = split_commands

    @_globs.default
    def _compile(self) -> Globs:
        if not self.access:
            raise ValueError("access is empty, so no file would count. Remove it.")
        return Globs(self.value, exact=self.exact, with_policy_files=self.policy_files)

    def matches(self, piece: Command, call: Call, permitting: bool) -> bool | Opaque:
        touches = [each for each in touched(piece) if self._counts(each)]
        if not touches:
            return False
        globs = self._globs.anchored(call, piece.line.locator.home)
        if permitting:
            if any(each.certainty == "partial" for each in touches):
                return _NOT_KNOWN
            return all(match(globs, t.place, True) for t in touches if t.certainty == "sure")
        answer: bool | Opaque = False
        for touch in touches:
            if match(globs, touch.place, False):
                return True
            if touch.certainty == "partial":
                answer = _NOT_KNOWN
        return answer

    def _counts(self, touch: Touch) -> bool:
        return touch.access in self.access or (
            touch.access == "redirect" and "write" in self.access
        )

    @classmethod
    def shortlist(cls, ops: Sequence[Self]) -> Callable[[Command], list[int]]:
        def look_up(piece: Command) -> list[int]:
            found = []
            line = piece.line
            for touch in touched(piece):
                for position, each in enumerate(ops):
                    if each._counts(touch) and (
                        touch.certainty == "partial"
                        or each._globs.anchored(line.call, line.locator.home).might_match(
                            touch.place
                        )
                    ):
                        found.append(position)
            return found

        return look_up
