"""Which of a log's records may go, and the checkpoint in its chain that says so.

The checkpoint comes first, so a kill at any point leaves a log that verifies. Only a record whose
seal is intact, and which the next kept record follows, can end a cut. Otherwise a forger could
have the key's holder sign one.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import attrs

from toolveto_audit._chain import Checkpoint, Head, Limit, Sealer, read_link
from toolveto_audit._record import opening, timestamp
from toolveto_audit._sources import trim

#: A log is pruned by this share of `keep_bytes` at a time.
STEPS = 8

HOUR = 3600
DAY = 24 * HOUR
_TIME = re.compile(rb'"time":"([^"]+)"')


class Dated(NamedTuple):
    """A record whose seal is intact. Times are in one form, so they compare as text."""

    before: Head
    head: Head
    time: str


@attrs.frozen
class Retention:
    """How much of a log to keep, and what is needed to judge its records."""

    days: int | None
    size: int | None
    sealer: Sealer
    clock: Callable[[], float]

    def expiry(self, slack: float = 0) -> str:
        """The time before which records are too old, or some seconds before that."""
        return timestamp(max(0, self.clock() - self.days * DAY - slack)) if self.days else ""

    def date(self, line: bytes) -> Dated | None:
        link, found = read_link(line := trim(line)), _TIME.search(line)
        if not (link and found and self.sealer.is_intact(line)):
            return None
        return Dated(link.before, link.head, found[1].decode())

    def date_first(self, lines: Iterable[bytes]) -> Dated | None:
        return self.date(first_record(lines))

    def any_is_fresh(self, lines: Iterable[bytes]) -> bool:
        expiry = self.expiry().encode()
        return any(
            (found := _TIME.search(line)) and found[1] >= expiry and self.date(line)
            for line in lines
        )

    def require_sequel(self, last: Dated, line: bytes) -> None:
        """Raise unless the first line to be kept follows the last record to go."""
        kept = self.date(line)
        if not (kept and kept.before == last.head):
            raise ValueError(
                f"record {last.head.seq} is due to go, but the next one does not follow it. "
                "Run `toolveto audit verify` to find the damage."
            )

    def checkpoint(self, last: Dated) -> bytes:
        why: Limit = "keep_days" if last.time < self.expiry() else "keep_bytes"
        return f"{opening(self.clock())},{Checkpoint(last.head, last.time, why).fields()}".encode()


def first_record(lines: Iterable[bytes]) -> bytes:
    return next(filter(read_link, map(trim, lines)), b"")


def open_private(path: str, flags: int) -> int:
    """An opener for `open` that makes a file its owner's alone."""
    return os.open(path, flags, 0o600)
