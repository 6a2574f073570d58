"""`toolveto inbox` and `toolveto serve`. Each imports its server late, to keep --help quick."""

from pathlib import Path

import click

from toolveto_common.answering import watched_policy
from toolveto_common.options import (
    address_options,
    policy_option,
    token_file_option,
    watched_guard,
)
from toolveto_common.serving.address import Address


@click.command()
@policy_option
@address_options(port=8377)
def inbox(host: str, port: int, allowed: tuple[str, ...]) -> None:
    """Serve a web page for answering requests and reading the audit log.

    Prints the page's address. If the policy names no tokens, the address carries a new one.
    """
    from toolveto_common.serving.listener import announce_and_serve
    from toolveto_server._inbox.app import inbox_app, sign_in_for

    address = Address(host, allowed)
    with watched_policy() as (guard, audit_rules):
        sign_in = sign_in_for(guard)
        app = inbox_app(guard, audit_rules, sign_in.identify, address.names)
        announce_and_serve(app, address, port, sign_in.advice, sign_in.fragment)


@click.command()
@policy_option
@address_options(port=8378)
@token_file_option
def serve(host: str, port: int, allowed: tuple[str, ...], token_file: Path | None) -> None:
    """Serve the policy over HTTP, for agents in any language.

    Prints the API's address; /openapi.json describes it. The bearer token comes from
    --token-file or TOOLVETO_SERVE_TOKEN. Without either, a new one is shown once.
    """
    from toolveto_common.serving.listener import announce_and_serve
    from toolveto_common.serving.token import find_token
    from toolveto_server._api.app import Tickets, api_app

    address, token, tickets = Address(host, allowed), find_token(token_file), Tickets()
    with watched_guard() as guard:
        announce_and_serve(
            api_app(guard, token.identify, address.names, tickets), address, port, token.advice
        )
        tickets.close()
