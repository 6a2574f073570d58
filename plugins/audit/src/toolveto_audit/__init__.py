"""The `audit` rule kind, and the means to read, search and verify what it writes."""

import importlib
from typing import TYPE_CHECKING, Any

from toolveto_audit._chain import Checkpoint, Head
from toolveto_audit._diagnosis import Break
from toolveto_audit._kind import destinations
from toolveto_audit._reading import Log
from toolveto_audit._recent import RecentLog
from toolveto_audit._sources import KeyNeeded, UnreadableLog
from toolveto_audit._verification import Verification

if TYPE_CHECKING:
    from toolveto_audit._search.counting import Chart, Counts, RuleCounts, summarise
    from toolveto_audit._search.index import Index
    from toolveto_audit._search.listing import Entry, Page
    from toolveto_audit._search.query import BadQuery, Query, parse_time

__all__ = [
    "BadQuery",
    "Break",
    "Chart",
    "Checkpoint",
    "Counts",
    "Entry",
    "Head",
    "Index",
    "KeyNeeded",
    "Log",
    "Page",
    "Query",
    "RecentLog",
    "RuleCounts",
    "UnreadableLog",
    "Verification",
    "destinations",
    "parse_time",
    "summarise",
]

# A hook imports this package to write one record, so what only a search needs is imported late.
_SEARCH_MODULES = {
    **dict.fromkeys(("Chart", "Counts", "RuleCounts", "summarise"), "counting"),
    **dict.fromkeys(("Entry", "Page"), "listing"),
    **dict.fromkeys(("BadQuery", "Query", "parse_time"), "query"),
    "Index": "index",
}


def __getattr__(name: str) -> Any:
    if name not in _SEARCH_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}._search.{_SEARCH_MODULES[name]}"), name)
