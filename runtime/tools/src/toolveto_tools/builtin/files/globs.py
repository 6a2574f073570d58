"""Globs and ignore files, as RE2, so that no pattern can backtrack."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import re2

from toolveto_tools import Failure

_TOKEN = re.compile(
    r"(?<![^/{,])\*\*+(?:/|\Z)|\*+|\\.|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^\]\[\\]|\[){0,256}+\]|.",
    re.DOTALL,
)
_IN_CLASS = re.compile(r"\[:\w+:\]|\\?.", re.DOTALL)
_BRACES = {"{": "(?:", ",": "|", "}": ")"}
_LONGEST_GLOB = 4096


def glob_matcher(glob: str, *, at_any_depth: bool = False) -> Callable[[str], bool]:
    """A test of a relative path. With `at_any_depth`, a glob without a slash tests the name."""
    is_negated, glob = glob.startswith("!"), glob.removeprefix("!")
    if glob.startswith(("/", "../")):
        message = "A glob cannot start with / or ../."
        raise Failure("invalid_pattern", message, "Give the folder as path, and the rest as glob.")
    anywhere = "(?:.*/)?" if at_any_depth and "/" not in glob else ""
    try:
        regex = re2.compile(anywhere + _translate(glob.removeprefix("./"), braces=True), _options())
    except (re2.error, UnicodeError):
        message = "The glob has an unclosed brace or a bad range."
        raise Failure("invalid_pattern", message, "Write it as in src/**/*.{js,ts}.") from None
    return lambda path: (regex.fullmatch(_encoded(path)) is None) == is_negated


class IgnoreFile:
    """The rules of one .gitignore, for paths that start with `prefix`."""

    def __init__(self, text: str, prefix: str) -> None:
        self._skip = len(prefix)
        self._ignores: list[bool] = []
        self._rules = re2.Set.FullMatchSet(_options())
        for line in text.split("\n"):
            if line.strip() and not line.startswith("#") and len(line) <= _LONGEST_GLOB:
                self._add(line)
        self._rules.Compile()

    def ignores(self, path: str, is_folder: bool) -> bool | None:
        """What the last rule that matches says, if any does."""
        found = self._rules.Match((b"d" if is_folder else b"f") + _encoded(path[self._skip :]))
        return self._ignores[max(found)] if found else None

    def _add(self, line: str) -> None:
        glob = line.rstrip(" ")
        if glob.endswith("\\") and glob != line:
            glob += " "
        glob = glob.removeprefix("!")
        kind = "d" if glob.endswith("/") else "[df]"
        glob = glob.removesuffix("/")
        anywhere = "" if "/" in glob else "(?:.*/)?"
        regex = kind + anywhere + _translate(glob.removeprefix("/"), braces=False)
        try:
            self._rules.Add(regex)
        except re2.error:
            return  # Nor does git match anything with it.
        self._ignores.append(not line.startswith("!"))


def _translate(glob: str, *, braces: bool) -> str:
    parts, depth = [], 0
    for token in _TOKEN.findall(glob):
        if token.startswith("**") and token.endswith("/"):
            parts.append("(?:.*/)?")
        elif token.startswith("*"):
            parts.append("[^/]*")
        elif token == "?":
            parts.append("[^/]")
        elif token.startswith("[") and len(token) > 1:
            parts.append(_translate_class(token[1:-1]))
        elif braces and (token == "{" or (depth and token in _BRACES)):
            depth += (token == "{") - (token == "}")
            parts.append(_BRACES[token])
        else:
            parts.append(re2.escape(token[-1]))
    return "".join(parts) + (".*" if glob == "**" or glob.endswith("/**") else "")


def _translate_class(body: str) -> str:
    is_negated = body.startswith(("!", "^"))
    items = _IN_CLASS.findall(body[is_negated:])
    inside = "".join(item if item == "-" or item[2:] else re2.escape(item[-1]) for item in items)
    return f"[^{inside}/]" if is_negated else f"[{inside}]"


def _encoded(path: str) -> bytes:
    return path.encode(errors="replace")


def _options() -> Any:
    options = re2.Options()
    options.dot_nl = options.never_capture = True
    options.log_errors = False
    options.max_mem = 64 << 20
    return options
