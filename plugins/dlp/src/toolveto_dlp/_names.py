"""The names of values: keys, and the names that a table's layout gives to its cells.

A cell is a value whose name is not its own key, as in a data frame that was turned into dicts.

| layout | example |
|---|---|
| a dict for each column | `{"password": {0: "a", 1: "b"}}` |
| a header above the rows | `{"columns": ["id", "password"], "data": [[1, "a"]]}` |
| one named series | `{"name": "password", "index": [0], "data": ["a"]}` |
| a validation error | `{"loc": ["body", "password"], "input": "a"}` |
| a Kubernetes Secret | `{"kind": "Secret", "data": {"signing": "a"}}` |
"""

import functools
import json
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from toolveto_dlp._containers import mapping_like, sequence_like
from toolveto_dlp._findings import has_stand_in
from toolveto_dlp._json_text import JSON_START, Fragments, skip_space, unescape
from toolveto_dlp._lazy import lazy_pattern

#: The keys beside `value` that say what the value is, as in a list of variables or headers.
NAMING_KEYS = ("name", "key", "Name", "Key")
VALUE_KEYS = ("value", "Value")

_WORD_BREAK = lazy_pattern(r"(?<=[a-z0-9])(?=[A-Z])|[ .-]")
_QUOTED = lazy_pattern(r"'([^']*)'")
_LINE_NUMBER = r" *+\d++(?:[\t→]|[:|] ?)"
# Unlike code and prose, a header has no space after a separator, no `=` and no open bracket.
_CSV_NAME = r'(?:"(?:[^"\n]|"")*+"|(?! )(?:[^,;\t\r\n"=(){}]|\([^,;\t\n()]*+\))*+)'
_CSV_HEADER = lazy_pattern(
    rf"(?P<number>{_LINE_NUMBER})?+\ufeff?{_CSV_NAME}(?P<separator>[,;\t])"
    rf"{_CSV_NAME}(?:(?P=separator){_CSV_NAME})*+[\r\n]"
)

#: A dict that has none of these keys has no header.
HEADER_KEYS = frozenset({"columns", "index", "loc", "kind"})
SECRET_KINDS, SECRET_DATA_KEYS = ("Secret", "SecretList"), ("data", "stringData")
#: The name of each cell in a Kubernetes Secret, which its detector has as its `key`.
_IN_A_SECRET = "kubernetes_secret_data"

_LISTS = (list, tuple)
_NUMBER_OR_TIME = lazy_pattern(r"-?\d[\d :.+TZ-]*")
_SCHEMA_KEYS = frozenset({"type", "$ref"})

#: A function that says whether the cells under a name are of interest.
Wanted = Callable[[str], object]


@functools.lru_cache(maxsize=1024)
def snake_case(name: str) -> str:
    return _WORD_BREAK.sub("_", name).lower()


def levels(name: str) -> list[str]:
    """The names within one that is a printed tuple, such as `('dob', 'min')`, or else itself."""
    return (name[:1] == "(" and name[-1] == ")" and _QUOTED.findall(name)) or [name]


class Numbering:
    """A source of suffixes that keep apart the keys or set members that redaction made equal."""

    def __init__(self, untouched: Iterable[Hashable]) -> None:
        self._taken = set(untouched)
        self._last: dict[Hashable, int] = {}

    def suffix(self, name: Hashable) -> str:
        """The suffix for a name: nothing the first time, and then "#2", "#3" and so on."""
        if name not in self._taken:
            self._taken.add(name)
            return ""
        number = self._last.get(name, 1) + 1
        while f"{name}#{number}" in self._taken:
            number += 1
        self._last[name] = number
        self._taken.add(f"{name}#{number}")
        return f"#{number}"


class Cell(NamedTuple):
    """A value within a dict, and the name that the dict's layout gives it."""

    name: str
    steps: tuple[Any, ...]
    value: Any
    #: Whether the dict may be nested settings instead of a table.
    is_doubtful: bool = False


def all_cells(table: Mapping[Any, Any], wanted: Wanted) -> Iterator[Cell]:
    """The cells of a dict in any of the layouts, with one for each item of a list."""
    if not HEADER_KEYS.isdisjoint(table):
        for cell in cells_under_header(table, wanted):
            yield from leaves(cell)
        if "kind" in table and wanted(_IN_A_SECRET):
            yield from kubernetes_cells(table)
    is_frame = None
    for key, column in table.items():
        if isinstance(column, dict) and wanted(name := str(key)):
            if all(not isinstance(row, str) or _NUMBER_OR_TIME.fullmatch(row) for row in column):
                for row, value in column.items():
                    yield from leaves(Cell(name, (key, row), value))
                continue
            is_frame = _has_equal_rows(table) if is_frame is None else is_frame
            # One object under `auth` or `token` is most often settings.
            if is_frame and (len(table) > 1 or "pass" in name.lower()):
                texts = ((row, value) for row, value in column.items() if isinstance(value, str))
                yield from (Cell(name, (key, row), value, is_doubtful=True) for row, value in texts)


def kubernetes_cells(table: Mapping[Any, Any]) -> Iterator[Cell]:
    """The values in a Secret, or in a SecretList, whose items do not repeat their kind."""
    kind, items = table.get("kind"), table.get("items")
    if not isinstance(kind, str) or kind not in SECRET_KINDS:
        return
    secrets: list[tuple[tuple[Any, ...], Any]] = [((), table)]
    if isinstance(items, _LISTS):
        secrets += ((("items", at), item) for at, item in enumerate(items))
    for steps, secret in secrets:
        for key in SECRET_DATA_KEYS if isinstance(secret, dict) else ():
            for name, value in secret[key].items() if isinstance(secret.get(key), dict) else ():
                if isinstance(value, str):
                    yield Cell(_IN_A_SECRET, (*steps, key, name), value)


def leaves(cell: Cell, *, enters_dicts: bool = False) -> Iterator[Cell]:
    """The cell itself, or one for each plain value in it."""
    value = cell.value
    if not isinstance(value, (dict, *_LISTS)):
        yield cell
    elif enters_dicts or not isinstance(value, dict):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(Cell(cell.name, (*cell.steps, step), item), enters_dicts=enters_dicts)


def _has_equal_rows(table: Mapping[Any, Any]) -> bool:
    """Whether each unmasked value is a dict with the same keys, and those are not a schema's."""
    columns = [
        each for each in table.values() if not (isinstance(each, str) and has_stand_in(each))
    ]
    first = columns[0]
    is_even = all(isinstance(each, dict) and each.keys() == first.keys() for each in columns)
    return is_even and _SCHEMA_KEYS.isdisjoint(first)


def cells_under_header(table: Mapping[Any, Any], wanted: Wanted) -> Iterator[Cell]:
    """The cells of a dict in which one entry names the values of another."""
    if isinstance(place := table.get("loc"), _LISTS) and table.get("type") != "missing":
        name = next((str(step) for step in reversed(place) if not str(step).isdecimal()), "")
        if "input" in table and wanted(name):
            yield Cell(name, ("input",), table["input"])
    if isinstance(header := table.get("columns"), _LISTS):
        names = {at: name for at, name in enumerate(map(_heading, header)) if wanted(name)}
        for key in ("data", "rows") if names else ():
            for number, row in enumerate(table[key] if isinstance(table.get(key), _LISTS) else ()):
                if isinstance(row, _LISTS) and len(row) == len(header):
                    yield from (
                        Cell(name, (key, number, at), row[at]) for at, name in names.items()
                    )
    elif "index" in table and isinstance(series := table.get("data"), _LISTS):
        name = _heading(table.get("name"))
        yield from (
            Cell(name, ("data", at), each) for at, each in enumerate(series if wanted(name) else ())
        )


def _heading(head: Any) -> str:
    """A column's name, from a text, a list of levels, or a description such as `{"name": …}`."""
    head = head.get("name") if isinstance(head, dict) else head
    return str(tuple(head) if isinstance(head, _LISTS) else head)


def with_cells(table: Any, cells: Iterable[Cell], change: Callable[[Cell], Any]) -> Any:
    """A dict with what `change` returns for each cell. It is the same object if none changed."""
    changed = [(cell.steps, new) for cell in cells if (new := change(cell)) is not cell.value]
    return _with_values(table, changed) if changed else table


def _with_values(value: Any, changed: list[tuple[tuple[Any, ...], Any]]) -> Any:
    by_step: dict[Any, list[tuple[tuple[Any, ...], Any]]] = {}
    for steps, new in changed:
        if not steps:
            return new
        by_step.setdefault(steps[0], []).append((steps[1:], new))
    items: Any = dict(value) if isinstance(value, dict) else list(value)
    for step, inner in by_step.items():
        items[step] = _with_values(value[step], inner)
    is_dict = isinstance(value, dict)
    return mapping_like(value, items.items()) if is_dict else sequence_like(value, items)


class Scalar(str):
    """A string's meaning, or a number as it is written, with its place in a JSON text."""

    span: tuple[int, int]


def json_objects(text: str) -> list[dict[Any, Any]]:
    """Each object in a JSON text, the outermost first, with a Scalar for each plain value."""
    objects, around = [], list[Any]()
    for value in Fragments(text):
        del around[value.depth :]
        node: Any = {} if value.token[0] == "{" else []
        if not value.opens:
            node = Scalar(unescape(value.written) or value.token[0].strip('"'))
            node.span = value.token.span()
        elif isinstance(node, dict):
            objects.append(node)
        if around and isinstance(around[-1], dict):
            around[-1][value.step] = node
        elif around:
            around[-1].append(node)
        around.append(node)
    return objects


def json_cells(text: str, wanted: Wanted) -> list[Cell]:
    """The cells of every object in valid JSON. A fast parse first says whether there are any."""

    def check(table: dict[str, Any]) -> dict[str, Any]:
        if any(all_cells(table, wanted)):
            raise ValueError("there is a cell")
        return table

    decoder = json.JSONDecoder(object_hook=check, parse_int=str, parse_float=str, strict=False)
    at = start.end() if (start := JSON_START.match(text)) else len(text)
    try:
        while at < len(text):
            at = skip_space(text, decoder.raw_decode(text, at)[1])
    except (ValueError, RecursionError):
        return [cell for table in json_objects(text) for cell in all_cells(table, wanted)]
    return []


def csv_cells(text: str, wanted: Wanted) -> Iterator[tuple[str, int, int]]:
    """The name, start and end of each cell in a wanted column, if the text starts with a header."""
    header = _CSV_HEADER.match(text)
    if not header:
        return
    rows = _csv_rows(text, header["separator"], is_numbered=bool(header["number"]))
    names = [snake_case(text[start:end].strip()) for start, end in next(rows)]
    columns = {at: name for at, name in enumerate(names) if wanted(name)}
    if not columns or sum(map(bool, names)) < 2:
        return
    for row in rows:
        for at, (start, end) in enumerate(row):
            # A row of another width may be cut short, or be prose that follows the table.
            if at in columns and (
                len(row) == len(names) or (row[1:] and text[start:end][:1] != " ")
            ):
                yield columns[at], start, end


def _csv_rows(text: str, separator: str, *, is_numbered: bool) -> Iterator[list[tuple[int, int]]]:
    """The spans of each row's cells, within any quotes. The `csv` module gives no positions."""
    margin = rf"(?:(?<![^\r\n]){_LINE_NUMBER})?" if is_numbered else ""
    cell = (
        rf'{margin}\ufeff?(?:"((?:[^"]++|"")*+)"|([^{separator}\r\n]*+))({separator}|[\r\n]++|\Z)'
    )
    row = []
    for found in re.finditer(cell, text):
        row.append(found.span(2 if found[1] is None else 1))
        if found[3] != separator:
            yield row
            row = []
