"""Op `path`: match the file that a path really names."""

from typing import Any

import attrs

import toolveto
from toolveto import Call, Opaque
from toolveto_shell._globs import Globs, match
from toolveto_shell._limits import PastLimit
from toolveto_shell._places import Locator, absolute, expand_home, from_file_url, portable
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

    def _names(self, text: str, call: Call, permitting: bool) -> bool:
        locator = Locator(call)
        path = portable(expand_home(from_file_url(text)))
        globs = self._globs.anchored(call, locator.home)
        others = None if path.startswith("/") else call.context.get("other_cwds")
        paths = [path, *(f"{absolute(folder)}/{path}" for folder in others or ())]
        answers = (
            match(globs, place, permitting)
            and not (self._scratch and self._scratch.excuses(place, call, locator))
            for place in map(locator.locate, paths)
        )
        return all(answers) if permitting else any(answers)
