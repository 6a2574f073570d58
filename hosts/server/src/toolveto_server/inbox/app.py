"""The inbox's routes and page, put together."""

from pathlib import Path

from starlette.types import ASGIApp

from toolveto import Guard
from toolveto_approvals.inbox import inbox_of
from toolveto_server.inbox.audit_routes import AuditRoutes
from toolveto_server.inbox.request_routes import RequestRoutes
from toolveto_server.serving.app import behind_token, create_app, page_routes
from toolveto_server.serving.gates import Identify

__all__ = ["inbox_app"]


def inbox_app(guard: Guard, identify: Identify, names: frozenset[str]) -> ASGIApp:
    api = [*RequestRoutes(inbox_of(guard).ledger).routes(), *AuditRoutes(guard).routes()]
    page = page_routes(Path(__file__).with_name("page"))
    return create_app([behind_token("/api", api, identify), *page], names)
