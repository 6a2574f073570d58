"""`{ any = [...] }`: tests of which one must hold.

Choices that read the same pieces become one test, which is put to each piece. Any others mean what
the selector would if it were written out once for each.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import attrs

from toolveto._kernel.calls import Call
from toolveto._matching.groups import Group, Match, Test, Unbound, in_words, reads_status
from toolveto._matching.paths import Opaque
from toolveto._matching.selector import WHOLE_CALL, Cover, Pool, Selector
from toolveto._matching.subject import Subject

_MOST_WAYS = 1024
_ORIGINS_BY_LATENESS = ("call", "args", "result")

Branch = tuple[Test, ...]


def any_of(branches: Sequence[Branch]) -> Test:
    """The test that holds if all the tests of some branch do."""
    by_reading: dict[Hashable, list[Branch]] = {}
    others: list[Branch] = []
    for branch in (each for written in branches for each in _flattened(written)):
        if len({test.reading.key for test in branch}) > 1 or any(t.branches for t in branch):
            others.append(branch)
        else:
            by_reading.setdefault(branch[0].reading.key, []).append(branch)
    merged = [*((_of_pieces(same),) for same in by_reading.values()), *others]
    return merged[0][0] if len(merged) == 1 and not others else _joined(merged, None, (*merged,))


def _flattened(branch: Branch) -> Sequence[Branch]:
    return branch[0].branches if len(branch) == 1 and branch[0].branches else [branch]


def _of_pieces(branches: Sequence[Branch]) -> Test:
    groups = tuple(Group(branch[0].reading, branch, "") for branch in branches)
    has_status = any(reads_status(test.op) for branch in branches for test in branch)
    return _joined(branches, (_EitherCommand if has_status else _Either)(groups), ())


def _joined(branches: Sequence[Branch], op: Any, left_open: tuple[Branch, ...]) -> Test:
    leaves = tuple(leaf for branch in branches for test in branch for leaf in test.leaves)
    latest = max(leaves, key=lambda leaf: _ORIGINS_BY_LATENESS.index(leaf.reading.origin))
    text = " or ".join(" and ".join(test.text for test in branch) for branch in branches)
    wording = " or ".join(map(in_words, branches)) if latest.wording else ""
    return Test(
        latest.reading, op, f"({text})", "any", wording and f"({wording})", leaves, left_open
    )


@attrs.frozen(eq=False)
class _Either(Unbound):
    """An op that matches a piece if one of some groups does: true beats opaque beats false."""

    groups: tuple[Group, ...]
    subject: Subject | None = None

    def bind(self, subject: Subject) -> _Either:
        return type(self)(self.groups, subject)

    def matches(self, piece: Any, call: Call, permitting: bool) -> bool | Opaque:
        assert self.subject is not None
        verdict: bool | Opaque = False
        for group in self.groups:
            answer = group.judge(piece, self.subject, permitting)
            if answer is True:
                return True
            if isinstance(answer, Opaque) and (not verdict or answer.past_limit):
                verdict = answer
        return verdict


class _EitherCommand(_Either):
    __slots__ = ()

    def unproved(self, piece: Any, call: Call) -> str | None:
        assert self.subject is not None
        holding = [g for g in self.groups if g.judge(piece, self.subject, False) is True]
        doubts = [group.doubt_about(piece, self.subject) for group in holding]
        return doubts[0] if doubts and all(doubts) else None


def choices_of(test: Test) -> Sequence[Branch]:
    """The branches of an `any`. A plain test has none."""
    return (
        [each.tests for each in test.op.groups] if isinstance(test.op, _Either) else test.branches
    )


def _ways(tests: Sequence[Test]) -> list[Branch]:
    """Each way in which some tests can all hold, with no choice left open."""
    ways: list[Branch] = [()]
    for test in tests:
        choices = [way for branch in test.branches for way in _ways(branch)] or [(test,)]
        if len(ways) * len(choices) > _MOST_WAYS:
            raise ValueError(f"its `any` tests can hold in over {_MOST_WAYS:,} ways. Split it up.")
        ways = [way + choice for way in ways for choice in choices]
    return ways


@attrs.frozen(eq=False)
class Branching(Selector):
    """A selector with an `any` across paths. It asks one plain selector for each way."""

    _matchers: list[Selector] = attrs.field(init=False, repr=False)
    _unlesses: list[Selector] = attrs.field(init=False, repr=False)
    #: For each way of the matcher, the selector with each way of the `unless`.
    _pairs: list[list[Selector]] = attrs.field(init=False, repr=False)

    @_matchers.default
    def _list_matchers(self) -> list[Selector]:
        return [Selector(self.scope, way) for way in _ways(self.matcher)]

    @_unlesses.default
    def _list_unlesses(self) -> list[Selector]:
        return [Selector(self.scope, way) for way in _ways(self.unless) if way]

    @_pairs.default
    def _list_pairs(self) -> list[list[Selector]]:
        _ways([*self.matcher, *self.unless])  # It refuses too many.
        unlesses = [each.matcher for each in self._unlesses] or [()]
        return [[Selector(self.scope, m.matcher, u) for u in unlesses] for m in self._matchers]

    @property
    def ways(self) -> Sequence[Selector]:
        return self._matchers

    def match(self, subject: Subject) -> Match | None:
        excuses = [*self._unlesses, *self.live_exceptions(subject)]
        ways = (each for each in self._matchers if not self._is_exempt(each, subject))
        matches = filter(None, (each.match_unless(subject, excuses) for each in ways))
        return min(matches, key=lambda match: (match.opaque, not match.limit), default=None)

    def _is_exempt(self, way: Selector, subject: Subject) -> bool:
        """Whether the ways of the `unless` that share no path with this one cover the call."""
        apart = (each for each in self._unlesses if each._wanted.keys().isdisjoint(way._wanted))
        return _sum(each.cover(subject) for each in apart) is WHOLE_CALL

    def cover(self, subject: Subject) -> Cover | None:
        covers = (_common(each.cover(subject) for each in pairs) for pairs in self._pairs)
        return _sum(covers)

    def objection(self, subject: Subject) -> Match | None:
        selectors = itertools.chain.from_iterable(self._pairs)
        return next(filter(None, (each.objection(subject) for each in selectors)), None)

    def unproved(self, call: Call) -> str | None:
        subject = Subject(call)
        holding = (pairs for pairs in self._pairs if all(each.match(subject) for each in pairs))
        doubts = [next(filter(None, (e.unproved(call) for e in pairs)), None) for pairs in holding]
        return doubts[0] if doubts and all(doubts) else None


def _sum(covers: Iterator[Cover | None]) -> Cover | None:
    """What several covers come to together, as if each were an allowlist's."""
    pool, found = Pool(), list[Cover]()
    for cover in filter(None, covers):
        if pool.completes(cover):
            return WHOLE_CALL
        found.append(cover)
    if not found:
        return None
    same = (each.covered for each in found if each.key == found[0].key)
    return found[0]._replace(covered=frozenset().union(*same))


def _common(covers: Iterator[Cover | None]) -> Cover | None:
    """What is left of a cover when each way of an `unless` has taken its part."""
    common = WHOLE_CALL
    for cover in covers:
        if cover is None or (WHOLE_CALL not in (common, cover) and cover.key != common.key):
            return None
        if common is WHOLE_CALL:
            common = cover
        elif cover is not WHOLE_CALL:
            common = common._replace(covered=common.covered & cover.covered)
    return common if common is WHOLE_CALL or common.covered else None
