"""Scope, matcher and unless together: the two ways of asking whether a rule applies."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from toolveto._kernel.calls import Call, Result
from toolveto._matching.groups import (
    Group,
    Match,
    OneOf,
    Test,
    by_reading,
    in_words,
    reads_status,
    text_of,
)
from toolveto._matching.paths import Opaque
from toolveto._matching.subject import EVERY_TOOL, Reading, Scope, Subject


class Cover(NamedTuple):
    """What a permitting selector covers: the whole call, or some of one reading's pieces."""

    key: Hashable = None
    covered: frozenset[int] = frozenset()
    total: int = 0
    reading: Reading | None = None


EVERY_CALL = Match()
WHOLE_CALL = Cover()


class Pool:
    """The sum of what several permitting selectors cover."""

    def __init__(self) -> None:
        self._covered: dict[Hashable, set[int]] = {}
        self._latest = WHOLE_CALL

    def completes(self, cover: Cover) -> bool:
        """Add a cover, and say whether the call is now covered in full."""
        covered = self._covered.setdefault(cover.key, set())
        covered |= cover.covered
        self._latest = cover
        return len(covered) == cover.total

    def gap(self, subject: Subject, example: Selector | None) -> Match | None:
        """A piece that is not covered. If none is, one that `example` does not permit."""
        key, _, total, reading = self._latest
        if reading is None:
            return example.objection(subject) if example else None
        piece = subject.pieces(reading)[min({*range(total)} - self._covered[key])]
        doubt = piece if type(piece) is Opaque else None
        return Match("", ((reading.path.text, text_of(reading, piece)),), doubt=doubt)


@attrs.frozen(eq=False)
class Excuse:
    """One of a policy's `[[exceptions]]`: calls to which a rule does not apply, for a time."""

    selector: Selector
    #: Seconds since the epoch, or infinity.
    expires: float
    #: The file that holds it.
    source: str
    #: Its `rule`, `reason` and other keys.
    table: Mapping[str, Any]


@attrs.frozen(eq=False)
class Selector:
    """The calls that a scope, a matcher and an `unless` pick out.

    As the type of a kind's field, it is loaded from `{ scope, matcher, unless }`.
    """

    scope: Scope = EVERY_TOOL
    matcher: Sequence[Test] = attrs.field(default=(), repr=False)
    unless: Sequence[Test] = attrs.field(default=(), repr=False)
    #: Further calls that a restricting rule does not select.
    exceptions: Sequence[Excuse] = attrs.field(default=(), repr=False)
    #: The table that it was loaded from, if that alone says what it selects.
    table: Mapping[str, Any] | None = attrs.field(default=None, kw_only=True, repr=False)
    _wanted: dict[Hashable, Group] = attrs.field(init=False, repr=False)
    _excuses: dict[Hashable, Group] = attrs.field(init=False, repr=False)
    #: The usual selector has no `unless`, and one test of a top-level argument as it is.
    _only: Any = attrs.field(init=False, repr=False)

    @_wanted.default
    def _group_matcher(self) -> dict[Hashable, Group]:
        return by_reading(self.matcher)

    @_excuses.default
    def _group_unless(self) -> dict[Hashable, Group]:
        return by_reading(self.unless)

    @_only.default
    def _find_only_test(self) -> Test | None:
        is_alone = len(self.matcher) == 1 and not (self.unless or self.exceptions)
        test = self.matcher[0] if is_alone else None
        is_plain = test and test.op and test.reading.plain_name and not test.reading.splitter
        return test if test and is_plain and not test.is_unbound else None

    def __str__(self) -> str:
        """The selector in words, as a reason shows it."""
        where = f" where {in_words(self.matcher)}" if self.matcher else ""
        unless = f" unless {in_words(self.unless)}" if self.unless else ""
        return f"{self.scope}{where}{unless}"

    @property
    def is_conditional(self) -> bool:
        """Whether it may leave out a call that is in its scope."""
        return bool(self.matcher or self.unless or self.exceptions)

    @property
    def leaves(self) -> list[Test]:
        """Its plain tests, those inside an `any` too."""
        return [leaf for test in (*self.matcher, *self.unless) for leaf in test.leaves]

    @property
    def ways(self) -> Sequence[Selector]:
        """A selector for each way in which its matcher can hold."""
        return (self,)

    def split(self) -> tuple[Selector, Selector]:
        """The part that reads only the call, and the part that needs its result or a later call."""
        return self.split_at(lambda test: test.reading.origin == "result" or test.looks_ahead)

    def split_at(self, is_late: Callable[[Test], bool]) -> tuple[Selector, Selector]:
        """The part without some tests, and the part with them. An `unless` stays together."""
        early = [test for test in self.matcher if not is_late(test)]
        late = [test for test in self.matcher if is_late(test)]
        if any(map(is_late, self.unless)):
            return type(self)(self.scope, early), type(self)(self.scope, late, self.unless)
        return type(self)(self.scope, early, self.unless), type(self)(self.scope, late)

    def selects(self, call: Call, result: Result | None = None, *, surely: bool = False) -> bool:
        """For restricting: whether any piece matches or, unless `surely`, is opaque."""
        match = self.match(Subject(call, result)) if self.scope.includes(call) else None
        return match is not None and not (surely and match.opaque)

    def stood_for(self, result: Result) -> str | None:
        """A tool in its scope that a result stands for, unless that call was found unlike it."""
        own = self.fingerprint if result.stands_for else None
        for source in result.stands_for:
            tool, _, unlike = source.partition(" unlike ")
            if tool == "*" or (self.scope.includes(Call(tool)) and own not in unlike.split()):
                return tool
        return None

    @property
    def fingerprint(self) -> str | None:
        """A name that changes with its tests. None unless they read only arguments and results."""
        is_plain = (
            t.reading.origin in ("args", "result") and not t.is_unbound for t in self.leaves
        )
        if self.table is None or not (self.is_conditional and all(is_plain)):
            return None
        import hashlib

        spelling = json.dumps(self.table, sort_keys=True, default=str)
        return hashlib.sha256(spelling.encode()).hexdigest()[:12]

    def covers(self, call: Call, result: Result | None = None) -> bool:
        """For permitting: whether every piece surely matches."""
        return self.scope.includes(call) and self.cover(Subject(call, result)) is WHOLE_CALL

    @property
    def reads_status(self) -> bool:
        """Whether it selects commands, so that a call's error is a command's own verdict."""
        return any(reads_status(leaf.op) for test in self.matcher for leaf in test.leaves)

    def unproved(self, call: Call) -> str | None:
        """For a call that it selects: why that could succeed though the selected piece did not."""
        subject = Subject(call)
        doubts = (
            group.unproved(subject, self._excuses.get(key))
            for key, group in self._wanted.items()
            if any(reads_status(test.op) for test in group.tests)
        )
        return next(filter(None, doubts), None)

    def match(self, subject: Subject) -> Match | None:
        """What a restricting rule finds in a call that is in its scope."""
        test, call = self._only, subject.call
        if test and type(text := call.args.get(test.reading.plain_name)) is str:
            answer = test.op.matches(text, call, False)
            if type(answer) is bool:
                if not answer:
                    return None
                path = test.reading.path.text
                return Match(f"{test.text}; {path} = {text}", ((path, text),))
        return self.match_unless(subject, self.live_exceptions(subject) if self.exceptions else ())

    def live_exceptions(self, subject: Subject) -> list[Selector]:
        """The ways in which its exceptions might excuse a call, at this time."""
        live = (each.selector for each in self.exceptions if subject.now() < each.expires)
        return [way for each in live if each.scope.includes(subject.call) for way in each.ways]

    def match_unless(self, subject: Subject, excuses: Sequence[Selector]) -> Match | None:
        """As `match`, with the matcher of each of `excuses` as another `unless`."""
        found: dict[Hashable, Match] = {}
        for key, group in self._wanted.items():
            match = group.find(subject)
            if match is None:
                return None
            found[key] = match
        if self._excuses:
            unexcused = self._unexcused(subject, self._excuses)
            if unexcused is None:
                return None
            found[unexcused[0]] = unexcused[1]
        if excuses and self._is_excused(subject, excuses, found):
            return None
        if len(found) < 2:
            return found.popitem()[1] if found else EVERY_CALL
        matches = sorted(found.values(), key=lambda m: (not m.limit, not m.opaque))
        return attrs.evolve(
            matches[0],
            text="; ".join(m.text for m in found.values()),
            pieces=tuple(piece for m in matches for piece in m.pieces),
            opaque=any(m.opaque for m in matches),
            culprits=tuple(culprit for m in matches for culprit in m.culprits),
        )

    def _unexcused(
        self, subject: Subject, excuses: Mapping[Hashable, Group]
    ) -> tuple[Hashable, Match] | None:
        """What some tests fail to excuse, preferring a sure match to an opaque one."""
        for key, excuse in excuses.items():
            if key not in self._wanted and (objection := excuse.objection(subject)):
                return key, objection
        left = [
            (key, match)
            for key, excuse in excuses.items()
            if key in self._wanted and (match := self._wanted[key].find(subject, excuse))
        ]
        return min(left, key=lambda pair: (pair[1].opaque, not pair[1].limit), default=None)

    def _is_excused(
        self, subject: Subject, excuses: Sequence[Selector], found: dict[Hashable, Match]
    ) -> bool:
        """Whether one excuses the call, or several its pieces. `found` gets the pieces left."""
        alternatives = [each._wanted for each in excuses]
        if any(self._unexcused(subject, each) is None for each in alternatives):
            return True
        pooled: dict[Hashable, list[Group]] = {}
        for groups in (*alternatives, self._excuses):
            shared = [key for key in groups if key in self._wanted]
            others = (group for key, group in groups.items() if key not in self._wanted)
            if len(shared) == 1 and not any(group.objection(subject) for group in others):
                pooled.setdefault(shared[0], []).append(groups[shared[0]])
        for key, choices in pooled.items():
            if (left := self._wanted[key].find(subject, OneOf(choices))) is None:
                return True
            if left.opaque or not found[key].opaque:
                found[key] = left
        return False

    def objection(self, subject: Subject) -> Match | None:
        """For a call that it does not cover: a piece that fails a test, or that `unless` takes."""
        failing = (group.objection(subject) for group in self._wanted.values())
        taken = (group.find(subject) for group in self._excuses.values())
        return next(filter(None, itertools.chain(failing, taken)), None)

    def cover(self, subject: Subject) -> Cover | None:
        """What a permitting rule covers of a call that is in its scope.

        Here `unless` takes permission away, so it is asked the restricting way.
        """
        excuses = self._excuses
        if excuses and not all(group.find(subject) for group in excuses.values()):
            excuses = {}
        if excuses and excuses.keys().isdisjoint(self._wanted):
            return None
        cover = WHOLE_CALL
        for key, group in self._wanted.items():
            pieces = subject.pieces(group.reading)
            excuse = excuses.get(key)
            covered = frozenset(
                position
                for position, piece in enumerate(pieces)
                if group.judge(piece, subject, True) is True
                and (excuse is None or excuse.judge(piece, subject, False) is False)
            )
            if not covered:
                return None
            if len(covered) < len(pieces):
                # Pieces are pooled only if the rule's other tests hold in full.
                if cover is not WHOLE_CALL:
                    return None
                cover = Cover(key, covered, len(pieces), group.reading)
        return cover
