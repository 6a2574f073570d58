"""What Codex needs before it runs a hook: trust in its exact text, and in the project's folder."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from toolveto_coding_agents.additions import Pin, Value
from toolveto_coding_agents.agent import (
    Addition,
    Entry,
    Finding,
    Inspection,
    Settings,
    Site,
    untrusted_folder,
)
from toolveto_common.trust_list import worktree_at

_REQUIREMENTS = "requirements.toml"
_HASHED_FIELDS = ("type", "command", "timeout", "async", "statusMessage", "onFailure")
_DEFAULTS = {"timeout": 600, "async": False}


def additions(settings: Settings, site: Site) -> Iterator[Addition]:
    """Trust in the hooks that a user installs for themselves. A project's are left to /hooks."""
    if site.level == "managed":  # These need no trust.
        keys = ("features", "hooks")
        yield Pin(site.path.with_name(_REQUIREMENTS), keys, True, "the setting that keeps hooks on")
    elif site.level == "user":
        for entry in site.entries:
            keys_of_hash = ("hooks", "state", _key(settings, site.path, entry), "trusted_hash")
            purpose = f"trust in {entry.event} as it is now, so Codex skips that hook"
            yield Value(_config(settings), keys_of_hash, _hash(entry), purpose, lambda _old: True)


def check(settings: Settings, inspection: Inspection) -> Iterator[Finding]:
    config, [system] = _config(settings), settings.files("managed")
    required = system.with_name(_REQUIREMENTS)
    configs = [each.with_name("config.toml") for each in (system, *settings.all_files())]
    yield from inspection.switch([*configs, required], "features.hooks", off=False)
    if inspection.level == "managed":
        return
    yield from inspection.switch([required], "allow_managed_hooks_only", off=True)
    path, untrusted = inspection.path, []
    if inspection.level == "project":
        if not _trusts_this_folder(inspection, config):
            yield untrusted_folder("codex")
        path = _in_main_checkout(path)
    for entry in inspection.entries:
        record = ("hooks", "state", _key(settings, path, entry))
        if inspection.setting(config, *record, "enabled") is False:
            yield Finding("broken", f"{config}: {entry.event} is off. Turn it on in /hooks.")
        elif inspection.setting(config, *record, "trusted_hash") != _hash(entry):
            untrusted.append(entry.event)
    if untrusted and inspection.level == "project":  # The user's are among the additions.
        cause = f"{config} lacks trust in {', '.join(untrusted)} as they are now"
        yield Finding("broken", f"{cause}, so Codex skips them. Trust them in its /hooks.")


def _config(settings: Settings) -> Path:
    return settings.user_folder() / "config.toml"


def _key(settings: Settings, path: Path, entry: Entry) -> str:
    """The name under which Codex files what it knows of a hook."""
    if os.environ.get("CODEX_HOME") and path.parent == settings.user_folder():
        path = path.parent.resolve() / path.name
    return f"{path}:{_event_name(entry)}:{entry.place[2]}:{entry.place[4]}"


def _hash(entry: Entry) -> str:
    """Codex's fingerprint of a hook: that of its event, matcher and fields, as canonical JSON."""
    fields = _DEFAULTS | {key: entry.fields[key] for key in _HASHED_FIELDS if key in entry.fields}
    identity: dict[str, object] = {"event_name": _event_name(entry), "hooks": [fields]}
    if entry.matcher is not None and entry.event != "Stop":
        identity["matcher"] = entry.matcher
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()}"


def _event_name(entry: Entry) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "_", entry.event).lower()


def _trusts_this_folder(inspection: Inspection, config: Path) -> bool:
    """Whether the folder is trusted or, if nothing is said of it, its repository."""
    top = _repository()
    for folder in (Path.cwd(), top, _in_main_checkout(top)):
        if level := inspection.setting(config, "projects", str(folder), "trust_level"):
            return bool(level == "trusted")
    return False


def _repository() -> Path:
    folders = (Path.cwd(), *Path.cwd().parents)
    return next((each for each in folders if (each / ".git").exists()), Path.cwd())


def _in_main_checkout(path: Path) -> Path:
    """In a git worktree, Codex takes a project's hooks and its trust from the main checkout."""
    tree = worktree_at(_repository())
    return tree.main_checkout / path.relative_to(tree.folder) if tree else path
