"""Reading what an OAuth or OpenID issuer publishes, and checking the tokens that it signs."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import httpx2
import jwt

from toolveto import ToolvetoError
from toolveto_common import json_text
from toolveto_common.serving.address import LOOPBACK_NAMES

# With a symmetric algorithm, whoever can read the key could sign with it.
ALGORITHMS = (
    "EdDSA",
    *(kind + bits for kind in ("RS", "PS", "ES") for bits in ("256", "384", "512")),
)
EXPIRED = "the token has expired."
#: A token from an issuer whose clock is ahead seems not to be valid yet.
SKEW_SECONDS = 60

_MOST_BYTES = 1024 * 1024
# The library's own texts may quote the token.
_FAULTS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: EXPIRED,
    jwt.ImmatureSignatureError: "the token is not valid yet.",
    jwt.InvalidIssuerError: "the token is from another issuer.",
    jwt.InvalidAudienceError: "the token's audience is not this resource.",
    jwt.MissingRequiredClaimError: "the token lacks one of the claims exp, iss and aud.",
}


class BadToken(ToolvetoError):
    """A JWT that proves nothing. The message never quotes it."""


async def verified_claims(
    token: str,
    keys_named: Callable[[str | None], Awaitable[list[jwt.PyJWK]]],
    issuer: str,
    audience: str,
) -> dict[str, Any]:
    """The claims of a JWT whose signature, issuer, audience and times hold. Raises BadToken."""
    try:
        header = jwt.get_unverified_header(token)
        if header.get("alg") not in ALGORITHMS:
            raise BadToken("the token is not signed with a public-key algorithm.")
        for key in await keys_named(header.get("kid")):
            with contextlib.suppress(jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
                return jwt.decode(
                    token,
                    key,
                    algorithms=[key.algorithm_name],
                    issuer=[issuer],
                    audience=audience,
                    leeway=SKEW_SECONDS,
                    options={"require": ["exp"], "enforce_minimum_key_length": True},
                )
    except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise BadToken(_FAULTS.get(type(error), "the token is not a valid JWT.")) from None
    raise BadToken("the token is not signed by any of the issuer's keys.")


def signing_keys(listed: list[Any]) -> list[jwt.PyJWK]:
    """The entries of a key set that can vouch for a token."""
    keys = []
    for entry in listed:
        # A key whose private part, "d", is published proves nothing.
        if isinstance(entry, dict) and entry.get("use", "sig") == "sig" and "d" not in entry:
            with contextlib.suppress(jwt.PyJWTError, KeyError, TypeError, NotImplementedError):
                keys.append(jwt.PyJWK(entry))
    return [key for key in keys if key.algorithm_name in ALGORITHMS]


def is_remote(url: str) -> bool:
    """Whether the environment's proxy settings should apply to this address."""
    return httpx2.URL(url).host not in LOOPBACK_NAMES


async def document_at(url: str, headers: Mapping[str, str] | None = None) -> dict[str, Any]:
    """The JSON object at a URL. It is empty if the server answers with anything else."""
    # Making a client loads certificates, which would stall other requests.
    client = await asyncio.to_thread(lambda: httpx2.AsyncClient(trust_env=is_remote(url)))
    body = bytearray()
    async with client, client.stream("GET", url, headers=headers) as reply:
        async for chunk in reply.aiter_bytes():
            body += chunk
            if len(body) > _MOST_BYTES:
                return {}
    try:
        document = json_text.parse(body.decode())
    except ValueError:
        return {}
    return document if reply.is_success and isinstance(document, dict) else {}
