"""Calls that pass both Cursor's hooks and its gateway, which must not both ask or count.

The hook still refuses what it would refuse and sees each result, since only its session also has
Cursor's own tools. It leaves asking and counting to the gateway where that has the same rules.
"""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from toolveto import Call, Decision, Guard, Rule
from toolveto_coding_agents._events import UNKNOWN_SERVER, Event
from toolveto_coding_agents._mcp_clients.clients import CURSOR, ServerFile
from toolveto_coding_agents._mcp_clients.moving import Moved, moved_from, values_of
from toolveto_coding_agents._settings_file import SettingsFile
from toolveto_common.errors import InputError
from toolveto_common.mcp.gateway_names import SEPARATOR, is_shortened, prefix_for, shown_name
from toolveto_common.profiles import profile_of, selectors_in_settings
from toolveto_common.resolution import choose, source_of


class GatewayCall(NamedTuple):
    """An event about a tool behind a gateway."""

    #: The event, with the tool named `server:tool` as it is in the gateway.
    event: Event
    gateway: Moved

    async def is_left_to_gateway(self, guard: Guard, call: Call) -> bool:
        """Whether the gateway will do all that admitting the call here would."""
        sources = self._policy_sources()
        shared = {
            layer.source for top in guard.policies if top.source in sources for layer in top.layers
        }
        others = [each for each in guard.policies if each.source not in shared]
        checked = await guard.acheck(call)
        if checked.verdict == "deny":
            return False
        if checked.verdict == "ask" and any(each.default == "ask" for each in others):
            return False
        return not any(
            self._needs_hook(rule, checked, is_shared=policy.source in shared)
            for policy in guard.policies
            for rule in policy.rules
            if rule.selector.scope.includes(call)
        )

    def _needs_hook(self, rule: Rule, checked: Decision, *, is_shared: bool) -> bool:
        profile = profile_of(rule)
        is_asking = any(ask.rule == rule.id for ask in checked.asks)
        if not is_shared:
            return is_asking or profile.counts or "rewrite" in rule.hooks
        if profile.memory in ("none", "global") or _is_within(rule, self.gateway.servers):
            return False
        # The gateway's session lacks the other tools that this rule remembers.
        return is_asking or (profile.counts and checked.verdict != "ask")

    def _policy_sources(self) -> set[str]:
        """The policies that the gateway is sure to have."""
        entry = self.gateway.entry
        folder = values_of(entry, "--cwd")[0]
        # In the user's file, Cursor may take the workspace to be the open project or the home.
        is_open = folder == CURSOR.user_folder
        folders = [Path.home(), _project_of(self.event)] if is_open else [Path(folder)]
        choices = (choose(values_of(entry, "-p"), each, entry["env"], 0) for each in folders)
        return set.intersection(*({source_of(c.reference) for c in each} for each in choices))


def gateway_call(event: Event, guard: Guard) -> GatewayCall | None:
    """Cursor's event as a call through a gateway that `install` set up, if it is one."""
    entry_name, _, listed = event.mcp_names[0].partition(":")
    # Only this event is sure to tell the gateway from a server that imitates its tools' names.
    is_unnamed = entry_name == UNKNOWN_SERVER and event.name != "beforeMCPExecution"
    prefix, separator, _ = listed.partition(SEPARATOR)
    if not separator or not (is_unnamed or "toolveto" in entry_name):  # Spares reading the files.
        return None
    found = [
        GatewayCall(event._replace(mcp_names=(f"{name}:{_own_name(listed, guard)}",)), gateway)
        for gateway in _gateways(_project_of(event), None if is_unnamed else entry_name)
        for name in gateway.servers
        if prefix_for(name) == prefix
    ]
    return found[0] if len(found) == 1 else None


def _own_name(listed: str, guard: Guard) -> str:
    """A server's name for a listed tool. A shortened one is known only if a rule spells it out."""
    prefix, _, tool = listed.partition(SEPARATOR)
    if not is_shortened(tool):
        return tool
    rules = (rule for policy in guard.policies for rule in policy.rules)
    names = (pattern.split(":", 1)[-1] for rule in rules for pattern in _patterns_of(rule))
    return next((each for each in names if shown_name(prefix, each) == listed), tool)


def _project_of(event: Event) -> Path:
    return Path(event.root or event.cwd or Path.home())


def _gateways(project: Path, called: str | None) -> list[Moved]:
    """The gateways that Cursor may mean by a name, or none if it may mean another server.

    Only an entry that is as `install` wrote it counts as a gateway.
    """
    found = []
    for file in CURSOR.all_files(project):
        try:
            text = file.parse(SettingsFile.read(file.path))
        except (InputError, OSError):
            if called:
                return []  # The file may have a server of that name.
            continue
        try:
            moved = moved_from(file, text)
        except (InputError, OSError):
            moved = None
        for name, entry in file.servers(text).items():
            if moved and (name, entry) == (file.entry_name, moved.entry):
                # An event that has only a gateway's command is read as naming "toolveto".
                if called in (None, "toolveto") or _is_spelling(called, file, name):
                    found.append(moved)
            elif _is_spelling(called, file, name):
                return []
    return found


def _is_spelling(called: str | None, file: ServerFile, name: str) -> bool:
    """Whether Cursor may call a file's entry this: its name, alone or after the file's label."""
    label = rf"project-\d+-{re.escape(file.project.name)}-" if file.project else "user-"
    return bool(called and re.fullmatch(f"({label})?{re.escape(name)}", called))


def _is_within(rule: Rule, servers: Collection[str]) -> bool:
    """Whether every tool that a rule names is on one of these servers."""
    return all(":" in each and each.partition(":")[0] in servers for each in _patterns_of(rule))


def _patterns_of(rule: Rule) -> list[str]:
    selectors = (rule.selector, *selectors_in_settings(rule))
    return [pattern for each in selectors for pattern in each.scope.patterns]
