"""The checks that a request passes before any route sees it."""

from collections.abc import Callable

import attrs
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolveto_common.serving.address import name_in
from toolveto_common.serving.messages import refusal

__all__ = ["Identify", "SiteGate", "TokenGate"]

#: Gives a token's holder, or None.
Identify = Callable[[str], object | None]

_HEADERS = {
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


@attrs.frozen
class SiteGate:
    """Keeps other sites out: by name, by origin, and by what browsers are told."""

    app: ASGIApp
    names: frozenset[str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        respond = self._refuse(Headers(scope=scope)) or self.app
        await respond(scope, receive, send_with_headers)

    def _refuse(self, headers: Headers) -> Response | None:
        host = ",".join(headers.getlist("host")).lower()
        if name_in(host) not in self.names:
            return refusal(
                421, f"the Host {host!r} is not this server's. If it is, add it with --allow-host."
            )
        own = (f"http://{host}", f"https://{host}")
        if any(origin.lower() not in own for origin in headers.getlist("origin")):
            return refusal(403, "the request comes from another site. Use this server's own page.")
        return None


@attrs.frozen
class TokenGate:
    """Puts the token's holder in `request.user`. No cookie counts: other ports would get it."""

    app: ASGIApp
    identify: Identify

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        holder = self.identify(token) if scheme.lower() == "bearer" and token.strip() else None
        if holder is None:
            message = "the token is missing or unknown. Send Authorization: Bearer TOKEN."
            await refusal(401, message, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
        else:
            await self.app({**scope, "user": holder}, receive, send)
