"""What a matcher op must do, and the kernel's own ops."""

import inspect
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, ClassVar, Protocol, Self

import attrs

from toolveto._kernel import catalog
from toolveto._kernel.calls import Call
from toolveto._matching.paths import Opaque, as_number, as_text
from toolveto._matching.regex import Regex, RegexSet, escape, glob_to_regex

op = catalog.ops.register

#: Cuts one item into pieces. It must be hashable: equal splitters share their pieces.
Splitter = Callable[[Any, Call], Iterable[Any]]
#: Given a piece, and the call if it has a parameter named `call`: the positions of the ops that
#: might not say False. None means all of them.
Shortlist = Callable[..., Iterable[int] | None]


class Op(Protocol):
    """An attrs class whose fields are a test's `value` and any further keys.

    It may have a `splitter`; without one, each item of a list is a piece. It may have a class
    method `shortlist(ops)` that returns a Shortlist, which lets the index skip its rules.

    An op whose pieces are commands may have a method `unproved(piece, call)`. For a piece that it
    matches, that says why the call could succeed though the piece did not, or returns None.

    A method `culprit(piece, call)` may give the name and text of what made a split piece match,
    for a message to quote beside the piece. With `explains_misses`, it is also asked about a piece
    that an `unless` did not excuse. `verb` stands for the op's name in a sentence.

    An op on paths may have a method `globs()`, which gives gitignore-style globs that cover every
    file that it can match. A sandbox finds the files to mask by them.
    """

    def matches(self, piece: Any, call: Call, permitting: bool) -> bool | Opaque:
        """Judge one piece. `permitting` is true when a match would let the call through."""


def has_method(op: object, name: str) -> bool:
    """Whether an op has one of the optional methods. A setting of that name is not one."""
    return callable(getattr(type(op), name, None))


def takes_call(shortlist: Shortlist) -> bool:
    """Whether a shortlist asks for the call. `inspect` is too slow to use on every function."""
    if (code := getattr(shortlist, "__code__", None)) is None:
        return "call" in list(inspect.signature(shortlist).parameters)[1:]
    return "call" in code.co_varnames[: code.co_argcount][1:]


class KeyIndex:
    """Ops' positions, each with keys that a piece must all have for the op to match.

    An op that can match in several ways is given once for each. Each way is filed under its rarest
    key, so a search does not slow down as ops that share their other keys are added.
    """

    def __init__(self, needs: Iterable[tuple[int, Iterable[Hashable]]]) -> None:
        distinct = dict.fromkeys((position, frozenset(keys)) for position, keys in needs)
        uses = Counter(itertools.chain.from_iterable(keys for _, keys in distinct))
        #: Every key that some op needs.
        self.keys = frozenset(uses)
        self._always = [position for position, keys in distinct if not keys]
        self._filed: dict[Hashable, list[tuple[int, frozenset[Hashable]]]] = {}
        for position, keys in distinct:
            if keys:
                self._filed.setdefault(min(keys, key=uses.__getitem__), []).append((position, keys))

    def find(self, keys: Iterable[Hashable]) -> list[int]:
        """The positions of the ops that need no other keys than these. One may come twice."""
        found, given = self._always.copy(), self.keys.intersection(keys)
        for key in given:
            for position, needed in self._filed.get(key, ()):
                if needed <= given:
                    found.append(position)
        return found


def _spellings(value: Any) -> tuple[Hashable, ...]:
    """The keys under which a wanted value is filed."""
    if isinstance(value, bool):
        return (("flag", as_text(value)),)
    if not isinstance(value, str):
        return (("number", as_number(value)),)
    # Text also equals the number or boolean that it spells, but "007" does not equal "7".
    number = as_number(value)
    return (value,) if number is None else (value, ("spelt", number))


def _lookups(piece: Any, *, text_only: bool) -> tuple[Hashable, ...]:
    """The keys under which a value equal to this piece would be filed."""
    if isinstance(piece, str):
        if text_only:
            return (piece,)
        return piece, ("number", as_number(piece)), ("flag", piece.lower())
    if isinstance(piece, bool):
        return as_text(piece), ("flag", as_text(piece))
    number = as_number(piece)
    return () if number is None else (("number", number), ("spelt", number))


@op("equals")
@attrs.frozen
class Equals:
    verb = "is"

    value: tuple[Any, ...]
    _keys: frozenset[Hashable] = attrs.field(init=False, repr=False)
    _text_only: bool = attrs.field(init=False, repr=False)

    @_keys.default
    def _file_values(self) -> frozenset[Hashable]:
        keys: list[Hashable] = []
        for value in self.value:
            if type(value) not in (str, bool) and as_number(value) is None:
                raise ValueError(
                    "equals compares text, numbers and booleans. Give it one of those."
                )
            keys += _spellings(value)
        return frozenset(keys)

    @_text_only.default
    def _has_only_text(self) -> bool:
        return all(map(isinstance, self.value, itertools.repeat(str)))

    def matches(self, piece: Any, call: Call, permitting: bool) -> bool | Opaque:
        if self._text_only and type(piece) is str:
            return piece in self._keys
        if _is_foreign(piece):
            return Opaque("it is not text, a number or a boolean")
        return not self._keys.isdisjoint(_lookups(piece, text_only=self._text_only))

    @classmethod
    def shortlist(cls, ops: Sequence[Self]) -> Shortlist:
        positions: dict[Hashable, list[int]] = {}
        text_only = True
        for position, each in enumerate(ops):
            text_only &= each._text_only
            for key in each._keys:
                positions.setdefault(key, []).append(position)

        def look_up(piece: Any) -> Iterable[int] | None:
            if text_only and type(piece) is str:
                return positions.get(piece, ())
            if _is_foreign(piece):
                return None
            keys = _lookups(piece, text_only=text_only)
            return [position for key in keys for position in positions.get(key, ())]

        return look_up


def _is_foreign(piece: Any) -> bool:
    """Whether a piece is an object, which a tool might turn into the value that a rule forbids."""
    return not (piece is None or isinstance(piece, (str, int, float, Decimal, Mapping)))


class _TextOp:
    """An op that finds patterns in a piece's text. The index searches for all rules' at once."""

    __slots__ = ()

    #: The op's RE2 patterns, and whether any of them is found in a text.
    patterns: ClassVar[Callable[[Any], Iterable[str]]]
    found_in: ClassVar[Callable[[Any, str], bool]]

    def matches(self, piece: Any, call: Call, permitting: bool) -> bool | Opaque:
        text = piece if type(piece) is str else as_text(piece)
        if text is None:
            return piece is not None and Opaque("it is not text")
        return self.found_in(text)

    @classmethod
    def shortlist(cls, ops: Sequence[Self]) -> Shortlist:
        if len(ops) == 1:
            found_in = ops[0].found_in
            return lambda piece: None if type(piece) is not str or found_in(piece) else ()
        labelled = [(pattern, at) for at, each in enumerate(ops) for pattern in each.patterns()]
        search = RegexSet(labelled).search

        def look_up(piece: Any) -> Iterable[int] | None:
            text = piece if type(piece) is str else as_text(piece)
            if text is None:
                return () if piece is None else None
            return search(text)

        return look_up


@op("contains")
@attrs.frozen
class Contains(_TextOp):
    value: tuple[str, ...]

    def patterns(self) -> Iterable[str]:
        return map(escape, self.value)

    def found_in(self, text: str) -> bool:
        for part in self.value:  # noqa: SIM110 (any() takes three times as long)
            if part in text:
                return True
        return False


@op("regex")
@attrs.frozen
class Search(_TextOp):
    verb = "matches"

    value: tuple[Regex, ...]

    def patterns(self) -> Iterable[str]:
        return (regex.pattern for regex in self.value)

    def found_in(self, text: str) -> bool:
        return any(regex.search(text) for regex in self.value)


@op("glob")
@attrs.frozen
class Glob(_TextOp):
    verb = "matches"

    value: tuple[str, ...]
    _search: Search = attrs.field(init=False, repr=False)

    @_search.default
    def _translate(self) -> Search:
        return Search(tuple(Regex(glob_to_regex(glob)) for glob in self.value))

    def patterns(self) -> Iterable[str]:
        return self._search.patterns()

    def found_in(self, text: str) -> bool:
        return self._search.found_in(text)


@attrs.frozen
class Comparison:
    value: tuple[Decimal, ...]
    compare: ClassVar[Callable[[Decimal, Decimal], bool]]

    def matches(self, piece: Any, call: Call, permitting: bool) -> bool | Opaque:
        number = as_number(piece)
        if number is None:
            return piece is not None and Opaque("it is not a number", fix="Send a number.")
        return any(type(self).compare(number, bound) for bound in self.value)


_COMPARISONS = {"gt": "is over", "ge": "is at least", "lt": "is under", "le": "is at most"}
for _name, _verb in _COMPARISONS.items():
    _body = {"compare": getattr(operator, _name), "verb": _verb}
    op(_name)(type(_name.title(), (Comparison,), _body))


@op("exists")
@attrs.frozen
class Exists:
    value: bool = True

    #: An empty list exists, though it has no items.
    takes_lists: ClassVar[bool] = True

    def __attrs_post_init__(self) -> None:
        if not self.value:
            raise ValueError("exists cannot be false. Put the test under `unless` instead.")

    def matches(self, piece: Any, call: Call, permitting: bool) -> bool:
        return piece is not None or not permitting


@op("only_keys")
@attrs.frozen
class OnlyKeys:
    """A table that has no keys but these."""

    verb = "has no keys but"

    value: frozenset[str]

    def matches(self, piece: Any, call: Call, permitting: bool) -> bool | Opaque:
        if isinstance(piece, Mapping):
            return self.value.issuperset(piece)
        return piece is not None and Opaque("it is not a table", fix="Send a table.")
