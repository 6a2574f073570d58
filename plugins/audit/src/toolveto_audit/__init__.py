"""The `audit` rule kind, and the means to read and verify what it writes."""

from toolveto_audit._chain import Checkpoint, Head
from toolveto_audit._kind import destinations
from toolveto_audit._reading import Log, Query, blocked, summarise
from toolveto_audit._recent import RecentLog
from toolveto_audit._sources import KeyNeeded, UnreadableLog
from toolveto_audit._verification import Break, Verification

__all__ = [
    "Break",
    "Checkpoint",
    "Head",
    "KeyNeeded",
    "Log",
    "Query",
    "RecentLog",
    "UnreadableLog",
    "Verification",
    "blocked",
    "destinations",
    "summarise",
]
