"""The inbox's routes and page, put together."""

from collections.abc import Iterable
from pathlib import Path

from starlette.types import ASGIApp

from toolveto import Guard, Rule
from toolveto_approvals.inbox import inbox_of
from toolveto_common.serving.app import behind_token, create_app, page_routes
from toolveto_common.serving.gates import Identify
from toolveto_server._inbox.audit_routes import AuditRoutes
from toolveto_server._inbox.request_routes import RequestRoutes

__all__ = ["inbox_app"]


def inbox_app(
    guard: Guard, audit_rules: Iterable[Rule], identify: Identify, names: frozenset[str]
) -> ASGIApp:
    requests, logs = RequestRoutes(inbox_of(guard).ledger), AuditRoutes(audit_rules, guard.shared)
    api = [*requests.routes(), *logs.routes()]
    page = page_routes(Path(__file__).with_name("page"))
    return create_app([behind_token("/api", api, identify), *page], names)
