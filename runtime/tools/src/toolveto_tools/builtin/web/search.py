"""The `websearch` tool, over any provider."""

from collections.abc import Sequence
from typing import Annotated, Protocol

import attrs
import msgspec

from toolveto_tools import Tool, tool


@attrs.frozen
class SearchHit:
    url: str
    title: str = ""
    snippet: str = ""
    published: str | None = None


class SearchProvider(Protocol):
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
