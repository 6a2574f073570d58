"""Finding hits in UTF-8 text, in linear time."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import re2

from toolveto_dlp._detectors import Detector

# A cap on the automaton's cache, not a cost.
_MAX_MEMORY = 64 * 1024 * 1024
# RE2 reports running out of memory as "no match". A pattern that always matches tells them apart.
_SENTINEL = "$"
# An escape for a character that a hit could contain, which would hide it from the hints.
_SPELLING_ESCAPE = r"\\(?:/|u(?:0[0-2]|1[eE]))"


class Hit(NamedTuple):
    start: int
    end: int
    detector: str


class Scanner:
    """One pass over a text picks the detectors that are worth running on it."""

    def __init__(self, detectors: tuple[Detector, ...]) -> None:
        self._detectors = detectors
        self._hints = re2.Set.SearchSet(_options())
        for hint in (*(detector.hint for detector in detectors), _SPELLING_ESCAPE, _SENTINEL):
            self._hints.Add(hint)
        self._hints.Compile()

    def is_clean(self, text: bytes) -> bool:
        """True if the text surely has no hit, however its escapes are read."""
        matched = self._hints.Match(text)
        return matched is not None and len(matched) == 1

    def scan(self, text: bytes) -> Iterator[Hit]:
        """Every hit in the text as it is written, by detector. Hits may overlap."""
        count = len(self._detectors)
        for index in sorted(self._hints.Match(text) or range(count)):
            if index < count:
                yield from _run(self._detectors[index], text)


scanner_for = functools.lru_cache(maxsize=64)(Scanner)


def _run(detector: Detector, text: bytes) -> Iterator[Hit]:
    regex = _compile(detector.pattern)
    group = min(regex.groups, 1)
    for match in regex.finditer(text):
        span = match.span(group)
        for start, end in detector.check(text, *span) if detector.check else [span]:
            yield Hit(start, end, detector.name)


@functools.cache
def _compile(pattern: str) -> Any:
    return re2.compile(pattern.encode(), _options())


def _options() -> Any:
    options = re2.Options()
    options.log_errors = False
    options.max_mem = _MAX_MEMORY
    return options
