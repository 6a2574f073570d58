"""The API's routes, put together."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

import toolveto
from toolveto_common.serving.app import behind_token, create_app, health_route
from toolveto_common.serving.gates import Identify
from toolveto_common.serving.messages import json_response
from toolveto_server._api.description import DESCRIPTION
from toolveto_server._api.routes import CallRoutes
from toolveto_server._api.tickets import Tickets

__all__ = ["api_app"]


def api_app(
    guard: toolveto.Guard, identify: Identify, names: frozenset[str], tickets: Tickets | None = None
) -> ASGIApp:
    calls = behind_token("/v1", CallRoutes(guard, tickets or Tickets()).routes(), identify)
    return create_app([calls, health_route(), Route("/openapi.json", _describe)], names)


async def _describe(_request: Request) -> Response:
    return json_response(DESCRIPTION)
