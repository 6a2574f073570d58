"""What a person should know about a trace that was read all the same."""

from collections import Counter
from typing import NamedTuple

from toolveto_common import output

_MOST_KINDS = 20
_MOST_DAMAGE_NAMED = 20
_OTHERS = "has more that could not be read."


class Unread(NamedTuple):
    """Skipped input that may hold calls."""

    #: The first of its places.
    place: str
    why: str
    places: int


class Notes:
    """Each remark once, with its first place and a count, however long the trace is."""

    def __init__(self) -> None:
        self._places: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._unread: dict[str, Unread] = {}
        self._damage: list[str] = []

    def add(self, place: str, remark: str) -> None:
        if remark not in self._places and len(self._places) >= _MOST_KINDS:
            remark = _OTHERS
        self._places.setdefault(remark, place)
        self._counts[remark] += 1

    def add_unread(self, place: str, remark: str) -> None:
        """A remark about something that was skipped, and may be a call."""
        self.add(place, remark)
        self._count_unread(place, remark if remark in self._places else _OTHERS)

    def add_damage(self, place: str, remark: str, *, is_loss: bool) -> None:
        """A remark about a damaged part of a transcript. The first few are all named."""
        if len(self._damage) < _MOST_DAMAGE_NAMED:
            self._damage.append(f"{place}: {remark}")
            if is_loss:
                self._count_unread(place, remark)
        else:
            (self.add_unread if is_loss else self.add)(place, remark)

    def unread(self) -> list[Unread]:
        return list(self._unread.values())

    def say(self) -> None:
        for line in self._damage:
            output.say(line)
        for remark, place in self._places.items():
            more = self._counts[remark] - 1
            output.say(f"{place}{f' (and {more:,} more)' if more else ''}: {remark}")

    def _count_unread(self, place: str, remark: str) -> None:
        first = self._unread.get(remark, Unread(place, remark, 0))
        self._unread[remark] = first._replace(places=first.places + 1)
