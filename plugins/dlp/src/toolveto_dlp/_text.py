"""Redacting text. JSON is edited in place, so that it keeps its validity and its layout."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain, compress, count, repeat
from operator import contains
from typing import Any, NamedTuple

from toolveto_dlp._candidates import extend
from toolveto_dlp._findings import Hit, Replace, Span
from toolveto_dlp._json_text import (
    JSON_START,
    Edit,
    Offsets,
    apply,
    escape,
    is_json,
    part_starts,
    split,
    stretches,
    unescape,
)
from toolveto_dlp._names import NAMING_KEYS, VALUE_KEYS, Cell, Numbering, json_cells
from toolveto_dlp._pem import key_lines, opens_key
from toolveto_dlp._scanner import Scanner

#: For each text that needs a closer look, its hits, or None if it may be JSON.
Survey = dict[str, Sequence[Hit] | None]

_JSON_FIRST = frozenset('{["\ufeff \t\r\n')
# Quoted cells between tabs would also parse as a series of JSON strings.
_QUOTED_TSV = re.compile(r'\ufeff?\t?"[^"\n]*+"\t"')
_LONG_NUMBER = re.compile(r"\d{9}")
_LONG = 8192
_SURROUNDINGS = 200

_NUMBER = re.compile(r"-?\d[\d.eE+-]*")
_BRACKET = re.compile(r"[\[\]{}]")
_BRACKET_OR_NUMBER = re.compile(f"{_BRACKET.pattern}|{_NUMBER.pattern}")
_COLON = re.compile(r"\s*:\s*")


class TextRedaction:
    """One pass of edits to texts. It remembers their surroundings, to scan those again."""

    def __init__(self, scanner: Scanner, replace: Replace) -> None:
        self._scanner = scanner
        self._replace = replace
        # The edited texts, or for long ones the stretches around their edits.
        self._edited: list[str] = []

    def survey(self, texts: Collection[str]) -> Survey:
        documents = {t for t in texts if t[:1] in _JSON_FIRST and JSON_START.match(t)}
        plain = [text for text in texts if text not in documents] if documents else list(texts)
        found: Survey = dict(self._scanner.scan(plain))
        for text in documents:
            if len(text) > _LONG or not self._scanner.rules_out(text):
                found[text] = None
        return found

    def may_have_uncovered(self) -> bool:
        """Whether the edits exposed a hit that was joined to a value that they replaced."""
        return bool(self._edited and self._scanner.scan(self._edited))

    def redact(self, text: str, hits: Sequence[Hit] | None) -> str:
        """The redacted text, or the same object if it is clean. Without `hits`, it is scanned."""
        if hits and len(hits) == 1 and len(text) < _LONG:
            start, _, end, label = hits[0]
            redacted = text[:start] + self._replace(label, text[start:end]) + text[end:]
            if end - start < len(text):
                self._edited.append(redacted)
            return redacted
        edits = self._edits(text, hits)
        return apply(edits, text) if edits else text

    def under_key(self, key: str, text: str, hits: Sequence[Hit] | None) -> Sequence[Hit] | None:
        if hits is None and is_json(text) and text.lstrip()[0] != '"':
            return None
        known = self._scanner.scan_one(text) if hits is None else hits
        return self._scanner.under_key(key, text, known)

    def _edits(self, text: str, hits: Sequence[Hit] | None) -> list[Edit]:
        if hits is None:
            return self._document_edits(text)
        replace = self._replace
        start, _, end, label = hits[0]
        if end - start == len(text):
            return [(start, end, replace(label, text))]
        edits = [(start, end, replace(label, text[start:end])) for start, _, end, label in hits]
        if len(edits) * _SURROUNDINGS * 4 > len(text):
            self._edited.append(apply(edits, text))
        else:
            self._edited += _surroundings(edits, text)
        return edits

    def _document_edits(self, text: str) -> list[Edit]:
        if not JSON_START.match(text) or _QUOTED_TSV.match(text) or self._scanner.breaks_json(text):
            return self._plain_edits(text)
        suspects = self._scanner.suspects(text)
        first = next(suspects, None)
        if first is None:
            return []
        suspects = chain([first], suspects)
        if len(text) > _LONG and _starts_as_json_lines(text):
            # Lines with no candidate need not be parsed.
            runs = [(start, text[start:end]) for start, end in _whole_lines(text, suspects)]
            if all(is_json(run) for _, run in runs):
                return [
                    (base + start, base + end, new)
                    for base, run in runs
                    for start, end, new in self._json_edits(run, [(0, len(run))])
                ]
            suspects = self._scanner.suspects(text)
        if is_json(text):
            return self._json_edits(text, stretches(text, suspects, self._scanner.told_by))
        return self._plain_edits(text)

    def _plain_edits(self, text: str) -> list[Edit]:
        hits = self._scanner.scan_one(text)
        return self._edits(text, hits) if hits else []

    def _json_edits(self, text: str, spans: Iterable[Span]) -> list[Edit]:
        """The edits within these stretches of valid JSON."""
        edits: list[Edit] = []
        renamed: dict[int, str] = {}
        scanner = self._scanner
        cells = json_cells(text, scanner.told_by) if scanner.may_name_cells(text) else []
        cells = list(filter(scanner.applies_to, cells))
        for first, last in [(0, len(text))] if cells else spans:
            stretch = text[first:last]
            parts = split(stretch)
            changes = self._changes(stretch, parts, cells)
            starts = part_starts(parts) if changes else []
            for at in sorted(changes):
                base = first + starts[at]
                for start, end, new in changes[at]:
                    edits.append((base + start, base + end, new))
                if at % 2 and ":" in parts[at + 1] and changes[at]:
                    renamed[base] = unescape(apply(changes[at], parts[at]))
        return sorted([*edits, *_key_numbers(text, renamed)]) if renamed else edits

    def _changes(self, text: str, parts: list[str], cells: list[Cell]) -> dict[int, list[Edit]]:
        """The edits within each part."""
        written = set(parts[1::2])
        meanings = (
            {each: unescape(each) for each in written if "\\" in each} if "\\" in text else {}
        )
        texts = written.difference(meanings).union(meanings.values()) if meanings else written
        found = self.survey(texts)
        wanted = {*found, *(each for each, meaning in meanings.items() if meaning in found)}
        hits: dict[int, Sequence[Hit] | None] = {
            at: found.get(meanings.get(parts[at], parts[at]), ()) for at in _places(parts, wanted)
        }
        told = _telling_keys(parts, self._scanner.told_by)
        starts = part_starts(parts) if cells else []
        for cell in cells:
            start = cell.value.span[0]
            at = bisect_right(starts, start) - 1
            if text[start] == '"':
                told.strings[at + 1] = cell.name
            else:
                told.numbers[at, start - starts[at]] = cell.name
        for at, key in told.strings.items():
            hits[at] = self.under_key(key, unescape(parts[at]), hits.get(at, ()))
        may_hold_key = "PRIVATE KEY" in text or any(map(opens_key, meanings.values()))
        if may_hold_key and self._scanner.finds_private_keys:
            for line, (start, end) in key_lines(list(map(unescape, parts[1::2]))):
                hits[2 * line + 1] = [(start, 0, end, "private_key")]
        changes = {at: self._string_edits(parts[at], hits[at]) for at in sorted(hits)}
        return changes | self._number_edits(parts, told.numbers)

    def _string_edits(self, written: str, hits: Sequence[Hit] | None) -> list[Edit]:
        """The edits within a JSON string, whose contents may be JSON again."""
        if hits is not None and not hits:
            return []
        if "\\" not in written:
            edits = self._edits(written, hits)
            return [
                (s, e, escape(new) if '"' in new or "\\" in new else new) for s, e, new in edits
            ]
        edits = self._edits(unescape(written), hits)
        offset = Offsets(written if edits else "").written
        return [(offset(start), offset(end), escape(new)) for start, end, new in edits]

    def _number_edits(
        self, parts: list[str], keys: dict[tuple[int, int], str]
    ) -> dict[int, list[Edit]]:
        telling = _LONG_NUMBER if self._scanner.smallest_number else _NUMBER
        gaps = set(filter(telling.search, set(parts[::2])))
        found = self._scanner.scan(list({n for each in gaps for n in _NUMBER.findall(each)}))
        numbered = {at for at, _ in keys}
        if found:
            numbered.update(compress(count(0, 2), map(gaps.__contains__, parts[::2])))
        edits: dict[int, list[Edit]] = {}
        for at in sorted(numbered):
            for number in _NUMBER.finditer(parts[at]):
                hits: Sequence[Hit] = found.get(number[0], ())
                if key := keys.get((at, number.start())):
                    hits = self._scanner.under_key(key, number[0], hits)
                if hits:
                    new = json.dumps(self._replace(hits[0][3], _as_number(number[0])))
                    edits.setdefault(at, []).append((*number.span(), new))
        return edits


def _as_number(written: str) -> Any:
    try:
        return json.loads(written)
    except ValueError:  # More digits than Python converts.
        return written


def _starts_as_json_lines(text: str) -> bool:
    end = text.find("\n")
    return 0 < end < len(text) - 1 and is_json(text[:end])


def _whole_lines(text: str, spans: Iterable[Span]) -> list[Span]:
    lines: list[Span] = []
    for start, end in spans:
        if not lines or end > lines[-1][1]:
            extend(lines, text.rfind("\n", 0, start) + 1, text.find("\n", end - 1) + 1 or len(text))
    return lines


def _surroundings(edits: list[Edit], text: str) -> Iterator[str]:
    """The whole lines near the edits, as they are after them."""
    near: list[str] = []
    at = 0
    for start, end, new in edits:
        after = text.find("\n", at + _SURROUNDINGS, start) if near else 0
        before = text.rfind("\n", after, max(0, start - _SURROUNDINGS)) if after >= 0 else -1
        if before > after:
            yield "".join([*near, text[at:after]])
            near, at = [], before
        near += text[at:start], new
        at = end
    yield "".join([*near, text[at : text.find("\n", at + _SURROUNDINGS) + 1 or len(text)]])


def _places(parts: list[str], strings: Collection[str]) -> Iterator[int]:
    """The positions of these strings among the parts of a split JSON text."""
    return compress(count(1, 2), map(strings.__contains__, parts[1::2] if strings else ()))


class _Told(NamedTuple):
    """The values in a JSON text that stand under a telling key, each with that key."""

    #: By position among the parts.
    strings: dict[int, str]
    #: By the position of the part that a number is in, and its offset there.
    numbers: dict[tuple[int, int], str]


def _telling_keys(parts: list[str], tells: Callable[[str], object]) -> _Told:
    names = set(compress(parts[1::2], map(contains, parts[2::2], repeat(":"))))
    telling = {name for name in names if tells(unescape(name))}
    tellers = {at: unescape(parts[at]) for at in _places(parts, telling)}
    if not names.isdisjoint(VALUE_KEYS) and not names.isdisjoint(NAMING_KEYS):
        tellers.update(_named_values(parts, tells))
    told, reached = _Told({}, {}), 0
    for at, key in sorted(tellers.items()):
        colon = _COLON.match(gap := parts[at + 1])
        if colon and colon.end() == len(gap):
            told.strings[at + 2] = key
        elif colon and gap[colon.end()] != "[":
            told.numbers[at + 1, colon.end()] = key
        elif colon and at > reached:
            reached = _note_items(parts, at + 1, tellers, told)
    return told


def _note_items(parts: list[str], first: int, tellers: Mapping[int, str], told: _Told) -> int:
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
        for at in _places(parts, NAMING_KEYS)
        if parts[at + 1].strip() == ":" and tells(name := unescape(parts[at + 2]))
    }
    if not names:
        return {}
    runs = list(accumulate(bool(_BRACKET.search(gap)) for gap in parts[::2]))
    by_run = {runs[at // 2]: name for at, name in names.items()}
    return {
        at: by_run[run] for at in _places(parts, VALUE_KEYS) if (run := runs[at // 2]) in by_run
    }


def _key_numbers(text: str, renamed: Mapping[int, str]) -> Iterator[Edit]:
    """The edits that number keys which became equal. `renamed` has new names, by their start."""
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
