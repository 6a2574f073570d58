"""The settings that put the filter before Codex's commands and stdio MCP servers.

A hook could wrap a command too, but Codex's own rules would then see only the wrapper.
"""

import fnmatch
import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit

from toolveto_coding_agents._client import FILTER
from toolveto_coding_agents._filter.settings import filter_words, server_words, words_of_filter
from toolveto_coding_agents.additions import Value
from toolveto_coding_agents.agent import Addition, Finding, HookCommand, Inspection, Site

_POLICY, _SERVERS = "shell_environment_policy", "mcp_servers"
_FOLDER, _FOR_BASH, _FOR_ZSH = "toolveto", "bash_env", ".zshenv"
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
  PYTHONCOERCECLOCALE=0 exec FILTERED "$BASH" "$1" "$BASH_EXECUTION_STRING" 2>&1
fi
[ ! -f "${BASH_ENV-}" ] || . "$BASH_ENV"
""",
    _FOR_ZSH: """\
if [ -n "${ZSH_EXECUTION_STRING+set}" ]; then
  if [[ -o login ]]; then set -- -lc; else set -- -c; fi
  export PYTHONCOERCECLOCALE=0
  exec FILTERED "$ZSH_ARGZERO" "$1" "$ZSH_EXECUTION_STRING" 2>&1
fi
[ ! -f "${ZDOTDIR:-$HOME}/.zshenv" ] || . "${ZDOTDIR:-$HOME}/.zshenv"
""",
}


def additions(site: Site) -> Iterator[Addition]:
    config, folder = site.path.with_name("config.toml"), site.path.with_name(_FOLDER)
    call = '"${CODEX_SESSION_ID-}" "${CODEX_TOOL_CALL_ID-}"'
    filtered = f"{site.command.for_sh()} {FILTER} command {call}"
    for name, script in _STARTUP.items():
        yield StartupFile(folder / name, _RESTORING + script.replace("FILTERED", filtered))
    yield ShellVariables(config, folder)
    yield FilteredServers(config, site.command)


class StartupFile(NamedTuple):
    """A file that a shell reads before it runs a command."""

    path: Path
    script: str
    purpose: str = "the script that starts the filter"

    def added(self, text: str) -> str:
        return self.script

    def removed(self, text: str) -> str:
        return ""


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
        return _tidied(text, "set") if _has_filter(variables) else text

    def _variable(self, name: str, value: object) -> Value:
        return Value(self.path, (_POLICY, "set", name), value, self.purpose, lambda _old: True)


class FilteredServers(NamedTuple):
    """The filter, as the command of each stdio MCP server, with the server's as its arguments."""

    path: Path
    command: HookCommand
    purpose: str = "the filter before each stdio MCP server"

    def added(self, text: str) -> str:
        start = filter_words(self.command)
        for name, server in _stdio_servers(text).items():
            if server_words(server)[: len(start)] != start:
                text = _wrapped(_unwrapped(text, name), name, start[0], start[1:])
        return text

    def removed(self, text: str) -> str:
        return functools.reduce(_unwrapped, _stdio_servers(text), text)


def check_filter(inspection: Inspection, configs: Sequence[Path]) -> Iterator[Finding]:
    """The findings about commands and servers whose output does not pass the filter."""
    if os.name != "posix":
        return
    is_filtered = False
    for path in configs:
        variables = inspection.setting(path, _POLICY, "set")
        if _has_filter(variables):
            is_filtered = True
        elif is_filtered and isinstance(variables, dict):
            for name in filter(variables.__contains__, _VARIABLES[:2]):
                fix = f"Rename it to {_OWN}{name}, which commands get as {name}."
                yield Finding("broken", f"{path}: {name} turns the filter for output off. {fix}")
        only = inspection.setting(path, _POLICY, "include_only")
        if only and not all(_is_among(name, only) for name in _NEEDED):
            fix = f"Add {', '.join(_NEEDED)} to it."
            yield Finding("broken", f"{path}: include_only turns the filter for output off. {fix}")
        servers = inspection.setting(path, _SERVERS)
        for name, server in servers.items() if isinstance(servers, dict) else ():
            # `install` mends one that it can reach, and the doctor says so by itself.
            if not isinstance(server, dict) or ("command" in server and _has_filter(variables)):
                continue
            if server.get("enabled", True) and not words_of_filter(server):
                fault = f"the errors of the MCP server {name} cannot be redacted"
                yield Finding("warning", f"{path}: {fault}, unless `toolveto mcp` starts it.")
    if not is_filtered and inspection.level == "project":
        fault = "A project's hooks cannot redact a running command's output."
        yield Finding("warning", f"{fault} Also run `toolveto install codex`.")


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
    return Path(str(script)).parts[-2:] == (_FOLDER, _FOR_BASH)


def _stdio_servers(text: str) -> dict[str, Any]:
    servers = _parse(text).unwrap().get(_SERVERS)
    return {
        name: server
        for name, server in (servers.items() if isinstance(servers, dict) else ())
        if isinstance(server, dict)
        and isinstance(server.get("command"), str)
        and all(isinstance(server.get(key, []), list) for key in _LISTS)
    }


def _wrapped(text: str, name: str, program: str, words: list[str]) -> str:
    config = _parse(text)
    server = config[_SERVERS][name]
    for key in _LISTS:
        if key not in server:
            server[key] = tomlkit.array().comment(_ADDED)
    for word in reversed([*words, server["command"]]):
        server["args"].insert(0, word)
    server["command"] = program
    server["env_vars"].append(_STATE_VARIABLE)
    return tomlkit.dumps(config)


def _unwrapped(text: str, name: str) -> str:
    config = _parse(text)
    server = config[_SERVERS][name]
    if not (length := words_of_filter(server)):
        return text
    server["command"] = server["args"][length - 1]
    for _ in range(length):
        del server["args"][0]
    if server.get("env_vars", [])[-1:] == [_STATE_VARIABLE]:
        del server["env_vars"][-1]
    for key in _LISTS:
        # tomlkit cannot delete a second dotted key from one parse.
        config = _parse(tomlkit.dumps(config))
        server = config[_SERVERS][name]
        is_inline = isinstance(server, tomlkit.items.InlineTable)  # It has no room for a comment.
        if server.get(key) == [] and (is_inline or _ADDED in server[key].trivia.comment):
            del server[key]
    return _tidied(tomlkit.dumps(config), name)


def _tidied(text: str, key: str) -> str:
    """The text without the spaces that tomlkit leaves at the end of that key's inline table."""
    table = rf"""(?m)(?<![\w-])({re.escape(key)}["']?\s*=\s*\{{( ?).*[^\s,]) +\}}(?=\s*(#.*)?$)"""
    return re.sub(table, r"\1\2}", text)
