"""Reading a response in bounded memory. httpx2 would inflate each chunk whole."""

from __future__ import annotations

import zlib
from typing import TYPE_CHECKING

from toolveto_tools import Failure

if TYPE_CHECKING:
    import httpx2

ACCEPT_ENCODING = "gzip"

_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_HEADERLESS = -zlib.MAX_WBITS


async def read_body(response: httpx2.Response, limit: int) -> bytes:
    """At most `limit` bytes of the decompressed body."""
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
