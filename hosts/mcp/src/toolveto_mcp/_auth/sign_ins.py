"""The proxy's sign-ins to remote servers, which the official SDK makes, stores and refreshes."""

from __future__ import annotations

import asyncio
import hashlib
import shutil
from collections.abc import AsyncGenerator, Mapping
from typing import TYPE_CHECKING, Any

import httpx2

from toolveto import ToolvetoError
from toolveto_common import json_text
from toolveto_common.errors import InputError, require_oauth_extra
from toolveto_common.files import replace_file, state_folder
from toolveto_common.mcp.messages import table_of
from toolveto_common.serving.address import LOOPBACK_NAMES
from toolveto_common.text import printable

if TYPE_CHECKING:
    from mcp.client.oauth import UserAuth

_VERSION = 1
_LOGIN = "Run `toolveto oauth login URL` in a terminal, with the server's URL."


class SignIn(httpx2.Auth):
    """The user's sign-in to one server. Until there is one, requests go as they are.

    Its folder holds the options of `oauth login`, and the SDK's store, which processes share.
    """

    def __init__(self, url: str) -> None:
        self._url = str(httpx2.URL(url))
        name = hashlib.sha256(self._url.encode()).hexdigest()[:32]
        self._folder = state_folder() / "oauth" / name
        self._file = self._folder / "sign-in.json"
        self._loaded: tuple[int, UserAuth] | None = None

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        """Send a request with a fresh token. Raises ToolvetoError, with a text fit for a client."""
        auth = await self._current()
        if auth is None:
            yield request
            return
        from mcp.client import oauth

        try:
            token = await auth.get_access_token()
            for is_last in (False, True):
                request.headers["authorization"] = f"Bearer {token}"
                response = yield request
                challenge = oauth.Challenge.from_response(response, self._url)
                if challenge is None or is_last:
                    return
                token = await auth.get_access_token(rejected_token=token, challenge=challenge)
        except oauth.OAuthUnavailableError:
            raise ToolvetoError(
                "The MCP server's token could not be renewed just now. Try again later."
            ) from None
        except oauth.OAuthError as error:
            if error.reason == "insufficient_scope":
                raise ToolvetoError(
                    f"The MCP server wants more scopes. {_LOGIN} Name each with --scope."
                ) from None
            raise ToolvetoError(f"The sign-in to the MCP server has ended. {_LOGIN}") from None

    async def begin(self, options: Mapping[str, Any]) -> None:
        """Have the user sign in with a browser, and keep the tokens and these options."""
        auth = self._auth_with(options)
        from mcp.client import oauth

        try:
            for folder in (self._folder.parent, self._folder):
                folder.mkdir(0o700, parents=True, exist_ok=True)
            await oauth.authorize_in_browser(auth)
        except oauth.PreRegistrationRequiredError as error:
            raise InputError(
                f"{printable(error.issuer)} registers no clients by itself. Register one there, "
                "and give --issuer, --client-id and --callback-port."
            ) from None
        except (oauth.OAuthError, OSError) as error:
            raise InputError(f"the sign-in failed: {printable(str(error))}") from None
        replace_file(self._file, json_text.dump({"version": _VERSION, **options}), mode=0o600)

    async def end(self) -> bool:
        """Delete the tokens, and return whether their issuer has revoked them too."""
        auth = await self._current()
        if auth is None:
            raise InputError("there is no sign-in for this URL. Give it as you did to sign in.")
        from mcp.client.oauth import OAuthError

        try:
            return await auth.delete_tokens()
        except OAuthError:
            return False
        finally:
            shutil.rmtree(self._folder)

    async def _current(self) -> UserAuth | None:
        try:
            changed = self._file.stat().st_mtime_ns
        except OSError:  # A server that needs no sign-in must work without a state folder.
            return None
        if self._loaded is None or self._loaded[0] != changed:
            self._loaded = (
                changed,
                await asyncio.to_thread(self._load),
            )  # The SDK is slow to import.
        return self._loaded[1]

    def _load(self) -> UserAuth:
        try:
            options = table_of(json_text.parse(self._file.read_text("utf-8")))
            if options.get("version") == _VERSION:
                return self._auth_with(options)
        except (OSError, ValueError, TypeError, KeyError):
            pass
        raise InputError(f"{self._file} is damaged, or is from a newer toolveto. {_LOGIN}")

    def _auth_with(self, options: Mapping[str, Any]) -> UserAuth:
        require_oauth_extra("signing in to a server", "mcp.client.oauth")
        from mcp.client import oauth

        client, port = options["client"], options["callback_port"]
        # A client that is registered with one issuer cannot be sent another's code.
        path = "callback" if client else "{issuer_hash}/callback"
        settings = oauth.ServerSettings(
            client=oauth.RegisteredClient(**client) if client else None,
            scopes=options["scopes"] or None,
            redirect_uri=f"http://127.0.0.1:{port}/{path}",
            allow_fixed_redirect_uri=bool(client),
        )
        is_remote = httpx2.URL(self._url).host not in LOOPBACK_NAMES
        app = oauth.OAuthApp(
            "toolveto",
            store=oauth.FileOAuthStore(self._folder, encryption_key=None),
            server_settings={self._url: settings},
            http_client_factory=lambda: httpx2.AsyncClient(trust_env=is_remote),
        )
        return app.auth(self._url, user_id="local")


def auth_for(url: str, headers: Mapping[str, str]) -> SignIn | None:
    """The sign-in to use for a server, unless the user has given credentials of another sort."""
    if httpx2.URL(url).userinfo or "authorization" in map(str.lower, headers):
        return None
    return SignIn(url)
