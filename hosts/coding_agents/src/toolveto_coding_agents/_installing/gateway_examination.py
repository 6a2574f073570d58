"""The doctor's checks of one MCP client's file, which start its gateway to list the tools."""

import functools
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from toolveto_coding_agents._installing.examination import policy_findings
from toolveto_coding_agents._mcp_clients.clients import ServerFile
from toolveto_coding_agents._mcp_clients.moving import (
    VARIABLE,
    Moved,
    moved_from,
    obstacle,
    orphans_of,
    substituted,
    values_of,
)
from toolveto_coding_agents._settings_file import SettingsFile
from toolveto_coding_agents._setup import Finding
from toolveto_common.errors import InputError
from toolveto_common.mcp.gateway_names import SEPARATOR, prefix_for
from toolveto_common.resolution import choose
from toolveto_common.text import clip

START_SECONDS = 45.0
_FAULT_SHOWN = 500
#: The gateway's warnings about held tools and about rules, which a desktop client does not show.
_WARNING = re.compile(r"warning: (Rule .*|.*`toolveto pins .*)")


def examine_gateway(file: ServerFile, trust_project: bool) -> Iterator[Finding]:
    """The findings for one file. A project's entry is run only as `install` wrote it."""
    try:
        text = file.parse(SettingsFile.read(file.path))
        moved = moved_from(file, text)
    except (InputError, OSError) as error:
        yield Finding("broken", str(error))
        return
    outside = dict(file.servers(text))
    entry = outside.pop(file.entry_name, None) if moved else None
    repair = f"Run `toolveto install {file.options}`."
    for name, each in outside.items():
        if why := obstacle(name, each):
            yield Finding("warning", f'"{name}" {why}')
        else:
            yield Finding("broken", f'"{name}" is outside the gateway, so is unguarded. {repair}')
    yield from (Finding("warning", each) for each in orphans_of(file))
    if not moved:
        if not outside:
            yield Finding("ok", "It has no servers.")
    elif values_of(entry, "--config") != [str(moved.path)]:
        yield Finding("broken", f"The entry has more than one --config. {repair}")
    elif file.project and entry != moved.entry and not trust_project:
        advice = "Read it, then pass --trust-project."
        yield Finding("warning", f"Not run: the entry is not as it was installed. {advice}")
    else:
        try:
            yield from _examine_entry(file, entry, moved, repair)
        except InputError as error:
            yield Finding("broken", str(error))


def _examine_entry(file: ServerFile, entry: Any, moved: Moved, repair: str) -> Iterator[Finding]:
    if os.name == "posix" and moved.path.stat().st_mode & 0o077:
        yield Finding("broken", f"Others can read {moved.path}. Run `chmod 600` on it.")
    start = {"command": entry.get("command"), "env": entry.get("env", {})}
    if why := obstacle(file.entry_name, start):
        raise InputError(f"The gateway's entry is damaged ({why.partition(': ')[2]}) {repair}")
    entry = substituted(entry, _expanded) if file.client.is_editor else entry
    if not shutil.which(entry["command"]):
        raise InputError(f"{entry['command']} is gone, or cannot be run. {repair}")
    folder = Path(next(iter(values_of(entry, "--cwd")), "."))
    named = values_of(entry, "-p", "--policy")
    findings = list(policy_findings(functools.partial(choose, named, folder, {}), []))
    yield from findings
    if any(each.label == "broken" for each in findings):
        return
    servers = dict(moved.servers)
    for name, server in moved.servers.items():
        variables = VARIABLE.findall(json.dumps(server))
        values = " ".join(entry.get("env", {}).get(each, "") for each in variables)
        if isinstance(server, dict) and server.get("disabled") is True:
            yield Finding("ok", f'"{name}" is disabled.')
        elif file.client.is_editor and (unknown := VARIABLE.search(values)):
            yield Finding("warning", f'Not run: "{name}", since only the editor has {unknown[0]}.')
        else:
            continue
        del servers[name]
    if servers:
        yield from _run(entry, moved, servers)


def _expanded(found: re.Match[str]) -> str:
    """A variable's value in an editor that has this folder open, if that can be known."""
    if found[1].startswith("env:"):
        return os.environ.get(found[1].removeprefix("env:"), "")
    values = {
        "userHome": Path.home(),
        "workspaceFolder": Path.cwd(),
        "workspaceFolderBasename": Path.cwd().name,
        "pathSeparator": os.sep,
        "/": os.sep,
    }
    return str(values.get(found[1], found[0]))


def _run(entry: Mapping[str, Any], moved: Moved, servers: Mapping[str, Any]) -> Iterator[Finding]:
    # These imports are late, since `toolveto --help` loads every command.
    import asyncio

    from toolveto_common.mcp import client

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        config, log = moved.path, Path(folder, "stderr")
        if servers != moved.servers:
            config = Path(folder, moved.path.name)
            config.write_text(json.dumps({"mcpServers": servers}), "utf-8")
        args = [str(config) if each == str(moved.path) else str(each) for each in entry["args"]]
        fault, tools = None, []
        with log.open("w", encoding="utf-8") as stderr:
            transport = client.stdio([entry["command"], *args], entry.get("env", {}), None, stderr)
            try:
                tools = asyncio.run(client.definitions_at(transport, START_SECONDS))
            except client.Unreachable as error:
                fault = str(error)
        said = log.read_text("utf-8", "replace").splitlines()
    if fault:
        last = clip(said[-1], _FAULT_SHOWN) if said else ""
        raise InputError(f"The gateway listed no tools, since {fault}. {last}".strip())
    for name in servers:
        if count := sum(tool["name"].startswith(prefix_for(name) + SEPARATOR) for tool in tools):
            yield Finding("ok", f'"{name}" lists {count:,} tool{"s" * (count > 1)}.')
        else:
            marks = (f"{name}: ", f"mcpServers.{name}:", f"mcpServers.{name}.")
            about = [line for line in said if any(mark in line for mark in marks)]
            cause = clip(about[-1], _FAULT_SHOWN) if about else "It has none, or is slow to start."
            yield Finding("broken" if about else "warning", f'"{name}" lists no tools. {cause}')
    for warning in dict.fromkeys(found[1] for found in map(_WARNING.match, said) if found):
        yield Finding("warning", clip(warning, _FAULT_SHOWN))
