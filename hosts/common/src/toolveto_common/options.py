"""The options that commands share: -p, which other packages' commands use too, and a server's."""

import contextlib
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click

from toolveto_common import output
from toolveto_common.resolution import Resolution, resolve

F = TypeVar("F", bound=Callable[..., Any])

_NAMED = "toolveto.policy"


def _remember(ctx: click.Context, _option: object, references: Iterable[str]) -> None:
    # `meta` is shared with the parent, so the option works on either side of the subcommand.
    for reference in references:
        if ctx.meta.setdefault(_NAMED, reference) != reference:
            raise click.UsageError(
                f"two policies are named, {ctx.meta[_NAMED]} and {reference}. "
                "Name one, and list the other in its `include`.",
                ctx,
            )


policy_option = click.option(
    "-p",
    "--policy",
    metavar="FILE",
    multiple=True,  # Otherwise a second one would silently replace the first.
    expose_value=False,
    callback=_remember,
    help="The whole policy: a file, or a pack such as toolveto:coding-agent.",
)


token_file_option = click.option(
    "--token-file",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="A file that holds the bearer token.",
)


def address_options(port: int) -> Callable[[F], F]:
    """A decorator that adds --host, --port with this default, and --allow-host."""
    host_option = click.option(
        "--host", default="127.0.0.1", show_default=True, help="The address to listen on."
    )
    port_option = click.option(
        "--port",
        type=click.IntRange(0, 65535),
        default=port,
        show_default=True,
        help="0 picks a free one.",
    )
    names_option = click.option(
        "--allow-host",
        "allowed",
        metavar="NAME",
        multiple=True,
        help="Another name by which clients reach this server.",
    )
    return lambda command: host_option(port_option(names_option(command)))


def not_blank(_ctx: click.Context, _option: object, value: str | None) -> str | None:
    """An option's callback that refuses an empty value, which an unset variable often causes."""
    if value is not None and not value.strip():
        raise click.BadParameter("it is empty. Give a value, or leave the option out.")
    return value


def named_policy() -> str | None:
    """What -p names, for a command that loads it later, or for other folders."""
    named: str | None = click.get_current_context().meta.get(_NAMED)
    return named


def load_policy(reference: str | None = None, *, folder: Path | None = None) -> Resolution:
    """Load the policy that the running command should use, and say which files it came from."""
    ctx = click.get_current_context()
    _remember(ctx, None, [] if reference is None else [reference])
    with contextlib.redirect_stdout(sys.stderr):  # A plugin may print while it is imported.
        resolution = resolve(ctx.meta.get(_NAMED), folder=folder)
    for line in resolution.describe():
        output.say(line)
    return resolution


def refuse_policy_option() -> None:
    """Raise a usage error if -p was given, in a command that acts on some other file."""
    ctx = click.get_current_context()
    if _NAMED in ctx.meta:
        raise click.UsageError(f"{ctx.info_name} does not use -p. Leave it out.", ctx)
