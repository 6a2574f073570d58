"""Scope, matcher and unless together: the two ways of asking whether a rule applies."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from toolveto._kernel.calls import Call, Result
from toolveto._matching.ops import Op, has_method
from toolveto._matching.paths import ABSENT, Opaque
from toolveto._matching.subject import EVERY_TOOL, Reading, Scope, Subject


@attrs.frozen(eq=False)
class ValueFrom:
    """An op whose value comes from the call, and so is built anew for each."""

    reading: Reading
    make_op: Callable[[list[Any]], Op]

    def bind(self, subject: Subject) -> Op | Opaque:
        if self not in subject.cache:
            values = [
                value for value in subject.pieces(self.reading) if value not in (None, "", ABSENT)
            ]
            try:
                bound = self.make_op(values) if values else None
            except Exception:
                bound = None
            subject.cache[self] = bound or Opaque(f"the call has no usable {self.reading.path}")
        op: Op | Opaque = subject.cache[self]
        return op


@attrs.frozen(eq=False)
class Test:
    """One op on one path."""

    reading: Reading
    op: Op | ValueFrom
    #: The test in the matcher's own terms, for someone who debugs the policy.
    text: str
    op_name: str
    #: The test as a sentence would give it, if a kind may quote its selector in a reason.
    wording: str = ""

    def answers(self, subject: Subject, permitting: bool) -> Iterator[tuple[str, bool | Opaque]]:
        """Each piece in words, and what this test alone says of it."""
        alone = _Group(self.reading, (self,), self.text)
        failed = Opaque("the op failed")  # The verdict reports the failure.
        try:
            pieces = subject.pieces(self.reading)
        except Exception:
            pieces = [failed]
        for piece in pieces:
            try:
                answer = alone.judge(piece, subject, permitting)
            except Exception:
                answer = failed
            yield _spell(self.reading, piece), answer


@attrs.define
class Match:
    """What a restricting selector found in a call. If it is opaque, the selector might apply."""

    text: str = ""
    #: The path and the text of each piece at fault, unmasked.
    pieces: tuple[tuple[str, str], ...] = ()
    opaque: bool = False
    #: The limit that kept an op from telling, if one did.
    limit: str = ""
    #: Why the first of the pieces could not be judged, if it could not.
    doubt: Opaque | None = None
    #: The doubt is the piece's own, and so the same for any rule that reads it.
    is_unreadable: bool = False
    #: The `culprit` methods of the ops that matched, each with its piece.
    culprits: tuple[tuple[Callable[[Any, Call], tuple[str, str] | None], Any], ...] = ()

    def blamed(self, call: Call) -> list[tuple[str, str]]:
        """Its pieces, and what its ops blame beside them."""
        named = [*self.pieces]
        with contextlib.suppress(Exception):  # A fault in wording a verdict must not change it.
            named += filter(None, (culprit(piece, call) for culprit, piece in self.culprits))
        return named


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
        return Match("", ((reading.path.text, _text_of(piece)),), doubt=doubt)


@attrs.frozen(eq=False)
class _Group:
    """Tests that must all hold on the same piece."""

    reading: Reading
    tests: tuple[Test, ...]
    text: str

    def judge(self, piece: Any, subject: Subject, permitting: bool) -> bool | Opaque:
        """What the tests together say of a piece: False beats opaque, which beats True."""
        if type(piece) is Opaque:
            return piece is not ABSENT and piece
        verdict: bool | Opaque = True
        for test in self.tests:
            op: Any = test.op if type(test.op) is not ValueFrom else test.op.bind(subject)
            answer = op if type(op) is Opaque else op.matches(piece, subject.call, permitting)
            if answer is False:
                return False
            if answer is not True:
                if not isinstance(answer, Opaque):
                    raise TypeError(f"the op in `{test.text}` returned a {type(answer).__name__}")
                verdict = verdict if _limit(verdict) else answer
        return verdict

    def find(self, subject: Subject, excuse: _Group | _Either | None = None) -> Match | None:
        """The first piece that matches and is not excused, or else one that is opaque."""
        doubt = None
        for piece in subject.pieces(self.reading):
            answer = self.judge(piece, subject, False)
            if answer is True:
                excused = excuse is not None and excuse.judge(piece, subject, True)
                if excused is not True:
                    return self._match(piece, excused)
            elif answer is not False and (doubt is None or (_limit(answer) and not doubt.limit)):
                doubt = self._match(piece, answer, opaque=True)
        return doubt

    def unproved(self, subject: Subject, excuse: _Group | None) -> str | None:
        """Why the call's success would prove that of no piece that matches; None if it would."""
        why = None
        for piece in subject.pieces(self.reading):
            is_excused = excuse is not None and excuse.judge(piece, subject, True) is True
            if not is_excused and self.judge(piece, subject, False) is True:
                ops: list[Any] = [test.op for test in self.tests]
                ops = [op.bind(subject) if isinstance(op, ValueFrom) else op for op in ops]
                doubts = (op.unproved(piece, subject.call) for op in ops if _reads_status(op))
                why = next(filter(None, doubts), None)
                if why is None:
                    break
        return why

    def objection(self, subject: Subject) -> Match | None:
        """Why the tests do not hold on every piece; None if they do."""
        pieces = subject.pieces(self.reading)
        for piece in pieces:
            answer = self.judge(piece, subject, True)
            if answer is not True:
                return self._match(piece, answer, prefix="not ")
        return None if pieces else Match(f"no {self.reading.path} is given")

    def _match(
        self, piece: Any, answer: bool | Opaque, *, opaque: bool = False, prefix: str = ""
    ) -> Match:
        doubt = answer if isinstance(answer, Opaque) else None
        # No test has had a say in a piece that is itself opaque.
        tests = "" if opaque and doubt is piece else f"{prefix}{self.text}; "
        why = f"opaque, because {doubt.why}; " if doubt else ""
        text = tests + why + _spell(self.reading, piece)
        pieces, limit = ((self.reading.path.text, _text_of(piece)),), _limit(answer)
        is_unreadable = bool(limit) or (opaque and doubt is piece)
        ops: list[Any] = [] if opaque or prefix else [test.op for test in self.tests]
        culprits = tuple([(op.culprit, piece) for op in ops if has_method(op, "culprit")])
        return Match(text, pieces, opaque, limit, doubt, is_unreadable, culprits)


class _Either(NamedTuple):
    """Groups on one reading, of which any may excuse a piece."""

    groups: list[_Group]

    def judge(self, piece: Any, subject: Subject, permitting: bool) -> bool:
        return any(group.judge(piece, subject, permitting) is True for group in self.groups)


def _limit(answer: bool | Opaque) -> str:
    return answer.why if isinstance(answer, Opaque) and answer.past_limit else ""


def _reads_status(op: object) -> bool:
    return has_method(op.make_op([]) if isinstance(op, ValueFrom) else op, "unproved")


def _spell(reading: Reading, piece: Any) -> str:
    return f"{reading.path.text} = {_text_of(piece)}"


def _text_of(piece: Any) -> str:
    if isinstance(piece, (dict, list)):
        # Its repr would escape the text inside, in ways that could defeat a mask.
        return "a table" if isinstance(piece, dict) else "a list"
    return f"{piece}"


def _in_words(tests: Iterable[Test]) -> str:
    return " and ".join([test.wording or test.text for test in tests])


def _group(tests: Iterable[Test]) -> dict[Hashable, _Group]:
    by_key: dict[Hashable, list[Test]] = {}
    for test in tests:
        by_key.setdefault(test.reading.key, []).append(test)
    return {
        key: _Group(each[0].reading, tuple(each), _in_words(each)) for key, each in by_key.items()
    }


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
    _wanted: dict[Hashable, _Group] = attrs.field(init=False, repr=False)
    _excuses: dict[Hashable, _Group] = attrs.field(init=False, repr=False)
    #: The usual selector has no `unless`, and one test of a top-level argument as it is.
    _only: Any = attrs.field(init=False, repr=False)

    @_wanted.default
    def _group_matcher(self) -> dict[Hashable, _Group]:
        return _group(self.matcher)

    @_excuses.default
    def _group_unless(self) -> dict[Hashable, _Group]:
        return _group(self.unless)

    @_only.default
    def _find_only_test(self) -> Test | None:
        is_alone = len(self.matcher) == 1 and not (self.unless or self.exceptions)
        test = self.matcher[0] if is_alone else None
        is_plain = test and test.reading.plain_name and not test.reading.splitter
        return test if test and is_plain and not isinstance(test.op, ValueFrom) else None

    def __str__(self) -> str:
        """The selector in words, as a reason shows it."""
        where = f" where {_in_words(self.matcher)}" if self.matcher else ""
        unless = f" unless {_in_words(self.unless)}" if self.unless else ""
        return f"{self.scope}{where}{unless}"

    @property
    def is_conditional(self) -> bool:
        """Whether it may leave out a call that is in its scope."""
        return bool(self.matcher or self.unless or self.exceptions)

    def split(self) -> tuple[Selector, Selector]:
        """The part that reads only the call, and the part that needs its result."""
        early = [test for test in self.matcher if test.reading.origin != "result"]
        late = [test for test in self.matcher if test.reading.origin == "result"]
        if any(test.reading.origin == "result" for test in self.unless):
            return Selector(self.scope, early), Selector(self.scope, late, self.unless)
        return Selector(self.scope, early, self.unless), Selector(self.scope, late)

    def selects(self, call: Call, result: Result | None = None, *, surely: bool = False) -> bool:
        """For restricting: whether any piece matches or, unless `surely`, is opaque."""
        match = self.match(Subject(call, result)) if self.scope.includes(call) else None
        return match is not None and not (surely and match.opaque)

    def covers(self, call: Call, result: Result | None = None) -> bool:
        """For permitting: whether every piece surely matches."""
        return self.scope.includes(call) and self.cover(Subject(call, result)) is WHOLE_CALL

    @property
    def reads_status(self) -> bool:
        """Whether it selects commands, so that a call's error is a command's own verdict."""
        return any(_reads_status(test.op) for test in self.matcher)

    def unproved(self, call: Call) -> str | None:
        """For a call that it selects: why that could succeed though the selected piece did not."""
        subject = Subject(call)
        doubts = (
            group.unproved(subject, self._excuses.get(key))
            for key, group in self._wanted.items()
            if any(_reads_status(test.op) for test in group.tests)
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
        if self.exceptions and self._is_excepted(subject, found):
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
        self, subject: Subject, excuses: Mapping[Hashable, _Group]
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

    def _is_excepted(self, subject: Subject, found: dict[Hashable, Match]) -> bool:
        """Whether the exceptions excuse the call. If not, `found` gets the pieces that are left.

        Each exception acts as another `unless`. Several may each excuse some of a path's pieces.
        """
        now, call = subject.clock(), subject.call
        live = (each.selector for each in self.exceptions if now < each.expires)
        alternatives = [each._wanted for each in live if each.scope.includes(call)]
        if any(self._unexcused(subject, each) is None for each in alternatives):
            return True
        pooled: dict[Hashable, list[_Group]] = {}
        for groups in (*alternatives, self._excuses):
            shared = [key for key in groups if key in self._wanted]
            others = (group for key, group in groups.items() if key not in self._wanted)
            if len(shared) == 1 and not any(group.objection(subject) for group in others):
                pooled.setdefault(shared[0], []).append(groups[shared[0]])
        for key, excuses in pooled.items():
            if (left := self._wanted[key].find(subject, _Either(excuses))) is None:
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
