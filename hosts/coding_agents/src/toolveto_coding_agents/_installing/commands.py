"""`toolveto install`, `uninstall` and `doctor`."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from toolveto import ToolvetoError
from toolveto_coding_agents._agents import agent_named
from toolveto_coding_agents._choosing import choices_for
from toolveto_coding_agents._command_line import own_launcher
from toolveto_coding_agents._entries import commands_for, events_of, find_entries
from toolveto_coding_agents._installing import gateways
from toolveto_coding_agents._installing.changes import Changes, command_at, installing, uninstalling
from toolveto_coding_agents._installing.examination import (
    DEFAULT_SECONDS,
    examine,
    installed_files,
    probe,
)
from toolveto_coding_agents._installing.findings import FileInspection
from toolveto_coding_agents._installing.gateway_examination import examine_gateway
from toolveto_coding_agents._installing.ownership import exposures
from toolveto_coding_agents._mcp_clients.clients import CLIENTS, McpClient
from toolveto_coding_agents._settings_file import JsonText
from toolveto_coding_agents._setup import Level, Site
from toolveto_coding_agents.agent import BadEvent, CodingAgent
from toolveto_common import output, portable
from toolveto_common.errors import InputError
from toolveto_common.options import load_policy, named_policy, policy_option, refuse_policy_option
from toolveto_common.resolution import (
    DEFAULT_PACK,
    PACK_PREFIX,
    POLICY_VARIABLE,
    Resolution,
    load,
    source_of,
)
from toolveto_common.text import printable

_STYLES = {"ok": "green", "broken": "bold red", "warning": "yellow"}

_NAMES = sorted({*portable.agent_names(), *CLIENTS})
_HOST = click.Choice(_NAMES)


def _target_options(command: Callable[..., None]) -> Any:
    """The options that say whose settings change, and in which agents."""
    flags = {
        "--dry-run": "Show the change; write nothing.",
        "--mcp": "Cursor's MCP servers, in place of its hooks.",
        "--managed": "The administrator's settings, for every user of this machine.",
        "--project": "The settings of the project in this folder, which can be committed.",
    }
    for flag, text in flags.items():
        command = click.option(flag, is_flag=True, help=text)(command)
    every = click.option("--all", "is_all", is_flag=True, help="Every agent that is present.")
    return click.argument("host", type=_HOST, required=False)(every(command))


def _level(host: str | None, is_all: bool, project: bool, managed: bool) -> Level:
    """The level that the options choose. Raises a usage error if they do not fit together."""
    if bool(host) == is_all:
        raise click.UsageError(f"Give --all, or else one of: {', '.join(_NAMES)}.")
    if project and managed:
        raise click.UsageError("Give --project or --managed, not both.")
    return "managed" if managed else "project" if project else "user"


def _mcp_client(host: str | None, level: Level, mcp: bool) -> McpClient | None:
    """The client whose servers the options choose, or None if they choose hooks."""
    client = CLIENTS.get(host or "")
    if mcp and not client:
        raise click.UsageError(f"--mcp needs one of: {', '.join(CLIENTS)}.")
    if not client or (not mcp and host in portable.agent_names()):
        return None
    if level == "managed" or (level == "project" and not client.project_file):
        raise click.UsageError(f"{host} has no {level} file of MCP servers. Leave out --{level}.")
    return client


@click.command()
@_target_options
@policy_option
@click.option(
    "--timeout",
    type=click.IntRange(5, 86_400),
    default=DEFAULT_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help="How long the agent waits for the hook, a person's answer in the inbox included.",
)
@click.option("--sandbox", is_flag=True, help="Run each of an MCP client's servers in a sandbox.")
def install(
    host: str | None,
    is_all: bool,
    project: bool,
    managed: bool,
    mcp: bool,
    dry_run: bool,
    timeout: int,
    sandbox: bool,
) -> None:
    """Put a coding agent's tools, or an MCP client's servers, under the policy.

    Adds hooks to its settings, and leaves the rest as it is. With -p, the hooks always use that
    policy; in a project, it can only tighten each user's own. Without, they find the one for the
    folder in which the agent works.

    For claude-desktop, vscode and cursor --mcp, moves the client's servers behind one gateway.
    """
    level = _level(host, is_all, project, managed)
    if client := _mcp_client(host, level, mcp):
        source = click.get_current_context().get_parameter_source("timeout")
        if source is click.core.ParameterSource.COMMANDLINE:
            raise click.UsageError("--timeout is for hooks, not for MCP servers. Leave it out.")
        gateways.install(client, Path.cwd() if project else None, dry_run, sandbox=sandbox)
        return
    if sandbox:
        raise click.UsageError("--sandbox is for MCP servers. Start an agent with `toolveto run`.")
    names = [host] if host else _present_agents()
    policy, resolution = _policy_at(level, names[0])

    def install_in(agent: CodingAgent) -> None:
        command = command_at(level, agent.name)._replace(timeout=timeout, policy=policy)
        _install(agent, Site(level, _file_at(agent, level), command), resolution, dry_run)

    with _readable_by_all() if managed else contextlib.nullcontext():
        _for_each(names, install_in)


def _present_agents() -> list[str]:
    """The agents whose folder or program is here, and any whose class cannot say."""
    names = portable.agent_names()
    for agent in portable.agents():
        settings = agent.settings
        if not (settings.user_folder().is_dir() or any(map(shutil.which, settings.programs))):
            names.remove(agent.name)
    if not names:
        known = ", ".join(portable.agent_names())
        raise InputError(f"no coding agent's folder or program was found. Name one of: {known}.")
    return names


def _for_each(names: Sequence[str], act: Callable[[CodingAgent], None]) -> None:
    """Act on each agent, and report those that failed at the end."""
    failures = {}
    for name in names:
        try:
            act(_agent(name))
        except (ToolvetoError, OSError) as error:
            if len(names) == 1:
                raise
            output.say(f"Failed in {name}: {error}")
            failures[name] = error
    if failures:
        raise InputError(f"that failed in {', '.join(failures)}. See above for the cause and fix.")


def _agent(name: str) -> CodingAgent:
    try:
        return agent_named(name)
    except BadEvent as error:
        raise InputError(str(error)) from None


def _file_at(agent: CodingAgent, level: Level) -> Path:
    if files := agent.settings.files(level):
        return files[0]
    raise InputError(
        f"{agent.name} has no hooks that only an administrator can change. "
        "Have each user install without --managed."
    )


def _policy_at(level: Level, host: str) -> tuple[tuple[str, ...], Resolution]:
    """The policy as the hooks will name it, and all that they will load here."""
    named = named_policy()
    if level == "project" and named:
        command = command_at(level, host)._replace(policy=tuple(map(_from_the_project, named)))
        resolution = load(choices_for(command), os.environ)
        for line in resolution.describe():
            output.say(line)
        return command.policy, resolution
    # Managed hooks that looked for a policy would find the user's.
    resolution = load_policy(DEFAULT_PACK if level == "managed" and not named else None)
    root = resolution.chosen
    if POLICY_VARIABLE in root.role:
        output.say(f"Warning: the agent may not have {POLICY_VARIABLE} set. Use -p to be sure.")
    return () if root.role else tuple(map(source_of, named_policy())), resolution


def _from_the_project(policy: str) -> str:
    if policy.startswith(PACK_PREFIX):
        return policy
    path = Path(policy).expanduser().resolve()
    if not path.is_relative_to(Path.cwd()):
        raise InputError(
            f"{path}: is outside the project, so a teammate would not have it. "
            "Move it into the project, or install without --project."
        )
    return path.relative_to(Path.cwd()).as_posix()


@contextlib.contextmanager
def _readable_by_all() -> Iterator[None]:
    earlier = os.umask(0o022)
    try:
        yield
    finally:
        os.umask(earlier)


def _install(agent: CodingAgent, site: Site, resolution: Resolution, dry_run: bool) -> None:
    if site.level == "managed":
        for fault in exposures(site, [layer.policy for layer in resolution.layers]):
            raise InputError(f"nothing was installed, since {fault}")
    changes = installing(agent, site)
    if dry_run:
        changes.show()
        return
    _require_rights(site.level, changes)
    _require_an_answer(agent, site)
    file = changes.file(site.path)
    if changes.pending():
        changes.write()
        output.say(f"Installed in {site.path}. Restart {agent.name} if it is running.")
    else:
        output.say(f"Already installed in {site.path}.")
    for other in changes.pending().keys() - {file}:
        output.say(f"Also wrote {other.path}.")
    if os.name == "posix" and agent.output_filter():
        servers = "" if site.level == "project" else " and stdio MCP servers"
        output.say(f"Its commands{servers} start through a filter, which redacts their output.")
    old = find_entries(agent, file.parse(allows_comments=True))
    for earlier in sorted(
        {p for each in old for p in each.command.policy} - {*site.command.policy}
    ):
        output.say(f"Warning: the hooks no longer use {earlier}. To keep it, pass it with -p.")
    if not file.is_utf8:
        output.say("The file is now UTF-8, as the agent expects.")
    entries = find_entries(agent, JsonText(changes.text(site.path)))
    for finding in agent.check(FileInspection(site.path, site.level, entries)):
        output.say(f"Warning: {finding.text}")
    output.say(f"`toolveto doctor {agent.name}` says what this agent cannot enforce.")


def _require_rights(level: Level, changes: Changes) -> None:
    for file in changes.pending() if level == "managed" else ():
        folder = next(filter(Path.exists, file.path.parents))
        if not os.access(folder, os.W_OK):
            raise InputError(f"{file.path}: is the administrator's. Run this again with sudo.")


def _require_an_answer(agent: CodingAgent, site: Site) -> None:
    command = commands_for(agent, site.command)[events_of(agent, "pre")[0]]
    if command.is_portable:  # What lets it find its program and its project is not written yet.
        command = command._replace(launcher=own_launcher(), policy=())
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # sudo may keep the user's HOME, where state that root owned would lock the user out.
        apart = {"XDG_STATE_HOME": folder, "TOOLVETO_IDLE_SECONDS": "1"}
        variables = apart if site.level == "managed" else {}
        if fault := probe(agent, str(command.event), command.for_sh(), command, **variables):
            raise InputError(f"nothing was installed, since `{command.for_sh()}` {fault}")


@click.command()
@_target_options
def uninstall(
    host: str | None, is_all: bool, project: bool, managed: bool, mcp: bool, dry_run: bool
) -> None:
    """Take toolveto out of a coding agent's or an MCP client's settings."""
    refuse_policy_option()
    level = _level(host, is_all, project, managed)
    folder = Path.cwd() if project else None
    if client := _mcp_client(host, level, mcp):
        if not gateways.uninstall(client, folder, dry_run):
            output.say(f"Not installed in {client.name}'s {level} MCP servers.")
        return
    changed: list[str] = []

    def uninstall_from(agent: CodingAgent) -> None:
        changes = uninstalling(agent, level)
        if changes.pending():
            changed.append(agent.name)
            if dry_run:
                changes.show()
        elif host:
            output.say(f"Not installed in {_file_at(agent, level)}.")
        if dry_run:
            return
        _require_rights(level, changes)
        changes.write()
        for file in changes.pending():
            output.say(f"Removed from {file.path}.")
        for path, other in installed_files(agent).items():
            flag = f"without --{level}" if other == "user" else f"with --{other}"
            output.say(f"Still in {path}. Uninstall {flag}.")

    _for_each([host] if host else portable.agent_names(), uninstall_from)
    if is_all and not managed:
        changed += [n for n, each in CLIENTS.items() if gateways.uninstall(each, folder, dry_run)]
    if is_all and not changed:
        output.say(f"Not installed in any agent's {level} settings.")
    if changed and not dry_run and not any(map(installed_files, portable.agents())):
        from toolveto_coding_agents._launch import stop_resident

        stop_resident()


@click.command()
@click.argument("host", type=_HOST, required=False)
@click.option(
    "--trust-project",
    is_flag=True,
    help="Also run a project's hooks that name another program or a policy file.",
)
def doctor(host: str | None, trust_project: bool) -> None:
    """Test the installed hooks and gateways, and say what each agent cannot enforce.

    Looks at your settings, the administrator's and those of the project in this folder. Exits 1
    if one is broken, or if the agent that you name has none. A gateway's servers are started, to
    list their tools. No tool is called, and nothing is spent, asked or logged.
    """
    refuse_policy_option()
    has_hooks = host in portable.agent_names()
    agents = [_agent(host)] if host and has_hooks else [] if host else portable.agents()
    found = [
        (agent.name, path, examine(agent, path, level, trusted=trust_project or level != "project"))
        for agent in agents
        for path, level in installed_files(agent).items()
    ]
    for client in (each for each in CLIENTS.values() if host in (None, each.name)):
        files = client.all_files(Path.cwd())
        # Whoever uses the gateway in one of a client's files must hear of servers in the others.
        if (host and not has_hooks) or any(map(gateways.is_installed, files)):
            found += [(client.name, f.path, examine_gateway(f, trust_project)) for f in files]
    if not found:
        what = "hook" if has_hooks or not host else "gateway"
        output.write(f"No {what} is installed. Run `toolveto install {host or 'HOST'}`.\n")
    is_broken = bool(host) and not found
    for number, (name, path, examination) in enumerate(found):
        findings = list(examination)
        is_broken |= any(finding.label == "broken" for finding in findings)
        title = output.paint(name, sys.stdout, bold=True)
        output.write("\n" * bool(number) + f"{title}  {printable(str(path))}\n")
        output.write_table(
            ((f"  {label}", _STYLES.get(label, "dim")), text) for label, text in findings
        )
    click.get_current_context().exit(int(is_broken))
