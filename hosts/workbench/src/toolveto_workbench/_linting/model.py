"""Rules and floor entries as the checks read them, their findings, and which are silenced."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from toolveto import PluginError, Policy, Profile, Rule, Selector, catalog
from toolveto_common.errors import InputError
from toolveto_common.files import read_text
from toolveto_common.profiles import profile_of
from toolveto_common.resolution import PACK_PREFIX
from toolveto_common.text import fold
from toolveto_workbench._linting.conditions import Condition
from toolveto_workbench._linting.names import contains

#: The linter's own codes, and those of the kinds that come with toolveto.
CODES = (
    "shadowed",
    "overruled",
    "contradictory",
    "outside-floor",
    "source-denied",
    "writing-read-pattern",
    "earlier-argument",
    "text-match",
    "idle-allowlist",
    "expired-exception",
    "idle-exception",
    "unused-value",
    "unknown-tool",
    "bare-tool-name",
    "unknown-path",
    "unmatched-source",
    "ungoverned-tool",
)

_FLOOR_HEADER = re.compile(r"\s*\[\[?\s*floor\s*\]", re.IGNORECASE)
_EXCEPTION_HEADER = re.compile(r"\s*\[\[\s*exceptions\s*\]", re.IGNORECASE)
_FLOOR_PROFILE = Profile(verdicts=(), reads=())

# The comment stands alone or follows a table's header, so that it cannot be inside a string.
_COMMENT = re.compile(r"\s*(?:\[\[?[\w\s]+\]\]?\s*)?#\s*lint:\s*ignore\b(?P<words>[^#]*)")


@attrs.frozen
class Finding:
    """One mistake in a policy, with its place and its fix."""

    code: str
    file: str
    line: int | None
    #: A rule's id, or "floor". None for a finding about a tool or a value.
    rule: str | None
    cause: str
    fix: str
    tool: str | None = None
    value: str | None = None


@attrs.frozen(eq=False, kw_only=True)
class Entry:
    """A rule, a floor entry, or an exception, which has the id of its rule."""

    id: str
    #: The verdict that it gives to every call that it selects, if it is such a rule.
    verdict: str = ""
    profile: Profile = _FLOOR_PROFILE
    file: str
    line: int | None
    position: int
    selector: Selector
    matcher: tuple[Condition, ...]
    unless: tuple[Condition, ...]
    #: Whether it has a value from the environment, which may differ and must not be quoted.
    reads_environment: bool
    rule: Rule | None = None

    @property
    def patterns(self) -> tuple[str, ...]:
        return self.selector.scope.patterns

    @property
    def reason(self) -> str:
        return self.rule.reason if self.rule else ""

    @property
    def permits(self) -> bool:
        return self.rule is None or self.rule.traits.effect == "permit"

    @property
    def is_enforced(self) -> bool:
        """Whether it is in force as written, in any environment."""
        return not (self.reads_environment or (self.rule and self.rule.shadow))

    def finding(self, code: str, cause: str, fix: str) -> Finding:
        return Finding(code, self.file, self.line, self.id, cause, fix)


@attrs.frozen(eq=False)
class Layer:
    """One policy's rules and floors, as entries."""

    policy: Policy
    rules: tuple[Entry, ...]
    floors: tuple[tuple[Entry, ...], ...]

    @classmethod
    def of(cls, policy: Policy) -> Layer:
        rules = tuple(_rule(position, rule) for position, rule in enumerate(policy.rules))
        return cls(policy, rules, tuple(tuple(_floor(floor)) for floor in policy.floors))

    @property
    def default(self) -> str | None:
        """The policy's default, or None if it may have come from the environment."""
        return None if self.policy.default in self.policy.secrets else self.policy.default

    def subjects(self) -> Iterator[Entry]:
        """The entries that findings may be about. An included pack is not the author's to edit."""
        for entry in (*self.rules, *(entry for floor in self.floors for entry in floor)):
            is_theirs = self.owns(entry) or not entry.file.startswith(PACK_PREFIX)
            if is_theirs and not entry.reads_environment:
                yield entry

    def owns(self, entry: Entry) -> bool:
        return entry.file == self.policy.source


def is_pack(file: str) -> bool:
    """Whether it is a pack, named as one or by its path."""
    if file.startswith(PACK_PREFIX):
        return True
    return any(
        _path_of(PACK_PREFIX + name) == Path(file).resolve() for name in catalog.packs.names()
    )


def lines_of(file: str) -> list[str]:
    """The lines of a policy file that has been loaded. JSON has no comments, so gives none."""
    path = _path_of(file)
    text = read_text(path) if path and path.is_file() else ""
    return [] if text.lstrip().startswith("{") else re.split(r"\r\n|\r|\n", text)


@functools.lru_cache(maxsize=256)
def _path_of(file: str) -> Path | None:
    if not file.startswith(PACK_PREFIX):
        return Path(file)
    try:
        return Path(catalog.packs.load(file.removeprefix(PACK_PREFIX))).resolve()
    except PluginError:
        return None


def _rule(position: int, rule: Rule) -> Entry:
    source, profile = rule.source or "", profile_of(rule)
    file, _, line = source.rpartition(":")
    return _entry(
        rule.selector,
        rule.table,
        id=rule.id,
        verdict=profile.verdicts[0] if profile.unconditional else "",
        profile=profile,
        file=file if line.isdecimal() else source,
        line=int(line) if line.isdecimal() else None,
        position=position,
        rule=rule,
    )


def _floor(floor: Any) -> Iterator[Entry]:
    lines = [n for n, line in enumerate(lines_of(floor.source), 1) if _FLOOR_HEADER.match(line)]
    for position, (selector, table) in enumerate(zip(floor.selectors, floor.tables, strict=True)):
        line = lines[position] if len(lines) == len(floor.tables) else None
        place = {"file": floor.source, "line": line, "position": position}
        yield _entry(selector, table, id="floor", **place)


def exceptions_to(rule: Rule) -> Iterator[tuple[Entry, float]]:
    """Each of a rule's exceptions that is the author's to edit, and when it expires."""
    for file in dict.fromkeys(each.source for each in rule.selector.exceptions):
        excuses = [each for each in rule.selector.exceptions if each.source == file]
        lines = exception_lines(file, rule.id)
        for position, each in enumerate(excuses):
            line = lines[position] if len(lines) == len(excuses) else None
            # One that waits for trust has not been built.
            if each.expires > -math.inf and not file.startswith(PACK_PREFIX):
                place = {"file": file, "line": line, "position": position}
                yield _entry(each.selector, each.table, id=rule.id, **place), each.expires


def exception_lines(file: str, rule: str) -> list[int]:
    """The line of the header of each exception to a rule."""
    names_rule = re.compile(rf"""\s*rule\s*=\s*["']{re.escape(rule)}["']""", re.IGNORECASE)
    found, header = [], None
    for number, line in enumerate(lines_of(file), 1):
        if line.lstrip().startswith("[["):
            header = number if _EXCEPTION_HEADER.match(line) else None
        elif header and names_rule.match(line):
            found.append(header)
    return found


def _entry(selector: Selector, table: Mapping[str, Any], **fields: Any) -> Entry:
    return Entry(
        selector=selector,
        matcher=Condition.all_of(selector.matcher, table.get("matcher")),
        unless=Condition.all_of(selector.unless, table.get("unless")),
        reads_environment=_reads_environment(table),
        **fields,
    )


def _reads_environment(value: object) -> bool:
    if isinstance(value, str):
        return False
    if isinstance(value, Mapping):
        is_variable = {*map(fold, value)} in ({"env"}, {"env", "default"})
        return is_variable or any(map(_reads_environment, value.values()))
    return isinstance(value, (list, tuple)) and any(map(_reads_environment, value))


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
        subject = finding.rule or finding.tool or finding.value or "*"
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
