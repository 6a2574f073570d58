"""What one owner has used of a quota, as it is kept in the store.

Rules of several policies may share an id, and so this entry. Each writes under its own scope, and
counts only the scopes that overlap with it. So an edit keeps a count, and another rule has its own.
"""

import functools
import json
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from toolveto import Call, Context, Scope, State

_VERSION = 2
# A window keeps each call's time. Past this many, times are rounded up and merged.
_MOST_USES = 512
_ROUNDING_SECONDS = 0.001
# Clocks that are kept in step differ by less than this.
_SKEW_SECONDS = 60.0
_EVERY_TOOL = json.dumps(["*"])

#: When it was spent, how much, and under how long a window, if any. Without one, it is a total.
Use = tuple[float, int, float | None]
#: The uses that were spent under each scope.
Uses = Mapping[str, Sequence[Use]]


class Account:
    """One owner's uses, as one rule sees them during one call."""

    def __init__(
        self,
        state: State,
        key: str,
        window: float | None,
        period: Callable[[float], tuple[float, float]] | None,
        call: Call,
        ctx: Context,
    ) -> None:
        self._state = state
        self._key = key
        self._now = now = ctx.clock()
        #: When the calendar period ends, if there is one.
        self.ends = math.inf
        if period:
            start, self.ends = period(now)
            self._span = math.nextafter(start, -math.inf), math.nextafter(self.ends, -math.inf)
            # A worker whose clock is behind still needs this period's uses.
            window = self.ends + _SKEW_SECONDS - now
        else:
            self._span = _span(now, window)
        self._window = window
        self._scope = _spell(ctx.scope.patterns)
        self._uses = self._load()
        self._counted = [
            scope
            for scope in self._uses
            if scope == self._scope or _overlap(Scope(json.loads(scope)), ctx.scope, call)
        ]

    def used(self) -> int:
        start, end = self._span
        counted = (self._uses[scope] for scope in self._counted)
        return sum([amount for uses in counted for time, amount, _ in uses if start < time <= end])

    def spend(self, cost: int) -> None:
        now, window, scope, ends = self._now, self._window, self._scope, self.ends
        uses = {each: kept for each in self._uses if (kept := self._worth_keeping(each))}
        own = uses.get(scope, [])
        if window is None:
            total = sum([amount for _, amount, length in own if length is None]) + cost
            uses[scope] = [*(use for use in own if use[2] is not None), (now, total, None)]
        elif self.ends < math.inf:
            # One entry holds a period's total. Its uses are those that expire with this one.
            same = [use for use in own if use[2] and abs(use[0] + use[2] - now - window) < 1]
            total = sum([amount for _, amount, _ in same]) + cost
            uses[scope] = [*(use for use in own if use not in same), (now, total, window)]
        else:
            uses[scope] = [*_merged(own, window), (now, cost, window)]
        self._state.set(self._key, {"version": _VERSION, "uses": uses}, self._lifetime(uses))
        self._state.on_undo(self._key, lambda stored: _refunded(stored, scope, now, cost, ends))

    def _worth_keeping(self, scope: str) -> list[Use]:
        """The uses that this rule counts, and those that the rule which spent them still would."""
        now, uses = self._now, self._uses[scope]
        start, end = self._span if scope in self._counted else (0, 0)
        return [use for use in uses if start < use[0] <= end or _is_in_its_window(use, now)]

    def _lifetime(self, uses: Uses) -> float | None:
        """How long until no use is in any window. None if one has no window."""
        windows = {self._window, *[window for each in uses.values() for _, _, window in each]}
        longest = max(math.inf if window is None else window for window in windows)
        return None if longest == math.inf else longest + _SKEW_SECONDS

    def _load(self) -> Uses:
        stored = self._state.get(self._key)
        if isinstance(stored, dict):
            if stored["version"] != _VERSION:
                raise ValueError("its count was stored by a newer toolveto. Upgrade this one")
            uses: Uses = stored["uses"]
            return uses
        # Version 1 was a bare total or, under another key, a window's times and amounts.
        if self._window is None:
            return {_EVERY_TOOL: [(self._now, stored, None)]} if stored else {}
        pairs = self._state.get(f"{self._key}/window", ())
        return {_EVERY_TOOL: [(time, amount, self._window) for time, amount in pairs]}


@functools.lru_cache(maxsize=1024)
def _spell(patterns: tuple[str, ...]) -> str:
    return json.dumps(sorted(patterns))


def _span(now: float, window: float | None) -> tuple[float, float]:
    """The times that count. A use from further ahead was read off a clock that was wrong."""
    if window is None:
        return -math.inf, math.inf
    return now - window, now + max(window, _SKEW_SECONDS)


def _is_in_its_window(use: Use, now: float) -> bool:
    start, end = _span(now, use[2])
    return start < use[0] <= end


def _overlap(one: Scope, other: Scope, call: Call) -> bool:
    """Whether two scopes have a tool in common, as far as their patterns and this call show."""
    return (
        one.includes(call)
        or any(one.includes(Call(pattern)) for pattern in other.patterns)
        or any(other.includes(Call(pattern)) for pattern in one.patterns)
    )


def _merged(uses: list[Use], window: float) -> list[Use]:
    if len(uses) < _MOST_USES:
        return uses
    slot = window / (_MOST_USES // 2)
    amounts: Counter[tuple[int, float | None]] = Counter()
    for time, amount, length in uses:
        amounts[math.ceil(time / slot - 1e-6), length] += amount
    return [(number * slot, amount, length) for (number, length), amount in amounts.items()]


def _refunded(
    stored: Mapping[str, Any], scope: str, spent: float, cost: int, ends: float
) -> dict[str, Any]:
    """The entry without one use, which may since have been merged into a later one or a total."""
    own = list(stored["uses"].get(scope, ()))
    holders = [
        (window is None, time, position)
        for position, (time, amount, window) in enumerate(own)
        if amount >= cost and (window is None or spent - _ROUNDING_SECONDS < time < ends)
    ]
    if holders:
        time, amount, window = own[position := min(holders)[2]]
        own[position] = (time, amount - cost, window)
    return {**stored, "uses": {**stored["uses"], scope: own}}
