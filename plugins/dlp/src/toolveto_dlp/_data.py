"""Redacting nested data, without changing the original.

One walk gathers the strings, which are scanned together. A second, only if something was found,
copies the containers on the way to each hit. Clean parts are shared. A "telling" key is one, such
as `password`, that says what its value is.
"""

import functools
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Number
from typing import Any

from toolveto_dlp._containers import (
    BYTES,
    SEQUENCES,
    SEQUENCES_AND_SETS,
    Column,
    Table,
    Textless,
    bytes_like,
    listed,
    mapping_like,
    same,
    sequence_like,
)
from toolveto_dlp._encodings import as_text
from toolveto_dlp._findings import Finding, Hit, Replace, placeholder
from toolveto_dlp._names import (
    HEADER_KEYS,
    NAMING_KEYS,
    VALUE_KEYS,
    Cell,
    Numbering,
    all_cells,
    levels,
    with_cells,
)
from toolveto_dlp._objects.graph import Graph, Node, is_object
from toolveto_dlp._pem import key_lines, opens_key
from toolveto_dlp._scanner import SEPARATOR, Scanner
from toolveto_dlp._text import Survey, TextRedaction

_MAX_PASSES = 8
# Writing out a number takes time in the square of its length.
_MAX_DIGITS = 100_000
_LONGEST_PATH = 100
_SMALL = 2048
_NEVER_HITS = frozenset({type(None), bool})
_NEVER_HITS_OR_NUMBERS = _NEVER_HITS | {int, float}

#: The new value, what was found, and whether another pass might find more.
_Pass = tuple[Any, list[Finding], bool]
#: A function that edits a value and its objects' parts, and returns it with the findings.
Edit = Callable[[Any, Graph, Replace], tuple[Any, list[Finding]]]


def redact(
    scanner: Scanner,
    value: Any,
    replace: Replace,
    edit: Edit | None = None,
    *,
    spares_streams: bool = False,
) -> tuple[Any, list[Finding]]:
    """The value with each hit replaced, by default those of the scanner alone.

    An object that cannot be read or rebuilt becomes a text, and a finding names the obstacle.
    """
    edit = edit or functools.partial(replace_hits, scanner)
    graph = Graph(spares_streams=spares_streams)
    value, findings = edit(value, graph, replace)
    if not graph.nodes:
        return value, findings
    if graph.is_changed():
        value, obstacles = graph.fold(value, rebuilds=True)
        findings += obstacles
        # The copies are scanned again, since an object may compute a redacted value afresh.
        graph = Graph(spares_streams=spares_streams)
        value, _ = edit(value, graph, placeholder)
    printed = list(graph.printed())
    suspects = TextRedaction(scanner, placeholder).survey({text for _, text in printed})
    for node, text in printed:
        if text in suspects and not node.obstacle:
            shown, found = replace_hits(scanner, text, graph, placeholder)
            if found:
                graph.cannot_rebuild(node, shown)
                findings += found
    if graph.is_changed():
        value, obstacles = graph.fold(value, rebuilds=False)
        findings += obstacles
    return value, findings


def replace_hits(
    scanner: Scanner, value: Any, graph: Graph, replace: Replace, path: Sequence[str] = ()
) -> tuple[Any, list[Finding]]:
    """The value with the scanner's hits replaced, and the findings. Objects change in `graph`."""
    findings: list[Finding] = []
    for _ in range(_MAX_PASSES):
        if isinstance(value, str):
            value, found, may_have_more = _redact_text(scanner, value, replace, path)
        elif (contents := _Contents(scanner, value, graph)).is_clean():
            return value, findings
        else:
            value, found, may_have_more = _Redaction(scanner, contents, replace, path).run(value)
        findings += found
        if not may_have_more:
            return value, findings
    raise ValueError("a text still has hits after repeated redaction. Separate its values.")


def texts_in(value: Any) -> set[str]:
    """Each string and key in a value, and what its bytes and objects say. No stream is read."""
    graph = Graph(spares_streams=True)
    contents = _Contents(_no_detectors(), value, graph)
    texts = contents.texts.union(text for _, text in graph.printed())
    return texts.union(as_text(bytes(each)) or "" for each in contents.bytes)


@functools.cache
def _no_detectors() -> Scanner:
    return Scanner([], [], (), ())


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


def _digits(number: float) -> str:
    """A number as text. Unlike `str`, this accepts a long integer."""
    if isinstance(number, float) or number.bit_length() < 1000:
        return str(number)
    if number.bit_length() * 3 // 10 > _MAX_DIGITS:
        raise ValueError(f"a number has more than the limit of {_MAX_DIGITS:,} digits")
    return str(Decimal(number))


class _Contents:
    """The distinct strings, keys and long numbers in a value and in its objects."""

    def __init__(self, scanner: Scanner, value: Any, graph: Graph) -> None:
        self._scanner = scanner
        self.graph = graph
        self.texts: set[str] = set()
        self.keys: set[Any] = set()
        self.numbers: set[str] = set()
        #: Bytes are decoded only in the second walk.
        self.bytes: list[Any] = []
        self.has_odd_keys = False
        self.telling: set[Any] = set()
        self._holder: Node | None = None
        self._met: set[Node] = set()
        self._unread: list[Node] = []
        self._gather((value,))
        for node in self._unread:
            self._holder = node
            try:
                self._gather((node.content, node.extra))
            except RecursionError:
                graph.cannot_read(node)
        for key in self.keys:
            self.texts.add(key)
            if scanner.told_by(key) or (key in VALUE_KEYS and self._has_names()):
                self.telling.add(key)
        self.texts |= self.numbers
        self.has_header = not HEADER_KEYS.isdisjoint(self.keys)

    def is_clean(self) -> bool:
        """Whether a small value surely has no hit. False means only that it needs a closer look."""
        if self.telling or self.has_header or self.bytes or sum(map(len, self.texts)) > _SMALL:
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
                if smallest <= abs(item):
                    self.numbers.add(_digits(item))
            elif cls is list:
                self._gather(item)
            elif item is None or cls is bool:
                continue
            elif cls is not dict and is_object(item):
                self._meet(self.graph.node(item))
            elif isinstance(item, dict):
                if not self.keys.issuperset(item):
                    self._gather_keys(item)
                self._gather(item.values())
            else:
                self._gather_other(item)

    def _gather_keys(self, keys: Iterable[Any]) -> None:
        for key in keys:
            if isinstance(key, str):
                self.keys.add(key)
            else:
                self.has_odd_keys = True
                self._gather((key,))
                if isinstance(key, tuple) and self._scanner.told_by(str(key)):
                    self.telling.add(key)

    def _gather_other(self, item: Any) -> None:
        if isinstance(item, SEQUENCES_AND_SETS):
            self.keys.update(getattr(item, "_fields", ()))
            self._gather(item)
        elif isinstance(item, str):
            self.texts.add(item)
        elif isinstance(item, BYTES):
            self.bytes.append(item)
        elif isinstance(item, Table):
            self.keys.update(item.labels.columns, item.labels.rows)
            self._gather(item.columns)
        elif not isinstance(item, Textless):
            self.texts.add(str(item))
        elif _may_have_hit(self._scanner, item):
            self._gather(item.cells())

    def _meet(self, node: Node) -> None:
        if self._holder:
            node.holders.append(self._holder)
        if node not in self._met:
            self._met.add(node)
            self._unread.append(node)


def _may_have_hit(scanner: Scanner, column: Textless) -> bool:
    smallest = scanner.smallest_number
    return scanner.reads_numbers and any(not -smallest < end < smallest for end in column.bounds())


class _Redaction:
    """The second walk over a value, which replaces the hits among its `_Contents`."""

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
        self._has_header = contents.has_header
        self._is_clean = not (
            self._found
            or self._telling
            or self._has_header
            or contents.bytes
            or self._has_key_lines
        )
        self._graph = contents.graph
        #: Each object with a key that it stands under, and the path at which it first did.
        self._objects: dict[tuple[Node, str | None], list[str]] = {}
        self._unread: list[tuple[Node, str | None]] = []
        self._findings: list[Finding] = []

    def run(self, value: Any) -> _Pass:
        redacted = value if self._is_clean else self._any(value)
        for node, key in self._unread:
            self._path = self._objects[node, key]
            node.content = self._any(node.content, key)
            node.extra = self._any(node.extra)
        return redacted, self._findings, self._text.may_have_uncovered()

    def _note(self, label: str, original: Any) -> str:
        self._findings.append(Finding(label, ".".join(self._path), original))
        return self._replace(label, original)

    def _any(self, value: Any, key: str | None = None) -> Any:
        """A redacted value of any type. `key` is the telling key that it stands under, if any."""
        if isinstance(value, str):
            return self._string(value, self._found.get(value, ()), key)
        if value is None or isinstance(value, bool):
            return value
        if type(value) in (int, float):
            return self._number(value, key)
        if type(value) is not list and is_object(value):
            if (visit := (self._graph.node(value), key)) not in self._objects:
                self._objects[visit] = self._path[:_LONGEST_PATH]
                self._unread.append(visit)
            return value
        if isinstance(value, SEQUENCES):
            return self._sequence(value, key)
        if isinstance(value, dict):
            return self._mapping(value)
        if isinstance(value, (set, frozenset)):
            members = self._distinct(old := list(value), key)
            return value if members is old else type(value)(members)
        if isinstance(value, BYTES):
            text = as_text(bytes(value)) or ""
            redacted = self._string(text, self._text.survey([text]).get(text, ()), key)
            return value if redacted is text else bytes_like(value, redacted)
        if isinstance(value, Table):
            return self._table(value, key)
        if isinstance(value, Textless):
            return self._column(value, key)
        # A telling key applies to a number, such as a Decimal, but not to a date or a UUID.
        return self._word(value, str(value), key if isinstance(value, Number) else None)

    def _string(self, text: str, hits: Sequence[Hit] | None, key: str | None) -> str:
        if key:
            hits = self._text.under_key(key, text, hits)
        return self._text.redact(text, hits) if hits or hits is None else text

    def _number(self, number: float, key: str | None) -> Any:
        if key or (self._has_numbers and abs(number) >= self._scanner.smallest_number):
            return self._word(number, _digits(number), key)
        return number

    def _word(self, value: Any, text: str, key: str | None) -> Any:
        """A stand-in for a value that can only be replaced whole, or the value if it has no hit."""
        hits = self._found.get(text) or ()
        if key:
            hits = self._scanner.under_key(key, text, hits)
        return self._note(hits[0][3], value) if hits else value

    def _table(self, table: Table, key: str | None) -> Table:
        names, rows, width = table.labels
        by_row = {at: name for at, name in enumerate(rows) if self._scanner.told_by(name)}
        rows = [levels(row)[-1] for row in rows]
        has_value_row = any(name in rows for name in VALUE_KEYS)
        columns = []
        for position, (name, column) in enumerate(zip(names, table.columns, strict=True)):
            is_data = width is None or position < width
            keys = by_row if is_data else {}
            if levels(name)[-1] in VALUE_KEYS:
                keys = keys | self._named_rows(table)
            elif has_value_row and is_data and isinstance(column, list):
                named = self._telling_keys(dict(zip(rows, column, strict=False)))
                keys = {at: named[row] for at, row in enumerate(rows) if row in named}
            told = name if self._scanner.told_by(name) else key if is_data else None
            self._path.append(str(position))
            columns.append(self._column(column, told, keys))
            self._path.pop()
        return table.with_columns(columns)

    def _named_rows(self, table: Table) -> dict[int, str]:
        """By row, the telling names in a column such as `name`, which apply to `value` columns."""
        return {
            at: cell
            for name, column in zip(table.labels.columns, table.columns, strict=True)
            if levels(name)[-1] in NAMING_KEYS and isinstance(column, list)
            for at, cell in enumerate(column)
            if isinstance(cell, str) and self._scanner.told_by(cell)
        }

    def _column(
        self, column: Column, key: str | None, by_row: Mapping[int, str] | None = None
    ) -> Column:
        is_skipped = isinstance(column, Textless) and not (
            key or by_row or (self._has_numbers and _may_have_hit(self._scanner, column))
        )
        if is_skipped:
            return column
        cells = listed(column)
        redacted: list[Any] = self._sequence(cells, key, by_row)
        return column if redacted is cells else redacted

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

    def _mapping(self, table: Mapping[Any, Any]) -> Any:
        keys = self._telling_keys(table) if self._telling else None
        has_column = keys and any(isinstance(table[key], dict) for key in keys)
        if has_column or (self._has_header and not HEADER_KEYS.isdisjoint(table)):
            table = with_cells(table, all_cells(table, self._scanner.told_by), self._cell)
        if self._has_keys:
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

    def _cell(self, cell: Cell) -> Any:
        if not self._scanner.applies_to(cell):
            return cell.value
        self._path.append("*" if any(map(self._found.get, levels(cell.name))) else cell.name)
        new = self._any(cell.value, cell.name)
        self._path.pop()
        return new

    def _telling_keys(self, table: Mapping[Any, Any]) -> dict[Any, str]:
        keys = {key: str(key) for key in self._telling.intersection(table)}
        for key in VALUE_KEYS:
            if keys.pop(key, None):
                for name in map(table.get, NAMING_KEYS):
                    if isinstance(name, str) and self._scanner.told_by(name):
                        keys[key] = name
        return keys

    def _sequence(
        self, sequence: Collection[Any], key: str | None, by_row: Mapping[int, str] | None = None
    ) -> Any:
        keys = dict.fromkeys(range(len(sequence)), key) if key else None
        if self._telling and (names := getattr(sequence, "_fields", None)):
            told = self._telling_keys(dict(zip(names, sequence, strict=True)))
            keys = {at: told[name] for at, name in enumerate(names) if name in told}
        if by_row:
            keys = {**by_row, **(keys or {})}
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
        """Keys or members, redacted and still all different, or the same list if it is clean."""
        new = [self._any(each, key) for each in old]
        if same(new, old):
            return old
        numbering = Numbering(name for name, was in zip(new, old, strict=True) if name is was)
        for position, name in enumerate(new):
            if name is not old[position] and (suffix := numbering.suffix(name)):
                new[position] = f"{name}{suffix}"
        return new
