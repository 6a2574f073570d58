"""Finding the few rules that might apply, at a cost that does not grow with the policy."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from toolveto._kernel.calls import Call
from toolveto._matching.alternatives import choices_of
from toolveto._matching.groups import Test
from toolveto._matching.ops import Shortlist, has_method, takes_call
from toolveto._matching.paths import ABSENT, Opaque
from toolveto._matching.selector import Selector
from toolveto._matching.subject import Reading, Subject, name_fits

T = TypeVar("T")

# Tool names come from a model, so the cache of them is bounded.
_MAX_CACHED_TOOLS = 65_536
_MAX_CACHED_NAME = 256


class _Bucket:
    """The rules that share one scope pattern, each filed under its most telling test."""

    __slots__ = ("always", "lookups", "members")

    def __init__(self, selectors: dict[int, Selector]) -> None:
        always = []
        families: dict[tuple[Hashable, type], list[tuple[int, Test]]] = {}
        uses = _count_uses(selectors.values()) if len(selectors) > 1 else {}
        for position, selector in selectors.items():
            tests = _telling_tests(selector.matcher, uses)
            if not tests:
                always.append(position)
            for test in tests:
                families.setdefault((test.reading.key, type(test.op)), []).append((position, test))
        self.members = tuple(selectors)
        self.always = tuple(always)
        self.lookups = tuple(map(_lookup, families.values()))


def _count_uses(selectors: Iterable[Selector]) -> dict[str, int]:
    uses: dict[str, int] = {}
    for selector in selectors:
        for test in selector.matcher:
            for leaf in test.leaves:
                uses[leaf.text] = uses.get(leaf.text, 0) + 1
    return uses


def _telling_tests(tests: Sequence[Test], uses: Mapping[str, int]) -> Sequence[Test]:
    """Tests that an op can look up, of which one must hold for all of `tests` to. The rarest.

    That is one test, or one from each branch of an `any`. It is none if there are no such tests.
    """
    options: list[Sequence[Test]] = []
    for test in tests:
        if has_method(test.op, "shortlist"):
            if not test.reading.is_prompt:
                options.append((test,))
        elif branches := [_telling_tests(branch, uses) for branch in choices_of(test)]:
            options += [[each for branch in branches for each in branch]] if all(branches) else []
    if len(options) == 1:
        return options[0]
    return min(options, key=lambda option: max(uses.get(t.text, 0) for t in option), default=())


def _lookup(family: list[tuple[int, Test]]) -> tuple[Reading, Shortlist, bool, tuple[int, ...]]:
    """One search for tests that share an op and a reading, and the position of each test's rule."""
    ops: list[Any] = [test.op for _, test in family]
    shortlist = type(ops[0]).shortlist(ops)
    positions = tuple([position for position, _ in family])
    return family[0][1].reading, shortlist, takes_call(shortlist), positions


class Index(Generic[T]):
    """Items by selector. `candidates` may give too many, never too few, and keeps their order."""

    def __init__(self, entries: Iterable[tuple[Selector, T]]) -> None:
        self._items: list[T] = []
        by_pattern: dict[str, dict[int, Selector]] = {}
        for position, (selector, item) in enumerate(entries):
            self._items.append(item)
            for pattern in selector.scope.patterns:
                by_pattern.setdefault(pattern, {})[position] = selector
        self._buckets = {pattern: _Bucket(each) for pattern, each in by_pattern.items()}
        self._wildcards = [pattern for pattern in by_pattern if "*" in pattern]
        self._by_tool: dict[str, tuple[_Bucket, ...]] = {}

    def in_scope(self, call: Call) -> list[T]:
        """The items whose scope includes the call, whatever their matchers."""
        buckets = [each for name in (call.tool, *call.aliases) for each in self._buckets_for(name)]
        return [self._items[at] for at in sorted({at for each in buckets for at in each.members})]

    def first_in_scope(self, call: Call) -> T | None:
        """The first item of `in_scope`, without the cost of listing the others."""
        buckets = [each for name in (call.tool, *call.aliases) for each in self._buckets_for(name)]
        return self._items[min(each.members[0] for each in buckets)] if buckets else None

    def candidates(self, subject: Subject) -> tuple[T, ...]:
        """The items in scope whose matchers might hold."""
        call = subject.call
        buckets = self._by_tool.get(call.tool)
        if buckets is None:
            buckets = self._buckets_for(call.tool)
        for alias in call.aliases:
            buckets += self._buckets_for(alias)
        found: list[int] = []
        for bucket in buckets:
            if bucket.always:
                found += bucket.always
            for reading, shortlist, with_call, positions in bucket.lookups:
                try:
                    for piece in subject.pieces(reading):
                        if type(piece) is not Opaque:
                            hits = shortlist(piece, call) if with_call else shortlist(piece)
                        else:
                            hits = () if piece is ABSENT else None
                        if hits is None:
                            found += positions
                            break
                        for hit in hits:
                            found.append(positions[hit])
                except Exception:
                    # The rule that meets the same fault will be denied by name.
                    found += positions
        if len(found) < 2:
            return (self._items[found[0]],) if found else ()
        return tuple([self._items[position] for position in sorted(set(found))])

    def _buckets_for(self, tool: str) -> tuple[_Bucket, ...]:
        buckets = self._by_tool.get(tool)
        if buckets is None:
            patterns = {tool, *(each for each in self._wildcards if name_fits(tool, each))}
            buckets = tuple(self._buckets[each] for each in patterns if each in self._buckets)
            if len(self._by_tool) >= _MAX_CACHED_TOOLS:
                self._by_tool.clear()
            if len(tool) <= _MAX_CACHED_NAME:
                self._by_tool[tool] = buckets
        return buckets
