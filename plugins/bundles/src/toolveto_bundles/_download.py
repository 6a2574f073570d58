"""One GET of a bundle, with a limit on its size and a way to cut it off."""

import codecs
import contextlib
import http.client
import socket
import urllib.request
from collections.abc import Mapping
from typing import Any
from urllib.error import HTTPError

from toolveto_bundles._format import MAX_BYTES, TOO_LARGE

# A child that was forked while a download's thread imported this codec could never use it.
codecs.lookup("idna")


class Download(urllib.request.AbstractHTTPHandler):
    """A request for a bundle. It is urllib's handler too, so that it gets to see the socket."""

    def __init__(self, url: str, headers: Mapping[str, str], etag: str, seconds: float) -> None:
        super().__init__()
        self._seconds = seconds
        self._socket: socket.socket | None = None
        self._is_cut_off = False
        open_headers = {"User-Agent": "toolveto", "Cache-Control": "no-cache"}
        if etag:
            open_headers["If-None-Match"] = etag
        self._request = urllib.request.Request(url, headers=open_headers)
        for name, value in headers.items():
            self._request.add_unredirected_header(name, value)

    def run(self) -> tuple[bytes, str] | None:
        """The content and its ETag, or None if it has not changed. Raises ValueError.

        No message quotes an exception's, which may hold a secret part of the URL.
        """
        try:
            with self._opener().open(self._request, timeout=self._seconds) as response:
                if (response.length or 0) > MAX_BYTES:
                    raise _TooLarge
                content: bytes = response.read(MAX_BYTES + 1)
                if len(content) > MAX_BYTES:
                    raise _TooLarge
                return content, response.headers.get("ETag", "")
        except _TooLarge:
            raise ValueError(TOO_LARGE) from None
        except HTTPError as error:
            error.close()
            if error.code == 304 and self._request.has_header("If-none-match"):
                return None
            fix = "Check its credentials" if error.code in (401, 403) else "Check the url"
            raise ValueError(f"the server answered {error.code}. {fix}, and the server.") from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            if isinstance(cause, TimeoutError):
                raise ValueError(too_slow(self._seconds)) from None
            words = getattr(cause, "verify_message", None) or getattr(cause, "strerror", None)
            raise ValueError(
                f"the bundle cannot be fetched ({words or type(cause).__name__}). "
                "Check the url, the network and the server."
            ) from None

    def cut_off(self) -> None:
        """Make `run` end. A socket's timeout never ends it while the server drips bytes."""
        self._is_cut_off = True
        if self._socket:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def _opener(self) -> urllib.request.OpenerDirector:
        """An opener that speaks only HTTP, wherever a redirect points."""
        opener = urllib.request.OpenerDirector()
        for handler in (
            self,
            _Redirects(),
            urllib.request.ProxyHandler(),
            urllib.request.UnknownHandler(),
            urllib.request.HTTPErrorProcessor(),
            urllib.request.HTTPDefaultErrorHandler(),
        ):
            opener.add_handler(handler)
        return opener

    def http_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        return self._open(http.client.HTTPConnection, request)

    def https_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        return self._open(http.client.HTTPSConnection, request)

    def _open(self, cls: Any, request: urllib.request.Request) -> http.client.HTTPResponse:
        def connection(*args: Any, **options: Any) -> Any:
            made = cls(*args, **options)
            made.response_class = self._response
            return made

        return self.do_open(connection, self.do_request_(request))

    def _response(self, sock: socket.socket, *args: Any, **options: Any) -> Any:
        self._socket = sock
        if self._is_cut_off:
            raise TimeoutError
        return http.client.HTTPResponse(sock, *args, **options)


def too_slow(seconds: float) -> str:
    return (
        f"the server did not deliver the bundle in {seconds:g} s. Check the network and the server."
    )


class _TooLarge(Exception):
    pass


class _Redirects(urllib.request.HTTPRedirectHandler):
    """A handler that drops a redirect's body, which urllib would read however large it is."""

    def redirect_request(self, request: Any, body: Any, *details: Any) -> Any:
        body.close()
        return super().redirect_request(request, body, *details)
