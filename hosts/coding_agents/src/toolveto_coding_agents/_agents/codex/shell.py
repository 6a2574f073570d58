"""The settings that put the filter before Codex's commands and stdio MCP servers.

A hook could wrap a command too, but Codex's own rules would then see only the wrapper.
"""

import fnmatch
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import tomlkit

from toolveto_coding_agents._agents.codex.statuses import recorded_status
from toolveto_coding_agents._command_line import own_launcher
from toolveto_coding_agents._filter.settings import (
    FOLDER,
    Script,
    is_filtered,
    script_for_servers,
    starting_lines,
)
from toolveto_coding_agents._settings_file import SettingsFile
from toolveto_coding_agents.additions import Value
from toolveto_coding_agents.agent import (
    Addition,
    CodingAgent,
    Event,
    FilterKey,
    Finding,
    HookCommand,
    Inspection,
    OutputFilter,
    Site,
)

_POLICY, _SERVERS = "shell_environment_policy", "mcp_servers"
_FOR_BASH, _FOR_ZSH = "bash_env", ".zshenv"
#: The start of the name under which a displaced value of the user's is kept.
_OWN = "TOOLVETO_OWN_"
_VARIABLES = ("BASH_ENV", "ZDOTDIR", "SHLVL")
_NEEDED = (*_VARIABLES, "CODEX_TOOL_CALL_ID")
#: Codex gives a server few variables, and the filter finds its tickets by this one.
_STATE_VARIABLE = "XDG_STATE_HOME"
_LISTS = ("args", "env_vars")
#: The comment on a list that the server did not have, and that goes again if it is left empty.
_ADDED = "Added by toolveto."

_RESTORING = """\
# Written by `toolveto install codex`. It starts each of Codex's commands again, behind the filter.
unset BASH_ENV ZDOTDIR
[ -z "${TOOLVETO_OWN_BASH_ENV+set}" ] || export BASH_ENV="$TOOLVETO_OWN_BASH_ENV"
[ -z "${TOOLVETO_OWN_ZDOTDIR+set}" ] || export ZDOTDIR="$TOOLVETO_OWN_ZDOTDIR"
"""
# Codex shows both streams as one, and one pipe keeps their order.
_STARTUP = {
    _FOR_BASH: """\
if [ -n "${BASH_EXECUTION_STRING+set}" ]; then
  if shopt -q login_shell; then set -- -lc; else set -- -c; fi
  set -- FILTER_WORDS "$BASH" "$1" "$BASH_EXECUTION_STRING"
  exec 2>&1
STARTING_LINESfi
[ ! -f "${BASH_ENV-}" ] || . "$BASH_ENV"
""",
    _FOR_ZSH: """\
if [ -n "${ZSH_EXECUTION_STRING+set}" ]; then
  if [[ -o login ]]; then set -- -lc; else set -- -c; fi
  set -- FILTER_WORDS "$ZSH_ARGZERO" "$1" "$ZSH_EXECUTION_STRING"
  exec 2>&1
STARTING_LINESfi
[ ! -f "${ZDOTDIR:-$HOME}/.zshenv" ] || . "${ZDOTDIR:-$HOME}/.zshenv"
""",
}
_CALL = '"${CODEX_SESSION_ID-}" "${CODEX_TOOL_CALL_ID-}"'
#: For projects' hooks. A command in any other project runs as it would have.
_TICKETED, _UNFILTERED = f"ticketed {_CALL}", 'unset PYTHONCOERCECLOCALE; shift 3; exec "$@"'


@attrs.frozen
class StartupFilter(OutputFilter):
    """The filter as the first thing that Codex's shells run, which is told each call's id."""

    agent: CodingAgent

    def is_set_up(self, environ: Mapping[str, str]) -> bool:
        return any(path.is_file() for path in self._startup_files(environ))

    def key(self, event: Event, environ: Mapping[str, str]) -> FilterKey | None:
        if not event.call_id or not (event.mcp_names or self.agent.tools.get(event.tool) == "bash"):
            return None
        return FilterKey(
            event.call_id, judges_typed_lines=True, needs_status=True, displaced=_VARIABLES[:2]
        )

    def local_additions(self, project: Path, environ: Mapping[str, str]) -> list[Addition]:
        """The filter in the user's settings, since a project has none that go uncommitted."""
        texts = (SettingsFile.read(path).text for path in self._startup_files(environ))
        if any(text and _TICKETED not in text for text in texts):
            return []
        config = self.agent.settings.user_folder(environ) / "config.toml"
        lines = starting_lines(HookCommand(own_launcher(), "codex"), if_missing=_UNFILTERED)
        return _for_commands(config, _TICKETED, lines)

    def recorded_status(self, event: Event) -> int | None:
        if not (event.transcript and event.call_id):
            return None
        return recorded_status(Path(event.transcript), event.call_id)

    def _startup_files(self, environ: Mapping[str, str]) -> list[Path]:
        settings = self.agent.settings
        folders = settings.user_folder(environ), settings.files("managed")[0].parent
        return [folder / FOLDER / _FOR_BASH for folder in folders]


def additions(site: Site) -> list[Addition]:
    config = site.path.with_name("config.toml")
    for_commands = _for_commands(config, f"command {_CALL}", starting_lines(site.command))
    script = script_for_servers(config, site.command)
    return [*for_commands, script, FilteredServers(config, script.path)]


def _for_commands(config: Path, words: str, lines: str) -> list[Addition]:
    folder, scripts = config.with_name(FOLDER), []
    for name, template in _STARTUP.items():
        script = template.replace("FILTER_WORDS", words).replace("STARTING_LINES", lines)
        scripts.append(Script(folder / name, _RESTORING + script))
    return [*scripts, ShellVariables(config, folder)]


class ShellVariables(NamedTuple):
    """The variables by which bash and zsh find the startup files in `folder`."""

    path: Path
    folder: Path
    purpose: str = "the filter for commands' output"

    def added(self, text: str) -> str:
        variables = _variables_in(text)
        # In the sandbox, a first shell takes itself for a remote one, and skips BASH_ENV.
        values = str(self.folder / _FOR_BASH), str(self.folder), "1"
        for name, value in zip(_VARIABLES, values, strict=True):
            if name in variables and not _has_filter(variables):
                text = self._variable(_OWN + name, variables[name]).added(text)
            text = self._variable(name, value).added(text)
        return text

    def removed(self, text: str) -> str:
        variables = _variables_in(text)
        for name in _VARIABLES if _has_filter(variables) else ():
            if _OWN + name in variables:
                text = self._variable(name, variables[_OWN + name]).added(text)
                text = self._variable(_OWN + name, None).removed(text)
            else:
                text = self._variable(name, None).removed(text)
        return text

    def _variable(self, name: str, value: object) -> Value:
        return Value(self.path, (_POLICY, "set", name), value, self.purpose, lambda _old: True)


class FilteredServers(NamedTuple):
    """The filter, as the command of each stdio MCP server, with the server's as its arguments."""

    path: Path
    script: Path
    purpose: str = "the filter before each stdio MCP server"

    def added(self, text: str) -> str:
        for name, server in _stdio_servers(text).items():
            if server["command"] != str(self.script):
                text = _wrapped(_unwrapped(text, name), name, str(self.script))
        return text

    def removed(self, text: str) -> str:
        return functools.reduce(_unwrapped, _stdio_servers(text), text)


def check_filter(inspection: Inspection, configs: Sequence[Path]) -> Iterator[Finding]:
    """The findings about commands and servers whose output does not pass the filter."""
    if os.name != "posix":
        return
    is_on = False
    for path in configs:
        variables = inspection.setting(path, _POLICY, "set")
        if _has_filter(variables):
            is_on = True
        elif is_on and isinstance(variables, dict):
            for name in filter(variables.__contains__, _VARIABLES[:2]):
                fix = f"Rename it to {_OWN}{name}, which commands get as {name}."
                yield Finding("broken", f"{path}: {name} turns the filter for output off. {fix}")
        only = inspection.setting(path, _POLICY, "include_only")
        if only and not all(_is_among(name, only) for name in _NEEDED):
            fix = f"Add {', '.join(_NEEDED)} to it."
            yield Finding("broken", f"{path}: include_only turns the filter for output off. {fix}")
        servers = inspection.setting(path, _SERVERS)
        for name, server in servers.items() if isinstance(servers, dict) else ():
            if not isinstance(server, dict) or not server.get("enabled", True):
                continue
            if not is_filtered(server):
                fault = f"the errors of the MCP server {name} cannot be redacted"
                is_mended = "command" in server and path.parent != Path.cwd() / ".codex"
                fix = (
                    "you run `toolveto install codex`" if is_mended else "`toolveto mcp` starts it"
                )
                yield Finding("warning", f"{path}: {fault}, unless {fix}.")


def _is_among(name: str, patterns: Any) -> bool:
    return any(fnmatch.fnmatchcase(name, str(each).upper()) for each in patterns)


def _parse(text: str) -> Any:
    try:
        return tomlkit.parse(text)
    except tomlkit.exceptions.TOMLKitError as error:
        raise ValueError(f"is not TOML ({error}). Repair it.") from None


def _variables_in(text: str) -> dict[str, Any]:
    policy = _parse(text).unwrap().get(_POLICY)
    variables = policy.get("set") if isinstance(policy, dict) else None
    return variables if isinstance(variables, dict) else {}


def _has_filter(variables: object) -> bool:
    script = variables.get("BASH_ENV") if isinstance(variables, dict) else None
    return Path(str(script)).parts[-2:] == (FOLDER, _FOR_BASH)


def _stdio_servers(text: str) -> dict[str, Any]:
    servers = _parse(text).unwrap().get(_SERVERS)
    return {
        name: server
        for name, server in (servers.items() if isinstance(servers, dict) else ())
        if isinstance(server, dict)
        and isinstance(server.get("command"), str)
        and all(isinstance(server.get(key, []), list) for key in _LISTS)
    }


def _wrapped(text: str, name: str, program: str) -> str:
    config = _parse(text)
    server = config[_SERVERS][name]
    for key in _LISTS:
        if key not in server:
            server[key] = tomlkit.array().comment(_ADDED)
    server["args"].insert(0, server["command"])
    server["command"] = program
    server["env_vars"].append(_STATE_VARIABLE)
    return tomlkit.dumps(config)


def _unwrapped(text: str, name: str) -> str:
    config = _parse(text)
    server = config[_SERVERS][name]
    if not is_filtered(server):
        return text
    server["command"] = server["args"].pop(0)
    if server.get("env_vars", [])[-1:] == [_STATE_VARIABLE]:
        del server["env_vars"][-1]
    for key in _LISTS:
        # tomlkit cannot delete a second dotted key from one parse.
        config = _parse(tomlkit.dumps(config))
        server = config[_SERVERS][name]
        is_inline = isinstance(server, tomlkit.items.InlineTable)  # It has no room for a comment.
        if server.get(key) == [] and (is_inline or _ADDED in server[key].trivia.comment):
            del server[key]
    return tomlkit.dumps(config)
