"""The `run` command."""

import contextlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import attrs
import click

from toolveto import PolicyError, ToolvetoError
from toolveto_coding_agents._client import is_supervised
from toolveto_common import output
from toolveto_common.errors import InputError
from toolveto_common.options import named_policy, policy_option
from toolveto_common.text import printable

if TYPE_CHECKING:
    from toolveto_sandbox.confinement import Sandbox

#: The statuses of `env` and `timeout`, which leave the lower ones to the command.
_FAILED, _CANNOT_RUN, _NOT_FOUND = 125, 126, 127
_WIDEST_COLUMN = 48


class _Command(click.Command):
    """A command whose usage errors cannot be taken for the status of the program that it runs."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            output.complain(f"{error.format_message()} Try '{ctx.command_path} --help'.")
            ctx.exit(_FAILED)


@click.command(cls=_Command, context_settings={"allow_interspersed_args": False})
@policy_option
@click.option("--agent", metavar="NAME", help="The coding agent that COMMAND starts, if a script.")
@click.option("--explain", is_flag=True, help="Show what the sandbox would be, and run nothing.")
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def run(agent: str | None, explain: bool, command: tuple[str, ...]) -> int:
    """Run a coding agent, or any command, in a sandbox made from the policy.

    What the policy denies reading is hidden, and what it denies writing is read-only, also to
    scripts that no rule can see into. It needs Linux and bubblewrap.

    The exit status is the command's, or 125 if toolveto could not start it.
    """
    try:
        if not command and not explain:
            raise InputError("there is no command. Give one, as in `toolveto run -- claude`.")
        if is_supervised():
            return _run_in_this_sandbox(command, has_options=bool(explain or named_policy()))
        return _run(command, agent, explain=explain)
    except PolicyError as error:
        for fault in error.faults:
            output.complain(str(fault))
    except (ToolvetoError, OSError) as error:
        output.complain(str(error))
    return _FAILED


def _run(command: Sequence[str], agent: str | None, *, explain: bool) -> int:
    if not sys.platform.startswith("linux"):
        raise InputError(
            "`toolveto run` needs Linux, for bubblewrap. Use it in WSL 2, a container or a virtual "
            "machine. The hooks of `toolveto install` work here without it."
        )
    from toolveto_coding_agents._running.plan import Plan
    from toolveto_coding_agents._running.supervisor import Supervisor
    from toolveto_common.network_asks import inbox_asker
    from toolveto_sandbox.confinement import Sandbox, exit_like

    with contextlib.redirect_stdout(sys.stderr):  # A plugin may print while it is imported.
        plan = Plan.of(command, agent, named_policy())
    with contextlib.closing(plan), Supervisor(plan) as supervisor, inbox_asker() as ask:
        if not explain:
            plan.prepare()
        needs = attrs.evolve(plan.needs(supervisor.folder), ask=ask)
        sandbox = Sandbox(plan.loaded.guard, plan.root, needs)
        for line in [*plan.notes(with_policy=explain), *sandbox.notes]:
            output.say(line)
        if explain:
            _explain(sandbox)
            return 0
        with sandbox.launch(plan.command, plan.folder, in_foreground=True) as launch:
            supervisor.start(lambda: launch.pid)
            status = launch.run()
    return exit_like(status)


def _explain(sandbox: "Sandbox") -> None:
    blocks = []
    for section in sandbox.explain():
        rows = [(printable(thing), printable(why)) for thing, why in section.rows]
        width = max((len(thing) for thing, _ in rows if len(thing) <= _WIDEST_COLUMN), default=0)
        lines = [f"  {thing:{width}}  {why}".rstrip() for thing, why in rows]
        blocks.append("\n".join([output.paint(section.title, sys.stdout, bold=True), *lines, ""]))
    output.write("\n".join(blocks))


def _run_in_this_sandbox(command: Sequence[str], *, has_options: bool) -> int:
    """Become the command. A second supervisor could reach neither the store nor the log."""
    if has_options:
        raise InputError(
            "this is inside `toolveto run` already, whose policy was fixed when it started. "
            "Leave out -p and --explain, or run this outside."
        )
    output.say("This is inside `toolveto run` already, so the command stays in that sandbox.")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], list(command))
    except (OSError, ValueError) as error:
        output.complain(f"{command[0]} cannot be run ({error}). Check its name.")
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
