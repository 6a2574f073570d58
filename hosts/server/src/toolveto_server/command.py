"""`toolveto inbox`: serve the page on which people answer requests."""

from __future__ import annotations

import click

from toolveto_cli import output
from toolveto_cli.options import load_policy, policy_option

__all__ = ["inbox"]


@click.command()
@policy_option
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8377,
    show_default=True,
    help="0 picks a free one.",
)
@click.option(
    "--allow-host",
    "allowed",
    metavar="NAME",
    multiple=True,
    help="Another name by which browsers reach this server.",
)
def inbox(host: str, port: int, allowed: tuple[str, ...]) -> None:
    """Serve a web page for answering requests and reading the audit log.

    Prints the page's address. If the policy names no tokens, the address carries a new one.
    """
    # Imported here, since `toolveto --help` loads every command.
    from toolveto_approvals.inbox import inbox_of
    from toolveto_server.inbox.app import inbox_app
    from toolveto_server.inbox.sign_in import sign_in_for
    from toolveto_server.serving.address import Address
    from toolveto_server.serving.listener import listen, serve, url_of

    address = Address(host, allowed)
    with load_policy().guard() as guard:
        sign_in = sign_in_for(inbox_of(guard))
        app = inbox_app(guard, sign_in.identify, address.names)
        with listen(host, port) as listener:
            for warning in address.warnings():
                output.say(f"Warning: {warning}")
            output.say(sign_in.advice)
            output.write(f"{url_of(address.public_name, listener)}{sign_in.fragment}\n")
            serve(app, listener)
