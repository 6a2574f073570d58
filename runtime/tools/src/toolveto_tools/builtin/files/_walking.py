"""The files under a place, in name order, without links or what git ignores.

pathspec translates globs and ignore rules, and RE2 matches them without backtracking.
"""

import contextlib
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator

import re2
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from toolveto_common.folders import Folder, require_regular
from toolveto_tools import Failure
from toolveto_tools.builtin.files._encoding import BLOCK
from toolveto_tools.builtin.files._places import Place, as_argument

_INNERMOST_BRACES = re.compile(r"(?<![\\\[])\{([^{}]*)\}")
_OPEN_BRACE = re.compile(r"(?<![\\\[])\{")
_LONGEST_RULE = 4096
_MOST_EXPANDED_CHARS = 1 << 16
# pathspec's rule for a folder also matches all that is inside. A walk asks about each entry by
# itself, as git does, so every rule and path is given an ending that no name can hold.
_FOLDER, _FILE, _EITHER = "\0d", "\0f", "\0?"

_DEEPEST = 200
_HISTORY = frozenset({".git", ".hg", ".svn", ".jj"})

#: The ignore files in force. The innermost, which has the last word, comes first.
Rules = tuple["IgnoreFile", ...]


class IgnoreFile:
    """The rules of one .gitignore, for paths that start with `prefix`.

    pathspec's own sets are not used, because one bad rule or a few thousand good ones fail them.
    """

    def __init__(self, lines: Iterable[str], prefix: str = "") -> None:
        self._skip = len(prefix)
        self._ignores: list[bool] = []
        options = re2.Options()
        options.dot_nl = options.never_capture = True
        options.log_errors, options.max_mem = False, 64 << 20
        self._rules = re2.Set.FullMatchSet(options)
        for line in lines:
            if line.strip() and len(line) <= _LONGEST_RULE:
                with contextlib.suppress(ValueError, re2.error):  # Git skips a bad rule too.
                    self._add(line if line.endswith("\\ ") else line.rstrip(" "))
        self._rules.Compile()

    def __len__(self) -> int:
        return len(self._ignores)

    def ignores(self, path: str, is_folder: bool = False) -> bool | None:
        """The answer of the last rule that matches, or None if none does."""
        entry = path[self._skip :] + (_FOLDER if is_folder else _FILE)
        found = self._rules.Match(entry.encode(errors="replace"))
        return self._ignores[max(found)] if found else None

    def _add(self, rule: str) -> None:
        ending, rule = _FOLDER if rule.endswith("/") else _EITHER, rule.removesuffix("/")
        if rule.endswith("/**"):
            rule += "/*"
        regex, is_ignored = GitIgnoreSpecPattern.pattern_to_regex(rule + ending)
        if regex is not None and "[:" not in rule:  # pathspec misreads classes like [[:digit:]].
            self._rules.Add(regex)
            self._ignores.append(bool(is_ignored))


class GitIgnores:
    """What git ignores in one folder, for a program that walks by itself."""

    def __init__(self, rules: Rules, prefix: str) -> None:
        self._rules, self._prefix = rules, prefix

    @classmethod
    def at(cls, root: str, parts: tuple[str, ...], folder: Folder) -> "GitIgnores":
        """The rules for `folder`, to which `parts` lead from the project's `root`."""
        prefix = "".join(f"{part}/" for part in parts)
        return cls(_with_own_rules(folder, prefix, _rules_above(Place(root, parts, "."))), prefix)

    def within(self, name: str, child: Folder) -> "GitIgnores":
        prefix = f"{self._prefix}{name}/"
        return GitIgnores(_with_own_rules(child, prefix, self._rules), prefix)

    def ignores(self, name: str, *, is_folder: bool) -> bool:
        return _is_ignored(self._rules, self._prefix + name, is_folder=is_folder)


def glob_matcher(glob: str, *, at_any_depth: bool = False) -> Callable[[str], bool]:
    """A test of a relative path. With `at_any_depth`, a glob without a slash tests the name."""
    is_negated, glob = glob.startswith("!"), glob.removeprefix("!")
    if glob.startswith(("/", "../")):
        message = "A glob cannot start with / or ../."
        raise Failure("invalid_pattern", message, "Give the folder as path, and the rest as glob.")
    start = "**/" if at_any_depth and "/" not in glob else "/"
    globs = _without_braces(start + glob.removeprefix("./"))
    rules = IgnoreFile(globs)
    if len(rules) < len(globs) or any(map(_OPEN_BRACE.search, globs)):
        message = "The glob has an unclosed brace or a bad range."
        raise Failure("invalid_pattern", message, "Write it as in src/**/*.{js,ts}.")
    return lambda path: (rules.ignores(path) is None) == is_negated


def _without_braces(glob: str) -> list[str]:
    """The globs that one with `{a,b}` stands for."""
    globs, pending, room = [], [glob], _MOST_EXPANDED_CHARS
    while pending:
        glob = pending.pop()
        if (room := room - len(glob)) < 0:
            message = "The glob's braces give too many alternatives."
            raise Failure("invalid_pattern", message, "Use * for some of them.")
        if braces := _INNERMOST_BRACES.search(glob):
            before, after = glob[: braces.start()], glob[braces.end() :]
            pending += [before + each + after for each in braces[1].split(",")]
        else:
            globs.append(glob)
    return globs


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
