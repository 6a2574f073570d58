"""The `audit` rule kind, and the means to read and verify what it writes."""

from toolveto_audit._chain import Head
from toolveto_audit._diagnosis import Break
from toolveto_audit._query import Query, summarise
from toolveto_audit._reading import Log
from toolveto_audit._sources import KeyNeeded, UnreadableLog
from toolveto_audit._verification import Verification

__all__ = [
    "Break",
    "Head",
    "KeyNeeded",
    "Log",
    "Query",
    "UnreadableLog",
    "Verification",
    "summarise",
]
