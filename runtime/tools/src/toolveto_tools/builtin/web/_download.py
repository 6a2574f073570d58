"""One GET request to an address that has been checked, read in bounded memory."""

import asyncio
import functools
import ssl
import zlib
from collections.abc import Callable
from contextlib import aclosing

import attrs
import httpx2

from toolveto_tools import Failure
from toolveto_tools.builtin.web._addresses import Address, Destinations

ACCEPT_ENCODING = "gzip"

_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_HEADERLESS = -zlib.MAX_WBITS

_CONNECT_SECONDS = 5  # before the next address is tried
_HEADERS = {
    "User-Agent": "toolveto-webfetch",
    "Accept": "text/markdown, text/html;q=0.9, text/*;q=0.8, */*;q=0.5",
    "Accept-Encoding": ACCEPT_ENCODING,
}


async def read_body(response: httpx2.Response, limit: int) -> bytes:
    """At most `limit` bytes of the decompressed body. httpx2 would inflate each chunk whole."""
    encoding = response.headers.get("content-encoding", "").lower()
    if encoding not in ("", "identity", "gzip", "x-gzip", "deflate"):
        raise Failure("bad_response", f"The server used the unsupported encoding {encoding!r}.")
    inflater = None if encoding in ("", "identity") else _Inflater(encoding)
    body = bytearray()
    async for chunk in response.aiter_raw():
        room = limit - len(body)
        body += inflater.inflate(chunk, room) if inflater else chunk[:room]
        if len(body) == limit:
            return bytes(body)
    if inflater and inflater.is_unfinished:
        raise Failure("bad_response", "The compressed response ends early.", retryable=True)
    return bytes(body)


class _Inflater:
    """A decompressor whose output is limited."""

    def __init__(self, encoding: str) -> None:
        self._encoding = encoding
        self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        self.is_unfinished = False

    def inflate(self, chunk: bytes, room: int) -> bytes:
        output = bytearray()
        while chunk and len(output) < room:
            if not self.is_unfinished:  # A body may be several streams, one after another.
                is_bare = self._encoding == "deflate" and chunk[0] & 0x0F != zlib.DEFLATED
                self._stream = zlib.decompressobj(_HEADERLESS if is_bare else _GZIP_OR_ZLIB)
            try:
                output += self._stream.decompress(chunk, room - len(output))
            except zlib.error:
                raise Failure("bad_response", "The compressed response is corrupt.") from None
            self.is_unfinished = not self._stream.eof
            chunk = self._stream.unused_data
        return bytes(output)


@attrs.frozen
class Download:
    """A response: its body up to the limit, or where it redirects to."""

    status: int
    media_type: str = ""
    charset: str | None = None
    body: bytes = b""
    #: The absolute URL that a redirect leads to.
    location: str | None = None


async def download(
    text: str,
    limit: int,
    destinations: Destinations,
    new_transport: Callable[[], httpx2.AsyncBaseTransport] | None,
) -> Download:
    url = _parse(text)
    addresses = await destinations.addresses_of(url.raw_host.decode("ascii"))
    # A bare transport has no proxy, cookies or .netrc. A new one has no connection that was
    # verified for another name at the same address.
    transport = new_transport() if new_transport else await asyncio.to_thread(_direct_transport)
    try:
        async with transport, aclosing(await _send(transport, url, addresses)) as response:
            if response.has_redirect_location:
                return Download(response.status_code, location=_location(url, response))
            media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
            body = await read_body(response, limit)
            return Download(response.status_code, media_type, response.charset_encoding, body)
    except (httpx2.TransportError, OSError) as error:
        message = f"The request to {url.host} failed: {str(error) or type(error).__name__}"
        raise Failure("connection_failed", message, retryable=True) from None


def _parse(text: str) -> httpx2.URL:
    try:
        url = httpx2.URL(text)
        is_web = url.scheme in ("http", "https") and url.host
    except (httpx2.InvalidURL, ValueError):
        is_web = False
    if not is_web or not (url.port is None or 0 < url.port < 2**16):
        raise Failure(
            "invalid_url",
            "This is not a valid http or https URL.",
            "Give a whole one, such as https://example.org/page.",
        )
    if url.userinfo:
        raise Failure("invalid_url", "A URL may not hold a user name or password.", "Remove them.")
    return url


def _location(url: httpx2.URL, response: httpx2.Response) -> str:
    try:
        return str(url.join(response.headers["location"]))
    except (httpx2.InvalidURL, ValueError):
        raise Failure("bad_response", f"{url.host} redirects to an invalid URL.") from None


async def _send(
    transport: httpx2.AsyncBaseTransport, url: httpx2.URL, addresses: list[Address]
) -> httpx2.Response:
    for address in addresses[:-1]:
        try:
            return await transport.handle_async_request(_pinned(url, address, _CONNECT_SECONDS))
        except (httpx2.ConnectError, httpx2.ConnectTimeout):
            continue
    return await transport.handle_async_request(_pinned(url, addresses[-1], None))


def _pinned(url: httpx2.URL, address: Address, connect_seconds: float | None) -> httpx2.Request:
    """A request to the address. The server and its certificate still answer to the name."""
    return httpx2.Request(
        "GET",
        url.copy_with(host=str(address)),
        headers={"Host": url.netloc.decode("ascii"), **_HEADERS},
        extensions={
            "sni_hostname": url.raw_host.decode("ascii").removesuffix("."),
            "timeout": {"connect": connect_seconds},
        },
    )


def _direct_transport() -> httpx2.AsyncBaseTransport:
    return httpx2.AsyncHTTPTransport(verify=tls_context())


@functools.cache
def tls_context() -> ssl.SSLContext:
    return httpx2.create_ssl_context()
