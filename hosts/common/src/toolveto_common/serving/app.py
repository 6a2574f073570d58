"""A web application whose every request is checked for its host, its origin and its token."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path

import attrs
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolveto import ToolvetoError
from toolveto_common import output
from toolveto_common.serving.address import name_in
from toolveto_common.serving.messages import refusal

#: A function from a token to its holder, or to None. It may be a coroutine function.
Identify = Callable[[str], object | None]

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}

# On Windows, `mimetypes` may call a script text/plain, which browsers refuse to run.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


@attrs.frozen
class SiteGate:
    """Middleware that keeps other sites out: by Host, by Origin, and by browsers' own rules."""

    app: ASGIApp
    names: frozenset[str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        respond = foreign_refusal(Headers(scope=scope), self.names) or self.app
        await respond(scope, receive, send_with_headers)


def foreign_refusal(headers: Headers, names: frozenset[str]) -> Response | None:
    """The refusal of a request for another host, or from another site's page."""
    host = ",".join(headers.getlist("host")).lower()
    if name_in(host) not in names:
        return refusal(
            421, f"the Host {host!r} is not this server's. If it is, add it with --allow-host."
        )
    own = (f"http://{host}", f"https://{host}")
    if any(origin.lower() not in own for origin in headers.getlist("origin")):
        return refusal(403, "the request comes from another site. Use this server's own page.")
    return None


def bearer_token(headers: Headers) -> str:
    """The token that a request carries, or an empty text."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token if scheme.lower() == "bearer" and token.strip() else ""


@attrs.frozen
class TokenGate:
    """Middleware that requires a bearer token, and puts its holder in `request.user`.

    A cookie never counts, since a browser would send it to other ports too.
    """

    app: ASGIApp
    identify: Identify

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        token = bearer_token(Headers(scope=scope))
        holder = self.identify(token) if token else None
        if inspect.isawaitable(holder):
            holder = await holder
        if holder is None:
            message = "the token is missing or unknown. Send Authorization: Bearer TOKEN."
            await refusal(401, message, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
        else:
            await self.app({**scope, "user": holder}, receive, send)


def create_app(routes: Sequence[BaseRoute], names: frozenset[str]) -> ASGIApp:
    """An application that serves `routes` to requests for one of these host names."""
    handlers = dict.fromkeys((HTTPException, ToolvetoError, OSError, Exception), _explain)
    return SiteGate(Starlette(routes=routes, exception_handlers=handlers), names)


def behind_token(prefix: str, routes: Sequence[BaseRoute], identify: Identify) -> Mount:
    return Mount(prefix, routes=routes, middleware=[Middleware(TokenGate, identify)])


def page_routes(folder: Path) -> list[Route]:
    return [_file_route(file) for file in sorted(folder.iterdir()) if file.suffix in _MEDIA_TYPES]


def _file_route(file: Path) -> Route:
    # The file is read once, so that no path from a request ever reaches the disk.
    content = file.read_bytes()

    async def send_file(_request: Request) -> Response:
        return Response(content, media_type=_MEDIA_TYPES[file.suffix])

    return Route("/" if file.name == "index.html" else f"/{file.name}", send_file)


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail, error.headers)
    if isinstance(error, (ToolvetoError, OSError)):
        if "user" in request.scope:
            return refusal(503, str(error))
        # The cause may name a path or a host, and this caller has shown no token.
        output.complain(str(error))
        return refusal(503, "the server cannot answer just now. See its terminal.")
    return refusal(500, f"the server failed with {type(error).__name__}. See its terminal.")
