"""The plain data that redaction walks, and making changed copies of it."""

import contextlib
import copy
import operator
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from toolveto_dlp._encodings import as_bytes

SEQUENCES = (list, tuple, deque)
SEQUENCES_AND_SETS = (*SEQUENCES, set, frozenset)
BYTES = (bytes, bytearray, memoryview)


class Named(list[Any]):
    """A list of values with names, as in a named tuple, except that names may repeat."""

    __slots__ = ("_fields",)

    @classmethod
    def of(cls, names: Iterable[object], values: Iterable[Any]) -> "Named":
        named = cls(values)
        named._fields = tuple(map(str, names))
        return named

    _fields: tuple[str, ...]


@attrs.frozen(eq=False)
class Textless:
    """A column of numbers or times. Its cells are listed only if a rule has a reason to look."""

    cells: Callable[[], list[Any]]
    #: The smallest and the largest number, or nothing for a column with none.
    bounds: Callable[[], Iterable[Any]] = tuple


Column = list[Any] | Textless


class Labels(NamedTuple):
    """The names of a table's columns and rows."""

    columns: Sequence[str]
    rows: Sequence[str] = ()
    #: How many of the columns, from the first, hold data. The rest are its index.
    width: int | None = None


@attrs.frozen(eq=False)
class Table:
    """The cells of a data frame, by column."""

    columns: list[Column]
    labels: Labels

    def with_columns(self, columns: list[Column]) -> "Table":
        return self if same(columns, self.columns) else Table(columns, self.labels)


def listed(column: Column) -> list[Any]:
    return column.cells() if isinstance(column, Textless) else column


def same(new: Iterable[Any], old: Iterable[Any]) -> bool:
    """Whether two sequences hold the very same objects."""
    return all(map(operator.is_, new, old))


def mapping_like(table: Mapping[Any, Any], pairs: Iterable[tuple[Any, Any]]) -> Any:
    twin = _emptied(table, dict)
    for key, item in pairs:
        twin[key] = item
    return twin


def sequence_like(sequence: Any, items: list[Any]) -> Any:
    if type(sequence) is list:
        return items
    if isinstance(sequence, (set, frozenset)):
        return type(sequence)(items)
    if isinstance(sequence, tuple):
        with contextlib.suppress(TypeError):  # A tuple that is written in C cannot be made so.
            return tuple.__new__(type(sequence), items)
        return tuple(items)
    twin = _emptied(sequence, deque if isinstance(sequence, deque) else list)
    twin.extend(items)
    return twin


def bytes_like(data: Any, text: str) -> bytes | bytearray:
    encoded = as_bytes(text, bytes(data))
    return bytearray(encoded) if isinstance(data, bytearray) else encoded


def _emptied(container: Any, base: type) -> Any:
    """An empty container of the same class, or of `base` if there is no safe way to get one."""
    # A copy of an ORM's collection would report its changes to the original's owner.
    if type(container) is not base and "_sa_adapter" not in getattr(container, "__dict__", ()):
        with contextlib.suppress(Exception):
            twin: Any = copy.copy(container)
            if twin is not container:
                twin.clear()
                return twin
    return deque(maxlen=container.maxlen) if base is deque else base()
