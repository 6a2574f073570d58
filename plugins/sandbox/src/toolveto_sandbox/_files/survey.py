"""Which paths get a mark of their own, as one path after another is put to the policy."""

import os
from collections.abc import Iterable, Iterator

from toolveto_sandbox import SandboxError
from toolveto_sandbox._files.denials import ANY_NAME, Denials
from toolveto_sandbox._files.janitor import is_stub
from toolveto_sandbox._files.own import Own
from toolveto_sandbox._git import Index
from toolveto_sandbox._layout import Layout
from toolveto_sandbox._view import Mark, View, holds, lineage

#: A folder or a link that stays writable, but cannot be renamed or replaced.
PIN = Mark("writable", "it leads to a protected file")
#: A stub that is there only to keep git from removing the folder that holds it.
KEEPER = Mark("read-only", "it keeps other stubs from git")


class Survey:
    """The marks that lie over a layout. Their paths have their links resolved."""

    def __init__(self, layout: Layout, denials: Denials, own: Own, index: Index) -> None:
        self._layout, self._denials, self._own, self._index = layout, denials, own, index
        self.marks = View()
        #: The paths whose mark has changed, or may have been lost, since the last mounting.
        self.changed: set[str] = set()
        #: For each mark, the path by which it was found. That differs if a link led to it.
        self.found_as: dict[str, str] = {}
        #: The marked paths that do not exist, and whether each would be a folder.
        self.absent: dict[str, bool] = {}
        #: The denied folders that git tracks files in. Each entry there is marked by itself.
        self.porous: set[str] = set()
        self._at_the_start: set[str] | None = None

    def note_start(self) -> None:
        """Note that the program may be running from now on."""
        self._at_the_start = set(self.marks)

    def is_new(self, path: str) -> bool:
        """Whether a path had no mark when the program started."""
        return self._at_the_start is not None and path not in self._at_the_start

    def at(self, path: str) -> Mark:
        """What holds for a path."""
        return self.marks.at(path) or self._layout.at(path)

    def above(self, path: str) -> Mark:
        """What would hold for a path that had no mark."""
        return self.marks.at(os.path.dirname(path)) or self._layout.at(path)

    def is_denied(self, file: str) -> bool:
        """Whether the policy denies reading a file by this name."""
        return self._denials.denies("read", file)

    def rule_for(self, file: str) -> str:
        mark = self._judge(self.found_as.get(file, file), is_folder=False)
        return mark.why if mark else ""

    def is_by_rule(self, path: str) -> bool:
        found = self.found_as.get(path)
        own = self._own.marks.at(path) or self._own.marks.at(found or path)
        return found is not None and not (own and own.access == "hidden")

    def consider(self, path: str, *, if_absent: bool = False, only_hide: bool = False) -> None:
        """Mark a path if the policy treats it otherwise than its folder.

        With `if_absent`, it is also kept from being created.
        """
        real = os.path.realpath(path)
        is_absent = not os.path.exists(real) or is_stub(real)
        if (is_absent and not if_absent) or real in self._own.exempt or real == "/":
            return
        if self._layout.at(real).access == "hidden" or self._is_stray_link(path, real):
            return
        above = self.above(real)
        if is_absent and above.access != "writable" and not os.path.lexists(path):
            return
        is_folder = self._own.would_be_folder(path) if is_absent else os.path.isdir(real)
        # No rule could hide more of what is not there, and asking them takes time.
        mark = (is_absent and self._own.marks.at(path)) or self._judge(path, is_folder)
        if mark and only_hide and mark.access != "hidden":
            return
        if mark and real != path:
            self._pin(filter(os.path.islink, lineage(path)))
        if is_absent and above.access != "writable":
            return
        if mark and mark.strictness > above.strictness:
            self._restrict(real, mark, path, is_folder)
            if is_absent:
                self.absent[real] = is_folder
        elif real == path and not is_absent:
            self._make_exception(real, mark, above)

    def add_stub_folder(self, path: str) -> None:
        if not os.path.lexists(path) or is_stub(path):
            self._set(path, KEEPER)
            self.absent[path] = True

    def hide(self, path: str, why: str) -> None:
        if self.at(path).access != "hidden" and path not in self._own.exempt:
            self._cover(path, Mark("hidden", why))

    def release(self, path: str, why: str, *, heeds_writing: bool) -> None:
        """Stop hiding a file that holds no secret, and perhaps keep a rule against writing it."""
        found = self.found_as.get(path, path)
        is_fixed = self._own.marks.at(found) or (
            heeds_writing and self._denials.denies("write", found)
        )
        self._set(path, Mark("read-only" if is_fixed else self.above(path).access, why))

    def forget(self, path: str) -> list[str]:
        """Drop the marks at and under a path, and return the paths by which they were found."""
        gone = [each for each in self.marks if holds(path, each)]
        return [found for each in gone if (found := self._drop(each))]

    def _is_stray_link(self, path: str, real: str) -> bool:
        """Whether a link in a writable folder would get the project, or a new folder, hidden."""
        folder = os.path.realpath(os.path.dirname(path))
        if not (os.path.islink(path) and os.path.isdir(real) and self._layout.is_writable(folder)):
            return False
        is_late = self.is_new(real) and not self._own.marks.at(path)
        return is_late or holds(real, self._layout.root)

    def _judge(self, path: str, is_folder: bool) -> Mark | None:
        # A virtual environment that is called `.env` holds no settings, if the rules agree.
        is_venv = os.path.basename(path).startswith(".env") and os.path.exists(f"{path}/pyvenv.cfg")
        if is_venv and not self.is_denied(f"{path}/pyvenv.cfg"):
            return self._own.marks.at(path)
        may_write = self._layout.is_writable(path) or os.path.realpath(path) != path
        by_rule = self._denials.judge(f"{path}/{ANY_NAME}" if is_folder else path, may_write)
        marks = (self._own.marks.at(path), by_rule)
        return max(filter(None, marks), key=lambda mark: mark.strictness, default=None)

    def _restrict(self, real: str, mark: Mark, path: str, is_folder: bool) -> None:
        if mark.access == "hidden" and is_folder and not self._own.marks.at(path):
            if real == self._layout.root:
                raise SandboxError(
                    f"{mark.why} denies reading the whole project, {real}. Narrow that rule."
                )
            if self._layout.is_writable(real) and self._index.tracked([real]):
                self.porous.add(real)
                mark = Mark("read-only", mark.why)
        self.found_as[real] = path
        self._cover(real, mark)
        # A folder that was moved would take the file away from its rule, or from the next search.
        self._pin(list(self._movable_folders_above(real)))

    def _cover(self, path: str, mark: Mark) -> None:
        """Mark a path. Of what is looser below it, only what the program needs is kept."""
        for each in [each for each in self.marks if holds(path, each) and each != path]:
            if self.marks[each].strictness <= mark.strictness:
                self._drop(each)
        self._set(path, mark)
        for needed, its in self._own.kept.items():
            is_covered = holds(path, needed) and needed != path and its.strictness < mark.strictness
            if is_covered and os.path.exists(needed):
                self._set(needed, its)

    def _make_exception(self, path: str, mark: Mark | None, above: Mark) -> None:
        """Open a path that the rule on its folder leaves out."""
        wanted = max(self._layout.at(path), mark or PIN, key=lambda each: each.strictness)
        if wanted.strictness < above.strictness and path not in self.marks:
            # A folder that is marked only through a link to it has no exceptions by this name.
            folder = self._judge(os.path.dirname(path), is_folder=True)
            if folder and folder.strictness >= above.strictness:
                self._set(path, Mark(wanted.access, f"an exception to {above.why}"))

    def _movable_folders_above(self, path: str) -> Iterator[str]:
        for folder in lineage(os.path.dirname(path)):
            if folder in self._layout.binds or path in self._layout.binds:
                return
            if folder not in self.marks and self.at(folder).access == "writable":
                yield folder

    def _pin(self, paths: Iterable[str]) -> None:
        for path in paths:
            folder, name = os.path.split(path)
            real = os.path.join(os.path.realpath(folder), name)
            # A process that is in a folder when it is pinned would not get the masks in it.
            if not (self.is_new(real) or real in self.marks) and self.at(real).access == "writable":
                self._set(real, PIN)
                self._pin(list(self._movable_folders_above(real)) if os.path.islink(real) else ())

    def _set(self, path: str, mark: Mark) -> None:
        if self.marks.get(path) != mark:
            self.marks[path] = mark
            self.changed.add(path)

    def _drop(self, path: str) -> str | None:
        del self.marks[path]
        self.absent.pop(path, None)
        self.porous.discard(path)
        self.changed.add(path)
        return self.found_as.pop(path, None)
