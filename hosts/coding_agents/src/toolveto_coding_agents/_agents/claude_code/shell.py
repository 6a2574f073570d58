"""The settings that put the filter before Claude Code's commands and stdio MCP servers."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from toolveto_coding_agents._command_line import RELAY_FOLDER, own_launcher
from toolveto_coding_agents._filter.settings import FOLDER, Script, starting_lines
from toolveto_coding_agents._settings_file import JsonText, SettingsFile
from toolveto_coding_agents.additions import Value
from toolveto_coding_agents.agent import (
    Addition,
    BadEvent,
    Event,
    FilterKey,
    Finding,
    HookCommand,
    Inspection,
    OutputFilter,
    Settings,
    Site,
)

SESSION_VARIABLE = "CLAUDE_CODE_SESSION_ID"
_PREFIX = "CLAUDE_CODE_SHELL_PREFIX"
_SCRIPT = Path(__file__).with_name("toolveto-shell")
#: The script reads these: the lines that start the filter, and the prefix that it displaced in the
#: same file or elsewhere.
_LINES, _OWN, _INHERITED = "TOOLVETO_FILTER", "TOOLVETO_OWN_PREFIX", "TOOLVETO_INHERITED_PREFIX"
_IGNORING = "# toolveto keeps this machine's paths there.\n/settings.local.json\n"


@attrs.frozen
class PrefixFilter(OutputFilter):
    """The filter as Claude Code's shell prefix, which is told the session but not the call."""

    settings: Settings
    reload_seconds = 2.5

    def is_set_up(self, environ: Mapping[str, str]) -> bool:
        return _is_ours(environ.get(_PREFIX))

    def key(self, event: Event, environ: Mapping[str, str]) -> FilterKey | None:
        if event.mcp_names:
            return FilterKey(event.call_id) if event.call_id else None
        session, command = environ.get(SESSION_VARIABLE, ""), event.input.get("command")
        if event.tool in ("Skill", "Agent", "Task"):  # A sub-agent may load skills as it starts.
            return FilterKey(session, judges_commands=True)
        if event.tool not in ("Bash", "Monitor") or not isinstance(command, str):
            return None
        quoted = command.replace("'", "'\"'\"'")
        is_background = event.tool == "Monitor" or bool(event.input.get("run_in_background"))
        return FilterKey(session, f" && eval '{quoted}' ", outlives_call=is_background)

    def local_additions(self, project: Path, environ: Mapping[str, str]) -> list[Addition]:
        """The prefix, in the uncommitted settings. For a server, it must be a program's path."""
        shared, local = self.settings.files("project", project)
        users = self.settings.user_folder(environ) / self.settings.file
        elsewhere = [_prefix_in(shared) or _prefix_in(users), environ.get(_PREFIX)]
        if any(map(_is_ours, elsewhere)) and not _is_ours(_prefix_in(local)):
            return []
        script = _script(Path(RELAY_FOLDER).expanduser(), _own_command())._replace(is_shared=True)
        inherited = next(filter(None, elsewhere), None)
        ignored = IgnoredSettings(local.with_name(".gitignore"))
        return [script, ignored, ShellPrefix(local, script.path, inherited)]

    def command_in(self, line: str) -> str:
        try:
            words = shlex.split(line.rpartition(" && pwd -P >| ")[0])
        except ValueError:
            words = []
        if words[-2:] == ["<", "/dev/null"]:
            del words[-2:]
        if words[-3:-1] != ["&&", "eval"]:
            raise BadEvent("Claude Code's line has a form that is unknown. Upgrade toolveto.")
        return words[-1]


def additions(site: Site) -> list[Addition]:
    script = _script(site.path.with_name(FOLDER), site.command)
    inherited = os.environ.get(_PREFIX) if site.level == "user" else None
    return [script, ShellPrefix(site.path, script.path, inherited)]


class IgnoredSettings(NamedTuple):
    """The line that keeps a project's local settings out of git."""

    path: Path
    purpose: str = "the line that keeps settings.local.json out of git"

    def added(self, text: str) -> str:
        return text if "settings.local.json" in text else _IGNORING + text

    def removed(self, text: str) -> str:
        return text.replace(_IGNORING, "")


class ShellPrefix(NamedTuple):
    """The variables under `env` that start each line through `toolveto-shell`."""

    path: Path
    script: Path
    #: The prefix that would apply if this file had none.
    inherited: str | None
    purpose: str = "the filter for commands' output"

    def added(self, text: str) -> str:
        variables = _variables_in(text)
        if _PREFIX in variables and not _is_ours(variables[_PREFIX]):
            text = self._variable(_OWN, variables[_PREFIX]).added(text)
        elif _PREFIX not in variables and self.inherited and not _is_ours(self.inherited):
            text = self._variable(_INHERITED, self.inherited).added(text)
        return self._variable(_PREFIX, str(self.script)).added(text)

    def removed(self, text: str) -> str:
        variables, names = _variables_in(text), [_OWN, _INHERITED]
        if not _is_ours(variables.get(_PREFIX)):
            return text
        if _OWN in variables:
            text = self._variable(_PREFIX, variables[_OWN]).added(text)
        else:
            names.append(_PREFIX)
        for name in names:
            text = self._variable(name, None).removed(text)
        return text

    def _variable(self, name: str, value: object) -> Value:
        return Value(self.path, ("env", name), value, self.purpose, replaces=lambda _old: True)


def prefix_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that add the filter to an environment. Empty if its script cannot be run."""
    own = environ.get(_PREFIX)
    kept = {_OWN: own} if own and not _is_ours(own) else {}
    variables = {_PREFIX: str(_SCRIPT), _LINES: starting_lines(_own_command()), **kept}
    return variables if os.access(_SCRIPT, os.X_OK) else {}


def check_prefix(inspection: Inspection, files: Sequence[Path]) -> Iterator[Finding]:
    """The findings about a prefix that hides the filter, or that the filter hides."""
    prefixes = [(path, inspection.setting(path, "env", _PREFIX)) for path in files]
    prefixes = [(path, prefix) for path, prefix in prefixes if prefix is not None]
    if not any(_is_ours(prefix) for _, prefix in prefixes):
        return
    path, prefix = prefixes[-1]
    if not _is_ours(prefix):
        fix = f"Rename it to {_OWN}, which the filter runs."
        yield Finding("broken", f"{path}: {_PREFIX} turns the filter for output off. {fix}")
        return
    if not os.access(prefix, os.X_OK):
        fix = f"Run `toolveto install` again, or remove {_PREFIX} from {path}."
        yield Finding("broken", f"{prefix} is gone, so no command runs. {fix}")
    kept = [inspection.setting(each, "env", name) for each in files for name in (_OWN, _INHERITED)]
    for hidden in (os.environ.get(_PREFIX), *(each for _, each in prefixes)):
        if hidden and not _is_ours(hidden) and not any(kept) and not os.environ.get(_OWN):
            fix = f"To keep it, name it in {_OWN}."
            yield Finding("warning", f"The filter takes the place of your prefix {hidden}. {fix}")


def _is_ours(prefix: object) -> bool:
    return isinstance(prefix, str) and Path(prefix).name == _SCRIPT.name


def _own_command() -> HookCommand:
    return HookCommand(own_launcher(), "claude-code")


def _script(folder: Path, command: HookCommand) -> Script:
    text = _SCRIPT.read_text("utf-8").replace(f'eval "${_LINES}"\n', starting_lines(command))
    return Script(folder / _SCRIPT.name, text)


def _prefix_in(path: Path) -> str | None:
    file = SettingsFile.read(path)
    with file.explaining():
        return _variables_in(file.text).get(_PREFIX)


def _variables_in(text: str) -> dict[str, Any]:
    variables = JsonText(text).value.get("env") if text.strip() else None
    return variables if isinstance(variables, dict) else {}
