"""The inbox's application: the tokens that open it, and its routes for requests."""

import hmac
from collections.abc import Callable, Iterable
from pathlib import Path

import attrs
from starlette.types import ASGIApp

from toolveto import Guard, Rule
from toolveto_approvals.identity import account_name, new_token, token_digest
from toolveto_approvals.inbox import Inbox, inbox_of
from toolveto_approvals.requests import Person
from toolveto_common.serving.app import (
    Identify,
    behind_token,
    create_app,
    page_routes,
)
from toolveto_server._inbox.audit_routes import AuditRoutes
from toolveto_server._inbox.request_routes import RequestRoutes


def inbox_app(
    guard: Guard,
    audit_rules: Callable[[], Iterable[Rule]],
    identify: Identify,
    names: frozenset[str],
) -> ASGIApp:
    requests, logs = RequestRoutes(guard), AuditRoutes(audit_rules, guard.shared)
    api = [*requests.routes(), *logs.routes()]
    page = page_routes(Path(__file__).with_name("page"))
    return create_app([behind_token("/api", api, identify), *page], names)


def pending_ages(guard: Guard) -> list[float]:
    """The seconds for which each open request has waited."""
    ledger = inbox_of(guard).ledger
    return [ledger.clock() - each.created for each in ledger.pending()]


@attrs.frozen
class SignIn:
    """How a person signs in. A token is always needed, since the agent is on the same machine."""

    identify: Callable[[str], Person | None]
    advice: str
    #: The end of the page's address. Browsers do not send it, so no proxy logs it.
    fragment: str = attrs.field(default="", repr=False)


def sign_in_for(guard: Guard) -> SignIn:
    """Signing in with the tokens that are in force. A new one serves while the policy has none."""
    token = None if inbox_of(guard).tokens else new_token()
    digest, person = token and token_digest(token), Person(account_name())

    def identify(given: str) -> Person | None:
        if not isinstance(inbox := guard.durable_approver, Inbox):
            return None
        if inbox.tokens or not digest:
            return inbox.identify(given)
        return person if hmac.compare_digest(token_digest(given), digest) else None

    if token is None:
        return SignIn(identify, "Open this, and sign in with a token that the policy names:")
    return SignIn(
        identify,
        f"Open this to answer as {person.name}. Keep it from the agent; it lasts until you stop:",
        f"#token={token}",
    )
