"""Database rows, arrays and data frames.

A library is taken from `sys.modules`: whoever made one of its objects has imported it.
"""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterable
from typing import Any

from toolveto_dlp._containers import Column, Labels, Named, Table, Textless
from toolveto_dlp._objects.parts import Parts

# numpy's letters for numbers, and for flags, complex numbers and times.
_NUMBERS, _OTHER_TEXTLESS = "iuf", "bcmM"


class SqliteRow(Parts):
    def read(self) -> None:
        self.extra = self.value.keys()
        self.content = Named.of(self.extra, self.value)

    def rebuild(self, content: Any, extra: Any) -> Any:
        return type(self.value)(_cursor_with_columns(tuple(extra)), tuple(content))


@functools.lru_cache(maxsize=64)
def _cursor_with_columns(names: tuple[str, ...]) -> Any:
    """A cursor with these columns. A sqlite3 Row can get its names only from a cursor."""
    import sqlite3

    columns = ", ".join('NULL AS "{}"'.format(name.replace('"', '""')) for name in names)
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        return database.execute(f"SELECT {columns} WHERE 0")


class AlchemyRow(Parts):
    """A Row of SQLAlchemy's, or a RowMapping."""

    def read(self) -> None:
        self._is_mapping = not hasattr(type(self.value), "_mapping")
        mapping = self.value if self._is_mapping else self.value._mapping
        self.extra = list(mapping)
        self.content = Named.of(self.extra, mapping.values() if self._is_mapping else self.value)

    def rebuild(self, content: Any, extra: Any) -> Any:
        row = _row_maker(tuple(extra))(tuple(content))
        return row._mapping if self._is_mapping else row


@functools.lru_cache(maxsize=64)
def _row_maker(names: tuple[str, ...]) -> Any:
    return sys.modules["sqlalchemy.engine"].result_tuple(names)


class NumpyArray(Parts):
    """An array, or one record of a structured array. Masked cells are scanned too."""

    def read(self) -> None:
        self._array = array = sys.modules["numpy"].asarray(self.value)
        if names := array.dtype.names:
            self.extra = list(names)
            self._columns = [_numpy_cells(array[name]) for name in names]
            self.content = Table(self._columns, Labels(names))
        else:
            self.content = _numpy_cells(array)

    def rebuild(self, content: Any, extra: Any) -> Any:
        numpy, array = sys.modules["numpy"], self._array
        if array.dtype.names:
            fields = zip(array.dtype.names, content.columns, self._columns, strict=True)
            new = [array[n] if c is old else _numpy_like(array[n], c) for n, c, old in fields]
            layout = [(n, c.dtype, c.shape[array.ndim :]) for n, c in zip(extra, new, strict=True)]
            twin = numpy.empty(array.shape, layout)
            for name, column in zip(extra, new, strict=True):
                twin[name] = column
        else:
            twin = _numpy_like(array, content)
        if not isinstance(self.value, numpy.ndarray):
            return twin[()]
        twin = twin.view(type(self.value))
        if hasattr(type(twin), "mask"):
            twin.mask = self.value.mask
        return twin


def _numpy_cells(array: Any) -> Column:
    numpy = sys.modules["numpy"]
    cells = numpy.atleast_1d(array).tolist
    if array.dtype.kind in _NUMBERS and array.size:
        ends = (numpy.fmin, numpy.fmax)
        return Textless(cells, lambda: [end.reduce(array, axis=None).item() for end in ends])
    return Textless(cells) if array.dtype.kind in _OTHER_TEXTLESS else list(cells())


def _numpy_like(array: Any, cells: list[Any]) -> Any:
    for _ in range(array.ndim - 1):
        cells = [cell for row in cells for cell in row]
    twin = sys.modules["numpy"].fromiter(cells, object, len(cells)).reshape(array.shape)
    # Text of a fixed width gets the width that it now needs.
    kind = array.dtype.kind
    return twin.astype(kind) if kind in "US" else twin.astype(array.dtype) if kind == "T" else twin


class _Frame(Parts):
    """A library's table, or a single column. Only a column that changed is made again."""

    def _read_columns(self, columns: Iterable[Any], labels: Labels) -> None:
        self._originals = list(columns)
        self._cells = list(map(self._cells_of, self._originals))
        self.content = Table(self._cells, labels)

    def _columns(self, table: Table) -> list[Any]:
        return [
            original if new is old else self._column_like(original, new)
            for original, old, new in zip(self._originals, self._cells, table.columns, strict=True)
        ]

    def _cells_of(self, column: Any) -> Column:
        """The cells, with None for a missing one, and then the categories that no cell has."""
        raise NotImplementedError

    def _column_like(self, column: Any, cells: Any) -> Any:
        raise NotImplementedError


class Pandas(_Frame):
    """A DataFrame, a Series, an Index or an extension array. An index is read as columns."""

    def read(self) -> None:
        pandas, value = sys.modules["pandas"], self.value
        self._index = index = value if isinstance(value, pandas.Index) else None
        heads, columns = [], []
        if isinstance(value, pandas.DataFrame):
            heads, columns = list(value.columns), [column.array for _, column in value.items()]
            self.extra = {"heads": value.columns, "attrs": value.attrs}
        elif isinstance(value, pandas.Series):
            heads, columns = [value.name], [value.array]
            self.extra = {"heads": value.name, "attrs": value.attrs}
        elif index is None:
            heads, columns, self.extra = [None], [value], {}
        else:
            self.extra = {}
        if self.extra:
            self._index = index = value.index
        rows: list[str] = []
        width = len(columns)
        if index is not None:
            self.extra["levels"] = list(index.names)
            heads += index.names
            columns += [index.get_level_values(at).array for at in range(index.nlevels)]
            # Text is of kind O in pandas 2 and 3, and of kind U in Arrow.
            if width and any(each.dtype.kind in "OU" for each in columns[width:]):
                rows = list(map(str, index.tolist()))
            if isinstance(index, pandas.MultiIndex):
                # A slice of an index keeps the labels of the rows that it left out.
                used = index.remove_unused_levels().levels
                self.extra["unused"] = [
                    level[~level.isin(kept)] for level, kept in zip(index.levels, used, strict=True)
                ]
        self._read_columns(columns, Labels(list(map(str, heads)), rows, width))

    def rebuild(self, content: Any, extra: Any) -> Any:
        pandas, value, index = sys.modules["pandas"], self.value, self._index
        columns, width = self._columns(content), content.labels.width
        if index is None:
            return columns[0]
        if isinstance(index, pandas.MultiIndex):
            index = pandas.MultiIndex.from_arrays(columns[width:])
        elif columns[width] is not self._originals[width]:
            index = pandas.Index(columns[width], dtype=columns[width].dtype, tupleize_cols=False)
        index = index.set_names(extra["levels"])
        if value is self._index:
            return index
        series = [pandas.Series(each, dtype=each.dtype, copy=True) for each in columns[:width]]
        if isinstance(value, pandas.Series):
            twin = value._constructor(series[0]).set_axis(index)
            twin.name = extra["heads"]
        else:
            twin = value._constructor(dict(enumerate(series)), index=range(len(index)))
            twin = twin.set_axis(index).set_axis(extra["heads"], axis="columns")
        twin.attrs = extra["attrs"]
        return twin

    def _cells_of(self, column: Any) -> Column:
        def cells() -> list[Any]:
            pairs = zip(column.astype(object).tolist(), column.isna().tolist(), strict=True)
            return [None if is_missing else cell for cell, is_missing in pairs]

        def bounds() -> list[Any]:
            series = sys.modules["pandas"].Series(column, copy=False).dropna()
            return [series.min(), series.max()] if len(series) else []

        if column.dtype.kind in _NUMBERS + _OTHER_TEXTLESS:
            return Textless(cells, bounds if column.dtype.kind in _NUMBERS else tuple)
        return _with_unused(cells(), getattr(column.dtype, "categories", ()))

    def _column_like(self, column: Any, cells: Any) -> Any:
        pandas = sys.modules["pandas"]
        if isinstance(column, pandas.Categorical):
            categories = _categories(self._cells_of(column), cells, column.categories)
            return pandas.Categorical(cells[: len(column)], categories, column.ordered)
        if column.dtype.kind not in _NUMBERS + _OTHER_TEXTLESS and column.dtype.type is not object:
            with contextlib.suppress(TypeError, ValueError):
                return pandas.array(cells, dtype=column.dtype)
        kept = zip(cells, column.astype(object).tolist(), strict=True)
        return pandas.Series([old if new is None else new for new, old in kept], dtype=object).array


class Polars(_Frame):
    """A DataFrame or a Series."""

    def read(self) -> None:
        self._is_series = isinstance(self.value, sys.modules["polars"].Series)
        columns = [self.value] if self._is_series else self.value.get_columns()
        names = [column.name for column in columns]
        self.extra = [names, [str(each.dtype) for each in columns if each.dtype.is_nested()]]
        self._read_columns(columns, Labels(names))

    def rebuild(self, content: Any, extra: Any) -> Any:
        named = zip(self._columns(content), extra[0], strict=True)
        columns = [column.alias(name) for column, name in named]
        return columns[0] if self._is_series else type(self.value)(columns)

    def _cells_of(self, column: Any) -> Column:
        polars, dtype = sys.modules["polars"], column.dtype
        inner = dtype
        while isinstance(inner, (polars.List, polars.Array)):
            inner = inner.inner
        if inner.is_numeric():
            return Textless(column.to_list, lambda: _polars_bounds(column))
        if inner.is_temporal() or inner == polars.Boolean:
            return Textless(column.to_list)
        is_enum = isinstance(dtype, polars.Enum)
        return _with_unused(column.to_list(), dtype.categories if is_enum else ())

    def _column_like(self, column: Any, cells: Any) -> Any:
        polars, dtype = sys.modules["polars"], column.dtype
        if isinstance(dtype, polars.Enum):
            dtype = polars.Enum(_categories(self._cells_of(column), cells, dtype.categories))
        cells = cells[: len(column)]
        return _typed(cells, dtype, lambda data, of: polars.Series(data, dtype=of), "to_list")


def _polars_bounds(column: Any) -> list[Any]:
    while column.dtype.is_nested():
        column = column.explode()
    return [column.min() or 0, column.max() or 0]


class Arrow(_Frame):
    """A Table, a RecordBatch, an Array or a ChunkedArray."""

    def read(self) -> None:
        schema = getattr(self.value, "schema", None)
        if schema is None:
            self._read_columns([self.value], Labels([""]))
        else:
            self._read_columns(self.value.columns, Labels(schema.names))
        nested = [str(column.type) for column in self._originals if column.type.num_fields]
        about = [] if schema is None else [schema.names, [each.metadata for each in schema]]
        self.extra = [nested, *about, None if schema is None else schema.metadata]

    def rebuild(self, content: Any, extra: Any) -> Any:
        pyarrow, columns = sys.modules["pyarrow"], self._columns(content)
        if not hasattr(self.value, "schema"):
            return columns[0]
        _, names, notes, metadata = extra
        fields = [
            pyarrow.field(name, column.type, old.nullable, note)
            for name, column, old, note in zip(
                names, columns, self.value.schema, notes, strict=True
            )
        ]
        return type(self.value).from_arrays(columns, schema=pyarrow.schema(fields, metadata))

    def _cells_of(self, column: Any) -> Column:
        types, inner = sys.modules["pyarrow"].types, column.type
        while hasattr(inner, "value_field"):
            inner = inner.value_type
        if types.is_integer(inner) or types.is_floating(inner):
            return Textless(column.to_pylist, lambda: _arrow_bounds(column))
        if types.is_temporal(inner) or types.is_boolean(inner):
            return Textless(column.to_pylist)
        chunks = getattr(column, "chunks", [column]) if types.is_dictionary(column.type) else []
        categories = [each for chunk in chunks for each in chunk.dictionary.to_pylist()]
        return _with_unused(column.to_pylist(), categories)

    def _column_like(self, column: Any, cells: Any) -> Any:
        pyarrow, cells = sys.modules["pyarrow"], cells[: len(column)]
        twin = _typed(cells, column.type, pyarrow.array, "to_pylist")
        return pyarrow.chunked_array([twin]) if hasattr(column, "chunks") else twin


def _arrow_bounds(column: Any) -> list[Any]:
    compute = importlib.import_module("pyarrow.compute")
    while hasattr(column.type, "value_field"):
        column = compute.list_flatten(column)
    return [end or 0 for end in compute.min_max(column).as_py().values()]


def _with_unused(cells: list[Any], categories: Iterable[Any]) -> list[Any]:
    categories = list(categories)
    used = set(cells) if categories else ()
    return cells + [each for each in categories if each not in used]


def _categories(old: Any, new: list[Any], categories: Iterable[Any]) -> list[Any]:
    """What the categories have become, in their order. Some may have become one."""
    order = {category: position for position, category in enumerate(categories)}
    pairs = dict.fromkeys(pair for pair in zip(old, new, strict=True) if pair[0] is not None)
    return list(dict.fromkeys(now for _, now in sorted(pairs, key=lambda pair: order[pair[0]])))


def _typed(cells: list[Any], dtype: Any, make: Callable[[Any, Any], Any], lister: str) -> Any:
    """A column of one type. If a placeholder does not fit the old one, the cells become text."""
    for each in (dtype, None):
        with contextlib.suppress(Exception):
            column = make(cells, each)
            # A library may turn what does not fit into null. NaN is equal only as text.
            if (kept := getattr(column, lister)()) == cells or repr(kept) == repr(cells):
                return column
    return make(_as_texts(cells), None)


def _as_texts(cell: Any) -> Any:
    if isinstance(cell, dict):
        return {name: _as_texts(item) for name, item in cell.items()}
    if isinstance(cell, list):
        return list(map(_as_texts, cell))
    return None if cell is None else str(cell)
