"""Detectors that a rule brings: its own patterns, variables, and those of other packages."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import re2

from toolveto import Regex
from toolveto.catalog import Catalog
from toolveto_dlp._escapes import spellings
from toolveto_dlp._findings import LABEL, Span

detectors = Catalog("toolveto.detectors", "detector")

_SURROGATE = re.compile("[\ud800-\udfff]")


class Finder(NamedTuple):
    label: str
    find: Callable[[str], Iterable[Span]]


def pattern_finder(label: str, regex: Regex) -> Finder:
    if not LABEL.fullmatch(label):
        raise ValueError(f"{label!r} cannot be a label. Use up to 39 letters, digits, _ and -.")
    if regex.search(""):
        raise ValueError(
            f"the pattern {regex.pattern!r} matches an empty text. Make it need a character."
        )
    compiled = re2.compile(regex.pattern)
    group = compiled.groupindex.get("secret", 0)

    def find(text: str) -> Iterator[Span]:
        # RE2 cannot read a lone surrogate. It is fastest on bytes, where ASCII keeps its offsets.
        readable = text.encode() if text.isascii() else _SURROGATE.sub("\ufffd", text)
        return (match.span(group) for match in compiled.finditer(readable))

    return Finder(label, find)


def installed_finder(name: str) -> Finder:
    """Another package's detector: a Regex, or a function from a text to spans."""
    plugin: Any = detectors.load(name)
    if isinstance(plugin, Regex):
        return pattern_finder(name, plugin)
    if not callable(plugin) or not LABEL.fullmatch(name):
        raise ValueError(
            f"the detector {name!r} cannot be used. Its package must give a toolveto.Regex or "
            "a function, under a name of up to 39 letters, digits, _ and -."
        )
    if inspect.isfunction(plugin):
        try:
            inspect.signature(plugin).bind("text")
        except TypeError:
            raise ValueError(
                f"the detector {name!r} cannot be called with a text alone. Take one argument."
            ) from None

    def find(text: str) -> Iterator[Span]:
        for start, end in plugin(text):
            if not 0 <= start <= end <= len(text):
                raise ValueError(
                    f"the detector {name!r} gave a span outside its text. Repair its package."
                )
            yield start, end

    return Finder(name, find)


def variable_values(names: Iterable[str], environ: Mapping[str, str]) -> tuple[str, ...]:
    """The values of those that are set, each also as it would be written inside quotes."""
    values = [value for name in names if (value := environ.get(name, "").strip())]
    return tuple(dict.fromkeys(each for value in values for each in spellings(value)))


def value_finder(value: str) -> Finder:
    def find(text: str) -> Iterator[Span]:
        start = text.find(value)
        while start >= 0:
            yield start, start + len(value)
            start = text.find(value, start + len(value))

    return Finder("env", find)
