"""Masking by path, for values that no pattern can find."""

import functools
import json
import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from toolveto import ValuePath
from toolveto_dlp._containers import (
    BYTES,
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
from toolveto_dlp._findings import STAND_IN
from toolveto_dlp._json_text import (
    DECODER,
    JSON_START,
    Edit,
    Fragments,
    Offsets,
    apply,
    escape,
    is_json,
    skip_space,
    skip_value,
    unescape,
)
from toolveto_dlp._names import (
    HEADER_KEYS,
    Cell,
    cells_under_header,
    json_objects,
    leaves,
    levels,
    with_cells,
)
from toolveto_dlp._objects.graph import Graph, Node, is_object

#: For each path that is still in play, its label and the steps that remain.
_State = frozenset[tuple[str, tuple[str, ...]]]
#: The state at a value, and the label of a path that ends there, or there if it is a leaf.
_Position = tuple[_State, str | None, str | None]
#: A function from a label, the steps to a value and the value to what stands in for it.
Note = Callable[[str, Sequence[object], Any], str]

_LONGEST_PATH = 100


class FieldMask:
    """One walk over a value, which replaces whatever is at one of a rule's `fields` paths."""

    def __init__(
        self,
        paths: Iterable[ValuePath],
        allow: Collection[str],
        note: Note,
        graph: Graph,
        *,
        reads_fragments: bool,
    ) -> None:
        self._reads_fragments = reads_fragments
        self._start: _State = frozenset((_label(path), path.steps) for path in paths)
        self._allow = allow
        self._note = note
        self._graph = graph
        self._path: list[object] = []
        #: Each object with a state that it was met in, and the path at which it first was.
        self._objects: dict[tuple[Node, _State], list[object]] = {}
        self._unread: list[tuple[Node, _State]] = []

    def mask(self, value: Any) -> Any:
        masked = self._inside(value, self._start)
        for node, state in self._unread:
            self._path = self._objects[node, state]
            try:
                node.content = self._inside(node.content, state)
            except RecursionError:
                self._graph.cannot_read(node)
        return masked

    def _at(self, step: object, value: Any, position: _Position) -> Any:
        state, label, leaf_label = position
        if not state and not label:
            return value
        self._path.append(step)
        if label := label or (leaf_label if leaf_label and self._is_leaf(value) else None):
            new = self._stand_in(label, value) or value
        else:
            new = self._inside(value, state)
        self._path.pop()
        return new

    def _cell(self, cell: Cell, value: Any, state: _State) -> Any:
        return self._at(cell.name, value, _advance_to_cell(state, cell.name, ""))

    def _is_leaf(self, value: object) -> bool:
        if is_object(value):
            value = self._graph.node(value).content or None
        return not isinstance(value, (dict, SEQUENCES_AND_SETS, Table, Textless))

    def _stand_in(self, label: str, value: Any) -> str | None:
        if value is None:
            return None
        if isinstance(value, str) and (
            not value or value in self._allow or STAND_IN.fullmatch(value)
        ):
            return None
        return self._note(label, self._path, value)

    def _inside(self, value: Any, state: _State) -> Any:
        if isinstance(value, str):
            edits = self._text_edits(value, state)
            return apply(edits, value) if edits else value
        if value is None or isinstance(value, (int, float)):
            return value
        if type(value) is not dict and is_object(value):
            if (visit := (self._graph.node(value), state)) not in self._objects:
                self._objects[visit] = self._path[:_LONGEST_PATH]
                self._unread.append(visit)
            return value
        if isinstance(value, dict):
            if not HEADER_KEYS.isdisjoint(value):
                value = with_cells(
                    value, _cells(value, state), lambda c: self._cell(c, c.value, state)
                )
            items = [self._at(key, item, _advance(state, str(key))) for key, item in value.items()]
            is_same = same(items, value.values())
            return value if is_same else mapping_like(value, zip(value, items, strict=True))
        if isinstance(value, SEQUENCES_AND_SETS):
            steps = zip(getattr(value, "_fields", range(len(value))), value, strict=True)
            items = [self._at(step, item, _advance(state, str(step))) for step, item in steps]
            return value if same(items, value) else sequence_like(value, items)
        if isinstance(value, BYTES):
            text = as_text(bytes(value)) or ""
            masked = self._inside(text, state)
            return value if masked is text else bytes_like(value, masked)
        if isinstance(value, Textless) and _may_end_without_keys(state):
            masked = self._inside(cells := value.cells(), state)
            return value if masked is cells else masked
        return self._table(value, state) if isinstance(value, Table) else value

    def _table(self, table: Table, state: _State) -> Table:
        """A masked table. A path may name a column and a row, in either order, or one alone."""
        names, rows, width = table.labels
        steps = {step for _, each in state for step in each}
        named_rows = {int(step): step for step in steps if step.isdecimal()}
        named_rows |= {at: row for at, row in enumerate(rows) if steps.intersection(levels(row))}
        columns = []
        for at, (name, column) in enumerate(zip(names, table.columns, strict=True)):
            is_data = width is None or at < width
            if is_data or name in steps:
                column = self._column(name, column, state, named_rows if is_data else {})
            columns.append(column)
        return table.with_columns(columns)

    def _column(self, name: str, column: Column, state: _State, rows: dict[int, str]) -> Column:
        usual = _advance_to_cell(state, name, "")
        named = {at: _advance_to_cell(state, name, row) for at, row in rows.items()}
        if isinstance(column, Textless) and not any(
            label or _may_end_without_keys(after) for after, label, _ in (usual, *named.values())
        ):
            return column
        cells = listed(column)
        masked = [self._at(name, cell, named.get(at, usual)) for at, cell in enumerate(cells)]
        return column if same(masked, cells) else masked

    def _text_edits(self, text: str, state: _State) -> list[Edit]:
        start = JSON_START.match(text)
        if not start or not _may_hold(text, state) or not is_json(text):
            return self._fragment_edits(text, state) if self._reads_fragments else []
        edits: list[Edit] = []
        at = start.end()
        while at < len(text):
            at = skip_space(text, self._json_inside(text, at, state, edits))
        return edits

    def _fragment_edits(self, text: str, state: _State) -> list[Edit]:
        """The edits to a text that is not valid JSON, for the paths whose keys it has in quotes."""
        if '"' not in text:
            return []
        root = frozenset(path for path in state if _quotes_keys(text, path[1]))
        edits: list[Edit] = []
        states: list[_State] = []
        fragments = Fragments(text if root else "")
        for value in fragments:
            del states[value.depth :]
            start, step = value.token.start(), value.step
            state, label, leaf = (root, None, None) if step is None else _advance(states[-1], step)
            self._path.append(step or "")
            if label := label or (None if value.opens else leaf):
                original, end = fragments.take(value)
                if new := self._stand_in(label, original):
                    edits.append((start, end, json.dumps(new)))
            elif value.opens:
                # A bracket that starts a line may start a document, if the last was cut short.
                states.append(state | root if text[start - 1] == "\n" else state)
            elif state and "\\" in value.written:
                edits += self._string_edits(value.written, start + 1, state)
            self._path.pop()
        return edits

    def _string_edits(self, written: str, at: int, state: _State) -> list[Edit]:
        """The edits within a JSON string whose contents start at `at`."""
        inner = self._text_edits(unescape(written), state)
        place = Offsets(written if inner else "").written
        return [(at + place(start), at + place(end), escape(new)) for start, end, new in inner]

    def _json_inside(self, text: str, at: int, state: _State, edits: list[Edit]) -> int:
        """Add the edits within the JSON value that starts here, and return where it ends."""
        opening = text[at]
        if opening == '"':
            end = skip_value(text, at)
            edits += self._string_edits(text[at + 1 : end - 1], at + 1, state)
            return end
        if opening not in "[{":
            return skip_value(text, at)
        start, earlier, has_header = at, len(edits), False
        at, position = skip_space(text, at + 1), 0
        while text[at] not in "]}":
            step: object = position
            if opening == "{":
                step, at = DECODER.raw_decode(text, at)
                at = skip_space(text, skip_space(text, at) + 1)
                has_header |= step in HEADER_KEYS and text[at] == "["
            at = skip_space(text, self._json_at(step, text, at, state, edits))
            at, position = skip_space(text, at + (text[at] == ",")), position + 1
        if has_header:
            edits[earlier:] = self._with_cell_edits(
                text[start : at + 1], start, state, edits[earlier:]
            )
        return at + 1

    def _with_cell_edits(self, text: str, base: int, state: _State, made: list[Edit]) -> list[Edit]:
        """The edits made in the JSON object at `base`, and one for each cell that they left."""
        edits = list(made)
        for whole in _cells(json_objects(text)[0], state):
            for cell in leaves(whole, enters_dicts=True):
                start, end = cell.value.span
                before = bisect_left(made, (base + end,))
                if not before or made[before - 1][1] <= base + start:
                    value = DECODER.decode(text[start:end])
                    if (new := self._cell(cell, value, state)) is not value:
                        edits.append((base + start, base + end, json.dumps(new)))
        return sorted(edits)

    def _json_at(self, step: object, text: str, at: int, state: _State, edits: list[Edit]) -> int:
        state, label, leaf_label = _advance(state, str(step))
        self._path.append(step)
        if label := label or (None if text[at] in "[{" else leaf_label):
            value, end = DECODER.raw_decode(text, at)
            if new := self._stand_in(label, value):
                edits.append((at, end, json.dumps(new)))
        else:
            end = self._json_inside(text, at, state, edits) if state else skip_value(text, at)
        self._path.pop()
        return end


@functools.lru_cache(maxsize=4096)
def _advance(state: _State, step: str) -> _Position:
    """The position that one more key or index leads to."""
    after = set()
    for label, steps in state:
        while steps[:1] == ("**",):
            after.add((label, steps))
            steps = steps[1:]
        if steps and steps[0] in ("*", step, *levels(step)):
            after.add((label, steps[1:]))
    return (
        frozenset(each for each in after if each[1]),
        min((label for label, steps in after if not steps), default=None),
        min((label for label, steps in after if set(steps) == {"**"}), default=None),
    )


def _advance_to_cell(state: _State, column: str, row: str) -> _Position:
    ways: list[_Position] = []
    for first, second in ((column, row), (row, column)):
        halfway = _advance(state, first)
        ways += halfway, _advance(halfway[0], second)
    states, labels, leaf_labels = zip(*ways, strict=True)
    return (
        frozenset().union(*states),
        min(filter(None, labels), default=None),
        min(filter(None, leaf_labels), default=None),
    )


def _cells(table: dict[Any, Any], state: _State) -> Iterable[Cell]:
    """The cells under a header that a path ends at, as it would in a data frame."""
    return cells_under_header(table, lambda name: _advance_to_cell(state, name, "")[1])


def _may_hold(text: str, state: _State) -> bool:
    """Whether the text spells every key of some path, or may do so with escapes."""
    return "\\" in text or any(all(key in text for key in _keys(steps)) for _, steps in state)


def _quotes_keys(text: str, steps: Sequence[str]) -> bool:
    keys = _keys(steps)
    return bool(keys) and all(f'"{key}' in text or f'"{escape(key)}' in text for key in keys)


def _keys(steps: Sequence[str]) -> list[str]:
    return [step for step in steps if step not in ("*", "**") and not step.isdecimal()]


def _may_end_without_keys(state: _State) -> bool:
    return not all(_keys(steps) for _, steps in state)


@functools.lru_cache(maxsize=1024)
def _label(path: ValuePath) -> str:
    """The last key that the path names."""
    keys = _keys(path.steps)
    return re.sub(r"[^A-Za-z0-9_]", "_", keys[-1])[:39] if keys else "field"
