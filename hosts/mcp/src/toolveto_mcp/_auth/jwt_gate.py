"""The proxy as an OAuth resource server: it checks each JWT, and says where to get one."""

import time
from typing import Any
from urllib.parse import unquote, urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from toolveto_common.serving.issuers import EXPIRED, BadToken, verified_claims
from toolveto_common.serving.messages import json_response, refusal
from toolveto_mcp._auth.issuer_keys import IssuerKeys, KeysUnavailable
from toolveto_mcp._auth.options import TokenRules
from toolveto_mcp._peers import Caller

_METADATA = "/.well-known/oauth-protected-resource"


class _Refused(Exception):
    """The refusal of a token, with its HTTP status and its OAuth error code."""

    def __init__(self, text: str, status: int = 401, code: str | None = "invalid_token") -> None:
        super().__init__(text)
        self.status = status
        self.code = code


class JwtGate:
    """Middleware that requires a JWT, and puts a Caller with no session in `scope["caller"]`."""

    def __init__(self, app: ASGIApp, rules: TokenRules) -> None:
        self._app = app
        self._rules = rules
        self._keys = IssuerKeys(rules.issuer, rules.jwks_url)
        resource = urlsplit(rules.resource)
        path = _METADATA + resource.path.rstrip("/")
        self._metadata_paths = (_METADATA, unquote(path))
        self._metadata_url = f"{resource.scheme}://{resource.netloc}{path}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reply: ASGIApp = self._app
        try:
            if scope["path"].rstrip("/") in self._metadata_paths:
                reply = self._metadata()
            else:
                scope = {**scope, "caller": self._caller(await self._claims(Headers(scope=scope)))}
        except _Refused as error:
            reply = refusal(error.status, str(error), {"WWW-Authenticate": self._challenge(error)})
        except KeysUnavailable as error:  # A 401 would have clients throw good tokens away.
            reply = refusal(503, str(error), {"Retry-After": "10"})
        await reply(scope, receive, send)

    def _metadata(self) -> Response:
        rules = self._rules
        return json_response(
            {
                "resource": rules.resource,
                "authorization_servers": [rules.issuer],
                "bearer_methods_supported": ["header"],
                **({"scopes_supported": list(rules.scopes)} if rules.scopes else {}),
            }
        )

    def _challenge(self, error: _Refused) -> str:
        scope = " ".join(self._rules.scopes)
        fields = {"error": error.code, "scope": scope, "resource_metadata": self._metadata_url}
        return "Bearer " + ", ".join(f'{key}="{value}"' for key, value in fields.items() if value)

    async def _claims(self, headers: Headers) -> dict[str, Any]:
        scheme, _, token = ",".join(headers.getlist("authorization")).partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            raise _Refused("sign in, and send Authorization: Bearer TOKEN.", code=None)
        try:
            rules = self._rules
            return await verified_claims(token, self._keys.named, rules.issuer, rules.resource)
        except BadToken as error:
            raise _Refused(str(error)) from None

    def _caller(self, claims: dict[str, Any]) -> Caller:
        rules, expires = self._rules, float(claims["exp"])
        if expires <= time.time():
            raise _Refused(EXPIRED)
        if "cnf" in claims:
            raise _Refused("the token is bound to a client's key. Get a plain bearer token.")
        if missing := [each for each in rules.scopes if each not in _scopes_in(claims)]:
            raise _Refused(f"the token lacks the scope {missing[0]}.", 403, "insufficient_scope")
        user = claims.get(rules.user_claim)
        if not isinstance(user, str) or not user.strip():
            raise _Refused(f"the token has no text in its claim {rules.user_claim}.", 403, None)
        # A rule on a key that is absent would match nothing, and let the call through.
        for claim in rules.context_claims.values():
            if claims.get(claim) is None:
                raise _Refused(f"the token lacks the claim {claim}.", 403, None)
        context = {key: claims[claim] for key, claim in rules.context_claims.items()}
        return Caller("", user, context, expires)


def _scopes_in(claims: dict[str, Any]) -> list[Any]:
    granted = claims.get("scope", claims.get("scp"))
    if isinstance(granted, str):
        return granted.split()
    return granted if isinstance(granted, list) else []
