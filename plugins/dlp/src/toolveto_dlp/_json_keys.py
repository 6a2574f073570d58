"""The keys in JSON text: what they say of their values, and keeping redacted ones apart."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import accumulate, compress, count, repeat
from operator import contains

from toolveto_dlp._escapes import unescape
from toolveto_dlp._json_text import Edit, part_starts, split
from toolveto_dlp._names import NAMING_KEYS, VALUE_KEYS, Numbering

_BRACKET = re.compile(r"[\[\]{}]")


def places(parts: list[str], strings: Collection[str]) -> Iterator[int]:
    """Where these strings are among the parts."""
    return compress(count(1, 2), map(strings.__contains__, parts[1::2] if strings else ()))


def telling_keys(parts: list[str], tells: Callable[[str], object]) -> dict[int, str]:
    """The telling key, if any, of each string and each stretch between strings."""
    names = set(compress(parts[1::2], map(contains, parts[2::2], repeat(":"))))
    told = {name for name in names if tells(unescape(name))}
    tellers = {at: unescape(parts[at]) for at in places(parts, told)}
    if not names.isdisjoint(VALUE_KEYS) and not names.isdisjoint(NAMING_KEYS):
        tellers.update(_named_values(parts, tells))
    keys: dict[int, str] = {}
    for at, key in tellers.items():
        after = parts[at + 1].strip()
        if after == ":":
            keys[at + 2] = key
        elif after.startswith(":"):
            keys[at + 1] = key
            # In a list, the key holds for each item up to the first that is nested.
            rest = after[1:].lstrip()
            rest = rest[1:] if rest.startswith("[") else "]"
            while not _BRACKET.search(rest):
                at += 2
                keys[at] = keys[at + 1] = key
                rest = parts[at + 1]
    return keys


def _named_values(parts: list[str], tells: Callable[[str], object]) -> dict[int, str]:
    """Each `value` key that has a telling name beside it, with no bracket between the two."""
    names = {
        at: name
        for at in places(parts, NAMING_KEYS)
        if parts[at + 1].strip() == ":" and tells(name := unescape(parts[at + 2]))
    }
    if not names:
        return {}
    runs = list(accumulate(bool(_BRACKET.search(gap)) for gap in parts[::2]))
    by_run = {runs[at // 2]: name for at, name in names.items()}
    return {at: by_run[run] for at in places(parts, VALUE_KEYS) if (run := runs[at // 2]) in by_run}


def key_numbers(text: str, renamed: Mapping[int, str]) -> Iterator[Edit]:
    """Number the keys of one object that become equal. `renamed` has new names, by their start."""
    parts = split(text)
    starts = part_starts(parts)
    open_objects: list[list[int]] = []
    for at in range(0, len(parts), 2):
        for mark in parts[at]:
            if mark == ":":
                open_objects[-1].append(at - 1)
            elif mark == "{":
                open_objects.append([])
            elif mark == "}":
                keys = open_objects.pop()
                numbering = Numbering(unescape(parts[k]) for k in keys if starts[k] not in renamed)
                for key in keys:
                    if starts[key] in renamed and (
                        suffix := numbering.suffix(renamed[starts[key]])
                    ):
                        end = starts[key] + len(parts[key])
                        yield end, end, suffix
