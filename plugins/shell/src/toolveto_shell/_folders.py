"""Following `cd`: the folders in which each command of a line might run."""

from __future__ import annotations

import posixpath

import attrs

from toolveto_shell._bash.words import TOO_MANY, UNKNOWN, has_hole
from toolveto_shell._places import LONGEST_PATH

Folders = tuple[str, ...]

_MOST_FOLDERS = 4096
TOO_MANY_FOLDERS = (
    "the folders that its cd commands may lead to are past the limit in number or length; "
    "use absolute paths, or put each cd in a subshell"
)


def enter(folders: Folders, target: str) -> Folders:
    """Where `cd target` leads from each of these folders."""
    if has_hole(target):
        return (UNKNOWN,)
    if target.startswith("/"):
        folders = ("/",)
    paths = (
        folder if has_hole(folder) else posixpath.normpath(posixpath.join(folder, target))
        for folder in folders
    )
    return _bounded(tuple(paths))


def union(one: Folders, other: Folders) -> Folders:
    return _bounded(one + other)


def _bounded(folders: Folders) -> Folders:
    distinct = dict.fromkeys(each if len(each) < LONGEST_PATH else TOO_MANY for each in folders)
    return (TOO_MANY,) if len(distinct) > _MOST_FOLDERS or TOO_MANY in distinct else tuple(distinct)


@attrs.define
class Whereabouts:
    """One shell's possible folders, as paths from the call's own.

    A `cd` that might fail or be skipped only adds a possibility, except along the `&&` chain
    that follows it, where it is known to have worked.
    """

    current: Folders = (".",)
    #: Where the shell might be once the current chain has ended.
    possible: Folders = (".",)
    #: Everywhere that it might have been.
    visited: Folders = (".",)
    #: Where `cd -` and `popd` lead.
    previous: Folders = (UNKNOWN,)
    pushed: tuple[Folders, ...] = ()
    #: The operator before the current command.
    before: str = ";"
    _arrived: Folders | None = None

    @staticmethod
    def at(folders: Folders) -> Whereabouts:
        return Whereabouts(folders, folders, folders)

    def change(self, arrived: Folders, *, surely: bool) -> None:
        self.previous = self.current
        self.visited = union(self.visited, arrived)
        self.possible = arrived if surely and self.before == ";" else union(self.possible, arrived)
        self._arrived = arrived if self.before in (";", "&&") else self.possible

    def operator(self, operator: str) -> None:
        # A pipeline or a background job runs in a shell of its own.
        if operator == "&" or (operator == "|" and self._arrived):
            self.possible = self.visited
        if operator == "&&" and self._arrived:
            self.current = self._arrived
        elif operator in (";", "||", "&") or self._arrived:
            self.current = self.possible
        self.before, self._arrived = ";" if operator == "&" else operator, None
