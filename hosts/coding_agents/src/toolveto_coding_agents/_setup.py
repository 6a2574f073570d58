"""What a coding agent's class tells `install` and `doctor`, and what they tell it."""

import dataclasses
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from toolveto_coding_agents._command_line import HookCommand

#: Whose settings hold the hooks.
Level = Literal["user", "project", "managed"]


class Managed(NamedTuple):
    """The file of an administrator's hooks, on each system. It has the form of the user's."""

    linux: str
    macos: str
    windows: str
    #: The variable that names another file.
    variable: str = ""

    def path(self) -> Path:
        others = {"darwin": self.macos, "win32": self.windows}
        return Path(
            os.environ.get(self.variable) or others.get(sys.platform, self.linux)
        ).absolute()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Where an agent keeps its hooks, and the form of an entry there."""

    #: The events to hook. Of several before a tool, the first fires always and the others ask.
    events: tuple[str, ...]

    #: The names of its program. `install --all` looks for these, and for its folder.
    programs: tuple[str, ...] = ()
    #: The npm packages of its program, by which `toolveto run` knows it behind npx.
    packages: tuple[str, ...] = ()
    #: Its folder in the user's home, and the variable that moves it.
    folder: str
    folder_variable: str | None = None
    #: The part of `folder` that is added to the variable's value.
    below_variable: str = ""
    #: Its folder in a project, if that differs.
    project_folder: str | None = None
    #: The JSON file in that folder, which has a list for each event under `hooks`.
    file: str
    #: A second file in a project, which is read but never installed into.
    local_file: str | None = None
    #: Other files or folders in its folder, through which a tool could turn the hooks off.
    also_protected: tuple[str, ...] = ()
    #: A project's files, from its top, that keep it from starting if they are not regular files.
    must_be_files: tuple[str, ...] = ()
    #: None if it has no hooks that only an administrator can change.
    managed: Managed | None = None
    allows_comments: bool = False
    #: The `version` that its file must state.
    version: int | None = None

    #: Its entries stand in groups, and this matcher selects every tool. None for a flat list.
    matcher: str | None = None
    #: The fields that every entry has.
    fixed: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    command_key: str = "command"
    #: The key for the same command in PowerShell, if an entry holds both.
    powershell_key: str | None = None
    #: Whether it runs hooks with `sh` on Windows too.
    brings_bash: bool = False
    timeout_key: str = "timeout"
    ticks_per_second: int = 1
    #: The fields that make it block a call whose hook fails.
    fail_closed: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def user_folder(self, environ: Mapping[str, str] = os.environ) -> Path:
        if moved := environ.get(self.folder_variable or ""):
            return Path(moved).expanduser().absolute() / self.below_variable
        return Path.home() / self.folder

    def files(self, level: Level, project: Path | None = None) -> list[Path]:
        """Its settings files at a level, starting with the one to install into."""
        if level == "user":
            return [self.user_folder() / self.file]
        if level == "managed":
            return [self.managed.path()] if self.managed else []
        folder = (project or Path.cwd()) / (self.project_folder or self.folder)
        return [folder / name for name in (self.file, self.local_file) if name]

    def protected(self) -> list[Path]:
        """What no tool may change. A relative path starts from the project of each call."""
        folders = (self.user_folder(), Path(self.project_folder or self.folder))
        names = [name for name in (self.file, self.local_file, *self.also_protected) if name]
        return [folder / name for folder in folders for name in names]

    def all_files(self) -> list[Path]:
        """The user's and the project's files, each of which overrides those before it."""
        return [*self.files("user"), *self.files("project")]


class SandboxNeeds(NamedTuple):
    """What an agent needs inside `toolveto run`, besides its login."""

    #: The folders that it writes. An absent one is created.
    state: Sequence[Path] = ()
    #: Files outside those that it writes, each with the text to create it with.
    state_files: Mapping[Path, str] = {}
    #: What in its state could turn the hooks off or run code later, and daily work leaves alone.
    read_only: Sequence[Path] = ()
    #: The variables that hold its own key.
    key_variables: Sequence[str] = ()
    #: Its API's hosts, as a `network` lists them, or URLs on them. An empty one is skipped.
    hosts: Sequence[str] = ()
    #: Options to put first on its command line, and lines that tell the user why.
    options: Sequence[str] = ()
    notes: Sequence[str] = ()


class Site(NamedTuple):
    """One installation of the hook in an agent."""

    level: Level
    #: The file that holds the hooks.
    path: Path
    #: The hook's command line, with no event.
    command: HookCommand
    #: toolveto's entries in that file.
    entries: Sequence["Entry"] = ()


class Addition(Protocol):
    """A change to a file, which `install` makes beside the hooks and `uninstall` takes back.

    Both methods get the file's text, which is empty if there is no file, and raise ValueError,
    with the cause and the fix, for a text that they cannot change.
    """

    @property
    def path(self) -> Path: ...

    @property
    def purpose(self) -> str:
        """What it is, for `doctor` to say that it is missing: "the plugin that runs the hook"."""

    def added(self, text: str) -> str:
        """The text with this change. A text that already has it comes back as it is."""

    def removed(self, text: str) -> str:
        """The text without this change. If that is empty, the file is deleted."""


class Entry(NamedTuple):
    """One of toolveto's hooks in a settings file."""

    event: str
    #: The keys and indexes that lead to it.
    place: tuple[str | int, ...]
    fields: Mapping[str, Any]
    matcher: object
    command: HookCommand

    @property
    def sees_every_tool(self) -> bool:
        return self.matcher in (None, "", "*", ".*")


class Finding(NamedTuple):
    """One line of the doctor's report."""

    label: Literal["ok", "policy", "broken", "warning", "limit"]
    text: str


def untrusted_folder(agent: str, label: Literal["broken", "warning"] = "broken") -> Finding:
    """The finding for an agent that skips hooks until its user has trusted the current folder."""
    advice = f"Start {agent} here, and trust the folder when it asks."
    return Finding(
        label, f"{agent} skips these hooks, since it does not trust {Path.cwd()}. {advice}"
    )


class Inspection(Protocol):
    """The hooks in one settings file, as `doctor` shows them to the agent's own checks."""

    @property
    def path(self) -> Path: ...

    @property
    def level(self) -> Level: ...

    @property
    def entries(self) -> Sequence[Entry]: ...

    def setting(self, path: Path, *keys: str) -> Any:
        """A value in a JSON or TOML file. None if it is not there, or the file cannot be read."""

    def switch(self, paths: Sequence[Path], name: str, *, off: bool) -> Iterator[Finding]:
        """A finding if the last of the files to set the dotted `name` sets it to `off`."""


#: The rules that a limit can affect: those that ask, that ask about more than shell and MCP calls,
#: that change results, that rewrite, that count calls, and that name an MCP server.
Affected = Literal["asks", "asks-widely", "redacts", "rewrites", "counts", "names-a-server"]


class Limit(NamedTuple):
    """Something that an agent cannot enforce. `doctor` warns of it if it affects a rule."""

    text: str
    affects: Affected | None = None
