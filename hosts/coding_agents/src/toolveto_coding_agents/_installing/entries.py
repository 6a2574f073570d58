"""toolveto's entries among the other hooks in an agent's settings."""

from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from toolveto_coding_agents._installing.agents import Agent, HookCommand
from toolveto_coding_agents._installing.settings_file import JsonText, Place, SettingsFile
from toolveto_common.errors import InputError
from toolveto_common.json_text import JsonError, describe_type


@attrs.frozen
class Entry:
    """One of toolveto's hooks in a settings file."""

    event: str
    place: Place
    fields: Mapping[str, Any]
    matcher: object
    command: HookCommand

    @property
    def sees_every_tool(self) -> bool:
        return self.matcher in (None, "", "*", ".*")


def find_entries(agent: Agent, settings: JsonText) -> list[Entry]:
    """The entries that run the hook for this agent, from whatever path."""
    hooks = settings.value.get("hooks")
    return [
        Entry(event, place, fields, matcher, command)
        for event in (hooks if isinstance(hooks, dict) else ())
        for place, fields, matcher in _listed(agent, event, hooks[event])
        if (command := HookCommand.parse(fields.get(agent.command_key)))
        and command.host == agent.name
    ]


def has_asking_hooks(agent: Agent, policy: str | None) -> bool:
    """Whether the user's settings put all of the agent's narrower events under that policy."""
    try:
        file = SettingsFile.read(agent.files(project=False)[0])
        entries = find_entries(agent, file.parse(allows_comments=agent.allows_comments))
    except (InputError, OSError):
        return False
    hooked = {e.event for e in entries if e.sees_every_tool and e.command.policy == policy}
    return hooked.issuperset(agent.before[1:])


def check_shape(agent: Agent, settings: JsonText) -> None:
    """Raise JsonError if the agent could not read the parts that toolveto writes to."""
    version = settings.value.get("version", agent.version)
    if agent.version and version != agent.version:
        raise JsonError(
            f"has a version other than {agent.version}. Correct it, or upgrade toolveto."
        )
    hooks = _require(dict, "hooks", settings.value.get("hooks", {}))
    for event in agent.events:
        for number, item in enumerate(_require(list, f"hooks.{event}", hooks.get(event, []))):
            name = f"hooks.{event}[{number}]"
            _require(dict, name, item)
            if agent.matcher:
                for each in _require(list, f"{name}.hooks", item.get("hooks")):
                    _require(dict, f"an item of {name}.hooks", each)


def with_entries(agent: Agent, settings: JsonText, wanted: Mapping[str, Any]) -> JsonText:
    """The settings with the wanted entry for each event, and no other of toolveto's."""
    check_shape(agent, settings)
    if agent.version and "version" not in settings.value:
        settings = settings.add((), agent.version, "version")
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


def without_entries(agent: Agent, settings: JsonText) -> JsonText:
    return _remove(agent, settings, find_entries(agent, settings))


def _listed(agent: Agent, event: str, items: object) -> Iterator[tuple[Place, Any, object]]:
    for number, item in _objects(items):
        if agent.matcher is None:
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


def _append(agent: Agent, settings: JsonText, event: str, fields: Any) -> JsonText:
    if agent.matcher:
        matcher = {} if event == agent.stop else {"matcher": agent.matcher}
        fields = {**matcher, "hooks": [fields]}
    if event in settings.value["hooks"]:
        return settings.add(("hooks", event), fields)
    return settings.add(("hooks",), [fields], event)


def _remove(agent: Agent, settings: JsonText, entries: list[Entry]) -> JsonText:
    """The settings without these entries, or whatever they leave empty. The last goes first."""
    for entry in reversed(entries):
        settings = settings.remove(entry.place)
        holders = [(entry.place[:2], entry.place[:2]), (("hooks",), ("hooks",))]
        if agent.matcher:
            holders.insert(0, (entry.place[:3], entry.place[:4]))
        for holder, content in holders:
            if settings.at(content) or settings.has_comments(holder):
                break
            settings = settings.remove(holder)
    return settings
