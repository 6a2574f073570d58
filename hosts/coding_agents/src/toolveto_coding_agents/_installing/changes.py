"""The files that installing or uninstalling one agent's hooks changes."""

from pathlib import Path

from toolveto_coding_agents._command_line import HookCommand, own_launcher
from toolveto_coding_agents._installing.entries import (
    find_entries,
    wanted_entries,
    with_entries,
    without_entries,
)
from toolveto_coding_agents._installing.settings_file import JsonText, SettingsFile
from toolveto_coding_agents._setup import Level, Site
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
        for file, text in self.pending().items():
            file.write(text, mode=0o777 if text.startswith("#!") else 0o666)


def installing(agent: CodingAgent, site: Site) -> Changes:
    changes = Changes()
    file = changes.file(site.path)
    old = file.parse(allows_comments=agent.settings.allows_comments)
    with file.explaining():
        changes.set(site.path, with_entries(agent, old, wanted_entries(agent, site.command)).text)
    for addition in agent.additions(site):
        with changes.file(addition.path).explaining():
            changes.set(addition.path, addition.added(changes.text(addition.path)))
    return changes


def uninstalling(agent: CodingAgent, level: Level) -> Changes:
    changes = Changes()
    for path in agent.settings.files(level):
        file = changes.file(path)
        entries = find_entries(agent, file.parse(allows_comments=True))
        command = entries[0].command if entries else HookCommand(own_launcher(), agent.name)
        for addition in agent.additions(site_of(level, path, command)):
            if text := changes.text(addition.path):
                with changes.file(addition.path).explaining():
                    if (rest := addition.removed(text)) != text:
                        changes.set(addition.path, rest)
        if entries:
            changes.set(path, _without_hooks(agent, file, changes.text(path)))
    return changes


def site_of(level: Level, path: Path, command: HookCommand) -> Site:
    """The installation that one of its entries' commands belongs to."""
    return Site(level, path, command._replace(event=None, defers_asks=False))


def _without_hooks(agent: CodingAgent, file: SettingsFile, text: str) -> str:
    """What is left of a settings file's text. Empty if it held nothing else."""
    with file.explaining():
        new = without_entries(agent, JsonText(text))
    is_empty = new.value in ({}, {"version": agent.settings.version}) and not new.has_comments()
    return "" if is_empty and not file.path.is_symlink() else new.text
