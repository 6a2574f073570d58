"""The HTTP door: named agents behind a token, with each turn as server-sent events."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

import toolveto
from toolveto_agent.doors.http.routes import AgentRoutes
from toolveto_server.serving.app import behind_token, create_app
from toolveto_server.serving.gates import Identify
from toolveto_server.serving.messages import json_response

if TYPE_CHECKING:
    from toolveto_agent.doors.setup import Agents
    from toolveto_agent.doors.site import Site

__all__ = ["http_app", "serve_http"]


def http_app(
    agents: Agents,
    identify: Identify,
    names: frozenset[str],
    *,
    is_stopping: Callable[[], bool] = lambda: False,
) -> ASGIApp:
    """Serve on one event loop. A token's holder, as text, is the user of its sessions.

    Running turns are cancelled once `is_stopping()` is true.
    """
    routes = behind_token("/v1", AgentRoutes(agents, is_stopping).routes(), identify)
    return create_app([routes, Route("/health", _health)], names)


def serve_http(agents: Agents, site: Site) -> None:
    site.serve(http_app(agents, site.identify, site.names, is_stopping=site.is_stopping))


async def _health(_request: Request) -> Response:
    return json_response({"status": "ok", "version": toolveto.__version__})
