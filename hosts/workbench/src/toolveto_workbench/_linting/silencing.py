"""Leaving findings out, by `--ignore` or by a comment in the policy."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from toolveto import Policy
from toolveto_common.errors import InputError
from toolveto_workbench._linting.model import CODES, Finding, lines_of
from toolveto_workbench._linting.names import contains

# The comment stands alone or follows a table's header, so that it cannot be inside a string.
_COMMENT = re.compile(r"\s*(?:\[\[?[\w\s]+\]\]?\s*)?#\s*lint:\s*ignore\b(?P<words>[^#]*)")


class Silencer:
    """The findings that `--ignore` and the comments in policy files leave out."""

    def __init__(self, ignored: Iterable[str], policies: Sequence[Policy]) -> None:
        profiles = (rule.declared.profile for policy in policies for rule in policy.rules)
        self._codes = dict.fromkeys([*CODES, *(f[0] for each in profiles for f in each.findings)])
        self._by_name = [self._parse(word, "--ignore") for word in ignored]
        self._by_place: set[tuple[str, str, int | None]] = set()
        for policy in policies:
            for file in policy.files:
                self._read_comments(file, policy.hide(file))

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
                    code, name = self._parse(word, f"{shown}:{number}")
                    if name:
                        self._by_name.append((code, name))
                    else:
                        waiting.append(code)
            if not line.lstrip().startswith("#"):
                self._by_place.update((code, file, number) for code in waiting)
                waiting = []

    def _parse(self, word: str, place: str) -> tuple[str, str]:
        code, _, name = word.strip().partition(":")
        is_list = "*" in name and re.search("[|,]", name)
        if code not in self._codes or name != name.strip() or is_list:
            codes = ", ".join(self._codes)
            raise InputError(f"{place}: {word!r} is not CODE or CODE:NAME. The codes are: {codes}.")
        return code, name
