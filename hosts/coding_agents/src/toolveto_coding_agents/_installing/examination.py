"""The doctor's checks of one agent, which run its hooks with sample events that change nothing."""

import functools
import json
import os
import shlex
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

from toolveto import Policy, PolicyError, ToolvetoError
from toolveto_coding_agents._choosing import choices_for
from toolveto_coding_agents._client import PROBE_VARIABLE
from toolveto_coding_agents._command_line import HookCommand, own_launcher
from toolveto_coding_agents._entries import (
    check_shape,
    defers_asks,
    events_of,
    fail_closed_for,
    find_entries,
    lines_for,
)
from toolveto_coding_agents._failing import ALL_IS_WELL
from toolveto_coding_agents._installing.changes import site_of
from toolveto_coding_agents._installing.findings import FileInspection, limits_of
from toolveto_coding_agents._installing.ownership import exposures, policy_exposures
from toolveto_coding_agents._settings_file import SettingsFile
from toolveto_coding_agents._setup import Entry, Finding, Level, Site
from toolveto_coding_agents.agent import CodingAgent, Event
from toolveto_common.errors import InputError
from toolveto_common.resolution import SYSTEM_ROLE, Choice, describe_faults, load
from toolveto_common.text import clip

#: Keys with which an agent skips a hook, or does not wait for it.
_WEAKENING_KEYS = ("async", "asyncRewake", "if", "once")

_OUTDATED = "These hooks are of an older form, which may miss a failed hook or unhooked output."
_UNHEARD = "The policy reads what the user typed, but no hook reports it."
_NO_PROMPTS = "This agent has no such hook, so use rules that do without it."
_SESSION = "toolveto-doctor"
DEFAULT_SECONDS = 60
_FAULT_SHOWN = 500


def installed_files(agent: CodingAgent) -> dict[Path, Level]:
    """The files that hold the hook, or seem to, and whose settings each is."""
    levels: dict[Path, Level] = {}
    for level in get_args(Level):
        for path in agent.settings.files(level):
            levels.setdefault(path, level)  # In the home folder, the project's file is the user's.
    return {path: level for path, level in levels.items() if _holds_hook(agent, path)}


def _holds_hook(agent: CodingAgent, path: Path) -> bool:
    try:
        file = SettingsFile.read(path)
    except (InputError, OSError):
        return True  # The file may hold it, and the check will say what is wrong.
    try:
        return bool(find_entries(agent, file.parse(allows_comments=True)))
    except InputError:
        return b"toolveto" in (file.content or b"")


def examine(agent: CodingAgent, path: Path, level: Level, *, trusted: bool) -> Iterator[Finding]:
    """The findings for one file. Unless `trusted`, it cannot choose the program or the policy."""
    try:
        file = SettingsFile.read(path)
        settings = file.parse(allows_comments=agent.settings.allows_comments)
        with file.explaining():
            check_shape(agent, settings)
    except (InputError, OSError) as error:
        yield Finding("broken", str(error))
        return
    entries = [
        each for each in find_entries(agent, settings) if each.event in agent.settings.events
    ]
    faults = [] if file.is_utf8 else ["The file is not UTF-8."]
    if agent.settings.version and "version" not in settings.value:
        faults.append("The file states no version.")
    faults += _faults_in(agent, entries)
    site = site_of(agent, level, path, entries)
    is_current = all(_is_written(agent, each) for each in entries)
    if entries and is_current:
        faults += _missing_additions(agent, site)
    for fault in faults:
        yield Finding("broken", fault)
    if faults:
        yield Finding("broken", f"To repair, run `{_install_line(site)}`.")
    elif not is_current:
        advice = f"Install them again, with `{_install_line(site)}`."
        yield Finding("warning", f"{_OUTDATED} {advice}")
    yield from agent.check(FileInspection(path, level, entries))

    safe = [each for each in entries if trusted or _is_as_installed_here(agent, each)]
    if len(safe) < len(entries):
        advice = "Read them, then pass --trust-project."
        yield Finding("warning", f"Not run: hooks with their own program or policy. {advice}")
    yield from _run(agent, [each for each in safe if each.command.program()])
    policies: list[Policy] = []
    for command in {each.command.policy: each.command for each in safe}.values():
        yield from policy_findings(functools.partial(choices_for, command), policies)
    if any(map(_listens, policies)) and all(agent.phases[e.event] != "prompt" for e in entries):
        advice = f"Run `{_install_line(site)}`." if events_of(agent, "prompt") else _NO_PROMPTS
        yield Finding("broken", f"{_UNHEARD} {advice}")
    if level == "managed":
        yield from (Finding("broken", fault) for fault in exposures(site, policies))
    yield from limits_of(agent, policies)


def _listens(policy: Policy) -> bool:
    return any(
        "prompt" in layer.surroundings or any("prompt" in rule.hooks for rule in layer.rules)
        for layer in policy.layers
    )


def _install_line(site: Site) -> str:
    """The command that installs these hooks anew, with the options that they have."""
    command = site.command
    words = ["toolveto", "install", command.host]
    if site.level != "user":
        words.append(f"--{site.level}")
    if not _is_unanchored(command):
        words += command.policy_words
    if command.timeout not in (None, DEFAULT_SECONDS):
        words += ["--timeout", f"{command.timeout:g}"]
    return shlex.join(words)


def _is_unanchored(command: HookCommand) -> bool:
    return not (command.in_project or all(map(Path.is_absolute, command.policy_files)))


def _is_written(agent: CodingAgent, entry: Entry, *, is_bare: bool = False) -> bool:
    """Whether an entry's line is just what `install` writes for its command."""
    key = agent.settings.command_key
    return bool(entry.fields[key] == lines_for(agent, entry.command, is_bare=is_bare)[key])


def _faults_in(agent: CodingAgent, entries: Sequence[Entry]) -> Iterator[str]:
    for event in agent.settings.events:
        count = sum(each.event == event for each in entries)
        # Earlier versions installed neither. Most policies need no prompt, and a start saves time.
        if count > 1 or (not count and agent.phases[event] not in ("prompt", "start")):
            yield f"{event} has {count} hooks, not one." if count else f"{event} has no hook."
    for command in {each.command.launcher: each.command for each in entries}.values():
        if not command.program():
            yield f"{command.launcher[0]} is gone, or cannot be run."
    if len({each.command.policy for each in entries}) > 1:
        yield "The events use different policies."
    for entry in entries:
        yield from (f"{entry.event} {fault}." for fault in _alterations(agent, entry))


def _missing_additions(agent: CodingAgent, site: Site) -> Iterator[str]:
    for addition in agent.additions(site):
        try:
            file = SettingsFile.read(addition.path)
            with file.explaining():
                if addition.added(file.text) != file.text:
                    yield f"{addition.path} lacks {addition.purpose}."
        except (InputError, OSError) as error:
            yield str(error)


def _alterations(agent: CodingAgent, entry: Entry) -> Iterator[str]:
    form, fields, command = agent.settings, entry.fields, entry.command
    if not entry.sees_every_tool:
        yield "has a matcher, so some tools get past it"
    if _is_unanchored(command):
        yield "names its policy by a relative path, which each project could supply"
    if command.event not in (entry.event, None):
        yield f"runs the command for {command.event}"
    if command.defers_asks != defers_asks(agent, entry.event):
        yield f"{'should not have' if command.defers_asks else 'lacks'} --defer-asks"
    for key, value in fail_closed_for(agent, entry.event).items():
        if fields.get(key) != value:
            yield f"lacks the fail-closed setting of {key}, so a failed hook is ignored"
    if "type" in form.fixed and fields.get("type") != "command":
        yield 'does not have the type "command"'
    for key in _WEAKENING_KEYS:
        if fields.get(key):
            yield f"sets {key}, so it may not get to stop a call"
    limit = fields.get(form.timeout_key)
    if not (command.timeout and isinstance(limit, int | float)):
        yield f"needs both --timeout and {form.timeout_key}, to answer in time"
    elif limit < command.timeout * form.ticks_per_second:
        yield f"has a {form.timeout_key} shorter than its --timeout, so it may answer too late"


def _is_as_installed_here(agent: CodingAgent, entry: Entry) -> bool:
    command = entry.command
    if not (_is_written(agent, entry) or _is_written(agent, entry, is_bare=True)):
        return False
    return command.is_portable or (command.launcher == own_launcher() and not command.policy_files)


def _run(agent: CodingAgent, entries: Sequence[Entry]) -> Iterator[Finding]:
    events: dict[str | None, list[str]] = {}
    for entry in entries:
        fault = probe(agent, entry.event, entry.fields[agent.settings.command_key], entry.command)
        events.setdefault(fault, []).append(entry.event)
    for fault, names in events.items():
        yield Finding("broken" if fault else "ok", f"{', '.join(names)} {fault or 'answered'}")


def policy_findings(
    choose: Callable[[], Sequence[Choice]], policies: list[Policy]
) -> Iterator[Finding]:
    """The findings from loading the chosen policies, which are added to `policies`."""
    try:
        resolution = load(choose(), os.environ)
    except PolicyError as error:
        yield from (Finding("broken", str(fault)) for fault in error.faults)
    except ToolvetoError as error:
        yield Finding("broken", str(error))
    else:
        policies += [layer.policy for layer in resolution.layers]
        yield from (Finding("policy", layer.describe()) for layer in resolution.layers)
        warnings = [*resolution.describe_waiting(), *describe_faults(resolution.source_faults)]
        for system in (layer.policy for layer in resolution.layers if layer.role == SYSTEM_ROLE):
            warnings += policy_exposures(system.layers)
        yield from (Finding("warning", line.removeprefix("Warning: ")) for line in warnings)


def probe(
    agent: CodingAgent, event: str, text: str, command: HookCommand, **variables: str
) -> str | None:
    """What is wrong with the answer from `text`, which spells `command`. None if nothing is."""
    seconds = command.timeout or DEFAULT_SECONDS
    has_sh = os.name != "nt"
    payload = agent.sample(event, _SESSION, str(Path.cwd()))
    try:
        done = subprocess.run(
            text if has_sh else [command.program() or "", *command.words()[1:]],
            shell=has_sh,
            input=json.dumps(payload),
            env=os.environ | variables | {PROBE_VARIABLE: "1"},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        return f"gave no answer in {seconds:g} s"
    except (OSError, ValueError, OverflowError) as error:
        return f"could not be started ({error})"
    return _fault_in(done, agent, agent.outline(payload, event))


def _fault_in(
    done: subprocess.CompletedProcess[str], agent: CodingAgent, event: Event
) -> str | None:
    is_before = event.phase == "pre"
    reply = _object_in(done.stdout)
    said = done.stderr.strip()
    if done.returncode not in ((0, 2) if is_before and reply else (0,)):
        last_line = said.rpartition("\n")[2]
        return f"exited with {done.returncode}: {clip(last_line, _FAULT_SHOWN)}"
    if reply is None:
        return "did not answer with a JSON object"
    # Not every later event has room for a reason in its reply.
    reasons = (t for t in _texts_in(reply) if agent.deny(event, t).items() <= reply.items())
    reason = next(reasons, None) if is_before else said
    if reason is None:
        return f"did not answer with a denial that {agent.name} would obey"
    if reason.startswith(ALL_IS_WELL):
        return None
    return f"failed: {clip(reason or 'it gave no reason', _FAULT_SHOWN)}"


def _object_in(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for item in value.values():
            yield from _texts_in(item)
    elif isinstance(value, str):
        yield value
