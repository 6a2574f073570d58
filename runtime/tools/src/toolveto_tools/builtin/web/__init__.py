"""The `webfetch` and `websearch` tools, and the search provider for Exa's API."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Protocol
from urllib.parse import urlsplit

import attrs
import msgspec

from toolveto import Result, ToolError
from toolveto_tools import Failure, Invocation, Tool, tool
from toolveto_tools.builtin._masks import MARGIN, as_whole_json, mask_of, masks_fields, start_of
from toolveto_tools.builtin.web._addresses import Destinations, Resolver, system_resolver

if TYPE_CHECKING:
    import httpx2

    from toolveto_tools.builtin.web._download import Download

__all__ = [
    "Exa",
    "SearchHit",
    "SearchProvider",
    "page_text",
    "search_provider_from_env",
    "webfetch_tool",
    "websearch_tool",
]

_MAX_BYTES = 512 * 1024
_MAX_REDIRECTS = 10
_BINARY_TYPES = ("image/", "audio/", "video/", "font/", "application/pdf", "application/zip")

_MAX_EXA_BYTES = 4 * 1024 * 1024
_SNIPPET_CHARACTERS = 1000
_EXA_SUGGESTIONS = {
    401: "Ask the user to check EXA_API_KEY.",
    402: "Ask the user to check the Exa account's credit.",
    429: "Wait, then search again.",
}


def webfetch_tool(
    *,
    allow_private: Iterable[str] = (),
    timeout: float = 30,
    resolver: Resolver = system_resolver,
    transport: Callable[[], httpx2.AsyncBaseTransport] | None = None,
) -> Tool:
    """A tool that reads public pages, and those at the hosts and networks in `allow_private`."""
    destinations = Destinations(allow_private, resolver)

    @tool(access="read", title="Fetch {url}")
    async def webfetch(url: str, *, invocation: Invocation) -> Result:
        """Fetch a web page or a text file. HTML is returned as Markdown. Reads up to 512 KiB.

        Args:
            url: An http or https URL.
        """
        return await _Fetch(invocation, destinations, transport, timeout).get(url)

    return webfetch


@attrs.define
class _Fetch:
    """One call, with the redirects that it leads to."""

    invocation: Invocation
    destinations: Destinations
    transport: Callable[[], httpx2.AsyncBaseTransport] | None
    #: The time left for the network. Waiting for a person to approve a redirect spends none.
    seconds_left: float
    redirects: int = 0

    async def get(self, url: str) -> Result:
        try:
            response = await self._download(url)
            if response.location is not None:
                return await self._follow(url, response.location)
            result = await asyncio.to_thread(_result_of, response, self.invocation)
        except Failure as failure:
            return Result(error=failure.error)
        # Relative links need their base. Other text stays whole, so that rules can read its JSON.
        if self.redirects and response.media_type == "text/html":
            return attrs.evolve(result, data=f"[redirected to {url}]\n\n{result.data}")
        return result

    async def _download(self, url: str) -> Download:
        from toolveto_tools.builtin.web._download import download

        started = time.monotonic()
        try:
            async with asyncio.timeout(self.seconds_left):
                return await download(url, _MAX_BYTES + MARGIN, self.destinations, self.transport)
        except TimeoutError:
            raise Failure("timeout", "The server took too long.", retryable=True) from None
        finally:
            self.seconds_left -= time.monotonic() - started

    async def _follow(self, source: str, target: str) -> Result:
        """Make a redirect a call of its own, so that the rules for its URL also see the page."""
        self.redirects += 1
        if self.redirects > _MAX_REDIRECTS:
            raise Failure("too_many_redirects", f"Gave up after {_MAX_REDIRECTS} redirects.")
        is_same_host = urlsplit(source).hostname == urlsplit(target).hostname
        first, args = self.invocation.call, {"url": target}
        call = attrs.evolve(
            first,
            args=args,
            id=first.id and f"{first.id}-redirect-{self.redirects}",
            context={
                **first.context,
                "title": self.invocation.tool.title_for(args),
                "redirect": "same-host" if is_same_host else "new-host",
            },
        )
        hop = self.redirects
        result = await self.invocation.guard.arun(call, self.get)
        is_last = self.redirects == hop
        if is_last and result.error and result.data is None:
            message = f"The page redirects to {target}. {result.error.message}"
            return attrs.evolve(result, error=attrs.evolve(result.error, message=message))
        return result


def _result_of(response: Download, invocation: Invocation) -> Result:
    text, truncated = _text_of(response, invocation)
    error = None
    if response.status >= 300:
        error = ToolError(
            "http_error",
            f"The server answered with status {response.status}.",
            retryable=response.status in (408, 429) or response.status >= 500,
            details={"status": response.status},
        )
    return Result(text, error, {"status": response.status, "truncated": truncated})


def page_text(body: bytes, media_type: str, charset: str | None = None) -> str | None:
    """A page as `webfetch` shows it, with HTML as Markdown. None if it is not text."""
    from toolveto_tools.builtin.web._page import readable

    return readable(body, media_type, charset)


def _text_of(response: Download, invocation: Invocation) -> tuple[str, bool]:
    from toolveto_tools.builtin.web._page import readable

    media_type = response.media_type
    is_binary = media_type.startswith(_BINARY_TYPES) and not media_type.endswith("+xml")
    text = None if is_binary else readable(response.body, media_type, response.charset)
    if text is None:
        raise Failure("not_text", f"The response is not text, but {media_type or 'binary'}.")
    if len(response.body) <= _MAX_BYTES:
        return text, False
    # What was read past the limit only shows where a cut would split a secret.
    within = readable(response.body[:_MAX_BYTES], media_type, response.charset) or ""
    end = len(os.path.commonprefix([within, text]))  # noqa: RUF071  # These are not paths.
    mask = mask_of(invocation)
    kept = start_of(text, end, mask)
    if masks_fields(invocation) and (whole := as_whole_json(kept)) is not None:
        kept = mask(whole)
    return f"{kept}\n[truncated: only the first {_MAX_BYTES // 1024} KiB were read]", True


@attrs.frozen
class SearchHit:
    """One page that a search found."""

    url: str
    title: str = ""
    snippet: str = ""
    published: str | None = None


class SearchProvider(Protocol):
    """A service that searches the web."""

    async def search(self, query: str, limit: int) -> Sequence[SearchHit]:
        """The best hits first. Raises `Failure` if the search cannot be made."""


def websearch_tool(provider: SearchProvider) -> Tool:
    """A tool that searches the web through `provider`."""

    @tool(access="read", title="Search the web for {query}", timeout=30)
    async def websearch(
        query: Annotated[str, msgspec.Meta(min_length=1)],
        limit: Annotated[int, msgspec.Meta(ge=1, le=25)] = 8,
    ) -> dict[str, list[dict[str, str | None]]]:
        """Search the web, and return each page's URL, title and a snippet.

        Args:
            query: What to look for.
            limit: The most results to return.
        """
        hits = await provider.search(query, limit)
        return {"results": [attrs.asdict(hit) for hit in hits[:limit]]}

    return websearch


class _Hit(msgspec.Struct, rename="camel"):
    url: str
    title: str | None = None
    published_date: str | None = None
    highlights: list[str] | None = None


class _Answer(msgspec.Struct):
    results: list[_Hit]


@attrs.frozen
class Exa:
    """A search provider. The key goes only to `url`, since redirects are not followed."""

    api_key: str = attrs.field(repr=False)
    url: str = "https://api.exa.ai/search"

    def __attrs_post_init__(self) -> None:
        # httpx2 would quote a bad key in its error, for the model to read.
        if not (self.api_key and self.api_key.isascii() and self.api_key.isprintable()):
            raise ValueError("The Exa key (EXA_API_KEY) must be one line of ASCII. Copy it again.")

    async def search(self, query: str, limit: int) -> list[SearchHit]:
        contents = {"highlights": {"maxCharacters": _SNIPPET_CHARACTERS}}
        body = await self._post({"query": query, "numResults": limit, "contents": contents})
        try:
            answer = msgspec.json.decode(body, type=_Answer)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise Failure("bad_response", f"Exa's answer could not be read: {error}") from None
        return [
            SearchHit(hit.url, hit.title or "", "\n".join(hit.highlights or ()), hit.published_date)
            for hit in answer.results
        ]

    async def _post(self, request: dict[str, object]) -> bytes:
        import httpx2

        from toolveto_tools.builtin.web._download import ACCEPT_ENCODING, read_body, tls_context

        headers = {"x-api-key": self.api_key, "Accept-Encoding": ACCEPT_ENCODING}
        tls = await asyncio.to_thread(tls_context)
        try:
            async with (
                httpx2.AsyncClient(verify=tls, timeout=30) as client,
                client.stream("POST", self.url, json=request, headers=headers) as response,
            ):
                if (status := response.status_code) == 200:
                    return await read_body(response, _MAX_EXA_BYTES)
        except httpx2.TransportError as error:
            message = f"Exa could not be reached: {str(error) or type(error).__name__}"
            raise Failure("connection_failed", message, retryable=True) from None
        raise Failure(
            "http_error",
            f"Exa answered with status {status}.",
            _EXA_SUGGESTIONS.get(status),
            retryable=status == 429 or status >= 500,
            details={"status": status},
        )


def search_provider_from_env() -> SearchProvider | None:
    """Exa, if EXA_API_KEY is set."""
    key = os.environ.get("EXA_API_KEY", "").strip()
    return Exa(key) if key else None
