"""An application whose every route is behind the gates."""

from collections.abc import Sequence
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.types import ASGIApp

from toolveto import ToolvetoError, __version__
from toolveto_common.serving.gates import Identify, SiteGate, TokenGate
from toolveto_common.serving.messages import json_response, refusal

__all__ = ["behind_token", "create_app", "health_route", "page_routes"]

# Not left to `mimetypes`: on Windows it may call a module text/plain, which browsers refuse.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def create_app(routes: Sequence[BaseRoute], names: frozenset[str]) -> ASGIApp:
    """Serve `routes` to requests for one of these host names."""
    app = Starlette(
        routes=routes,
        exception_handlers={
            HTTPException: _explain,
            ToolvetoError: _explain,
            OSError: _explain,
            Exception: _explain,
        },
    )
    return SiteGate(app, names)


def behind_token(prefix: str, routes: Sequence[BaseRoute], identify: Identify) -> Mount:
    return Mount(prefix, routes=routes, middleware=[Middleware(TokenGate, identify)])


def health_route() -> Route:
    async def health(_request: Request) -> Response:
        return json_response({"status": "ok", "version": __version__})

    return Route("/health", health)


def page_routes(folder: Path) -> list[Route]:
    return [_file_route(file) for file in sorted(folder.iterdir()) if file.suffix in _MEDIA_TYPES]


def _file_route(file: Path) -> Route:
    # Read once, so that no path from a request ever reaches the disk.
    content = file.read_bytes()

    async def send_file(_request: Request) -> Response:
        return Response(content, media_type=_MEDIA_TYPES[file.suffix])

    return Route("/" if file.name == "index.html" else f"/{file.name}", send_file)


async def _explain(_request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail, error.headers)
    if isinstance(error, (ToolvetoError, OSError)):
        return refusal(503, str(error))
    return refusal(500, f"the server failed with {type(error).__name__}. See its terminal.")
