"""Finding the few rules that might apply, at a cost that does not grow with the policy."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from toolveto._kernel.calls import Call
from toolveto._matching.groups import Test
from toolveto._matching.ops import Shortlist, has_method
from toolveto._matching.paths import Opaque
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
        families: dict[tuple[Hashable, type], dict[int, Test]] = {}
        for position, test in _telling_tests(selectors):
            if test is None:
                always.append(position)
            else:
                families.setdefault((test.reading.key, type(test.op)), {})[position] = test
        self.members = tuple(selectors)
        self.always = tuple(always)
        self.lookups = tuple(map(_lookup, families.values()))


def _telling_tests(selectors: dict[int, Selector]) -> Iterator[tuple[int, Test | None]]:
    """For each selector, the rarest of its tests that an op can look up."""
    uses = Counter(test.text for each in selectors.values() for test in each.matcher)
    for position, selector in selectors.items():
        tests = (test for test in selector.matcher if not test.reading.is_prompt)
        usable = [test for test in tests if has_method(test.op, "shortlist")]
        yield position, min(usable, key=lambda test: uses[test.text], default=None)


def _lookup(family: dict[int, Test]) -> tuple[Reading, Shortlist, tuple[int, ...]]:
    """One search for tests that share an op and a reading, and the position of each test's rule."""
    ops: list[Any] = [test.op for test in family.values()]
    return next(iter(family.values())).reading, type(ops[0]).shortlist(ops), tuple(family)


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
            for reading, shortlist, positions in bucket.lookups:
                try:
                    for piece in subject.pieces(reading):
                        hits = None if type(piece) is Opaque else shortlist(piece)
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
