"""Settings outside toolveto's entries that keep an agent from running them."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from toolveto_coding_agents._installing.agents import GEMINI_HOOK_NAME, Agent
from toolveto_coding_agents._installing.entries import Entry
from toolveto_coding_agents._installing.findings import Finding
from toolveto_coding_agents._installing.settings_file import SettingsFile
from toolveto_common.errors import InputError

__all__ = ["check_switches"]

_Tables = list[tuple[Path, Any]]


def check_switches(agent: Agent, path: Path, entries: Sequence[Entry]) -> Iterator[Finding]:
    """For the entries in the file at `path`."""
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
    """The last file to set it decides."""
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
    """A record's hash is Codex's own affair, so one that is there may still be out of date."""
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
    """A file that cannot be read switches nothing off."""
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
