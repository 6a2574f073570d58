"""Findings about an agent: what switches its hooks off, and what it cannot enforce."""

import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from toolveto import Policy, Rule
from toolveto_coding_agents._installing.agents import GEMINI_HOOK_NAME, Agent
from toolveto_coding_agents._installing.entries import Entry
from toolveto_coding_agents._installing.settings_file import SettingsFile
from toolveto_common.errors import InputError
from toolveto_common.profiles import profile_of, selectors_in_settings

_Tables = list[tuple[Path, Any]]

_RULES_NAMED = 5


class Finding(NamedTuple):
    """One line of the doctor's report."""

    label: Literal["ok", "policy", "broken", "warning", "limit"]
    text: str


def check_switches(agent: Agent, path: Path, entries: Sequence[Entry]) -> Iterator[Finding]:
    """The findings about settings that switch off the entries in the file at `path`."""
    files = [*agent.files(project=False), *agent.files(project=True)]
    if agent.name == "claude-code":
        yield from _switch(_read_all(files), "disableAllHooks", off=True)
    elif agent.name == "copilot":
        shared = Path.cwd() / ".github" / "copilot"
        general = [agent.user_folder() / "settings.json", shared / "settings.json"]
        for each in ([path], [*general, shared / "settings.local.json"]):
            yield from _switch(_read_all(each), "disableAllHooks", off=True)
    elif agent.name == "gemini":
        yield from _gemini(_read_all(files))
    elif agent.name == "codex":
        tables = _read_all([each.with_name("config.toml") for each in files])
        yield from _switch(tables, "features.hooks", off=False)
        yield from _codex_trust(tables[0], path, entries)


def _switch(tables: _Tables, name: str, *, off: bool) -> Iterator[Finding]:
    """The findings about one switch, which the last file to set it decides."""
    values = [(path, _dig(table, *name.split("."))) for path, table in tables]
    for path, value in [each for each in values if each[1] is not None][-1:]:
        if value is off:
            setting = f"{name} is {str(off).lower()}"
            yield Finding("broken", f"{path}: {setting}, so no hook runs. Remove that setting.")


def _gemini(tables: _Tables) -> Iterator[Finding]:
    yield from _switch(tables, "hooksConfig.enabled", off=False)
    for path, table in dict(tables).items():
        disabled = _dig(table, "hooksConfig", "disabled")
        if isinstance(disabled, list) and GEMINI_HOOK_NAME in disabled:
            yield Finding("broken", f"{path}: hooksConfig.disabled lists toolveto. Take it out.")


def _codex_trust(
    config: tuple[Path, Any], path: Path, entries: Sequence[Entry]
) -> Iterator[Finding]:
    """The findings about Codex's records of trust. Their hashes cannot be checked here."""
    config_path, table = config
    untrusted = []
    for entry in entries:
        event = re.sub(r"(?<=.)(?=[A-Z])", "_", entry.event).lower()
        keys = [
            f"{each}:{event}:{entry.place[2]}:{entry.place[4]}" for each in (path, path.resolve())
        ]
        record = _dig(table, "hooks", "state", keys[0]) or _dig(table, "hooks", "state", keys[1])
        if _dig(record, "enabled") is False:
            yield Finding("broken", f"{config_path}: {entry.event} is off. Turn it on in /hooks.")
        elif not _dig(record, "trusted_hash"):
            untrusted.append(entry.event)
    if untrusted:
        advice = f"{config_path} records no trust in {', '.join(untrusted)}. Trust them in /hooks."
    else:
        advice = "Trust is on record. After any change, see in /hooks that it still holds."
    yield Finding("warning", f"Codex skips a new or changed hook until you trust it. {advice}")


def _read_all(paths: Sequence[Path]) -> _Tables:
    return [(path, _read(path)) for path in paths]


def _read(path: Path) -> Any:
    """A file's settings. One that cannot be read switches nothing off."""
    try:
        file = SettingsFile.read(path)
        if path.suffix == ".toml":
            return tomllib.loads((file.content or b"").decode("utf-8-sig"))
        return file.parse(allows_comments=True).value
    except (InputError, OSError, ValueError):
        return None


def _dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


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


#: A limit, and a test for the rules that it touches. Without one, it touches any policy.
_Limit = tuple[str, Callable[[Rule], bool] | None]

_NO_CALL_ID: _Limit = ("Calls have no id, so an event delivered twice is counted twice.", _counts)
_SEVERAL_FILES: _Limit = ("A rewrite of a call that touches several files is denied.", _rewrites)
_ELSEWHERE = "goes to the policy's inbox, or else is denied."

_LIMITS: dict[str, list[_Limit]] = {
    "claude-code": [
        ("A failed call's output, as from a non-zero exit, cannot be redacted.", _redacts),
        ("Files attached with @ fire no hook.", None),
        ("Before version 2.1.295, the tool runs if the hook cannot start or is killed.", None),
    ],
    "codex": [
        (f"It cannot ask, so an ask {_ELSEWHERE}", _asks),
        ("A redacted result reaches the model as a hook's feedback.", _redacts),
        ("A rewrite must be sent together with an allow.", _rewrites),
        ("Hosted web search and input to a running shell fire no hook beforehand.", None),
        ("It may ignore onFailure, and run the tool if the hook cannot start or is killed.", None),
    ],
    "gemini": [
        ("Asking is undocumented, and turns a denial of Gemini's own into a prompt.", _asks),
        ("A redacted result reaches the model as an error.", _redacts),
        _NO_CALL_ID,
        ("The tool runs if the hook is killed, since there is no fail-closed option.", None),
    ],
    "cursor": [
        (f"It asks only about shell and MCP calls. Any other ask {_ELSEWHERE}", _asks_elsewhere),
        ("Only MCP results can be redacted: not shell output, or a file's text.", _redacts),
        (
            "preToolUse names no MCP server, so server:* scopes may miss or overreach.",
            _names_a_server,
        ),
        ("No objection must be sent as allow, which may skip Cursor's own prompt.", None),
    ],
    "copilot": [
        ("The cloud agent treats an ask as a denial.", _asks),
        ("A failed call's output cannot be redacted.", _redacts),
        ("Its MCP tool names are unconfirmed, so server:* scopes may miss.", _names_a_server),
        _NO_CALL_ID,
        ("The tool runs if the hook times out, since there is no fail-closed option.", None),
    ],
}


def limits_of(agent: str, policies: Sequence[Policy]) -> Iterator[Finding]:
    """An agent's limits. Those that touch a rule in force come first, as warnings."""
    others = []
    for text, touches in [*_LIMITS[agent], _SEVERAL_FILES]:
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
