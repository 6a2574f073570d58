"""Op `path`: match the file that a path really names."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import attrs

import toolveto
from toolveto import Call, Opaque
from toolveto_shell._globs import GlobIndex, Globs, match
from toolveto_shell._limits import PastLimit
from toolveto_shell._places import Locator, Place, absolute, expand_home, from_file_url, portable
from toolveto_shell._scratch import Scratch


@toolveto.op("path")
@attrs.frozen
class PathOp:
    """A file's path that a glob matches."""

    value: tuple[str, ...]
    #: A folder's glob matches only the folder, and not what is in it.
    exact: bool = False
    #: Also match the policy's own files, and those that its plugins write.
    policy_files: bool = False
    #: Do not match what is in a scratch folder.
    except_scratch: bool = False
    #: With `except_scratch`, only the files that one of these globs matches are left out.
    scratch_value: tuple[str, ...] = ()
    _scratch: Scratch | None = attrs.field(init=False, repr=False)
    _globs: Globs = attrs.field(init=False, repr=False)

    verb = "matches"

    @_globs.default
    def _compile(self) -> Globs:
        return Globs(self.value, exact=self.exact, with_policy_files=self.policy_files)

    @_scratch.default
    def _find_scratch(self) -> Scratch | None:
        return Scratch.for_files(self.except_scratch, self.scratch_value)

    def matches(self, piece: Any, call: Call, permitting: bool) -> bool | Opaque:
        if not isinstance(piece, str):
            return piece is not None and Opaque("it is not text")
        if "\0" in piece:
            return Opaque("it has a NUL character, where some systems would cut it short")
        try:
            return self._names(piece, call, permitting)
        except PastLimit as limit:
            return limit.opaque()

    def globs(self) -> list[str]:
        return self._globs.spelt_out()

    @classmethod
    def shortlist(cls, ops: Sequence[Self]) -> Callable[[Any, Call], list[int] | None]:
        index = GlobIndex([each._globs for each in ops])

        def look_up(piece: Any, call: Call) -> list[int] | None:
            if piece is None:
                return []
            # To judge one op costs no more than to look it up.
            if len(ops) == 1 or not isinstance(piece, str) or "\0" in piece:
                return None
            locator = Locator(call)
            try:
                find = index.for_call(call, locator.home).find
                return [at for place in _places(piece, call, locator) for at in find(place)]
            except PastLimit:
                return None

        return look_up

    def _names(self, text: str, call: Call, permitting: bool) -> bool:
        locator = Locator(call)
        globs = self._globs.anchored(call, locator.home)
        answers = (
            match(globs, place, permitting)
            and not (self._scratch and self._scratch.excuses(place, call, locator))
            for place in _places(text, call, locator)
        )
        return all(answers) if permitting else any(answers)


def _places(text: str, call: Call, locator: Locator) -> Iterator[Place]:
    """The file that a text names, from each folder in which the call may run."""
    path = portable(expand_home(from_file_url(text)))
    others = None if path.startswith("/") else call.context.get("other_cwds")
    return map(locator.locate, [path, *(f"{absolute(folder)}/{path}" for folder in others or ())])
