"""The inbox's application: its page, and the routes that the page uses."""

from collections.abc import Callable, Iterable
from pathlib import Path

from starlette.types import ASGIApp

from toolveto import Guard, Rule
from toolveto_approvals.inbox import Inbox
from toolveto_common.hook_inbox import HookInbox
from toolveto_common.serving.app import (
    Identify,
    behind_token,
    create_app,
    page_routes,
)
from toolveto_server._inbox.audit_routes import AuditRoutes
from toolveto_server._inbox.ledgers import Ledgers
from toolveto_server._inbox.request_routes import RequestRoutes
from toolveto_server._inbox.sign_in import SignInRoutes


def inbox_app(
    guard: Guard,
    hooks: HookInbox,
    audit_rules: Callable[[], Iterable[Rule]],
    identify: Identify,
    names: frozenset[str],
) -> ASGIApp:
    requests, logs = (
        RequestRoutes(guard, Ledgers(guard, hooks)),
        AuditRoutes(guard, audit_rules),
    )
    api = [*requests.routes(), *logs.routes()]
    page = page_routes(Path(__file__).with_name("page"))
    sign_in = SignInRoutes(guard, names).routes()
    return create_app([*sign_in, behind_token("/api", api, identify), *page], names)


def pending_ages(guard: Guard) -> list[float]:
    """The seconds for which each of the policy's open requests has waited."""
    if not isinstance(inbox := guard.durable_approver, Inbox):
        return []
    ledger = inbox.ledger
    return [ledger.clock() - each.created for each in ledger.pending()]
