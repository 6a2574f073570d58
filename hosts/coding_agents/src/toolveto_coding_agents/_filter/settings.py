"""What any agent's settings need in order to start the filter."""

import asyncio
import shlex
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from toolveto_coding_agents._client import FILTER
from toolveto_coding_agents._command_line import HookCommand, own_launcher
from toolveto_coding_agents._settings_file import SettingsFile
from toolveto_coding_agents.agent import Addition, BadEvent, OutputFilter
from toolveto_common.errors import InputError
from toolveto_common.pending import BoundedTable

#: The folder for the scripts, beside the agent's hooks. They outlast toolveto, to say it is gone.
FOLDER = "toolveto"
_FOR_SERVERS = "toolveto-mcp-filter"
_START = Path(__file__).with_name("start_filter.py")
_MISSING = (
    "toolveto is missing, so this cannot run behind its filter. "
    "Reinstall toolveto, and run `toolveto install {0}` or `toolveto uninstall {0}`."
)
_MOST_PROJECTS = 64
_CHECKED_SECONDS = 60.0


class Script(NamedTuple):
    """A whole file that starts the filter."""

    path: Path
    script: str
    #: Other projects' settings may name it, so `uninstall` leaves it.
    is_shared: bool = False
    purpose: str = "the script that starts the filter"

    def added(self, text: str) -> str:
        # Only the environment that wrote the script knows its quick way to start.
        plain = "".join(line for line in text.splitlines(True) if _START.name not in line)
        return text if plain == self.script else self.script

    def removed(self, text: str) -> str:
        return text if self.is_shared else ""


def starting_lines(command: HookCommand, *, if_missing: str = "") -> str:
    """The lines with which a shell becomes the filter, whose own arguments are in "$@"."""
    hook = shlex.join([*command._replace(launcher=()).words(), FILTER])
    ways = [command.launcher]
    if command.launcher in (own_launcher(), isolated := own_launcher(is_isolated=True)):
        flag = "-I" if command.launcher == isolated else "-P"
        ways.insert(0, (sys.executable, "-S", flag, str(_START)))
    lines = ["export PYTHONCOERCECLOCALE=0"]
    for way in ways:
        tests = [f"[ -f {shlex.quote(word)} ]" for word in way if word.startswith("/")]
        lines.append(" && ".join([*tests, f'exec {shlex.join(way)} {hook} "$@"']))
    explained = f"echo {shlex.quote(_MISSING.format(command.host))} >&2; exit 126"
    return "\n".join([*lines, if_missing or explained, ""])


def script_for_servers(beside: Path, command: HookCommand) -> Script:
    """The program that takes the place of a stdio MCP server's, which becomes its argument."""
    head = f"#!/bin/sh\n# Written by `toolveto install {command.host}`. It starts an MCP server.\n"
    script = f'{head}set -- mcp "$@"\n{starting_lines(command)}'
    return Script(beside.with_name(FOLDER) / _FOR_SERVERS, script)


def is_filtered(server: Mapping[str, Any]) -> bool:
    """Whether an MCP server's settings start the filter, from whatever path."""
    return Path(str(server.get("command"))).name == _FOR_SERVERS and bool(server.get("args"))


class LocalSetUp:
    """The part of a project's installation that names this machine's paths, made by its hook."""

    def __init__(self) -> None:
        self._checked = BoundedTable[asyncio.Task[None]](
            _MOST_PROJECTS, lifetime_seconds=_CHECKED_SECONDS
        )

    async def ensure(self, own: OutputFilter, project: Path, environ: Mapping[str, str]) -> None:
        """Write what is missing, and give the agent time to read it. Raises BadEvent."""
        self._checked.drop_stale()
        key = type(own), project
        if (task := self._checked.get(key)) is None:
            self._checked.put(key, task := asyncio.create_task(_set_up(own, project, environ)))
        try:
            await asyncio.shield(task)
        except (InputError, OSError) as error:
            self._checked.pop(key)
            fix = "Or run `toolveto install` without --project, which needs no file here."
            raise BadEvent(f"the filter for output cannot be set up: {error} {fix}") from None


async def _set_up(own: OutputFilter, project: Path, environ: Mapping[str, str]) -> None:
    was_set_up = own.is_set_up(environ)
    if write_additions(own.local_additions(project, environ)) and not was_set_up:
        await asyncio.sleep(own.reload_seconds)


def write_additions(additions: Iterable[Addition]) -> bool:
    """Make the additions, and return whether any was missing."""
    has_written = False
    for addition in additions:
        file = SettingsFile.read(addition.path)
        with file.explaining():
            text = addition.added(file.text)
        if text != file.text:
            file.write(text, mode=0o777 if text.startswith("#!") else 0o666)
            has_written = True
    return has_written
