"""The time that a guard sees during a replay: the recording's."""

from __future__ import annotations

import contextlib
import time
from datetime import UTC, datetime
from typing import Any

from toolveto_common import json_text
from toolveto_common.errors import InputError
from toolveto_common.replaying.notes import Notes
from toolveto_common.text import clip

__all__ = ["JITTER_SECONDS", "TIME_KEYS", "RecordedClock", "time_in"]

#: Where a record may give its time. The first that it has counts.
TIME_KEYS = ("time", "timestamp", "created_at", "created", "create_time")
#: Calls that overlap are recorded a little out of order.
JITTER_SECONDS = 1.0

# As seconds this is the year 5138, and as milliseconds 1973, so the two cannot be confused.
_FIRST_IN_MILLISECONDS = 1e11
_END_OF_9999 = 253_402_300_800
_LONGEST_SHOWN = 40


def time_in(record: dict[str, Any]) -> object:
    """A record's time as it is written, or None."""
    for key in TIME_KEYS:
        if (written := record.get(key)) not in (None, ""):
            return written
    return None


class RecordedClock:
    """A guard's clock that shows the time of the call being replayed.

    It starts at the present, and stands still for a call that has no time.
    """

    def __init__(self, notes: Notes) -> None:
        #: Whether any call so far had a time.
        self.is_set = False
        self._now = time.time()
        self._notes = notes

    def __call__(self) -> float:
        return self._now

    def move_to(self, written: object, file: str, line: int) -> None:
        """Show a record's time, even an earlier one. Raises InputError if it is not a time."""
        if written is None:
            if self.is_set:
                self._notes.add(f"{file}:{line}", "has no time, so it gets the last call's.")
            return
        seconds = _seconds(written)
        if seconds is None:
            raise InputError(
                f"{file}:{line}: has the time {clip(json_text.dump(written), _LONGEST_SHOWN)}, "
                "which is not a date. Write 2026-01-31T09:30:00Z, or seconds since 1970."
            )
        if self.is_set and seconds < self._now - JITTER_SECONDS:
            self._notes.add(
                f"{file}:{line}",
                "is earlier than the call before it. A limit that both count towards may decide "
                "otherwise here. Put the calls in order of time.",
            )
        self._now, self.is_set = seconds, True


def _seconds(written: object) -> float | None:
    if isinstance(written, bool) or not isinstance(written, str | int | float):
        return None
    if isinstance(written, str):
        with contextlib.suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(written.strip().upper())
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    try:
        number = float(written)
    except (ValueError, OverflowError):
        return None
    seconds = number / 1000 if number >= _FIRST_IN_MILLISECONDS else number
    return seconds if 0 <= seconds < _END_OF_9999 else None
