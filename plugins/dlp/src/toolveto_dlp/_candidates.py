"""One pass over a text says which patterns match in which blocks. Only those are run again."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import re2

from toolveto_dlp._findings import Span

# A cap on the automaton's cache, not a cost.
_MAX_MEMORY = 64 * 1024 * 1024
# RE2 reports running out of memory as "no match". A pattern that always matches tells them apart.
_SENTINEL = "$"
_BLOCK = 6144
# Blocks share their last lines, since a word that gives a value away may stand above it.
_OVERLAP = 100


def as_bytes(text: str) -> bytes:
    """One byte for each character, so that offsets need no conversion."""
    return text.encode("latin-1", "replace")


class Candidates:
    """Matches many patterns in linear time."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._set = re2.Set.SearchSet(_options())
        for pattern in (*patterns, _SENTINEL):
            self._set.Add(pattern.encode())
        self._set.Compile()

    def blocks(self, data: bytes, size: int = _BLOCK) -> Iterator[tuple[int, int, list[int]]]:
        """The start and end of each run of whole lines with a match, and the patterns' numbers."""
        count, start, end = len(self._patterns), 0, 0
        view = memoryview(data)
        while end < len(data):
            if end:
                start = data.find(b"\n", end - _OVERLAP, end) + 1
            end = data.find(b"\n", end + size) + 1 or len(data)
            matched = self._set.Match(view[start:end]) or list(range(count + 1))
            if len(matched) > 1:
                matched.remove(count)
                yield start, end, matched

    def rules_out(self, text: str) -> bool:
        matched = self._set.Match(as_bytes(text))
        return matched is not None and len(matched) == 1

    def regions(self, data: bytes) -> dict[int, list[Span]]:
        """For each pattern that matches, the places to look. They do not overlap."""
        regions: dict[int, list[Span]] = {}
        for start, end, numbers in self.blocks(data):
            for number in numbers:
                extend(regions.setdefault(number, []), start, end)
        return regions

    def spans(self, number: int, data: bytes, regions: list[Span]) -> list[Span]:
        regex = _compile(self._patterns[number])
        group = min(regex.groups, 1)
        return [match.span(group) for region in regions for match in regex.finditer(data, *region)]


def extend(spans: list[Span], start: int, end: int) -> None:
    """Add a span to ordered ones, joining it to the last if they touch."""
    if spans and start <= spans[-1][1]:
        spans[-1] = min(spans[-1][0], start), max(spans[-1][1], end)
    else:
        spans.append((start, end))


candidates_for = functools.lru_cache(maxsize=64)(Candidates)


@functools.cache
def _compile(pattern: str) -> Any:
    return re2.compile(pattern.encode(), _options())


def _options() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.log_errors = False
    options.max_mem = _MAX_MEMORY
    return options
