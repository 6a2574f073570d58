"""The `websearch` tool, and its provider for Exa's API."""

import asyncio
import os
from collections.abc import Sequence
from typing import Annotated, Protocol

import attrs
import msgspec

from toolveto_tools import Failure, Tool, tool

_MAX_BYTES = 4 * 1024 * 1024
_SNIPPET_CHARACTERS = 1000
_SUGGESTIONS = {
    401: "Ask the user to check EXA_API_KEY.",
    402: "Ask the user to check the Exa account's credit.",
    429: "Wait, then search again.",
}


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
                    return await read_body(response, _MAX_BYTES)
        except httpx2.TransportError as error:
            message = f"Exa could not be reached: {str(error) or type(error).__name__}"
            raise Failure("connection_failed", message, retryable=True) from None
        raise Failure(
            "http_error",
            f"Exa answered with status {status}.",
            _SUGGESTIONS.get(status),
            retryable=status == 429 or status >= 500,
            details={"status": status},
        )


def search_provider_from_env() -> SearchProvider | None:
    """Exa, if EXA_API_KEY is set."""
    key = os.environ.get("EXA_API_KEY", "").strip()
    return Exa(key) if key else None
