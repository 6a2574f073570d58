"""The files under a place, in name order, without links or what git ignores."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Callable, Iterator

from toolveto_tools.builtin.files.encoding import BLOCK
from toolveto_tools.builtin.files.folders import Folder, require_regular
from toolveto_tools.builtin.files.globs import IgnoreFile
from toolveto_tools.builtin.files.places import Place, as_argument

_DEEPEST = 200
_HISTORY = frozenset({".git", ".hg", ".svn", ".jj"})

#: The innermost, which has the last word, comes first.
Rules = tuple[IgnoreFile, ...]


def walk(place: Place, wanted: Callable[[str], bool] | None) -> Iterator[tuple[Folder, str, str]]:
    """Each file's folder, name and path as shown. `wanted` tests its path from the place.

    A folder that is too deep to enter is given too, with a path that ends in a slash.
    """
    with place.open_parent() as parent:
        status = parent.status(place.name)
        if not stat.S_ISDIR(status.st_mode):
            require_regular(status)
            if wanted is None or wanted(place.name):
                yield parent, place.name, place.shown
            return
    prefix = "".join(f"{part}/" for part in place.parts)
    shown = "" if place.shown == "." else place.shown.rstrip("/") + "/"
    with place.open_folder() as start:
        for folder, name, path in _files(start, start.entries(), prefix, _rules_above(place)):
            below = path[len(prefix) :]
            if wanted is None or below[-1] == "/" or wanted(below):
                yield folder, name, shown + below if shown else as_argument(below)


def _files(
    folder: Folder, entries: list[os.DirEntry[str]], prefix: str, rules: Rules
) -> Iterator[tuple[Folder, str, str]]:
    if any(entry.name in (".git", ".gitignore") for entry in entries):
        rules = _with_own_rules(folder, prefix, rules)
    for entry in entries:
        name = entry.name
        path = prefix + name
        if entry.is_file(follow_symlinks=False):
            if not (rules and _is_ignored(rules, path, is_folder=False)):
                yield folder, name, path
        elif (
            entry.is_dir(follow_symlinks=False)
            and name not in _HISTORY
            and not _is_ignored(rules, path, is_folder=True)
        ):
            if path.count("/") >= _DEEPEST:
                yield folder, name, f"{path}/"
                continue
            with contextlib.suppress(OSError), folder.child(name) as child:
                yield from _files(child, child.entries(), f"{path}/", rules)


def _is_ignored(rules: Rules, path: str, *, is_folder: bool) -> bool:
    for file in rules:
        if (answer := file.ignores(path, is_folder)) is not None:
            return answer
    return False


def _rules_above(place: Place) -> Rules:
    rules: Rules = ()
    prefix = ""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(Folder.open(place.root))
        for name in place.parts:
            rules = _with_own_rules(folder, prefix, rules)
            if _is_ignored(rules, prefix + name, is_folder=True):
                rules = ()  # Whoever names an ignored folder wants what is in it.
            folder, prefix = stack.enter_context(folder.child(name)), f"{prefix}{name}/"
    return rules


def _with_own_rules(folder: Folder, prefix: str, rules: Rules) -> Rules:
    with contextlib.suppress(OSError), folder.child(".git") as git:
        rules = ()  # A repository is not bound by the one around it.
        with git.child("info") as info:
            rules = (_load(info, "exclude", prefix),)
    with contextlib.suppress(OSError):
        rules = (_load(folder, ".gitignore", prefix), *rules)
    return rules


def _load(folder: Folder, name: str, prefix: str) -> IgnoreFile:
    with folder.reading(name) as (descriptor, status):
        content = os.read(descriptor, min(status.st_size, BLOCK))
    # Git reads bytes, so a comment in another encoding must not spoil the rules.
    return IgnoreFile(re.split(r"\r?\n", content.decode("utf-8-sig", "replace")), prefix)
