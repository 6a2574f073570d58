"""From a client's settings file to the servers that a gateway starts."""

import functools
import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs

from toolveto_common import output
from toolveto_common.errors import InputError
from toolveto_common.mcp import config, server_options
from toolveto_common.mcp.gateway_names import check_server_name, prefix_for
from toolveto_common.mcp.headers import is_header_name, is_header_value
from toolveto_common.mcp_tools import folders_of
from toolveto_mcp._peers import Upstream
from toolveto_mcp._transports.stdio_upstream import StdioServer

# The files of the gateways above a process, which shows a loop that passes through a script.
_ABOVE = "TOOLVETO_GATEWAY_FILES"
# Any program needs these, so one entry's use of them does not hide them from the others.
_COMMON = frozenset(
    {"APPDATA", "HOME", "LANG", "LOCALAPPDATA", "LOGNAME", "PATH", "PWD", "SHELL", "SYSTEMROOT"}
    | {"TEMP", "TMP", "TMPDIR", "USER", "USERNAME", "USERPROFILE"}
)


@attrs.frozen
class Entry:
    """A usable server of a settings file."""

    name: str
    #: Where it may start a relative path.
    folders: list[str]
    upstream: Callable[[bool], Upstream]
    #: The variables that its settings give it. None for a server that is reached over HTTP.
    given_variables: frozenset[str] | None = None


class _Loop(InputError):
    """A settings file would have its gateway start itself."""

    def __init__(self, file: Path, place: str) -> None:
        super().__init__(
            f"{file}: {place} starts this gateway again, without end. "
            "Keep the servers in a file of their own, and name that with --config."
        )


def read_entries(file: Path, hidden: str | None) -> list[Entry]:
    """The file's servers. A faulty one is reported and left out. Raises InputError."""
    file = file.absolute()
    above = [*filter(None, os.environ.get(_ABOVE, "").split(os.pathsep)), str(file.resolve())]
    if above[-1] in above[:-1]:
        raise _Loop(file, "one of its servers")
    settings = config.read_settings(file)
    try:
        written = config.entries_in(settings)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    private = {name for *_, entry in written for name in config.variables_in(entry)} - _COMMON
    inherited = server_options.server_environment(hidden) | {_ABOVE: os.pathsep.join(above)}
    variables = _editor_variables(file) | dict(os.environ)
    found: dict[str, Entry] = {}
    for name, place, entry in written:
        if (prefix := prefix_for(name)) in found:
            raise InputError(f"{file}: {place}: another server has this name. Rename one.")
        others = private - config.variables_in(entry)
        environment = {key: value for key, value in inherited.items() if key not in others}
        try:
            if options := config.options_of(place, entry, variables):
                found[prefix] = _entry(file, name, place, options, environment)
        except _Loop:
            raise
        except InputError as error:
            output.complain(f"{file}: {error} The gateway leaves this server out.")
    if not found:
        raise InputError(f"{file}: has no server that can be used. Add, enable or correct one.")
    return list(found.values())


def _editor_variables(file: Path) -> dict[str, str]:
    home, folder = Path.home(), file.parent
    is_projects = folder.name in (".vscode", ".cursor") and folder.parent != home
    workspace = folder.parent if is_projects else Path.cwd()
    return {
        "workspaceFolder": str(workspace),
        "workspaceFolderBasename": workspace.name,
        "userHome": str(home),
        "pathSeparator": os.sep,
    }


def _entry(
    file: Path, name: str, place: str, options: Mapping[str, Any], inherited: dict[str, str]
) -> Entry:
    check_server_name(name, place)
    if "url" in options:
        return Entry(name, [], _remote(place, options["url"], options.get("headers", {})))
    command, cwd = options["command"], Path(options.get("cwd", ".")).expanduser().absolute()
    environment = inherited | options.get("env", {})
    if any("\0" in text for text in (*command, *environment, *environment.values())) or any(
        "=" in key for key in options.get("env", ())
    ):
        raise InputError(
            f"{place}: has a NUL character, or a variable whose name has =. Remove it."
        )
    if not os.path.isdir(cwd):  # noqa: PTH112 (It raises no error, whatever the path.)
        raise InputError(f"{place}.cwd: is not a folder. Correct it.")
    words = [part for word in command for part in word.split("=", 1)]
    if "mcp" in words and "--config" in words[:-1]:
        named = cwd / os.path.expanduser(words[words.index("--config") + 1])  # noqa: PTH111
        if (
            any("toolveto" in word for word in words[: words.index("mcp")])
            and named.resolve() == file.resolve()
        ):
            raise _Loop(file, place)
    program = os.path.expanduser(command[0])  # noqa: PTH111 (A Path would lose "./".)
    program = str(cwd / program) if os.sep in program else program
    # A program that is missing now is left for each attempt to start it to report.
    program = shutil.which(program, path=environment.get("PATH")) or program
    start = functools.partial(StdioServer, [program, *command[1:]], environment, cwd=str(cwd))
    return Entry(name, folders_of(command, cwd), start, frozenset(options.get("env", ())))


def _remote(place: str, url: str, headers: Mapping[str, str]) -> Callable[[bool], Upstream]:
    from toolveto_mcp._launch import http_upstream

    for header, value in headers.items():
        if not (is_header_name(header) and is_header_value(value)):
            raise InputError(f"{place}.headers.{header}: is not one line of ASCII. Correct it.")
    try:
        return http_upstream(url, (), headers)
    except InputError as error:
        raise InputError(f"{place}: {str(error).replace('--url', 'url')}") from None
