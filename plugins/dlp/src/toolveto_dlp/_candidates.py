"""The first pass of a scan, which says which patterns may match in which blocks of a text."""

import functools
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import re2

from toolveto_dlp._findings import Span

# The most memory that RE2's automaton may cache. It takes only what it needs.
_MAX_MEMORY = 64 * 1024 * 1024
# RE2 reports running out of memory as "no match". A pattern that always matches tells them apart.
_SENTINEL = "$"
# The mark that detectors.toml writes as <clue>. It matches the empty text.
_CLUE = "(?:)"
_BLOCK = 12288
# Blocks share their ends, since a word that gives a value away may stand before it.
_OVERLAP = 100
# The most quotes that a pattern has before its last, as in `"name": "password"`.
_QUOTES_IN_A_MATCH = 3
_NOT_SPACE = re.compile(r"\S")


class Candidates:
    """A set of patterns that are matched together, in linear time."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._set = re2.Set.SearchSet(_options())
        for pattern in (*patterns, _SENTINEL):
            self._set.Add(pattern.rpartition(_CLUE)[2].encode())
        self._set.Compile()

    def rules_out(self, text: str) -> bool:
        return not self._matching(_as_bytes(text))

    def matches(self, text: str, count: int) -> Iterator[tuple[int, list[Span]]]:
        """Each of the first `count` patterns that may match, and where it, or its group, does."""
        regions: dict[int, list[Span]] = {}
        for start, end, numbers in self._blocks(text):
            for number in numbers:
                if number < count:
                    extend(regions.setdefault(number, []), start, end)
        for number, places in regions.items():
            regex, group = _compile(self._patterns[number])
            spans: list[Span] = []
            for start, end in places:
                # The character before a region says whether it starts a word.
                base = max(0, start - 1)
                for match in regex.finditer(_as_bytes(text[base:end]), start - base):
                    first, last = match.span(group)
                    spans.append((base + first, base + last))
            yield number, spans

    def suspects(self, text: str) -> Iterator[Span]:
        """For each block with a match, a stretch that holds them all. These may overlap."""
        for start, end, numbers in self._blocks(text):
            data, first, last = _as_bytes(text[start:end]), end, start
            for number in numbers:
                # After a second match, taking the rest of the block is cheaper than finding more.
                found = list(islice(_compile(self._patterns[number])[0].finditer(data), 2))
                if found:
                    first = min(first, start + found[0].start())
                    last = max(last, end if found[1:] else start + found[0].end())
            if first < last:
                yield first, last

    def _blocks(self, text: str) -> Iterator[tuple[int, int, list[int]]]:
        """Each block with a match, as its start, its end and the numbers of the patterns."""
        start = end = 0
        while end < len(text):
            end = _block_end(text, end + _BLOCK)
            block = text[start:end]
            if numbers := self._matching(_as_bytes(block)):
                yield start, end, numbers
            if end < len(text):
                start += _overlap_start(block)

    def _matching(self, data: bytes) -> list[int]:
        count = len(self._patterns)
        numbers: list[int] = self._set.Match(data) or list(range(count + 1))
        numbers.remove(count)
        return numbers


def extend(spans: list[Span], start: int, end: int) -> None:
    """Add a span to ordered ones, joining it to the last if they touch."""
    if spans and start <= spans[-1][1]:
        spans[-1] = min(spans[-1][0], start), max(spans[-1][1], end)
    else:
        spans.append((start, end))


candidates_for = functools.lru_cache(maxsize=64)(Candidates)


def _as_bytes(text: str) -> bytes:
    """A text with one byte for each character, so that offsets need no conversion."""
    return text.encode("latin-1", "replace")


def _block_end(text: str, at: int) -> int:
    """Where a block ends: after a line break or, in a very long line, a quote.

    No value has either within it. White space that follows stays in the block.
    """
    while at < len(text):
        if end := text.find("\n", at, at + _BLOCK) + 1 or text.find('"', at, at + _BLOCK) + 1:
            following = _NOT_SPACE.search(text, end)
            return following.start() if following else len(text)
        at += _BLOCK
    return len(text)


def _overlap_start(block: str) -> int:
    """Where the next block starts, so that it has the whole of any match that runs into it."""
    quote = end = len(block.rstrip())
    near = max(0, end - _OVERLAP)
    line = max(0, block.rfind("\n", 0, near))
    if block.find("\n", end) < 0:  # A name may stand on the line above its quoted value.
        line = max(0, block.rfind("\n", 0, line))
    if near - line < 2 * _OVERLAP:
        return line
    for _ in range(_QUOTES_IN_A_MATCH + 1):
        quote = max(0, block.rfind('"', 0, quote))
    return max(line, min(quote, near))


@functools.cache
def _compile(pattern: str) -> tuple[Any, int]:
    """The regex, and the number of the group that is the hit."""
    regex = re2.compile(pattern.encode(), _options())
    return regex, min(regex.groups, 1)


def _options() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.log_errors = False
    options.max_mem = _MAX_MEMORY
    return options
