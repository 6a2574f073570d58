"""The HTTP frontend: named agents behind a token, with each turn as server-sent events."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from starlette.types import ASGIApp

from toolveto_agent._frontends.http.routes import AgentRoutes
from toolveto_common.serving.app import Identify, behind_token, create_app, health_route

if TYPE_CHECKING:
    from toolveto_agent._frontends.endpoint import Endpoint
    from toolveto_agent._frontends.setup import Agents

__all__ = ["http_app", "serve_http"]


def http_app(
    agents: Agents,
    identify: Identify,
    names: frozenset[str],
    *,
    is_stopping: Callable[[], bool] = lambda: False,
) -> ASGIApp:
    """The HTTP app, for one event loop. A token's holder, as text, is the user of its sessions.

    Running turns are cancelled once `is_stopping()` is true.
    """
    routes = behind_token("/v1", AgentRoutes(agents, is_stopping).routes(), identify)
    return create_app([routes, health_route()], names)


def serve_http(agents: Agents, endpoint: Endpoint) -> None:
    endpoint.serve(
        http_app(agents, endpoint.identify, endpoint.names, is_stopping=endpoint.is_stopping)
    )
