"""The files that installing or uninstalling one agent's hooks changes."""

import contextlib
import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from toolveto_coding_agents._command_line import (
    PORTABLE_LAUNCHER,
    RELAY_FOLDER,
    TOOL_FOLDER,
    HookCommand,
    own_launcher,
)
from toolveto_coding_agents._entries import (
    find_entries,
    wanted_entries,
    with_entries,
    without_entries,
)
from toolveto_coding_agents._settings_file import JsonText, SettingsFile
from toolveto_coding_agents._setup import Addition, Entry, Level, Site
from toolveto_coding_agents.agent import CodingAgent
from toolveto_common import output


class Changes:
    """New texts for files, of which none is written until all are known."""

    def __init__(self) -> None:
        self._files: dict[Path, SettingsFile] = {}
        self._texts: dict[Path, str] = {}

    def file(self, path: Path) -> SettingsFile:
        if path not in self._files:
            self._files[path] = SettingsFile.read(path)
        return self._files[path]

    def text(self, path: Path) -> str:
        return self._texts.get(path, self.file(path).text)

    def set(self, path: Path, text: str) -> None:
        self._texts[path] = text

    def pending(self) -> dict[SettingsFile, str]:
        """Each file that changes, and its new text. An empty text deletes the file."""
        texts = {self._files[path]: text for path, text in self._texts.items()}
        return {f: text for f, text in texts.items() if text != f.text or not f.is_utf8}

    def show(self) -> None:
        for file, text in self.pending().items():
            output.write(file.diff(text))
        output.say(f"Nothing was written to {', '.join(map(str, self._texts))}.")

    def write(self) -> None:
        for file in self.pending():
            file.require_writable()
        for file, text in self.pending().items():
            file.write(text, mode=0o777 if text.startswith("#!") else 0o666)
            if not text:
                _remove_empty_folders(file.path)


def _remove_empty_folders(deleted: Path) -> None:
    """Remove the agent's folder, and one inside it, if a deleted file was all that they held."""
    # An agent may refuse to start if a variable names a folder that is gone.
    kept = {Path.home(), Path.cwd(), *map(Path, os.environ.values())}
    with contextlib.suppress(OSError):
        for folder in deleted.parents[:2]:
            if folder in kept or folder.parent == Path(folder.anchor):
                return
            folder.rmdir()


def installing(agent: CodingAgent, site: Site) -> Changes:
    changes = Changes()
    file = changes.file(site.path)
    old = file.parse(allows_comments=agent.settings.allows_comments)
    with file.explaining():
        new = with_entries(agent, old, wanted_entries(agent, site.command))
    changes.set(site.path, new.text)
    if site.command.is_portable:
        _add_relay(changes)
    for addition in _additions(agent, site._replace(entries=find_entries(agent, new))):
        with changes.file(addition.path).explaining():
            changes.set(addition.path, addition.added(changes.text(addition.path)))
    return changes


def _additions(agent: CodingAgent, site: Site) -> Iterator[Addition]:
    """The agent's additions, and a project's on this machine, which its hook can make too."""
    yield from agent.additions(site)
    if site.level == "project" and os.name == "posix" and (own := agent.output_filter()):
        yield from own.local_additions(Path.cwd(), os.environ)


def _add_relay(changes: Changes) -> None:
    """Let every project's hooks find this environment's, unless pipx or uv has seen to that."""
    [name], launcher = PORTABLE_LAUNCHER, own_launcher()
    if os.name != "nt" and shutil.which(name, path=Path(TOOL_FOLDER).expanduser()):
        return
    scripts = {name: f'#!/bin/sh\nexec {shlex.join(launcher)} "$@"\n'}
    if os.name == "nt":
        scripts[f"{name}.cmd"] = f"@{subprocess.list2cmdline(launcher)} %*\r\n"
    for file, text in scripts.items():
        changes.set(changes.file(Path(RELAY_FOLDER, file).expanduser()).path, text)


def uninstalling(agent: CodingAgent, level: Level) -> Changes:
    changes = Changes()
    for path in agent.settings.files(level):
        file = changes.file(path)
        if entries := find_entries(agent, file.parse(allows_comments=True)):
            changes.set(path, _without_hooks(agent, file, changes.text(path)))
        for addition in _additions(agent, site_of(agent, level, path, entries)):
            if text := changes.text(addition.path):
                with changes.file(addition.path).explaining():
                    if (rest := addition.removed(text)) != text:
                        changes.set(addition.path, rest)
    return changes


def command_at(level: Level, host: str) -> HookCommand:
    """The hook's command as this environment installs it at a level, with no options."""
    if level == "project":
        return HookCommand(PORTABLE_LAUNCHER, host, in_project=True)
    return HookCommand(own_launcher(is_isolated=level == "managed"), host)


def site_of(agent: CodingAgent, level: Level, path: Path, entries: Sequence[Entry]) -> Site:
    """The installation that a file's entries make up."""
    command = entries[0].command if entries else command_at(level, agent.name)
    return Site(level, path, command._replace(event=None, defers_asks=False), entries)


def _without_hooks(agent: CodingAgent, file: SettingsFile, text: str) -> str:
    """What is left of a settings file's text. Empty if it held nothing else."""
    with file.explaining():
        new = without_entries(agent, JsonText(text))
    is_empty = new.value in ({}, {"version": agent.settings.version}) and not new.has_comments()
    return "" if is_empty and not file.path.is_symlink() else new.text
