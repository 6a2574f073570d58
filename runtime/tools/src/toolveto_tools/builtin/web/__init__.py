"""The `webfetch` and `websearch` tools."""

from toolveto_tools.builtin.web.exa import Exa, search_provider_from_env
from toolveto_tools.builtin.web.fetch import webfetch_tool
from toolveto_tools.builtin.web.search import SearchHit, SearchProvider, websearch_tool

__all__ = [
    "Exa",
    "SearchHit",
    "SearchProvider",
    "search_provider_from_env",
    "webfetch_tool",
    "websearch_tool",
]
