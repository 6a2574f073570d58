"""The hook's command line, and where and in what form each coding agent wants it written."""

from __future__ import annotations

import os
import re
import shlex
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import attrs

from toolveto_common.resolution import PACK_PREFIX

_SCRIPT = "toolveto-hook"
# With -P, a module in the project's folder cannot stand in for one of ours.
_AS_MODULE = ("-P", "-m", "toolveto_coding_agents")
_PLAIN_IN_POWERSHELL = re.compile(r"[\w/:.-]+", re.ASCII)
_QUOTE_IN_POWERSHELL = re.compile("['\u2018-\u201b]")

GEMINI_HOOK_NAME = "toolveto"


def own_launcher() -> tuple[str, ...]:
    """The words that start this environment's hook."""
    script = Path(sysconfig.get_path("scripts")) / _SCRIPT
    # With white space in the interpreter's path, pip gives the script a broken first line.
    if os.name == "nt" or not script.is_file() or re.search(r"\s", sys.executable):
        return (Path(sys.executable).as_posix(), *_AS_MODULE)
    return (str(script),)


@attrs.frozen
class HookCommand:
    """The parts of the command line that runs the hook."""

    launcher: tuple[str, ...]
    host: str
    event: str | None = None
    timeout: int | None = None
    policy: str | None = None
    defers_asks: bool = False

    @staticmethod
    def parse(text: object) -> HookCommand | None:
        """The command in a text, if that runs the hook, from any path, and does nothing else."""
        try:
            return _parse(shlex.split(text.removeprefix("& "))) if isinstance(text, str) else None
        except (ValueError, IndexError):
            return None

    @property
    def policy_file(self) -> Path | None:
        """The policy's path. None for a pack, or a policy that is found anew in each folder."""
        if not self.policy or self.policy.startswith(PACK_PREFIX):
            return None
        return Path(os.path.expanduser(self.policy))  # noqa: PTH111 (Path's raises on ~nobody.)

    def words(self) -> list[str]:
        return [
            *self.launcher,
            self.host,
            *([self.event] if self.event else []),
            *(["--timeout", str(self.timeout)] if self.timeout else []),
            *(["-p", self.policy] if self.policy else []),
            *(["--defer-asks"] if self.defers_asks else []),
        ]

    def for_sh(self) -> str:
        return shlex.join(self.words())

    def for_powershell(self) -> str:
        text = " ".join(map(_quote_for_powershell, self.words()))
        return f"& {text}" if text.startswith("'") else text


def _quote_for_powershell(word: str) -> str:
    if _PLAIN_IN_POWERSHELL.fullmatch(word):
        return word
    return "'" + _QUOTE_IN_POWERSHELL.sub(r"\g<0>\g<0>", word) + "'"


def _parse(words: list[str]) -> HookCommand | None:
    if PureWindowsPath(words[0]).name in (_SCRIPT, f"{_SCRIPT}.exe"):
        length = 1
    elif tuple(words[1:4]) == _AS_MODULE:
        length = 4
    else:
        return None
    command, rest = HookCommand(tuple(words[:length]), words[length]), words[length + 1 :]
    if rest and rest[0].isalpha():
        command = attrs.evolve(command, event=rest.pop(0))
    while rest:
        match rest.pop(0):
            case "--timeout":
                command = attrs.evolve(command, timeout=int(rest.pop(0)))
            case "-p" | "--policy":
                command = attrs.evolve(command, policy=rest.pop(0))
            case "--defer-asks":
                command = attrs.evolve(command, defers_asks=True)
            case _:
                return None
    return command


@attrs.frozen(kw_only=True, eq=False)
class Agent:
    """One coding agent's settings files, events and form of hook entry."""

    name: str
    #: Events before a tool. The first fires for every tool; any others do the asking.
    before: tuple[str, ...]
    after: tuple[str, ...]
    stop: str

    #: Its folder in the user's home, and the variable that moves it.
    folder: str
    folder_variable: str | None = None
    #: Whether the variable replaces the home, and not the folder.
    variable_is_home: bool = False
    #: Its folder in a project, if that differs.
    project_folder: str | None = None
    file: str
    #: A second file in a project, which is read but never installed into.
    local_file: str | None = None
    allows_comments: bool = False
    #: The `version` that its file must state.
    version: int | None = None

    #: Its entries stand in groups, and this matcher selects every tool. None for a flat list.
    matcher: str | None = None
    fixed: Mapping[str, Any] = attrs.Factory(dict)
    command_key: str = "command"
    timeout_key: str = "timeout"
    ticks_per_second: int = 1
    fail_closed: Mapping[str, Any] = attrs.Factory(dict)

    @property
    def events(self) -> tuple[str, ...]:
        return (*self.before, *self.after, self.stop)

    def user_folder(self) -> Path:
        moved = os.environ.get(self.folder_variable or "")
        if not moved:
            return Path.home() / self.folder
        folder = Path(moved).expanduser().absolute()
        return folder / self.folder if self.variable_is_home else folder

    def files(self, *, project: bool) -> list[Path]:
        """Its settings files, starting with the one to install into."""
        if not project:
            return [self.user_folder() / self.file]
        folder = Path.cwd() / (self.project_folder or self.folder)
        return [folder / name for name in (self.file, self.local_file) if name]

    def defers_asks(self, event: str) -> bool:
        return len(self.before) > 1 and event == self.before[0]

    def fail_closed_for(self, event: str) -> Mapping[str, Any]:
        # A stop never fails closed, since a dead hook would then keep the agent working for ever.
        return {} if event == self.stop else self.fail_closed

    def entry(self, command: HookCommand, event: str, timeout: int) -> dict[str, Any]:
        if self.command_key == "bash":
            texts = {"bash": command.for_sh(), "powershell": command.for_powershell()}
        elif os.name == "nt" and self.name != "claude-code":  # That agent brings its own bash.
            texts = {"command": command.for_powershell()}
        else:
            texts = {"command": command.for_sh()}
        limit = {self.timeout_key: timeout * self.ticks_per_second}
        return {**self.fixed, **texts, **limit, **self.fail_closed_for(event)}


_ALL = (
    Agent(
        name="claude-code",
        before=("PreToolUse",),
        after=("PostToolUse", "PostToolUseFailure"),
        stop="Stop",
        folder=".claude",
        folder_variable="CLAUDE_CONFIG_DIR",
        file="settings.json",
        local_file="settings.local.json",
        matcher="*",
        fixed={"type": "command"},
        fail_closed={"onFailure": "block"},
    ),
    Agent(
        name="codex",
        before=("PreToolUse",),
        after=("PostToolUse",),
        stop="Stop",
        folder=".codex",
        folder_variable="CODEX_HOME",
        file="hooks.json",
        matcher="*",
        fixed={"type": "command"},
        fail_closed={"onFailure": "block"},
    ),
    Agent(
        name="gemini",
        before=("BeforeTool",),
        after=("AfterTool",),
        stop="AfterAgent",
        folder=".gemini",
        folder_variable="GEMINI_CLI_HOME",
        variable_is_home=True,
        file="settings.json",
        allows_comments=True,
        matcher=".*",
        fixed={"type": "command", "name": GEMINI_HOOK_NAME},
        ticks_per_second=1000,
    ),
    Agent(
        name="cursor",
        before=("preToolUse", "beforeShellExecution", "beforeMCPExecution", "beforeReadFile"),
        after=("postToolUse", "postToolUseFailure"),
        stop="stop",
        folder=".cursor",
        file="hooks.json",
        version=1,
        fail_closed={"failClosed": True},
    ),
    Agent(
        name="copilot",
        before=("preToolUse",),
        after=("postToolUse", "postToolUseFailure"),
        stop="agentStop",
        folder=".copilot",
        folder_variable="COPILOT_HOME",
        project_folder=".github",
        file="hooks/toolveto.json",
        version=1,
        fixed={"type": "command"},
        command_key="bash",
        timeout_key="timeoutSec",
    ),
)

AGENTS = {agent.name: agent for agent in _ALL}
