"""`toolveto install`, `uninstall` and `doctor`."""

import sys

import click

from toolveto_coding_agents._agents import agent_named
from toolveto_coding_agents._command_line import HookCommand, own_launcher
from toolveto_coding_agents._installing.changes import installing, uninstalling
from toolveto_coding_agents._installing.entries import commands_for, events_of, find_entries
from toolveto_coding_agents._installing.examination import examine, installed_files, probe
from toolveto_coding_agents._installing.findings import FileInspection
from toolveto_coding_agents._installing.settings_file import JsonText
from toolveto_coding_agents._setup import Level, Site
from toolveto_coding_agents.agent import BadEvent, CodingAgent
from toolveto_common import output, portable
from toolveto_common.errors import InputError
from toolveto_common.options import load_policy, policy_option, refuse_policy_option
from toolveto_common.resolution import POLICY_VARIABLE, Resolution
from toolveto_common.text import printable

_STYLES = {"ok": "green", "broken": "bold red", "warning": "yellow"}

_HOST = click.Choice(portable.agent_names())
_project_option = click.option(
    "--project",
    "level",
    flag_value="project",
    default="user",
    help="The settings of the project in this folder, not your own.",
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
def install(host: str, level: Level, dry_run: bool, timeout: int) -> None:
    """Put a coding agent's tools under the policy.

    Adds hooks to its settings, and leaves the rest as it is. With -p, the hooks always use that
    policy. Without, they find the one for the folder in which the agent works.
    """
    agent, policy = _agent(host), _pinned(load_policy())
    command = HookCommand(own_launcher(), host, timeout=timeout, policy=policy)
    site = Site(level, agent.settings.files(level)[0], command)
    changes = installing(agent, site)
    if dry_run:
        changes.show()
        return
    first = commands_for(agent, command)[events_of(agent, "pre")[0]]
    if fault := probe(agent, str(first.event), first.for_sh(), first):
        raise InputError(f"nothing was installed, since `{first.for_sh()}` {fault}")
    file = changes.file(site.path)
    if changes.pending():
        changes.write()
        output.say(f"Installed in {site.path}. Restart {host} if it is running.")
    else:
        output.say(f"Already installed in {site.path}.")
    old = find_entries(agent, file.parse(allows_comments=True))
    for earlier in {each.command.policy for each in old} - {policy, None}:
        output.say(f"Warning: the hooks no longer use {earlier}. To keep it, pass it with -p.")
    if not file.is_utf8:
        output.say("The file is now UTF-8, as the agent expects.")
    _advise(agent, site, JsonText(changes.text(site.path)))


def _agent(name: str) -> CodingAgent:
    try:
        return agent_named(name)
    except BadEvent as error:
        raise InputError(str(error)) from None


def _pinned(resolution: Resolution) -> str | None:
    """The policy that -p named, by its absolute path or its pack's name."""
    root = resolution.layers[0]
    if POLICY_VARIABLE in root.role:
        output.say(f"Warning: the agent may not have {POLICY_VARIABLE} set. Use -p to be sure.")
    return None if root.role else root.policy.name


def _advise(agent: CodingAgent, site: Site, settings: JsonText) -> None:
    if site.level == "project":
        output.say("The hooks name a path on this machine, so do not commit them as they are.")
    for finding in agent.check(FileInspection(site.path, find_entries(agent, settings))):
        output.say(f"Warning: {finding.text}")
    output.say(f"`toolveto doctor {agent.name}` says what this agent cannot enforce.")


@click.command()
@click.argument("host", type=_HOST)
@_project_option
@_dry_run_option
def uninstall(host: str, level: Level, dry_run: bool) -> None:
    """Take toolveto's hooks out of a coding agent's settings."""
    refuse_policy_option()
    agent = _agent(host)
    changes = uninstalling(agent, level)
    if not changes.pending():
        output.say(f"Not installed in {agent.settings.files(level)[0]}.")
    elif dry_run:
        changes.show()
    if dry_run:
        return
    changes.write()
    for file in changes.pending():
        output.say(f"Removed from {file.path}.")
    for path, other in installed_files(agent).items():
        flag = "with" if other == "project" else "without"
        output.say(f"Still in {path}. Uninstall {flag} --project.")
    if changes.pending() and not any(map(installed_files, portable.agents())):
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
    """Test the installed hooks, and say what each agent cannot enforce.

    Looks at your settings and those of the project in this folder. Exits 1 if a hook is broken,
    or if the agent that you name has none. Nothing is spent, asked or logged.
    """
    refuse_policy_option()
    agents = [_agent(host)] if host else portable.agents()
    found = [(agent, *each) for agent in agents for each in installed_files(agent).items()]
    if not found:
        output.write(f"No hook is installed. Run `toolveto install {host or 'HOST'}`.\n")
    is_broken = bool(host) and not found
    for number, (agent, path, level) in enumerate(found):
        findings = list(examine(agent, path, level, trusted=trust_project or level != "project"))
        is_broken |= any(finding.label == "broken" for finding in findings)
        title = output.paint(agent.name, sys.stdout, bold=True)
        output.write("\n" * bool(number) + f"{title}  {printable(str(path))}\n")
        output.write_table(
            ((f"  {label}", _STYLES.get(label, "dim")), text) for label, text in findings
        )
    click.get_current_context().exit(int(is_broken))
