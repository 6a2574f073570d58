"""The `webfetch` and `websearch` tools."""

from toolveto_tools.builtin.web._fetch import webfetch_tool
from toolveto_tools.builtin.web._search import (
    Exa,
    SearchHit,
    SearchProvider,
    search_provider_from_env,
    websearch_tool,
)

__all__ = [
    "Exa",
    "SearchHit",
    "SearchProvider",
    "search_provider_from_env",
    "webfetch_tool",
    "websearch_tool",
]
