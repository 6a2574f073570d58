"""`/health`, `/ready` and `/metrics`, in front of any server's application."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import attrs
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from toolveto import Guard, __version__
from toolveto_common.monitoring import Readiness
from toolveto_common.serving.app import HEADERS, bearer_token, foreign_refusal
from toolveto_common.serving.messages import json_response, refusal
from toolveto_common.serving.metrics import MEDIA_TYPE, Metrics, policy_in_force, public_label
from toolveto_common.serving.token import Token

PATHS = ("/health", "/ready", "/metrics")


@attrs.define(eq=False)
class Probes:
    """Middleware that answers an orchestrator and a scraper, which call by address and not name.

    No request makes it check anything: `readiness` has been worked out in another thread.
    """

    app: ASGIApp
    guard: Guard
    readiness: Readiness
    metrics: Metrics
    names: frozenset[str]
    #: The tokens that open /metrics, or None for a server that anyone on its machine may call.
    tokens: Sequence[Token] | None
    # Scrapes have their own thread, since stalled calls may have taken all the others.
    _scraper: ThreadPoolExecutor = attrs.Factory(lambda: ThreadPoolExecutor(1, "toolveto-metrics"))
    _scrape: asyncio.Future[bytes] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] not in PATHS:
            return await self.app(scope, receive, send)
        if scope["method"] not in ("GET", "HEAD"):
            response = refusal(405, "send a GET.", {"Allow": "GET, HEAD"})
        elif scope["path"] == "/health":
            response = self._health(Headers(scope=scope))
        elif scope["path"] == "/ready":
            response = self._ready()
        else:
            response = await self._metrics(Headers(scope=scope))
        response.headers.update(HEADERS)
        return await response(scope, receive, send)

    def _health(self, headers: Headers) -> Response:
        if foreign_refusal(headers, self.names):
            return json_response({"status": "ok"})
        policy = policy_in_force(self.guard)
        return json_response(
            {
                "status": "ok" if policy else "no_policy",
                "version": __version__,
                "policy": public_label(policy) if policy else None,
                "bases": [public_label(each) for each in self.guard.policies[:-1]],
                "reload_failed": bool(self.guard.status.fault),
            }
        )

    def _ready(self) -> Response:
        failing = self.readiness.failing
        return json_response({"ready": not failing, "failing": failing}, 503 if failing else 200)

    async def _metrics(self, headers: Headers) -> Response:
        if self.tokens is None:
            if refused := foreign_refusal(headers, self.names):
                return refused
        elif not any(token.identify(bearer_token(headers)) for token in self.tokens):
            message = (
                "the token is missing or unknown. Start the server with --metrics-token-file, "
                "and send Authorization: Bearer TOKEN."
            )
            return refusal(401, message, {"WWW-Authenticate": "Bearer"})
        if self._scrape is None or self._scrape.done():  # Scrapes that overlap share one answer.
            self._scrape = asyncio.wrap_future(self._scraper.submit(self.metrics.text))
        return Response(await asyncio.shield(self._scrape), media_type=MEDIA_TYPE)
