"""`toolveto inbox` and `toolveto serve`. Each imports its server late, to keep --help quick."""

import contextlib
from pathlib import Path

import click

from toolveto_common import output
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
def inbox(host: str, port: int, allowed: tuple[str, ...], **files: Path | None) -> None:
    """Serve a web page for answering requests and reading the audit log.

    Prints the page's address. If the policy names no way to sign in, the address carries a
    new token.
    """
    from toolveto_approvals.inbox import Inbox
    from toolveto_common.hook_inbox import HookInbox
    from toolveto_common.serving.endpoint import Endpoint
    from toolveto_server._inbox.app import inbox_app, pending_ages
    from toolveto_server._inbox.sign_in import sign_in_for

    endpoint = Endpoint(Address(host, allowed), port, **files)
    with watched_policy() as (guard, audit_rules), contextlib.closing(HookInbox()) as hooks:
        if not isinstance(guard.durable_approver, Inbox):
            output.say(
                "That policy has no inbox, so only coding agents' requests are shown. "
                'To give it one, put via = "inbox" under [approvals].'
            )
        sign_in = sign_in_for(guard, endpoint.names)
        app = inbox_app(guard, hooks, audit_rules, sign_in.identify, endpoint.names)
        endpoint.serve(
            app,
            guard,
            sign_in.advice,
            path=sign_in.fragment,
            pending_ages=lambda: pending_ages(guard),
        )


@click.command()
@policy_option
@address_options(port=8378)
@token_file_option
def serve(
    host: str, port: int, allowed: tuple[str, ...], token_file: Path | None, **files: Path | None
) -> None:
    """Serve the policy over HTTP, for agents in any language.

    Prints the API's address; /openapi.json describes it. The bearer token comes from
    --token-file or TOOLVETO_SERVE_TOKEN. Without either, a new one is shown once.
    """
    from toolveto_common.serving.endpoint import Endpoint
    from toolveto_common.serving.token import find_token
    from toolveto_server._api.app import Tickets, api_app

    endpoint = Endpoint(Address(host, allowed), port, **files)
    token, tickets = find_token(token_file), Tickets()
    with watched_guard() as guard:
        app = api_app(guard, token.identify, endpoint.names, tickets)
        endpoint.serve(app, guard, token.advice, token=token)
        tickets.close()
