"""`toolveto oauth`: sign in to remote MCP servers, before a client starts the proxy."""

import click

from toolveto_common import output
from toolveto_common.options import refuse_policy_option
from toolveto_mcp._auth.options import check_url


@click.group()
def oauth() -> None:
    """Sign in to remote MCP servers that need OAuth."""
    refuse_policy_option()


@oauth.command()
@click.argument("url")
@click.option("--scope", "scopes", multiple=True, help="Ask for this, not the server's choice.")
@click.option("--issuer", metavar="URL", help="Where --client-id is registered.")
@click.option("--client-id", help="A client that you have registered yourself.")
@click.option("--client-secret-env", metavar="VARIABLE", help="Holds that client's secret.")
@click.option(
    "--callback-port",
    type=click.IntRange(0, 65535),
    default=0,
    help="The loopback port to which the browser returns. By default, a free one.",
)
def login(
    *,
    url: str,
    scopes: tuple[str, ...],
    issuer: str | None,
    client_id: str | None,
    client_secret_env: str | None,
    callback_port: int,
) -> None:
    """Sign in to the MCP server at URL with a browser, and keep the tokens for `toolveto mcp`."""
    import asyncio

    from toolveto_common.mcp.server_options import secret_in
    from toolveto_mcp._auth.sign_ins import SignIn

    check_url("URL", url)
    client = None
    if issuer or client_id or client_secret_env:
        if not (issuer and client_id):
            raise click.UsageError("a client of your own needs both --issuer and --client-id.")
        check_url("--issuer", issuer)
        secret = secret_in(client_secret_env, "--client-secret-env") if client_secret_env else None
        client = {"issuer": issuer, "client_id": client_id, "client_secret": secret}
    options = {"scopes": list(scopes), "client": client, "callback_port": callback_port}
    asyncio.run(SignIn(url).begin(options))
    output.say("Signed in.")


@oauth.command()
@click.argument("url")
def logout(url: str) -> None:
    """Revoke and delete the tokens for the MCP server at URL."""
    import asyncio

    from toolveto_mcp._auth.sign_ins import SignIn

    check_url("URL", url)
    if asyncio.run(SignIn(url).end()):
        output.say("Signed out.")
    else:
        output.say("The tokens are deleted, but their issuer did not revoke them.")
