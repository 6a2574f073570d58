"""Redacting nested data, without changing the original.

One walk gathers the strings, which are scanned together. A second, only if something was found,
copies the containers on the way to each hit. Clean parts are shared.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from numbers import Number
from typing import Any

from toolveto_dlp._containers import (
    BYTES,
    SEQUENCES,
    SEQUENCES_AND_SETS,
    bytes_like,
    mapping_like,
    record_fields,
    record_like,
    same,
    sequence_like,
)
from toolveto_dlp._encodings import as_text
from toolveto_dlp._findings import Finding, Hit, Replace
from toolveto_dlp._names import NAMING_KEYS, VALUE_KEYS, Numbering
from toolveto_dlp._pem import key_lines, opens_key
from toolveto_dlp._scanner import SEPARATOR, Scanner
from toolveto_dlp._text import Survey, TextRedaction

_MAX_PASSES = 8
_LARGEST_NUMBER = 10**40
_SMALL = 2048
_NEVER_HITS = frozenset({type(None), bool})
_NEVER_HITS_OR_NUMBERS = _NEVER_HITS | {int, float}

#: The new value, what was found, and whether another pass might find more.
_Pass = tuple[Any, list[Finding], bool]


def redact(
    scanner: Scanner, value: Any, replace: Replace, path: Sequence[str] = ()
) -> tuple[Any, list[Finding]]:
    findings: list[Finding] = []
    one_pass = _redact_text if isinstance(value, str) else _redact_data
    for _ in range(_MAX_PASSES):
        value, found, may_have_more = one_pass(scanner, value, replace, path)
        findings += found
        if not may_have_more:
            return value, findings
    raise ValueError("a text still has hits after repeated redaction. Separate its values.")


def _redact_text(scanner: Scanner, text: str, replace: Replace, path: Sequence[str]) -> _Pass:
    if len(text) <= _SMALL and scanner.rules_out(text):
        return text, [], False
    findings: list[Finding] = []
    place = ".".join(path)

    def note(label: str, original: Any) -> str:
        findings.append(Finding(label, place, original))
        return replace(label, original)

    redaction = TextRedaction(scanner, note)
    return redaction.redact(text, None), findings, redaction.may_have_uncovered()


def _redact_data(scanner: Scanner, value: Any, replace: Replace, path: Sequence[str]) -> _Pass:
    contents = _Contents(scanner, value)
    if contents.is_clean():
        return value, [], False
    return _Redaction(scanner, contents, replace, path).run(value)


class _Contents:
    """The distinct strings, keys and long numbers in a value."""

    def __init__(self, scanner: Scanner, value: Any) -> None:
        self._scanner = scanner
        self.texts: set[str] = set()
        self.keys: set[Any] = set()
        self.numbers: set[str] = set()
        #: Whether there is something that is only read in the second walk, such as bytes.
        self.has_others = False
        self._gather((value,))
        self.has_odd_keys = False
        self.telling: set[Any] = set()
        for key in self.keys:
            if isinstance(key, str):
                self.texts.add(key)
                if scanner.told_by(key) or (key in VALUE_KEYS and self._has_names()):
                    self.telling.add(key)
            else:
                self.has_odd_keys = True
                self._gather((key,))
        self.texts |= self.numbers

    def is_clean(self) -> bool:
        """A quick answer for small values. False means only that they need a closer look."""
        if self.telling or self.has_others or sum(map(len, self.texts)) > _SMALL:
            return False
        return self._scanner.rules_out(SEPARATOR.join(self.texts))

    def _has_names(self) -> bool:
        return not self.keys.isdisjoint(NAMING_KEYS)

    def _gather(self, values: Iterable[Any]) -> None:
        add, smallest = self.texts.add, self._scanner.smallest_number
        for item in values:
            cls = type(item)
            if cls is str:
                add(item)
            elif cls is int or cls is float:
                if smallest <= abs(item) < _LARGEST_NUMBER:
                    self.numbers.add(str(item))
            elif cls is list:
                self._gather(item)
            elif item is None or cls is bool:
                continue
            elif cls is dict or isinstance(item, (dict, Mapping)):
                self.keys.update(item)
                self._gather(item.values())
            elif isinstance(item, SEQUENCES_AND_SETS):
                self.keys.update(getattr(item, "_fields", ()))
                self._gather(item)
            elif isinstance(item, str):
                add(item)
            elif (fields := record_fields(item)) is not None:
                self._gather((fields,))
            else:
                self.has_others = True


class _Redaction:
    def __init__(
        self, scanner: Scanner, contents: _Contents, replace: Replace, path: Sequence[str]
    ) -> None:
        self._scanner = scanner
        self._replace = replace
        self._path = list(path)
        self._text = TextRedaction(scanner, self._note)
        self._found: Survey = self._text.survey(contents.texts)
        self._telling = contents.telling
        self._has_numbers = not contents.numbers.isdisjoint(self._found)
        self._has_keys = contents.has_odd_keys or not contents.keys.isdisjoint(self._found)
        self._has_key_lines = scanner.finds_private_keys and any(map(opens_key, contents.texts))
        self._is_clean = not (
            self._found or self._telling or contents.has_others or self._has_key_lines
        )
        self._findings: list[Finding] = []

    def run(self, value: Any) -> _Pass:
        redacted = value if self._is_clean else self._any(value)
        return redacted, self._findings, self._text.may_have_uncovered()

    def _note(self, label: str, original: Any) -> str:
        self._findings.append(Finding(label, ".".join(self._path), original))
        return self._replace(label, original)

    def _any(self, value: Any, key: str | None = None) -> Any:
        """`key` is the telling key that the value stands under, if there is one."""
        if isinstance(value, str):
            return self._string(value, self._found.get(value, ()), key)
        if isinstance(value, dict):
            return self._mapping(value)
        if isinstance(value, SEQUENCES):
            return self._sequence(value, key)
        if value is None or isinstance(value, bool):
            return value
        if type(value) in (int, float):
            return self._number(value, key)
        if isinstance(value, Mapping):
            return self._mapping(value)
        if isinstance(value, (set, frozenset)):
            members = self._distinct(old := list(value), key)
            return value if members is old else type(value)(members)
        if isinstance(value, BYTES):
            text = as_text(bytes(value)) or ""
            redacted = self._unseen(text, key)
            return value if redacted is text else bytes_like(value, redacted)
        if (fields := record_fields(value)) is not None:
            changed = self._mapping(fields, has_names=True)
            return value if changed is fields else record_like(value, changed)
        return self._object(value, key)

    def _string(self, text: str, hits: Sequence[Hit] | None, key: str | None) -> str:
        if key:
            hits = self._text.under_key(key, text, hits)
        return self._text.redact(text, hits) if hits or hits is None else text

    def _unseen(self, text: str, key: str | None) -> str:
        return self._string(text, self._text.survey([text]).get(text, ()), key)

    def _number(self, number: float, key: str | None) -> Any:
        if not (key or self._has_numbers) or not abs(number) < _LARGEST_NUMBER:
            return number
        is_long = abs(number) >= self._scanner.smallest_number
        hits = (is_long and self._found.get(str(number))) or ()
        if key:
            hits = self._scanner.under_key(key, str(number), hits)
        return self._note(hits[0][3], number) if hits else number

    def _object(self, value: object, key: str | None) -> object:
        """What cannot be rebuilt is replaced by its redacted text, if that has a hit."""
        # A key speaks for a number, such as a Decimal, but not for what a client object prints.
        for show, told in ((str, key if isinstance(value, Number) else None), (repr, None)):
            text = show(value)
            if (redacted := self._unseen(text, told)) is not text:
                return redacted
        return value

    def _changes(
        self, entries: Iterable[tuple[Any, Any]], keys: Mapping[Any, str] | None
    ) -> dict[Any, Any]:
        """The new values, by key or position. This loop meets every value, so it skips early."""
        changes = {}
        found, path = self._found, self._path
        inert = _NEVER_HITS if self._has_numbers else _NEVER_HITS_OR_NUMBERS
        for step, item in entries:
            cls = type(item)
            key = keys.get(step) if keys else None
            if cls is str:
                if item not in found and not key:
                    continue
            elif cls in inert and not key:
                continue
            path.append(str(step))
            new = self._mapping(item) if cls is dict else self._any(item, key)
            path.pop()
            if new is not item:
                changes[step] = new
        return changes

    def _mapping(self, table: Mapping[Any, Any], *, has_names: bool = False) -> Any:
        """`has_names` is for a record's fields, whose names are code and stay as they are."""
        keys = self._telling_keys(table) if self._telling else None
        if self._has_keys and not has_names:
            names = self._distinct(old := list(table))
            if names is not old:
                keys = keys and {n: keys[o] for n, o in zip(names, old, strict=True) if o in keys}
                renamed = dict(zip(names, table.values(), strict=True))
                renamed.update(self._changes(renamed.items(), keys))
                return mapping_like(table, renamed.items())
        changes = self._changes(table.items(), keys)
        if not changes:
            return table
        twin = {**table, **changes}
        return twin if type(table) is dict else mapping_like(table, twin.items())

    def _telling_keys(self, table: Mapping[Any, Any]) -> dict[Any, str]:
        keys = {key: key for key in self._telling.intersection(table)}
        for key in VALUE_KEYS:
            if keys.pop(key, None):
                for name in map(table.get, NAMING_KEYS):
                    if isinstance(name, str) and self._scanner.told_by(name):
                        keys[key] = name
        return keys

    def _sequence(self, sequence: Collection[Any], key: str | None) -> Any:
        keys = dict.fromkeys(range(len(sequence)), key) if key else None
        if self._telling and (names := getattr(sequence, "_fields", None)):
            keys = {at: name for at, name in enumerate(names) if name in self._telling}
        lines = self._key_lines(list(sequence)) if self._has_key_lines else None
        entries: Iterable[tuple[int, Any]] = enumerate(sequence)
        if lines:
            entries = (entry for entry in entries if entry[0] not in lines)
        changes = self._changes(entries, keys)
        if not changes and not lines:
            return sequence
        items = list(sequence)
        for position, item in (changes | lines if lines else changes).items():
            items[position] = item
        return sequence_like(sequence, items)

    def _key_lines(self, items: list[Any]) -> dict[int, str]:
        lines = {}
        for position, (start, end) in key_lines(items):
            self._path.append(str(position))
            lines[position] = self._text.redact(items[position], [(start, 0, end, "private_key")])
            self._path.pop()
        return lines

    def _distinct(self, old: list[Hashable], key: str | None = None) -> list[Hashable]:
        """Keys or members, redacted and still all different. The same list if they are clean."""
        new = [self._any(each, key) for each in old]
        if same(new, old):
            return old
        numbering = Numbering(name for name, was in zip(new, old, strict=True) if name is was)
        for position, name in enumerate(new):
            if name is not old[position] and (suffix := numbering.suffix(name)):
                new[position] = f"{name}{suffix}"
        return new
