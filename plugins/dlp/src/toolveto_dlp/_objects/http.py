"""The responses of httpx and requests. A path in `fields` starts at the body."""

import contextlib
import re
from typing import Any

from toolveto_dlp._containers import Named
from toolveto_dlp._encodings import encoding_of
from toolveto_dlp._objects.parts import Parts

_CHARSET = re.compile(r"""(?i)charset=["']?(utf-?(?:16|32)(?:-?[bl]e)?)""")


class _Message(Parts):
    """A response or a request, with a body in bytes."""

    _encoding: str | None = None

    def _read_body(self, body: bytes) -> None:
        self.content = self._body = body
        # A body in UTF-16 or UTF-32 must be decoded, or no pattern would match it.
        declared = _CHARSET.search(self.value.headers.get("content-type", ""))
        encoding = declared[1] if declared else encoding_of(body)
        if encoding != "utf-8":
            with contextlib.suppress(LookupError):
                self.content, self._encoding = body.decode(encoding, "replace"), encoding

    def _new_body(self, content: Any) -> bytes:
        return content.encode(self._encoding) if self._encoding else bytes(content)


def _describing(headers: Any, body: bytes) -> Any:
    """A copy of the headers that is true of a body which is already decompressed."""
    headers = headers.copy()
    headers.pop("content-encoding", None)
    if body and "content-length" in headers:
        headers["content-length"] = str(len(body))
    return headers


class HttpxResponse(_Message):
    def read(self) -> None:
        response, stored = self.value, vars(self.value)
        self.is_stream = "_content" not in stored
        self._read_body(stored.get("_content", b""))
        self.extra = {
            "headers": response.headers,
            "request": stored.get("_request"),
            "history": response.history,
            "next_request": response.next_request,
            # Extensions that are not bytes, such as the connection, are left out.
            "extensions": {k: v for k, v in response.extensions.items() if isinstance(v, bytes)},
        }

    def rebuild(self, content: Any, extra: Any) -> Any:
        response, body = self.value, self._new_body(content)
        twin = type(response)(
            response.status_code,
            content=body,
            headers=_describing(extra["headers"], body),
            request=extra["request"],
            history=extra["history"],
            extensions=extra["extensions"],
            default_encoding=response.default_encoding,
        )
        twin.next_request = extra["next_request"]
        stored = vars(response)
        vars(twin).update(
            {name: stored[name] for name in stored.keys() & {"_elapsed", "_encoding"}}
        )
        return twin


class HttpxRequest(_Message):
    """A request of httpx. If its body was streamed, the request no longer holds it."""

    def read(self) -> None:
        self._read_body(vars(self.value).get("_content", b""))
        self.extra = {"url": self.value.url, "headers": self.value.headers}

    def rebuild(self, content: Any, extra: Any) -> Any:
        body = self._new_body(content)
        headers = _describing(extra["headers"], body)
        return type(self.value)(self.value.method, extra["url"], headers=headers, content=body)


class HttpxHeaders(Parts):
    def read(self) -> None:
        pairs = [(str(k, "latin-1"), str(v, "latin-1")) for k, v in self.value.raw]
        self.extra = [name for name, _ in pairs]
        self.content = Named.of(self.extra, (text for _, text in pairs))

    def rebuild(self, content: Any, extra: Any) -> Any:
        pairs = zip(extra, content, strict=True)
        return type(self.value)([(k.encode("latin-1"), v.encode("latin-1")) for k, v in pairs])


class RequestsResponse(_Message):
    _SCANNED = ("headers", "url", "history", "reason", "cookies", "request", "_next")

    def read(self) -> None:
        response = self.value
        self.is_stream = response._content is False and response.raw is not None
        self._read_body(response._content or b"")
        self.extra = {name: vars(response).get(name) for name in self._SCANNED}

    def rebuild(self, content: Any, extra: Any) -> Any:
        twin, body = object.__new__(type(self.value)), self._new_body(content)
        vars(twin).update(vars(self.value), **extra)
        # The raw response is dropped, since it has the unredacted headers.
        twin.raw, twin._content, twin._content_consumed = None, body, True
        twin.headers = _describing(twin.headers, body)
        return twin
