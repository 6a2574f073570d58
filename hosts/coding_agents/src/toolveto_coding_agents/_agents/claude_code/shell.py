"""The settings that put the filter before Claude Code's commands and stdio MCP servers."""

import os
import shlex
import shutil
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from toolveto_coding_agents._command_line import own_launcher
from toolveto_coding_agents._settings_file import JsonText
from toolveto_coding_agents.additions import Value
from toolveto_coding_agents.agent import BadEvent, Finding, HookCommand, Inspection

_PREFIX = "CLAUDE_CODE_SHELL_PREFIX"
_SCRIPT = "toolveto-shell"
#: The script reads these: the hook's command line, and the prefix that it displaced in the same
#: file or in the user's environment.
_HOOK, _OWN, _INHERITED = "TOOLVETO_HOOK", "TOOLVETO_OWN_PREFIX", "TOOLVETO_INHERITED_PREFIX"


class ShellPrefix(NamedTuple):
    """The variables under `env` that start each line through `toolveto-shell`."""

    path: Path
    command: HookCommand
    #: Whether the file is the user's own, and so may hold a value from their environment.
    is_personal: bool
    purpose: str = "the filter for commands' output"

    def added(self, text: str) -> str:
        variables, inherited = _variables_in(text), os.environ.get(_PREFIX)
        if _PREFIX in variables and not _is_ours(variables[_PREFIX]):
            text = self._variable(_OWN, variables[_PREFIX]).added(text)
        elif (
            _PREFIX not in variables and self.is_personal and inherited and not _is_ours(inherited)
        ):
            text = self._variable(_INHERITED, inherited).added(text)
        text = self._variable(_PREFIX, _script_beside(self.command)).added(text)
        return self._variable(_HOOK, self.command.for_sh()).added(text)

    def removed(self, text: str) -> str:
        variables, names = _variables_in(text), [_HOOK, _OWN, _INHERITED]
        if _HOOK not in variables:
            return text
        if _is_ours(variables.get(_PREFIX)) and _OWN in variables:
            text = self._variable(_PREFIX, variables[_OWN]).added(text)
        elif _is_ours(variables.get(_PREFIX)):
            names.append(_PREFIX)
        for name in names:
            text = self._variable(name, None).removed(text)
        return text

    def _variable(self, name: str, value: object) -> Value:
        return Value(self.path, ("env", name), value, self.purpose, replaces=lambda _old: True)


def prefix_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that add the filter to an environment. Empty if its script is not there."""
    command, own = HookCommand(own_launcher(), "claude-code"), environ.get(_PREFIX)
    if not shutil.which(script := _script_beside(command)):
        return {}
    kept = {_OWN: own} if own and not _is_ours(own) else {}
    return {_PREFIX: script, _HOOK: command.for_sh(), **kept}


def check_prefix(inspection: Inspection, files: Sequence[Path]) -> Iterator[Finding]:
    """The findings about a prefix that hides the filter, or that the filter hides."""
    prefixes = [(path, inspection.setting(path, "env", _PREFIX)) for path in files]
    prefixes = [(path, prefix) for path, prefix in prefixes if prefix is not None]
    if not any(_is_ours(prefix) for _, prefix in prefixes):
        if os.name == "posix" and inspection.level == "project":
            fault = "A project's hooks cannot redact a failed or background command's output."
            yield Finding("warning", f"{fault} Also run `toolveto install claude-code`.")
        return
    path, prefix = prefixes[-1]
    if not _is_ours(prefix):
        fix = f"Rename it to {_OWN}, which the filter runs."
        yield Finding("broken", f"{path}: {_PREFIX} turns the filter for output off. {fix}")
        return
    if not shutil.which(prefix):
        yield Finding("broken", f"{prefix} is gone, so no command runs. Reinstall toolveto.")
    kept = [inspection.setting(each, "env", name) for each in files for name in (_OWN, _INHERITED)]
    for hidden in (os.environ.get(_PREFIX), *(each for _, each in prefixes)):
        if hidden and not _is_ours(hidden) and not any(kept) and not os.environ.get(_OWN):
            fix = f"To keep it, name it in {_OWN}."
            yield Finding("warning", f"The filter takes the place of your prefix {hidden}. {fix}")


def command_in(line: str) -> str:
    """The command that one of Claude Code's lines evaluates. Raises BadEvent."""
    try:
        words = shlex.split(line.rpartition(" && pwd -P >| ")[0])
    except ValueError:
        words = []
    if words[-2:] == ["<", "/dev/null"]:
        del words[-2:]
    if words[-3:-1] != ["&&", "eval"]:
        raise BadEvent("Claude Code's line has a form that is unknown. Upgrade toolveto.")
    return words[-1]


def _is_ours(prefix: object) -> bool:
    return isinstance(prefix, str) and Path(prefix).name == _SCRIPT


def _script_beside(command: HookCommand) -> str:
    if len(command.launcher) == 1:
        return str(Path(command.launcher[0]).with_name(_SCRIPT))
    return str(Path(sysconfig.get_path("scripts"), _SCRIPT))


def _variables_in(text: str) -> dict[str, Any]:
    variables = JsonText(text).value.get("env") if text.strip() else None
    return variables if isinstance(variables, dict) else {}
