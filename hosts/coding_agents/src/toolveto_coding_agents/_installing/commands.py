"""`toolveto install`, `uninstall` and `doctor`."""

import sys
from collections.abc import Iterator

import click

from toolveto_coding_agents._installing.agents import AGENTS, Agent, HookCommand, own_launcher
from toolveto_coding_agents._installing.entries import find_entries, with_entries, without_entries
from toolveto_coding_agents._installing.examination import examine, installed_files, probe
from toolveto_coding_agents._installing.findings import check_switches
from toolveto_coding_agents._installing.settings_file import JsonText, SettingsFile
from toolveto_common import output
from toolveto_common.errors import InputError
from toolveto_common.options import load_policy, policy_option, refuse_policy_option
from toolveto_common.resolution import POLICY_VARIABLE, Resolution
from toolveto_common.text import printable

_STYLES = {"ok": "green", "broken": "bold red", "warning": "yellow"}

_HOST = click.Choice(list(AGENTS))
_project_option = click.option(
    "--project", is_flag=True, help="The settings of the project in this folder, not your own."
)
_dry_run_option = click.option("--dry-run", is_flag=True, help="Show the change; write nothing.")


@click.command()
@click.argument("host", type=_HOST)
@policy_option
@_project_option
@_dry_run_option
@click.option(
    "--timeout",
    type=click.IntRange(5, 86_400),
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="How long the agent waits for the hook, a person's answer in the inbox included.",
)
def install(host: str, project: bool, dry_run: bool, timeout: int) -> None:
    """Put a coding agent's tools under the policy.

    Adds hooks to its settings, and leaves the rest as it is. With -p, the hooks always use that
    policy. Without, they find the one for the folder in which the agent works.
    """
    agent, launcher, policy = AGENTS[host], own_launcher(), _pinned(load_policy())
    commands = {
        event: HookCommand(launcher, host, event, timeout, policy, agent.defers_asks(event))
        for event in agent.events
    }
    wanted = {event: agent.entry(command, event, timeout) for event, command in commands.items()}
    file = SettingsFile.read(agent.files(project=project)[0])
    old = file.parse(allows_comments=agent.allows_comments)
    with file.explaining():
        new = with_entries(agent, old, wanted)
    if dry_run:
        output.write(file.diff(new))
        output.say(f"Nothing was written to {file.path}.")
        return
    first = agent.before[0]
    if fault := probe(agent, first, wanted[first][agent.command_key], commands[first]):
        raise InputError(f"nothing was installed, since `{commands[first].for_sh()}` {fault}")
    if new == old and file.is_utf8:
        output.say(f"Already installed in {file.path}.")
    else:
        file.write(new)
        output.say(f"Installed in {file.path}. Restart {host} if it is running.")
    for earlier in {each.command.policy for each in find_entries(agent, old)} - {policy, None}:
        output.say(f"Warning: the hooks no longer use {earlier}. To keep it, pass it with -p.")
    _advise(agent, file, new, project)


def _pinned(resolution: Resolution) -> str | None:
    """The policy that -p named, by its absolute path or its pack's name."""
    root = resolution.layers[0]
    if POLICY_VARIABLE in root.role:
        output.say(f"Warning: the agent may not have {POLICY_VARIABLE} set. Use -p to be sure.")
    return None if root.role else root.policy.name


def _advise(agent: Agent, file: SettingsFile, settings: JsonText, project: bool) -> None:
    if not file.is_utf8:
        output.say("The file is now UTF-8, as the agent expects.")
    if project:
        output.say("The hooks name a path on this machine, so do not commit them as they are.")
    for finding in check_switches(agent, file.path, find_entries(agent, settings)):
        output.say(f"Warning: {finding.text}")
    output.say(f"`toolveto doctor {agent.name}` says what this agent cannot enforce.")


@click.command()
@click.argument("host", type=_HOST)
@_project_option
@_dry_run_option
def uninstall(host: str, project: bool, dry_run: bool) -> None:
    """Take toolveto's hooks out of a coding agent's settings."""
    refuse_policy_option()
    agent = AGENTS[host]
    files = [SettingsFile.read(path) for path in agent.files(project=project)]
    changes = dict(_removals(agent, files))
    if not changes:
        output.say(f"Not installed in {files[0].path}.")
    for file, new in changes.items():
        if dry_run:
            output.write(file.diff(new))
            output.say(f"Nothing was written to {file.path}.")
        else:
            file.write(new)
            output.say(f"Removed from {file.path}.")
    if dry_run:
        return
    for path, is_project in installed_files(agent).items():
        output.say(f"Still in {path}. Uninstall {'with' if is_project else 'without'} --project.")
    if changes and not any(map(installed_files, AGENTS.values())):
        from toolveto_coding_agents._launch import stop_resident

        stop_resident()


def _removals(
    agent: Agent, files: list[SettingsFile]
) -> Iterator[tuple[SettingsFile, JsonText | None]]:
    """Each file that changes, and what is left of it. None if it held nothing else."""
    for file in files:
        old = file.parse(allows_comments=True)
        with file.explaining():
            new = without_entries(agent, old)
        is_empty = new.value in ({}, {"version": agent.version}) and not new.has_comments()
        if new != old:
            yield file, None if is_empty and not file.path.is_symlink() else new


@click.command()
@click.argument("host", type=_HOST, required=False)
@click.option(
    "--trust-project",
    is_flag=True,
    help="Also run a project's hooks that name another program or a policy file.",
)
def doctor(host: str | None, trust_project: bool) -> None:
    """Test the installed hooks, and say what each agent cannot enforce.

    Looks at your settings and those of the project in this folder. Exits 1 if a hook is broken,
    or if the agent that you name has none. Nothing is spent, asked or logged.
    """
    refuse_policy_option()
    agents = [AGENTS[host]] if host else AGENTS.values()
    found = [(agent, *each) for agent in agents for each in installed_files(agent).items()]
    if not found:
        output.write(f"No hook is installed. Run `toolveto install {host or 'HOST'}`.\n")
    is_broken = bool(host) and not found
    for number, (agent, path, project) in enumerate(found):
        findings = list(examine(agent, path, project=project, trusted=trust_project or not project))
        is_broken |= any(finding.label == "broken" for finding in findings)
        title = output.paint(agent.name, sys.stdout, bold=True)
        output.write("\n" * bool(number) + f"{title}  {printable(str(path))}\n")
        output.write_table(
            ((f"  {label}", _STYLES.get(label, "dim")), text) for label, text in findings
        )
    click.get_current_context().exit(int(is_broken))
