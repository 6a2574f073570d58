"""Tests, and putting those that read the same thing to each of its pieces."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import attrs

from toolveto._kernel.calls import Call
from toolveto._matching.ops import Comparison, Op, has_method
from toolveto._matching.paths import ABSENT, Opaque
from toolveto._matching.subject import Abridged, Reading, Subject

_MOST_LATER_VALUES = 1000
_DROPPED = Opaque("the session's oldest messages are no longer kept", fix="Start a new session.")


class Unbound:
    """An op that can judge a piece only once it has seen the whole subject."""

    __slots__ = ()

    def bind(self, subject: Subject) -> Op | Opaque:
        raise NotImplementedError


@attrs.frozen(eq=False)
class ValueFrom(Unbound):
    """An op whose value comes from the call, and so is built anew for each."""

    reading: Reading
    make_op: Callable[[list[Any]], Op]

    def bind(self, subject: Subject) -> Op | Opaque:
        if self not in subject.cache:
            values = [
                value for value in subject.pieces(self.reading) if value not in (None, "", ABSENT)
            ]
            try:
                bound = self._build(values) if values else None
            except Exception:
                bound = None
            subject.cache[self] = bound or Opaque(f"the call has no usable {self.reading.path}")
        op: Op | Opaque = subject.cache[self]
        return op

    def _build(self, values: list[Any]) -> Op | None:
        if self.reading.origin != "this_call":
            return self.make_op(values)
        # The model picks these values, so a small amount in a list must not vouch for a large one.
        # Nor may several amounts each stay under a bound that their sum passes.
        most = 1 if isinstance(self.make_op([]), Comparison) else _MOST_LATER_VALUES
        return _Every([self.make_op([value]) for value in values]) if len(values) <= most else None


class _Every(NamedTuple):
    ops: list[Op]

    def matches(self, piece: Any, call: Call, permitting: bool) -> bool | Opaque:
        answers = [op.matches(piece, call, permitting) for op in self.ops]
        if not permitting:
            return True in answers or next(filter(None, answers), False)
        return False not in answers and next((a for a in answers if a is not True), True)


@attrs.frozen(eq=False)
class Test:
    """One op on one path, or an `any` of other tests."""

    reading: Reading
    op: Op | Unbound
    #: The test in the matcher's own terms, for someone who debugs the policy.
    text: str
    op_name: str
    #: The test as a sentence would give it, if a kind may quote its selector in a reason.
    wording: str = ""
    #: For an `any`: the plain tests in it.
    _leaves: tuple[Test, ...] = ()
    #: For an `any` across paths: its choices. It then has no op, and its reading is a leaf's.
    branches: tuple[tuple[Test, ...], ...] = ()
    is_unbound: bool = attrs.field(init=False, repr=False)

    @is_unbound.default
    def _find_if_unbound(self) -> bool:
        return isinstance(self.op, Unbound)

    @property
    def leaves(self) -> tuple[Test, ...]:
        """The plain tests that it is made of."""
        return self._leaves or (self,)

    @property
    def value_from(self) -> Reading | None:
        """Where a plain test finds its value, if that comes from a call."""
        return self.op.reading if isinstance(self.op, ValueFrom) else None

    @property
    def looks_ahead(self) -> bool:
        """Whether it takes a value from `this_call`."""
        ops = (leaf.op for leaf in self.leaves)
        return any(isinstance(op, ValueFrom) and op.reading.origin == "this_call" for op in ops)

    def answers(self, subject: Subject, permitting: bool) -> Iterator[tuple[str, bool | Opaque]]:
        """Each piece in words, and what this test alone says of it."""
        alone = Group(self.reading, (self,), self.text)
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


@attrs.frozen(eq=False)
class Group:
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
            op: Any = test.op
            if test.is_unbound:
                op = op.bind(subject)
            answer = op if type(op) is Opaque else op.matches(piece, subject.call, permitting)
            if answer is False:
                return False
            if answer is not True:
                if not isinstance(answer, Opaque):
                    raise TypeError(f"the op in `{test.text}` returned a {type(answer).__name__}")
                verdict = verdict if _limit(verdict) else answer
        return verdict

    def find(self, subject: Subject, excuse: Group | OneOf | None = None) -> Match | None:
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
        if doubt is None and self.reading.is_prompt and isinstance(subject.prompt(), Abridged):
            return self._match("", _DROPPED, opaque=True)
        return doubt

    def unproved(self, subject: Subject, excuse: Group | None) -> str | None:
        """Why the call's success would prove that of no piece that matches; None if it would."""
        why = None
        for piece in subject.pieces(self.reading):
            is_excused = excuse is not None and excuse.judge(piece, subject, True) is True
            if not is_excused and self.judge(piece, subject, False) is True:
                why = self.doubt_about(piece, subject)
                if why is None:
                    break
        return why

    def doubt_about(self, piece: Any, subject: Subject) -> str | None:
        """Why a call could succeed though this piece, which matches, did not."""
        ops: list[Any] = [test.op for test in self.tests]
        ops = [op.bind(subject) if isinstance(op, Unbound) else op for op in ops]
        doubts = (op.unproved(piece, subject.call) for op in ops if reads_status(op))
        return next(filter(None, doubts), None)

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
        pieces, limit = ((self.reading.path.text, text_of(self.reading, piece)),), _limit(answer)
        is_private = self.reading.is_prompt
        is_unreadable = bool(limit) or (opaque and doubt is piece)
        ops: list[Any] = [] if opaque or is_private else [test.op for test in self.tests]
        if prefix:
            ops = [op for op in ops if not doubt and getattr(op, "explains_misses", False)]
        culprits = tuple([(op.culprit, piece) for op in ops if has_method(op, "culprit")])
        return Match(text, pieces, opaque, limit, doubt, is_unreadable, culprits)


class OneOf(NamedTuple):
    """Groups on one reading, of which any may excuse a piece."""

    groups: list[Group]

    def judge(self, piece: Any, subject: Subject, permitting: bool) -> bool:
        return any(group.judge(piece, subject, permitting) is True for group in self.groups)


def _limit(answer: bool | Opaque) -> str:
    return answer.why if isinstance(answer, Opaque) and answer.past_limit else ""


def reads_status(op: object) -> bool:
    return has_method(op.make_op([]) if isinstance(op, ValueFrom) else op, "unproved")


def _spell(reading: Reading, piece: Any) -> str:
    return f"{reading.path.text} = {text_of(reading, piece)}"


def text_of(reading: Reading, piece: Any) -> str:
    """A piece as a message or a log may quote it."""
    if reading.is_prompt:
        return "(the user's words)"
    if isinstance(piece, (dict, list)):
        # Its repr would escape the text inside, in ways that could defeat a mask.
        return "a table" if isinstance(piece, dict) else "a list"
    return f"{piece}"


def in_words(tests: Iterable[Test]) -> str:
    return " and ".join([test.wording or test.text for test in tests])


def by_reading(tests: Iterable[Test]) -> dict[Hashable, Group]:
    groups: dict[Hashable, Group] = {}
    for test in tests:
        key, words = test.reading.key, test.wording or test.text
        if same := groups.get(key):
            groups[key] = Group(same.reading, (*same.tests, test), f"{same.text} and {words}")
        else:
            groups[key] = Group(test.reading, (test,), words)
    return groups
