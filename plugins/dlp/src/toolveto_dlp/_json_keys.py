"""The keys in JSON text: what they say of their values, and keeping redacted ones apart."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import accumulate, compress, count, repeat
from operator import contains
from typing import NamedTuple

from toolveto_dlp._escapes import unescape
from toolveto_dlp._json_text import Edit, part_starts, split
from toolveto_dlp._names import NAMING_KEYS, VALUE_KEYS, Numbering

NUMBER = re.compile(r"-?\d[\d.eE+-]*")
_BRACKET = re.compile(r"[\[\]{}]")
_BRACKET_OR_NUMBER = re.compile(f"{_BRACKET.pattern}|{NUMBER.pattern}")
_COLON = re.compile(r"\s*:\s*")


def places(parts: list[str], strings: Collection[str]) -> Iterator[int]:
    """Where these strings are among the parts."""
    return compress(count(1, 2), map(strings.__contains__, parts[1::2] if strings else ()))


class Told(NamedTuple):
    """The values that stand under a telling key, each with that key."""

    #: By position among the parts.
    strings: dict[int, str]
    #: By the position of the part that a number is in, and its offset there.
    numbers: dict[tuple[int, int], str]


def telling_keys(parts: list[str], tells: Callable[[str], object]) -> Told:
    names = set(compress(parts[1::2], map(contains, parts[2::2], repeat(":"))))
    telling = {name for name in names if tells(unescape(name))}
    tellers = {at: unescape(parts[at]) for at in places(parts, telling)}
    if not names.isdisjoint(VALUE_KEYS) and not names.isdisjoint(NAMING_KEYS):
        tellers.update(_named_values(parts, tells))
    told, reached = Told({}, {}), 0
    for at, key in sorted(tellers.items()):
        colon = _COLON.match(gap := parts[at + 1])
        if colon and colon.end() == len(gap):
            told.strings[at + 2] = key
        elif colon and gap[colon.end()] != "[":
            told.numbers[at + 1, colon.end()] = key
        elif colon and at > reached:
            reached = _note_items(parts, at + 1, tellers, told)
    return told


def _note_items(parts: list[str], first: int, tellers: Mapping[int, str], told: Told) -> int:
    """Read the list that opens in this part, and return the part in which it closes.

    As in data, a key holds for the items of a list at any depth, but not within an object.
    """
    keys: list[str | None] = []
    for at in range(first, len(parts), 2):
        colon = _COLON.match(parts[at])
        for mark in _BRACKET_OR_NUMBER.finditer(parts[at]):
            if mark[0] == "[":
                is_value = colon and mark.start() == colon.end()
                keys.append(tellers.get(at - 1) if is_value else keys[-1])
            elif mark[0] == "{":
                keys.append(None)
            elif mark[0] in "]}":
                keys.pop()
                if not keys:
                    return at
            elif key := keys[-1]:
                told.numbers[at, mark.start()] = key
        if key := keys[-1]:
            told.strings[at + 1] = key
    return len(parts)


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
