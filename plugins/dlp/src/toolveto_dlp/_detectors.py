"""Detectors: the built-in ones of detectors.toml, and the finders that a rule adds to them."""

import difflib
import functools
import inspect
import os
import pkgutil
import re
import tomllib
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import re2

from toolveto import PluginError, Regex
from toolveto.catalog import Catalog
from toolveto_dlp import _contexts, _encodings, _kubernetes, _pem, _personal, _secrets
from toolveto_dlp._findings import LABEL, Span
from toolveto_dlp._json_text import spellings

#: A function from a text and a match's start and end to the hits there, often none.
Check = Callable[[str, int, int], Sequence[Span]]
#: A function from a key, in snake case, and its value to the part of the value that is a hit.
KeyCheck = Callable[[str, str], Span | None]

#: The functions that detectors.toml can name.
_CHECKS = vars(_encodings) | vars(_pem) | vars(_personal) | vars(_secrets)
_CHECKS |= vars(_contexts) | vars(_kubernetes)
_FRAGMENT = re.compile(r"<(\w+)>")

detectors = Catalog("toolveto.detectors", "detector")

_SURROGATE = re.compile("[\ud800-\udfff]")


@attrs.frozen(cache_hash=True)
class Detector:
    """One entry of detectors.toml, which explains the fields."""

    name: str
    group: str
    patterns: tuple[str, ...]
    check: Check | None
    key: str | None
    key_check: KeyCheck | None


def known_detectors() -> tuple[Detector, ...]:
    return tuple(entry for entry in _entries() if entry.group != "encodings")


def encodings() -> tuple[Detector, ...]:
    """The entries that find encoded runs, which are decoded and scanned again."""
    return tuple(entry for entry in _entries() if entry.group == "encodings")


@functools.cache
def _entries() -> tuple[Detector, ...]:
    groups = tomllib.loads((pkgutil.get_data("toolveto_dlp", "detectors.toml") or b"").decode())
    fragments = groups.pop("fragments")
    checks = _CHECKS | {"csv_columns": _csv_columns}

    def expand(pattern: str) -> str:
        if pattern.startswith(r"\b"):
            pattern = "<start>" + pattern[2:]
        return _FRAGMENT.sub(lambda name: expand(fragments[name[1]]), pattern)

    def read(name: str, group: str, entry: Any) -> Detector:
        table = {"pattern": entry} if isinstance(entry, str) else entry
        patterns = [table["pattern"]] if isinstance(table["pattern"], str) else table["pattern"]
        return Detector(
            table.get("name", name),
            group,
            tuple(map(expand, patterns)),
            checks[table["check"]] if "check" in table else None,
            expand(table["key"]) if "key" in table else None,
            _CHECKS[table["key_check"]] if "key" in table else None,
        )

    return tuple(
        read(name, group, entry) for group, table in groups.items() for name, entry in table.items()
    )


def _csv_columns(text: str, start: int, _end: int) -> list[Span]:
    """The secrets under a header that starts the text, in columns named as `secret`'s keys are."""
    if start:
        return []
    key = next(entry.key for entry in _entries() if entry.name == "secret" and entry.key)
    return list(_secrets.secret_cells(text, re.compile(rf"(?:{key})\Z").search))


class Finder(NamedTuple):
    """A function that finds hits in a text, with the label that they get."""

    label: str
    find: Callable[[str], Iterable[Span]]
    #: For a slow function, the most text in one value that it is given. More is refused.
    max_characters: int | None = None


def pattern_finder(label: str, regex: Regex) -> Finder:
    if not LABEL.fullmatch(label):
        raise ValueError(f"{label!r} cannot be a label. Use up to 39 letters, digits, _ and -.")
    if regex.search(""):
        raise ValueError(
            f"the pattern {regex.pattern!r} matches an empty text. Make it need a character."
        )
    options = re2.Options()
    options.log_errors = False  # A large pattern would fill stderr as it takes a slower matcher.
    compiled = re2.compile(regex.pattern, options)
    group = compiled.groupindex.get("secret", 0)

    def find(text: str) -> Iterator[Span]:
        # RE2 cannot read a lone surrogate. It is fastest on bytes, where ASCII keeps its offsets.
        readable = text.encode() if text.isascii() else _SURROGATE.sub("\ufffd", text)
        return (match.span(group) for match in compiled.finditer(readable))

    return Finder(label, find)


def choose(names: Sequence[str]) -> tuple[list[Detector], list[Finder]]:
    """The built-in detectors that these names stand for, and a finder for each other name."""
    known = known_detectors()
    groups = list(dict.fromkeys(detector.group for detector in known))
    built_in, installed = {*groups, *(detector.name for detector in known)}, detectors.names()
    if unknown := [name for name in names if name not in built_in and name not in installed]:
        if advice := detectors.how_to_install(unknown[0]):
            raise ValueError(f"the detector {unknown[0]!r} is not installed. {advice}")
        nearest = difflib.get_close_matches(unknown[0].lower(), [*built_in, *installed], n=1)
        guess = f"Did you mean {nearest[0]!r}? " if nearest else ""
        singles = sorted(built_in.union(installed).difference(groups))
        raise ValueError(
            f"unknown detector {', '.join(map(repr, unknown))}. {guess}"
            f"Groups: {', '.join(groups)}. Detectors: {', '.join(singles)}."
        )
    others = [name for name in dict.fromkeys(names) if name in installed]
    if clash := next(filter(built_in.__contains__, others), None):
        owner = " and ".join(detectors.distributions(clash)) or "a plugin"
        raise ValueError(
            f"the detector {clash!r} in {owner} clashes with the built-in "
            f"{'group' if clash in groups else 'one'} of that name. "
            "Rename it, or uninstall its package."
        )
    chosen = [each for each in known if each.name in names or each.group in names]
    return chosen, [plugin_finder(name, detectors.load(name)) for name in others]


def plugin_finder(name: str, plugin: Any) -> Finder:
    """The finder for another package's detector: a Regex, or a function from a text to spans."""
    try:
        if not LABEL.fullmatch(name):
            raise ValueError("give it a name of up to 39 letters, digits, _ and -.")
        if isinstance(plugin, Regex):
            return pattern_finder(name, plugin)
        if not callable(plugin) or inspect.iscoroutinefunction(plugin):
            raise ValueError("its package must give a toolveto.Regex or a plain function.")
        if inspect.isfunction(plugin):
            inspect.signature(plugin).bind("text")
    except (TypeError, ValueError) as error:
        cause = (
            "it needs more than a text. Take one argument."
            if isinstance(error, TypeError)
            else error
        )
        raise ValueError(f"the detector {name!r} cannot be used: {cause}") from None

    def find(text: str) -> list[Span]:
        try:
            spans = plugin(text)
            spans = list(spans) if isinstance(spans, Iterable) else [spans]
        except PluginError:  # Its message is meant to be shown.
            raise
        except (Exception, SystemExit) as error:
            raise PluginError(f"the detector {name!r} raised {_without_message(error)}") from None
        if not all(_is_span(each, len(text)) for each in spans):
            raise PluginError(
                f"the detector {name!r} gave something other than (start, end) pairs "
                "within its text. Repair its package"
            )
        return spans

    return Finder(name, find, getattr(plugin, "max_characters", None))


def _is_span(span: Any, length: int) -> bool:
    is_pair = isinstance(span, (tuple, list)) and len(span) == 2
    return (
        is_pair
        and all(isinstance(at, Integral) for at in span)
        and 0 <= span[0] <= span[1] <= length
    )


def _without_message(error: BaseException) -> str:
    """An exception's type and place. Its message is left out, since it may quote the text."""
    frames = traceback.extract_tb(error.__traceback__)
    place = frames[min(1, len(frames) - 1)]
    number = getattr(error, "errno", None)
    cause = f" ({os.strerror(number)})" if isinstance(number, int) and number > 0 else ""
    return f"{type(error).__name__}{cause} at {Path(place.filename).name}:{place.lineno}"


def variable_values(names: Iterable[str], environ: Mapping[str, str]) -> tuple[str, ...]:
    """The value of each variable that is set, and how it would be written inside quotes."""
    values = [value for name in names if (value := environ.get(name, "").strip())]
    return tuple(dict.fromkeys(each for value in values for each in spellings(value)))


def value_finder(value: str) -> Finder:
    def find(text: str) -> Iterator[Span]:
        start = text.find(value)
        while start >= 0:
            yield start, start + len(value)
            start = text.find(value, start + len(value))

    return Finder("env", find)
