"""The top-level command: it finds subcommands, and turns errors into exit statuses."""

from collections.abc import Sequence
from pathlib import Path

import click

import toolveto
from toolveto import PluginError, PolicyError, ToolvetoError
from toolveto.catalog import Catalog
from toolveto_common import output
from toolveto_common.options import policy_option
from toolveto_common.text import printable

_BAD_INPUT = 2
_INTERRUPTED = 130

commands = Catalog("toolveto.commands", "command")


def load_command(name: str) -> click.Command:
    """Import one subcommand. Raises PluginError if it is missing or broken."""
    command = commands.load(name)
    if not isinstance(command, click.Command):
        raise PluginError(
            f"the command {name!r} is a {type(command).__name__}, not a click command. "
            "Point its entry point at one."
        )
    return command


class _LazyGroup(click.Group):
    """A group that imports only the subcommand that runs, so that a broken one harms no other."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return commands.names()

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        try:
            return load_command(cmd_name)
        except PluginError:
            if ctx.resilient_parsing:  # The shell is completing a word.
                return None
            raise

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = []
        for name in commands.names():
            try:
                command = load_command(name)
            except PluginError:
                rows.append((printable(name), "Broken. Run it to see why."))
            else:
                if not command.hidden:
                    rows.append((printable(name), printable(command.get_short_help_str(66))))
        with formatter.section("Commands"):
            formatter.write_dl(rows)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@policy_option
@click.version_option(toolveto.__version__, message="toolveto %(version)s")
def _toolveto() -> None:
    """One policy file that decides what an AI agent's tools may do."""


def run(argv: Sequence[str] | None) -> int:
    """Run a command line and return its exit status."""
    output.tolerate_any_encoding()
    try:
        # On Windows, click would otherwise expand the wildcards and variables in a call's values.
        status = _toolveto.main(argv, "toolveto", standalone_mode=False, windows_expand_args=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.ClickException as error:
        output.complain(error.format_message())
        if isinstance(error, click.UsageError) and error.ctx:
            output.say(f"Try '{error.ctx.command_path} --help'.")
    except click.Abort:
        return _INTERRUPTED
    except PolicyError as error:
        for fault in error.faults:
            output.complain(str(fault))
    except ToolvetoError as error:
        output.complain(str(error))
    except OSError as error:
        output.complain(_describe(error))
    else:
        return status if isinstance(status, int) else 0
    return _BAD_INPUT


def _describe(error: OSError) -> str:
    try:
        Path.cwd()
    except FileNotFoundError:
        return "the current folder has been deleted. Change to one that exists."
    place = f"{error.filename}: " if error.filename else ""
    return f"{place}{error.strerror or error}. Check the path, its permissions and the disk."
