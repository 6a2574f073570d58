"""The public keys with which an authorization server signs its tokens."""

import asyncio
import math
import time

import httpx2
import jwt

from toolveto import ToolvetoError
from toolveto_common import output
from toolveto_common.serving.address import is_secure_url
from toolveto_common.serving.issuers import ALGORITHMS, document_at, signing_keys

_RENEW_SECONDS = 300.0
_TRUST_SECONDS = 600.0
# Anyone can send a token that names an unknown key, so fetches are at least this far apart.
_PAUSE_SECONDS = 10.0
_FETCH_SECONDS = 10.0


class KeysUnavailable(ToolvetoError):
    """The issuer's keys could not be read, so no token can be checked."""


class IssuerKeys:
    """A cache of one issuer's keys. All requests share one fetch, and few wait for it."""

    def __init__(self, issuer: str, jwks_url: str | None) -> None:
        self._issuer = issuer
        self._jwks_url = jwks_url
        self._keys: list[jwt.PyJWK] = []
        self._fetched = self._tried = -math.inf
        self._fetching: asyncio.Task[None] | None = None

    async def named(self, key_id: str | None) -> list[jwt.PyJWK]:
        """The keys with this id, or all for None. Raises KeysUnavailable."""
        now, known = time.monotonic(), self._trusted(key_id)
        is_wanted = not known or now - self._fetched > _RENEW_SECONDS
        if is_wanted and not self._fetching and now - self._tried > _PAUSE_SECONDS:
            self._fetching = asyncio.create_task(self._renew())
        if not known and self._fetching:
            await asyncio.shield(self._fetching)
        if not self._trusted(None):
            raise KeysUnavailable("the issuer's keys cannot be read, so no token can be checked.")
        return self._trusted(key_id)

    def _trusted(self, key_id: str | None) -> list[jwt.PyJWK]:
        if time.monotonic() - self._fetched > _TRUST_SECONDS:
            return []
        return [key for key in self._keys if key_id in (None, key.key_id)]

    async def _renew(self) -> None:
        try:
            async with asyncio.timeout(_FETCH_SECONDS):
                url = self._jwks_url or await self._discover()
                document = await document_at(url)
            if not isinstance(listed := document.get("keys"), list):
                raise KeysUnavailable(f"{url} gives no key set. Check --jwks-url.")
            # An issuer that has withdrawn every key is believed too.
            self._keys, self._fetched = signing_keys(listed), time.monotonic()
            if not self._keys:
                raise KeysUnavailable(f"{url} has no public key for {', '.join(ALGORITHMS)}.")
        except KeysUnavailable as error:
            output.complain(f"--issuer: {error}")
        except (httpx2.HTTPError, TimeoutError) as error:
            output.complain(
                f"--issuer: the keys of {self._issuer} could not be fetched "
                f"({type(error).__name__}). Check that it is up."
            )
        finally:
            self._tried, self._fetching = time.monotonic(), None

    async def _discover(self) -> str:
        """The address of the keys, from the first metadata in the MCP specification's order."""
        issuer = httpx2.URL(self._issuer)
        path = issuer.path.rstrip("/")
        places = (
            f"/.well-known/oauth-authorization-server{path}",
            f"/.well-known/openid-configuration{path}",
            f"{path}/.well-known/openid-configuration",
        )
        for place in dict.fromkeys(places):
            metadata = await document_at(str(issuer.copy_with(path=place)))
            if (claimed := metadata.get("issuer", "")) and claimed != self._issuer:
                raise KeysUnavailable(f"the issuer calls itself {claimed!r}. Give exactly that.")
            if claimed and isinstance(url := metadata.get("jwks_uri"), str) and is_secure_url(url):
                return url
        raise KeysUnavailable(
            f"{self._issuer} gave no metadata with an HTTPS jwks_uri. "
            "Check that it is up, or give --jwks-url."
        )
