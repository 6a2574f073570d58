"""The inbox's side of OpenID Connect's authorization code flow. It needs the oauth extra.

Sign-ins are rare, so each reads the provider's metadata and keys anew. A new key then works at
once, and a withdrawn one does not.
"""

import asyncio
import contextlib
import hmac
import os
from collections.abc import AsyncIterator
from typing import Any

import attrs
import httpx2
import jwt
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.httpx_client import AsyncOAuth2Client
from authlib.oidc.core import CodeIDToken
from joserfc.errors import JoseError

from toolveto_approvals.openid import OpenId
from toolveto_common.serving import issuers
from toolveto_common.serving.address import is_secure_url
from toolveto_server._inbox.sign_in_accounts import (
    Account,
    NotAdmitted,
    ProviderFault,
    account_in,
    lacks_claims,
)

# The page gives up on a request after 30 seconds.
_PATIENCE_SECONDS = 20.0
_ENDPOINTS = ("authorization_endpoint", "token_endpoint", "jwks_uri")
_FIXES = {
    "invalid_client": "Check client_id and the client secret.",
    "invalid_grant": "A code works once, and not for long. Sign in again.",
}


@attrs.frozen
class Attempt:
    """One sign-in, known by a secret that only the tab which began it holds.

    The state, the nonce and the PKCE verifier all derive from that secret. So the server keeps
    nothing for a stranger, and any replica can finish what another began.
    """

    _settings: OpenId
    _secret: str = attrs.field(repr=False)

    async def address(self, *, ask_again: bool) -> str:
        """Where to send the browser. Raises ProviderFault."""
        async with self._provider() as (metadata, client):
            # A browser sends a fragment to no server, so no proxy logs the code.
            modes = metadata.get("response_modes_supported", ["fragment"])
            url, _ = client.create_authorization_url(
                metadata["authorization_endpoint"],
                state=self._derived("state"),
                nonce=self._derived("nonce"),
                code_verifier=self._derived("verifier"),
                **({"response_mode": "fragment"} if "fragment" in modes else {}),
                **({"prompt": "login"} if ask_again else {}),
            )
        return str(url)

    async def account(self, reply: dict[str, str]) -> Account:
        """Who signed in, given what the browser came back with. Raises NotAdmitted too."""
        self._check_reply(reply)
        async with self._provider() as (metadata, client):
            tokens = await client.fetch_token(
                metadata["token_endpoint"],
                grant_type="authorization_code",
                code=reply["code"],
                code_verifier=self._derived("verifier"),
            )
            sources = [await self._id_claims(metadata, tokens)]
            if lacks_claims(self._settings, sources[0]) and "userinfo_endpoint" in metadata:
                sources.append(await _userinfo(metadata, tokens, sources[0]["sub"]))
        return account_in(self._settings, sources)

    def _derived(self, purpose: str) -> str:
        # With the issuer in the state, a change of policy cannot send a code to another provider.
        label = f"{purpose} {self._settings.issuer} {self._settings.client_id}"
        return hmac.new(self._secret.encode(), label.encode(), "sha256").hexdigest()

    def _check_reply(self, reply: dict[str, str]) -> None:
        if not hmac.compare_digest(
            reply.get("state", "").encode(), self._derived("state").encode()
        ):
            raise NotAdmitted("the state is not that of a sign-in from this tab. Sign in again.")
        if reply.get("iss", self._settings.issuer) != self._settings.issuer:
            raise NotAdmitted("the reply is from another issuer. Sign in again.")
        if "error" in reply or not reply.get("code"):
            said = _said(reply.get("error", "no code"), reply.get("error_description"))
            raise NotAdmitted(
                f"the provider refused ({said}). Sign in again, or check the client and its scopes."
            )

    @contextlib.asynccontextmanager
    async def _provider(self) -> AsyncIterator[tuple[dict[str, Any], AsyncOAuth2Client]]:
        """The provider's metadata and a client for it, with every failure explained."""
        issuer = self._settings.issuer
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                metadata = await _metadata_of(issuer)
                client = await asyncio.to_thread(self._client, metadata)
                async with client:
                    yield metadata, client
        except AuthlibBaseError as error:
            fix = _FIXES.get(error.error or "", "Check the client's settings at the provider.")
            said = _said(error.error, error.description)
            raise NotAdmitted(f"the provider refused the code ({said}). {fix}") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError, ValueError) as error:
            raise ProviderFault(
                f"{issuer} gave no usable answer ({_said(type(error).__name__, str(error))}). "
                "Check that it is up, and that the inbox's machine trusts its certificate."
            ) from None

    def _client(self, metadata: dict[str, Any]) -> AsyncOAuth2Client:
        settings = self._settings
        secret, method = client_secret(settings), "client_secret_basic"
        if secret is None:
            method = "none"
        elif method not in metadata.get("token_endpoint_auth_methods_supported", [method]):
            method = "client_secret_post"
        return AsyncOAuth2Client(
            settings.client_id,
            secret,
            token_endpoint_auth_method=method,
            scope=" ".join(dict.fromkeys(("openid", *settings.scopes))),
            redirect_uri=settings.inbox_url,
            code_challenge_method="S256",
            trust_env=issuers.is_remote(metadata["token_endpoint"]),
        )

    async def _id_claims(self, metadata: dict[str, Any], tokens: dict[str, Any]) -> dict[str, Any]:
        settings, token = self._settings, tokens.get("id_token")
        if not isinstance(token, str):
            raise ProviderFault("the provider gave no ID token. Allow the client the scope openid.")

        async def keys_named(key_id: str | None) -> list[jwt.PyJWK]:
            listed = (await issuers.document_at(metadata["jwks_uri"])).get("keys")
            if not isinstance(listed, list):
                raise ProviderFault(f"{metadata['jwks_uri']} gives no key set. Check the provider.")
            return [key for key in issuers.signing_keys(listed) if key_id in (None, key.key_id)]

        expected = {
            "nonce": self._derived("nonce"),
            "client_id": settings.client_id,
            "access_token": tokens.get("access_token"),
        }
        try:
            claims = await issuers.verified_claims(
                token, keys_named, settings.issuer, settings.client_id
            )
            id_token = CodeIDToken(claims, jwt.get_unverified_header(token), params=expected)
            id_token.validate(leeway=issuers.SKEW_SECONDS)
        except (issuers.BadToken, JoseError) as error:
            raise NotAdmitted(
                f"the ID token was refused: {str(error).rstrip('.')}. Sign in again, or check "
                "issuer, client_id, the client's signing algorithm and both machines' clocks."
            ) from None
        return claims


def client_secret(settings: OpenId) -> str | None:
    """The secret in the variable that the policy names, or None for a public client."""
    if (name := settings.client_secret_env) is None:
        return None
    if not (secret := os.environ.get(name)):
        raise ProviderFault(
            f"[approvals.openid]: the environment variable {name} is not set. "
            "Start the inbox with the client secret in it."
        )
    return secret


async def _metadata_of(issuer: str) -> dict[str, Any]:
    url = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
    metadata = await issuers.document_at(url)
    if not (claimed := metadata.get("issuer")):
        raise ProviderFault(f"{url} gives no OpenID metadata. Check issuer in [approvals.openid].")
    if claimed != issuer:
        raise ProviderFault(f"the provider calls itself {claimed!r}. Set issuer to exactly that.")
    for name in (*_ENDPOINTS, *metadata.keys() & {"userinfo_endpoint"}):
        if not (isinstance(endpoint := metadata.get(name), str) and is_secure_url(endpoint)):
            raise ProviderFault(f"{url} has no HTTPS {name}. Set the provider's public address.")
    return metadata


async def _userinfo(
    metadata: dict[str, Any], tokens: dict[str, Any], subject: str
) -> dict[str, Any]:
    url = metadata["userinfo_endpoint"]
    claims = await issuers.document_at(
        url, {"Authorization": f"Bearer {tokens.get('access_token')}"}
    )
    if claims.get("sub") != subject:
        raise ProviderFault(
            f"{url} did not describe the person who signed in. Have it answer in plain JSON."
        )
    return claims


def _said(code: str | None, description: str | None) -> str:
    return ": ".join(str(part) for part in (code, description) if part)[:300]
