"""Leaving findings out, by `--ignore` or by a comment in the policy."""

from __future__ import annotations

import re
from collections.abc import Iterable

from toolveto_common.errors import InputError
from toolveto_workbench._linting.findings import CODES, Finding
from toolveto_workbench._linting.model import lines_of
from toolveto_workbench._linting.names import contains

# On a line of its own or after a table's header, where it cannot be part of a one-line string.
_COMMENT = re.compile(r"\s*(?:\[\[?[\w\s]+\]\]?\s*)?#\s*lint:\s*ignore\b(?P<words>[^#]*)")


class Silencer:
    def __init__(self, ignored: Iterable[str], files: dict[str, str]) -> None:
        """`files` maps each policy file to the name under which it may be shown."""
        self._by_name = [_parse(word, "--ignore") for word in ignored]
        self._by_place: set[tuple[str, str, int | None]] = set()
        for file, shown in files.items():
            self._read_comments(file, shown)

    def silences(self, finding: Finding) -> bool:
        subject = finding.rule or finding.tool or "*"
        return (finding.code, finding.file, finding.line) in self._by_place or any(
            code == finding.code and contains(name or "*", subject) for code, name in self._by_name
        )

    def _read_comments(self, file: str, shown: str) -> None:
        waiting: list[str] = []
        for number, line in enumerate(lines_of(file), 1):
            if comment := _COMMENT.match(line):
                for word in comment["words"].replace(",", " ").split() or [""]:
                    code, name = _parse(word, f"{shown}:{number}")
                    if name:
                        self._by_name.append((code, name))
                    else:
                        waiting.append(code)
            if not line.lstrip().startswith("#"):
                self._by_place.update((code, file, number) for code in waiting)
                waiting = []


def _parse(word: str, place: str) -> tuple[str, str]:
    code, _, name = word.strip().partition(":")
    if code not in CODES or name != name.strip() or ("*" in name and re.search("[|,]", name)):
        raise InputError(
            f"{place}: {word!r} is not CODE or CODE:NAME. The codes are: {', '.join(CODES)}."
        )
    return code, name
