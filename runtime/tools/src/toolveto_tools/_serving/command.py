"""`toolveto tools`: the built-in tools, for any MCP client."""

import click

from toolveto_common.options import (
    not_blank,
    plugin_settings,
    policy_option,
    tool_plugin_options,
    usual_namespace,
    watched_guard,
)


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
@click.option("--session", callback=not_blank, help="By default, new for each start.")
@click.option("--user", callback=not_blank, help="Whose calls these are.")
@click.option(
    "--sandbox",
    metavar="TEMPLATE",
    callback=not_blank,
    help="Run commands in `bubblewrap`, or in a command line that has {command}.",
)
@click.option("--require-sandbox", is_flag=True, help="Refuse every command without --sandbox.")
@click.option(
    "--allow-private",
    metavar="ADDRESS",
    multiple=True,
    help="A private host, address or network that webfetch may reach.",
)
@tool_plugin_options
@click.option(
    "--trust-client",
    is_flag=True,
    help="Take it that the client reads no outside text but these tools' results.",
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
    plugins: tuple[str, ...],
    knowledge: str | None,
    namespace: str | None,
    trust_client: bool,
) -> None:
    """Serve the built-in tools to an MCP client, over stdio."""
    settings = plugin_settings(plugins, knowledge)
    # These imports are late, since `toolveto --help` loads every command.
    import asyncio
    import contextlib
    import sys

    from toolveto_common.monitoring import supervised
    from toolveto_tools._providers.builtins import Builtins
    from toolveto_tools._providers.plugins import Plugins
    from toolveto_tools._values import ReadLog

    builtins = Builtins(
        root,
        only=only or None,
        without=without,
        sandbox=sandbox,
        require_sandbox=require_sandbox,
        allow_private=allow_private,
    )
    with contextlib.redirect_stdout(sys.stderr):  # A plugin may print as it is imported.
        more = Plugins(settings=settings)
    if namespace is None and settings:
        namespace = usual_namespace(user)
    with watched_guard(folder=builtins.root) as guard, supervised(guard):
        from toolveto_tools._serving import server

        client = server.Client(session, user, namespace, ReadLog([] if trust_client else ["*"]))
        asyncio.run(server.serve(guard, builtins, more, client))
