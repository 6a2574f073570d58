"""The ways into the inbox: a printed token, a named one, or a sign-in at an OpenID provider."""

from __future__ import annotations

import hmac
import secrets
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import attrs
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from toolveto import Guard
from toolveto_approvals.identity import account_name, new_token, token_digest
from toolveto_approvals.inbox import Inbox
from toolveto_approvals.openid import OpenId
from toolveto_approvals.requests import Person
from toolveto_common import output
from toolveto_common.errors import InputError, require_oauth_extra
from toolveto_common.serving.app import Identify, bearer_token
from toolveto_common.serving.messages import json_response, read_object
from toolveto_server._inbox.sign_in_accounts import (
    SESSION_PREFIX,
    NotAdmitted,
    ProviderFault,
    Sessions,
)

if TYPE_CHECKING:
    from toolveto_server._inbox.sign_in_provider import Attempt


@attrs.frozen
class SignIn:
    """How a person signs in. A token is always needed, since the agent is on the same machine."""

    identify: Identify
    advice: str
    #: The end of the page's address. Browsers do not send it, so no proxy logs it.
    fragment: str = attrs.field(default="", repr=False)


def sign_in_for(guard: Guard, names: frozenset[str]) -> SignIn:
    """Signing in as the policy in force says. A new token serves until it names a way."""
    at_start = _ways_in(guard)
    token = None if at_start.tokens or at_start.openid else new_token()
    digest, person = token and token_digest(token), Person(account_name(), is_proven=False)

    def retire_printed_token() -> None:
        """For good, or else removing the last named token would let its holder in again."""
        nonlocal digest
        inbox = _ways_in(guard)
        digest = None if inbox.tokens or inbox.openid else digest

    guard.on_reload(retire_printed_token)

    async def identify(given: str) -> Person | None:
        retire_printed_token()
        inbox = _ways_in(guard)
        if digest:
            return person if hmac.compare_digest(token_digest(given), digest) else None
        if named := inbox.identify(given):
            return named
        if inbox.openid and given.startswith(SESSION_PREFIX):
            return await run_in_threadpool(Sessions(guard.shared).person, inbox.openid, given)
        return None

    if settings := at_start.openid:
        _require_usable(settings, names)
        return SignIn(identify, f"People sign in at {settings.inbox_url}. The inbox listens at:")
    if token is None:
        return SignIn(identify, "Open this, and sign in with a token that the policy names:")
    return SignIn(
        identify,
        f"Open this to answer as {person.name}. Keep it from the agent; it lasts until you stop:",
        f"#token={token}",
    )


def _ways_in(guard: Guard) -> Inbox:
    """The inbox in force. A policy that has none names no token and no provider."""
    return inbox if isinstance(inbox := guard.durable_approver, Inbox) else Inbox()


def _require_usable(settings: OpenId, names: frozenset[str]) -> None:
    """Refuse settings with which nobody could sign in. The provider may be down for now."""
    require_oauth_extra("[approvals.openid]", "authlib", "jwt", "httpx2")
    from toolveto_server._inbox.sign_in_provider import client_secret

    client_secret(settings)
    if (host := urlsplit(settings.inbox_url).hostname) not in names:
        raise InputError(
            f"[approvals.openid]: inbox_url is at {host}, a name to which the inbox does not "
            f"answer. Start it with --allow-host {host}."
        )


@attrs.frozen
class SignInRoutes:
    """The routes by which the page trades a sign-in for a session's token. They need no token.

    They set no cookie, which a browser would send to the host's other ports too.
    """

    _guard: Guard
    _names: frozenset[str]

    def routes(self) -> list[Route]:
        return [
            Route("/api/sign-in", self._ways),
            Route("/api/sign-in/start", self._start, methods=["POST"]),
            Route("/api/sign-in/finish", self._finish, methods=["POST"]),
            Route("/api/sign-out", self._sign_out, methods=["POST"]),
        ]

    async def _ways(self, _http: Request) -> Response:
        inbox = _ways_in(self._guard)
        provider = inbox.openid and {
            "name": urlsplit(inbox.openid.issuer).hostname,
            "inbox_url": inbox.openid.inbox_url,
        }
        return json_response({"provider": provider, "tokens": bool(inbox.tokens or not provider)})

    async def _start(self, http: Request) -> Response:
        ask_again = await read_object(http, lambda body: body.get("ask_again") is True)
        secret = secrets.token_urlsafe(32)
        _, attempt = await run_in_threadpool(self._attempt, secret)
        try:
            url = await attempt.address(ask_again=ask_again)
        except ProviderFault as error:
            raise _logged(503, error) from None
        return json_response({"url": url, "secret": secret})

    async def _finish(self, http: Request) -> Response:
        reply = await read_object(http, _reply_in)
        settings, attempt = await run_in_threadpool(self._attempt, reply.pop("secret"))
        try:
            account = await attempt.account(reply)
        except (NotAdmitted, ProviderFault) as error:
            raise _logged(403 if isinstance(error, NotAdmitted) else 503, error) from None
        token = await run_in_threadpool(Sessions(self._guard.shared).begin, settings, account)
        return json_response({"token": token})

    async def _sign_out(self, http: Request) -> Response:
        await read_object(http, dict)
        token = bearer_token(http.headers)
        if token and token.startswith(SESSION_PREFIX):
            await run_in_threadpool(Sessions(self._guard.shared).end, token)
        return json_response({})

    def _attempt(self, secret: str) -> tuple[OpenId, Attempt]:
        if (settings := _ways_in(self._guard).openid) is None:
            raise HTTPException(404, "the policy has no [approvals.openid]. Sign in with a token.")
        _require_usable(settings, self._names)
        from toolveto_server._inbox.sign_in_provider import Attempt

        return settings, Attempt(settings, secret)


def _reply_in(body: dict[str, Any]) -> dict[str, str]:
    if not all(isinstance(each, str) for each in body.values()):
        raise HTTPException(400, "the provider's reply must hold only strings. Sign in again.")
    if not body.get("secret"):
        raise HTTPException(403, "this sign-in did not begin in this tab. Sign in again.")
    return {key: text.encode(errors="replace").decode() for key, text in body.items()}


def _logged(status: int, error: Exception) -> HTTPException:
    output.complain(f"a sign-in failed: {error}")
    return HTTPException(status, str(error))
