"""`toolveto tools`: the built-in tools, for any MCP client."""

from pathlib import Path

import click

from toolveto_cli import output
from toolveto_cli.options import _NAMED, policy_option
from toolveto_cli.resolution import Resolution, resolve
from toolveto_mcp.command import _check_not_blank

__all__ = ["tools"]


@click.group()
@policy_option
def tools() -> None:
    """Offer governed file, shell and web tools."""


@tools.command()
@policy_option
@click.option(
    "--root",
    required=True,
    metavar="FOLDER",
    help="The folder that the tools work in.",
)
@click.option("--only", metavar="TOOL", multiple=True, help="Offer only the tools so named.")
@click.option("--without", metavar="TOOL", multiple=True, help="Leave a tool out.")
@click.option("--session", callback=_check_not_blank, help="By default, new for each start.")
@click.option("--user", callback=_check_not_blank, help="Whose calls these are.")
@click.option(
    "--sandbox",
    metavar="TEMPLATE",
    callback=_check_not_blank,
    help="Run commands in `bubblewrap`, or in a command line that has {command}.",
)
@click.option("--require-sandbox", is_flag=True, help="Refuse every command without --sandbox.")
@click.option(
    "--allow-private",
    metavar="ADDRESS",
    multiple=True,
    help="A private host, address or network that webfetch may reach.",
)
def serve(
    *,
    root: str,
    only: tuple[str, ...],
    without: tuple[str, ...],
    session: str | None,
    user: str | None,
    sandbox: str | None,
    require_sandbox: bool,
    allow_private: tuple[str, ...],
) -> None:
    """Serve the built-in tools to an MCP client, over stdio."""
    # Imported here, since `toolveto --help` loads every command.
    import asyncio

    from toolveto_tools.builtin.shell import BUBBLEWRAP
    from toolveto_tools.providers.builtins import Builtins

    builtins = Builtins(
        root,
        only=only or None,
        without=without,
        sandbox=BUBBLEWRAP if sandbox == "bubblewrap" else sandbox,
        require_sandbox=require_sandbox,
        allow_private=allow_private,
    )
    with _policy_for(builtins.root).guard() as guard:
        from toolveto_tools.serving import server

        asyncio.run(server.serve(guard, builtins, session, user))


def _policy_for(folder: Path) -> Resolution:
    resolution = resolve(click.get_current_context().meta.get(_NAMED), folder=folder)
    for line in resolution.describe():
        output.say(line)
    return resolution
