"""Following `cd`: the folders in which each command of a line might run."""

from __future__ import annotations

import posixpath

import attrs

from toolveto_shell.bash.words import UNKNOWN, has_hole

Folders = tuple[str, ...]

_MOST_FOLDERS = 16


def enter(folders: Folders, target: str) -> Folders:
    """Where `cd target` leads from each of these folders."""
    paths = (posixpath.join(folder, target) for folder in folders)
    return _bounded(tuple(UNKNOWN if has_hole(path) else path for path in paths))


def union(one: Folders, other: Folders) -> Folders:
    return _bounded(one + other)


def _bounded(folders: Folders) -> Folders:
    distinct = tuple(dict.fromkeys(each if len(each) < 4096 else UNKNOWN for each in folders))
    return distinct if len(distinct) <= _MOST_FOLDERS else (UNKNOWN, *distinct[1 - _MOST_FOLDERS :])


@attrs.define
class Whereabouts:
    """One shell's possible folders, as paths from the call's own.

    A `cd` can fail or be skipped, so it usually only adds a possibility. Along the `&&` chain
    that follows it, it is known to have worked.
    """

    current: Folders = (".",)
    possible: Folders = (".",)
    _before: str = ";"
    _arrived: Folders | None = None

    def subshell(self) -> Whereabouts:
        return Whereabouts(self.current, self.current)

    def change(self, target: str, *, repeats: bool) -> None:
        arrived = enter(self.current, target)
        self.possible = union(self.possible, arrived)
        if repeats and not target.startswith("/"):
            self.possible = union(self.possible, (UNKNOWN,))
        self._arrived = arrived if self._before in (";", "&&") else self.possible

    def operator(self, operator: str) -> None:
        if operator == "&&" and self._arrived:
            self.current = self._arrived
        elif operator in (";", "||") or self._arrived:
            self.current = self.possible
        self._before, self._arrived = operator, None
