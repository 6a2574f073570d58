"""Globs and ignore files. pathspec translates them, and RE2 matches them without backtracking."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable

import re2
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from toolveto_tools import Failure

_INNERMOST_BRACES = re.compile(r"(?<![\\\[])\{([^{}]*)\}")
_OPEN_BRACE = re.compile(r"(?<![\\\[])\{")
_LONGEST_RULE = 4096
_MOST_EXPANDED_CHARS = 1 << 16
# pathspec's rule for a folder also matches all that is inside. A walk asks about each entry by
# itself, as git does, so every rule and path is given an ending that no name can hold.
_FOLDER, _FILE, _EITHER = "\0d", "\0f", "\0?"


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
        if regex is not None:
            self._rules.Add(regex)
            self._ignores.append(bool(is_ignored))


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
