"""What a person should know about a trace that was read all the same."""

from __future__ import annotations

from collections import Counter

from toolveto_cli import output

__all__ = ["Notes"]

_MOST_KINDS = 20


class Notes:
    """Each remark once, with its first place and a count, however long the trace is."""

    def __init__(self) -> None:
        self._places: dict[str, str] = {}
        self._counts: Counter[str] = Counter()

    def add(self, place: str, remark: str) -> None:
        if remark not in self._places and len(self._places) >= _MOST_KINDS:
            remark = "has more that could not be read."
        self._places.setdefault(remark, place)
        self._counts[remark] += 1

    def say(self) -> None:
        for remark, place in self._places.items():
            more = self._counts[remark] - 1
            output.say(f"{place}{f' (and {more:,} more)' if more else ''}: {remark}")
