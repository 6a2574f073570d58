"""Tests of an earlier call and its result against a later call, which they read as `this_call`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from toolveto._kernel.calls import Call, Result
from toolveto._matching.groups import ValueFrom
from toolveto._matching.paths import Opaque, as_text, items
from toolveto._matching.selector import WHOLE_CALL, Selector
from toolveto._matching.subject import Reading, Subject

_MOST_KEPT = 1000
_NOT_KEPT = Opaque("it is not text or a number, or there are too many of them")


@attrs.frozen
class Lookahead:
    """A selector in two parts, for a kind that judges a call by one that came before it.

    Judge the earlier call with `now`, and store what `note` gives. Ask `holds` about a later one.
    """

    now: Selector
    #: The tests that read `this_call`, or None if there are none.
    later: Selector | None

    @staticmethod
    def of(selector: Selector) -> Lookahead:
        now, later = selector.split_at(lambda test: test.looks_ahead)
        return Lookahead(now, later if later.is_conditional else None)

    def note(self, call: Call, result: Result) -> dict[str, list[Any]]:
        """All that `holds` needs of the earlier call and its result, as JSON."""
        subject = Subject(call, result)
        return {_name(each): _as_json(subject.find(each)) for each in self._readings()}

    def holds(self, noted: Mapping[str, Sequence[Any]], later: Call) -> bool:
        """Whether the tests surely hold, for every value that the later call gives."""
        return self.later is None or self.later.cover(_Noted(noted, later)) is WHOLE_CALL

    def _readings(self) -> Iterator[Reading]:
        for test in self.later.leaves if self.later else ():
            yield test.reading
            if isinstance(test.op, ValueFrom) and not test.looks_ahead:
                yield test.op.reading


class _Noted(Subject):
    """What was noted of an earlier call, beside the later one."""

    __slots__ = ("_noted",)

    def __init__(self, noted: Mapping[str, Sequence[Any]], later: Call) -> None:
        super().__init__(later)
        self._noted = noted

    def pieces(self, reading: Reading) -> Sequence[Any]:
        return self._split(reading)

    def find(self, reading: Reading) -> list[Any]:
        if reading.origin == "this_call":
            return super().find(reading)
        return [_NOT_KEPT if e is None else e for e in self._noted.get(_name(reading), [None])]


def _name(reading: Reading) -> str:
    return f"{reading.origin}:{reading.path}"


def _as_json(found: list[Any]) -> list[Any]:
    pieces = list(items(found))
    if len(pieces) > _MOST_KEPT:
        return [None]
    return [each if type(each) in (bool, int, float) else as_text(each) for each in pieces]
