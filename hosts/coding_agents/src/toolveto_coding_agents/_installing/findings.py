"""Findings about an agent: what switches its hooks off, and what it cannot enforce."""

import tomllib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from toolveto import Policy, Rule
from toolveto_coding_agents._settings_file import SettingsFile
from toolveto_coding_agents._setup import Affected, Entry, Finding, Level, Limit
from toolveto_coding_agents.agent import CodingAgent
from toolveto_common.errors import InputError
from toolveto_common.profiles import profile_of, selectors_in_settings

_RULES_NAMED = 5


class FileInspection(NamedTuple):
    """The `Inspection` that reads an agent's settings from the disk."""

    path: Path
    level: Level
    entries: Sequence[Entry]

    def setting(self, path: Path, *keys: str) -> Any:
        value = _read(path)
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def switch(self, paths: Sequence[Path], name: str, *, off: bool) -> Iterator[Finding]:
        values = [(path, self.setting(path, *name.split("."))) for path in paths]
        for path, value in [each for each in values if each[1] is not None][-1:]:
            if value is off:
                setting = f"{name} is {str(off).lower()}"
                yield Finding("broken", f"{path}: {setting}, so no hook runs. Remove that setting.")


def _read(path: Path) -> Any:
    """A file's settings. One that cannot be read switches nothing off."""
    try:
        file = SettingsFile.read(path)
        if path.suffix == ".toml":
            return tomllib.loads((file.content or b"").decode("utf-8-sig"))
        return file.parse(allows_comments=True).value
    except (InputError, OSError, ValueError):
        return None


def _asks(rule: Rule) -> bool:
    return "ask" in profile_of(rule).verdicts


def _redacts(rule: Rule) -> bool:
    return profile_of(rule).results != "keeps"


def _rewrites(rule: Rule) -> bool:
    return "rewrite" in rule.hooks or (rule.companion is not None and _rewrites(rule.companion))


def _names_a_server(rule: Rule) -> bool:
    selectors = (rule.selector, *selectors_in_settings(rule))
    return any(":" in pattern for each in selectors for pattern in each.scope.patterns)


def _asks_elsewhere(rule: Rule) -> bool:
    """Whether it may ask about something other than a shell or MCP call."""
    return _asks(rule) and any(
        each != "bash" and ":" not in each for each in rule.selector.scope.patterns
    )


def _counts(rule: Rule) -> bool:
    return profile_of(rule).counts


_TESTS: dict[Affected | None, Callable[[Rule], bool]] = {
    "asks": _asks,
    "asks-widely": _asks_elsewhere,
    "redacts": _redacts,
    "rewrites": _rewrites,
    "counts": _counts,
    "names-a-server": _names_a_server,
}
_SEVERAL_FILES = Limit("A rewrite of a call that touches several files is denied.", "rewrites")


def limits_of(agent: CodingAgent, policies: Sequence[Policy]) -> Iterator[Finding]:
    """An agent's limits. Those that touch a rule in force come first, as warnings."""
    others = []
    for text, affected in [*agent.limits, _SEVERAL_FILES]:
        touches = _TESTS.get(affected)
        names = [
            policy.hide(rule.id)
            for policy in policies
            for rule in policy.rules
            if touches and not rule.shadow and touches(rule)
        ]
        names = list(dict.fromkeys(names))  # Two layers may include one pack.
        if touches in (_asks, _asks_elsewhere) and any(
            policy.default == "ask" for policy in policies
        ):
            names.insert(0, "the default")
        if names:
            more = f" and {len(names) - _RULES_NAMED:,} more" if names[_RULES_NAMED:] else ""
            yield Finding("warning", f"{text} Affects: {', '.join(names[:_RULES_NAMED])}{more}.")
        else:
            others.append(Finding("limit", text))
    yield from others
