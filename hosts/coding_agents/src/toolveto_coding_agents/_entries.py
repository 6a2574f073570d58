"""toolveto's entries among the other hooks in an agent's settings."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from toolveto_coding_agents._command_line import Fallback, HookCommand
from toolveto_coding_agents._failing import refuse
from toolveto_coding_agents._settings_file import JsonText, Place, SettingsFile
from toolveto_coding_agents._setup import Entry
from toolveto_coding_agents.agent import CodingAgent, Phase
from toolveto_common.errors import InputError
from toolveto_common.json_text import JsonError, describe_type

_NO_ANSWER = "toolveto-hook is missing or was killed, so nothing can be checked. The user must"
_REINSTALL = f"{_NO_ANSWER} run: toolveto doctor. If toolveto is gone, reinstall it."
_INSTALL = f"{_NO_ANSWER} install toolveto, as with pipx or uv tool, then run: toolveto doctor."


def events_of(agent: CodingAgent, phase: Phase) -> list[str]:
    """The hooked events of one phase."""
    return [event for event in agent.settings.events if agent.phases[event] == phase]


def defers_asks(agent: CodingAgent, event: str) -> bool:
    first, *asking = events_of(agent, "pre")
    return bool(asking) and event == first


def fail_closed_for(agent: CodingAgent, event: str) -> Mapping[str, Any]:
    # A stop never fails closed, since a dead hook would then keep the agent working for ever.
    return agent.settings.fail_closed if agent.phases[event] in ("pre", "post") else {}


def commands_for(agent: CodingAgent, command: HookCommand) -> dict[str, HookCommand]:
    """The command line for each hooked event."""
    return {
        event: command._replace(event=event, defers_asks=defers_asks(agent, event))
        for event in agent.settings.events
    }


def lines_for(agent: CodingAgent, command: HookCommand, *, is_bare: bool = False) -> dict[str, str]:
    """The fields that hold one event's command. Unless bare, the shell answers for a dead hook."""
    form = agent.settings
    fallback = None if is_bare else _fallback(agent, command)
    for_sh = command.for_sh(fallback)
    # On Windows, the agents that fail closed by themselves may take only a simple command.
    for_powershell = command.for_powershell(None if form.fail_closed else fallback)
    if form.powershell_key:
        return {form.command_key: for_sh, form.powershell_key: for_powershell}
    return {form.command_key: for_sh if os.name != "nt" or form.brings_bash else for_powershell}


def _fallback(agent: CodingAgent, command: HookCommand) -> Fallback:
    event = agent.outline({}, command.event)
    reason = _INSTALL if command.is_portable else _REINSTALL
    reply = agent.standing_reply(event, refuse(agent, event, reason), reason)
    return Fallback(json.dumps(reply), reason if event.phase == "pre" else None)


def wanted_entries(agent: CodingAgent, command: HookCommand) -> dict[str, dict[str, Any]]:
    """The fields of the entry that runs a command, for each hooked event."""
    form = agent.settings
    limit = {form.timeout_key: round((command.timeout or 0) * form.ticks_per_second)}
    return {
        event: {**form.fixed, **lines_for(agent, line), **limit, **fail_closed_for(agent, event)}
        for event, line in commands_for(agent, command).items()
    }


def find_entries(agent: CodingAgent, settings: JsonText) -> list[Entry]:
    """The entries that run the hook for this agent, from whatever path."""
    hooks = settings.value.get("hooks")
    return [
        Entry(event, place, fields, matcher, command)
        for event in (hooks if isinstance(hooks, dict) else ())
        for place, fields, matcher in _listed(agent, event, hooks[event])
        if (command := HookCommand.parse(fields.get(agent.settings.command_key)))
        and command.host == agent.name
    ]


def has_asking_hooks(agent: CodingAgent, beside: HookCommand, project: Path) -> bool:
    """Whether all the agent's narrower events are hooked, at a hook's level and with its policy."""
    path = agent.settings.files("project" if beside.in_project else "user", project)[0]
    policy = beside.policy
    try:
        file = SettingsFile.read(path)
        entries = find_entries(agent, file.parse(allows_comments=agent.settings.allows_comments))
    except (InputError, OSError):
        return False
    hooked = {e.event for e in entries if e.sees_every_tool and e.command.policy == policy}
    return hooked.issuperset(events_of(agent, "pre")[1:])


def check_shape(agent: CodingAgent, settings: JsonText) -> None:
    """Raise JsonError if the agent could not read the parts that toolveto writes to."""
    version = settings.value.get("version", agent.settings.version)
    if agent.settings.version and version != agent.settings.version:
        raise JsonError(
            f"has a version other than {agent.settings.version}. Correct it, or upgrade toolveto."
        )
    hooks = _require(dict, "hooks", settings.value.get("hooks", {}))
    for event in agent.settings.events:
        for number, item in enumerate(_require(list, f"hooks.{event}", hooks.get(event, []))):
            name = f"hooks.{event}[{number}]"
            _require(dict, name, item)
            if agent.settings.matcher:
                for each in _require(list, f"{name}.hooks", item.get("hooks")):
                    _require(dict, f"an item of {name}.hooks", each)


def with_entries(agent: CodingAgent, settings: JsonText, wanted: Mapping[str, Any]) -> JsonText:
    """The settings with the wanted entry for each event, and no other of toolveto's."""
    check_shape(agent, settings)
    if agent.settings.version and "version" not in settings.value:
        settings = settings.add((), agent.settings.version, "version")
    if "hooks" not in settings.value:
        settings = settings.add((), {}, "hooks")
    # An entry keeps its position, since Codex files its trust in each hook by that.
    found = find_entries(agent, settings)
    kept = {each.event: each for each in found if each.sees_every_tool and each.event in wanted}
    for event, fields in wanted.items():
        if event not in kept:
            settings = _append(agent, settings, event, fields)
        elif kept[event].fields != fields:
            settings = settings.replace(kept[event].place, fields)
    return _remove(agent, settings, [each for each in found if kept.get(each.event) is not each])


def without_entries(agent: CodingAgent, settings: JsonText) -> JsonText:
    return _remove(agent, settings, find_entries(agent, settings))


def _listed(agent: CodingAgent, event: str, items: object) -> Iterator[tuple[Place, Any, object]]:
    for number, item in _objects(items):
        if agent.settings.matcher is None:
            yield ("hooks", event, number), item, item.get("matcher")
        else:
            for inner, fields in _objects(item.get("hooks")):
                yield ("hooks", event, number, "hooks", inner), fields, item.get("matcher")


def _objects(items: object) -> list[tuple[int, dict[str, Any]]]:
    listed = items if isinstance(items, list) else []
    return [(number, item) for number, item in enumerate(listed) if isinstance(item, dict)]


def _require(kind: type, name: str, value: Any) -> Any:
    if not isinstance(value, kind):
        raise JsonError(f"{name} is {describe_type(value)}. Make it {describe_type(kind())}.")
    return value


def _append(agent: CodingAgent, settings: JsonText, event: str, fields: Any) -> JsonText:
    if agent.settings.matcher:
        matcher = (
            {"matcher": agent.settings.matcher} if agent.phases[event] in ("pre", "post") else {}
        )
        fields = {**matcher, "hooks": [fields]}
    if event in settings.value["hooks"]:
        return settings.add(("hooks", event), fields)
    return settings.add(("hooks",), [fields], event)


def _remove(agent: CodingAgent, settings: JsonText, entries: list[Entry]) -> JsonText:
    """The settings without these entries, or whatever they leave empty. The last goes first."""
    for entry in reversed(entries):
        settings = settings.remove(entry.place)
        holders = [(entry.place[:2], entry.place[:2]), (("hooks",), ("hooks",))]
        if agent.settings.matcher:
            holders.insert(0, (entry.place[:3], entry.place[:4]))
        for holder, content in holders:
            if settings.at(content) or settings.has_comments(holder):
                break
            settings = settings.remove(holder)
    return settings
