"""Op `shell_path`: match the files that the commands of a shell line name."""

from collections.abc import Callable, Sequence
from typing import Literal, Self

import attrs

import toolveto
from toolveto import Call, Opaque
from toolveto_shell._bash.words import has_hole
from toolveto_shell._circumstances import Circumstance, any_holds
from toolveto_shell._command import TOO_MANY_FOLDERS, Command
from toolveto_shell._commands import split_commands
from toolveto_shell._file_uses import Touch, touched
from toolveto_shell._globs import GlobIndex, Globs, match
from toolveto_shell._limits import PastLimit
from toolveto_shell._places import SOME_NAME
from toolveto_shell._programs import Access
from toolveto_shell._scratch import Scratch
from toolveto_shell._success import why_unproved

_USES: dict[str, tuple[Access, ...]] = {
    "list": ("list",),
    "read": ("read",),
    "write": ("write", "redirect"),
    "operand": ("write",),
    "redirect": ("redirect",),
}
_PLAINLY_SEEN = 100
_NOT_KNOWN = Opaque("one of its paths is not known until it runs", fix="Write the path literally.")


@toolveto.op("shell_path")
@attrs.frozen
class ShellPath:
    """A shell line that uses a file which a glob matches."""

    value: tuple[str, ...]
    #: A folder's glob matches only the folder, and not what is in it.
    exact: bool = False
    #: Which uses of a file count. A program that is not known may do anything, so it writes.
    access: tuple[Literal["list", "read", "write", "operand", "redirect"], ...] = (
        "list",
        "read",
        "write",
    )
    #: Also match the policy's own files, and those that its plugins write.
    policy_files: bool = False
    #: A file counts only if one of these holds.
    only_if: tuple[Circumstance, ...] = ()
    #: A file that one of these globs matches does not count if one of `except_if` holds.
    except_value: tuple[str, ...] = ()
    #: The circumstances in which a file of `except_value` does not count.
    except_if: tuple[Circumstance, ...] = ()
    #: Do not match what is in a scratch folder.
    except_scratch: bool = False
    #: With `except_scratch`, only the files that one of these globs matches are left out.
    scratch_value: tuple[str, ...] = ()
    _scratch: Scratch | None = attrs.field(init=False, repr=False)
    _globs: Globs = attrs.field(init=False, repr=False)
    _excepted: Globs = attrs.field(init=False, repr=False)
    _uses: frozenset[Access] = attrs.field(init=False, repr=False)

    splitter = split_commands
    verb = "uses"

    @_globs.default
    def _compile(self) -> Globs:
        if not self.access:
            raise ValueError("access is empty, so no file would count. Remove it.")
        return Globs(self.value, exact=self.exact, with_policy_files=self.policy_files)

    @_excepted.default
    def _compile_exceptions(self) -> Globs:
        if bool(self.except_value) != bool(self.except_if):
            raise ValueError("except_value and except_if work together. Give both or neither.")
        return Globs(self.except_value, exact=True, with_policy_files=False)

    @_uses.default
    def _list_uses(self) -> frozenset[Access]:
        return frozenset(use for each in self.access for use in _USES[each])

    @_scratch.default
    def _find_scratch(self) -> Scratch | None:
        return Scratch.for_files(self.except_scratch, self.scratch_value)

    def matches(self, piece: Command, call: Call, permitting: bool) -> bool | Opaque:
        if not permitting and (self._globs, self._uses, piece) in piece.line.cache:
            return True
        try:
            touches = touched(piece, self._uses)
        except PastLimit as limit:
            return limit.opaque()
        if not touches:
            return False
        globs = self._globs.anchored(call, piece.line.locator.home)
        is_merged = piece.line.merged_names and any(SOME_NAME in t.place.written for t in touches)
        if permitting:
            if is_merged or any(each.certainty == "partial" for each in touches):
                return _NOT_KNOWN
            sure = (each for each in touches if each.certainty == "sure")
            return all(match(globs, t.place, True) and self._counts(t, piece, True) for t in sure)
        answer: bool | Opaque = False
        for touch in touches:
            if match(globs, touch.place, False) and self._counts(touch, piece, permitting):
                piece.line.cache[self._globs, self._uses, piece] = touch.place.written
                return True
            if touch.certainty == "partial" and not piece.lenient:
                answer = _NOT_KNOWN
        if is_merged:
            if self._globs not in piece.line.cache:
                piece.line.cache[self._globs] = globs.singles_out(piece.line.merged_names)
            if piece.line.cache[self._globs]:
                return Opaque(TOO_MANY_FOLDERS, past_limit=True)
        return answer

    def _counts(self, touch: Touch, piece: Command, permitting: bool) -> bool:
        if self._scratch and self._scratch.excuses_touch(touch, piece):
            return False
        if self.only_if and not any_holds(self.only_if, touch, piece):
            return False
        if not any_holds(self.except_if, touch, piece):
            return True
        excepted = self._excepted.anchored(piece.line.call, piece.line.locator.home)
        return not match(excepted, touch.place, not permitting)

    def culprit(self, piece: Command, call: Call) -> tuple[str, str] | None:
        """The file that matched, unless the start of the command plainly names it."""
        locator, path = piece.line.locator, piece.line.cache[self._globs, self._uses, piece]
        shown = path.removeprefix(f"{locator.cwd}/")
        if locator.home and f"{shown}/".startswith(f"{locator.home}/"):
            shown = "~" + shown.removeprefix(locator.home)
        words = (word.strip("\"'<>") for word in piece.text[:_PLAINLY_SEEN].split())
        is_plain = any(word.rstrip("/") in (shown.rstrip("/"), path) for word in words)
        return None if is_plain or has_hole(shown) or SOME_NAME in shown else ("path", shown)

    def globs(self) -> list[str]:
        return self._globs.spelt_out()

    def unproved(self, piece: Command, call: Call) -> str | None:
        return why_unproved(piece)

    @classmethod
    def shortlist(cls, ops: Sequence[Self]) -> Callable[[Command], list[int] | None]:
        uses = [each._uses for each in ops]
        wanted = frozenset().union(*uses)
        index = GlobIndex([each._globs for each in ops])

        def look_up(piece: Command) -> list[int] | None:
            line, found = piece.line, list[int]()
            try:
                touches = touched(piece, wanted)
                if not touches:
                    return found
                find = index.for_call(line.call, line.locator.home).find
            except PastLimit:
                return None
            unknown = set()
            for touch in touches:
                found += [at for at in find(touch.place) if touch.access in uses[at]]
                is_merged = line.merged_names and SOME_NAME in touch.place.written
                if is_merged or touch.certainty == "partial":
                    unknown.add(touch.access)
            if unknown:
                found += [at for at, each in enumerate(uses) if not unknown.isdisjoint(each)]
            return found

        return look_up
