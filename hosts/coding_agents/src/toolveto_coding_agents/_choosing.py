"""Which policies apply to an event: the session's, and any that a project's hooks name."""

import functools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from toolveto.watching import appears, signature
from toolveto_coding_agents._agents import agent_named
from toolveto_coding_agents._command_line import HookCommand
from toolveto_coding_agents._entries import find_entries
from toolveto_coding_agents._events import BadEvent, Event
from toolveto_coding_agents._settings_file import SettingsFile
from toolveto_common.errors import InputError
from toolveto_common.resolution import (
    ABSENCE_SECONDS,
    PACK_PREFIX,
    Choice,
    Named,
    choose,
    find_project_policy,
)

Choices = tuple[Choice, ...]

_ROLE = "from this project's hooks: it can only tighten"


def session_choices(
    named: Named, event: Event, folder: str, environ: Mapping[str, str], absence_seconds: float
) -> Choices:
    """The policy files for an event. The session's project chooses them, wherever the call is."""
    here = Path(folder, event.cwd or "")
    start = Path(folder, event.root) if event.root else here
    if not start.is_dir() and not find_project_policy(start, absence_seconds):
        start = Path(folder)
    choices = choose(named, start, environ, absence_seconds)
    if event.root and here != start and not find_project_policy(start, absence_seconds):
        # An agent that was started above several projects is still bound by each one's rules.
        nearer = choose(named, here, environ, absence_seconds)
        choices += tuple(each for each in nearer if each not in choices and _is_a_projects(each))
    return tuple(each._replace(reference=_anchored(each.reference, folder)) for each in choices)


def _is_a_projects(choice: Choice) -> bool:
    return choice.trust is not None or not choice.trusted


def _anchored(reference: str | Path, folder: str) -> str | Path:
    """A policy's reference, made absolute from the hook's folder and not from this process's."""
    is_pack = str(reference).startswith(PACK_PREFIX)
    return reference if is_pack else folder / Path(reference).expanduser()


def choices_for(command: HookCommand) -> Choices:
    """The policies that a hook would use in the current folder."""
    found = choose(command.whole_policy, None, os.environ)
    return with_committed_policy(found, command, Path.cwd())


def with_committed_policy(choices: Choices, command: HookCommand, start: Path) -> Choices:
    """The policies, and then any that the hooks of the project around `start` name.

    The user's hook applies that one too. If the two differed, each would count the call, and one's
    redaction of a result would replace the other's.
    """
    if command.whole_policy:
        return choices
    found = _committed_hooks(command.host, start)
    if command.in_project:
        own = (root for root, each in found if each.policy == command.policy)
        root, named = next(own, start), command
    else:
        # Anyone may have written the settings above a repository, and the agent ignores them.
        inside = (each for each in found if each[0].is_relative_to(_top_of(start)))
        root, named = next(inside, (start, command))
    for name in named.policy:
        reference = name if name.startswith(PACK_PREFIX) else _committed_file(name, root, command)
        if all(each.reference != reference for each in choices):
            choices = (*choices, Choice(reference, _ROLE, trusted=False))
    return choices


def _committed_file(name: str, root: Path, command: HookCommand) -> Path:
    file = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises on ~nobody.)
    if file.is_absolute() or ".." in file.parts:
        raise BadEvent(f"the hooks in {root} name a policy outside it. Install them again.")
    if not appears(path := root.resolve() / file, ABSENCE_SECONDS):
        raise BadEvent(
            f"the hooks in {root} name {file}, which is not there. Restore it, or run "
            f"`toolveto install {command.host} --project` again."
        )
    return path


def _top_of(folder: Path) -> Path:
    """The top of the repository around a folder, or else the folder."""
    return next((each for each in (folder, *folder.parents) if signature(each / ".git")), folder)


def _committed_hooks(host: str, start: Path) -> Iterator[tuple[Path, HookCommand]]:
    """The projects around a folder that have hooks for an agent, nearest first."""
    for root, path in _settings_above(host, start):
        if (found := signature(path)) and (command := _command_in(host, path, found)):
            yield root, command


@functools.lru_cache(maxsize=256)
def _settings_above(host: str, start: Path) -> list[tuple[Path, Path]]:
    settings = agent_named(host).settings
    return [(root, settings.files("project", root)[0]) for root in (start, *start.parents)]


@functools.lru_cache(maxsize=256)
def _command_in(host: str, path: Path, _signature: object) -> HookCommand | None:
    try:
        settings = SettingsFile.read(path).parse(allows_comments=True)
    except (InputError, OSError):  # Nor can the agent read it.
        return None
    commands = (entry.command for entry in find_entries(agent_named(host), settings))
    return next((each for each in commands if each.in_project), None)
