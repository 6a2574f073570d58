"""Choosing the reader for an object. Classes are known by name, so that none is imported."""

import dataclasses
from collections.abc import Mapping
from numbers import Number
from typing import Any

import attrs

from toolveto_dlp._containers import BYTES, SEQUENCES_AND_SETS, Table, Textless
from toolveto_dlp._objects import http, parts, tables
from toolveto_dlp._objects.parts import Parts, by_class

#: Classes whose values are single words, which are judged and replaced whole, as numbers are.
_SCALARS = frozenset(
    """datetime.date datetime.time datetime.timedelta uuid.UUID ipaddress._IPAddressBase
    numpy.bool numpy.datetime64 pandas.NAType pandas.Period pandas.Interval""".split()  # noqa: SIM905
)

#: Readers, by a class's package and name. A subclass is read as its nearest base that is listed.
_READERS: dict[str, type[Parts]] = {
    name: reader
    for reader, names in {
        # Code and machinery are not read, since they lead to the whole program.
        Parts: """builtins.type builtins.module builtins.function builtins.frame builtins.code
            builtins.traceback logging.Filterer logging.LoggerAdapter threading.Thread
            datetime.tzinfo itertools.count sqlalchemy.InstanceState""",
        parts.Attributes: "http.CookieJar",
        parts.Buffer: "_io.StringIO _io.BytesIO",
        parts.Error: "builtins.BaseException",
        parts.Image: "PIL.Image",
        parts.Member: "enum.Enum",
        parts.Stream: "polars.LazyFrame sqlalchemy.Query sqlalchemy.Result",
        parts.Text: "pathlib.PurePath",
        parts.Url: """httpx.URL httpx2.URL pydantic._BaseUrl pydantic._BaseMultiHostUrl
            pydantic_core.Url pydantic_core.MultiHostUrl""",
        tables.AlchemyRow: "sqlalchemy.Row sqlalchemy.RowMapping",
        tables.Arrow: "pyarrow._Tabular pyarrow.Array pyarrow.ChunkedArray",
        tables.NumpyArray: "numpy.ndarray numpy.void",
        tables.Pandas: "pandas.NDFrame pandas.Index pandas.ExtensionArray",
        tables.Polars: "polars.DataFrame polars.Series",
        tables.SqliteRow: "sqlite3.Row",
        http.HttpxHeaders: "httpx.Headers httpx2.Headers",
        http.HttpxRequest: "httpx.Request httpx2.Request",
        http.HttpxResponse: "httpx.Response httpx2.Response",
        http.RequestsResponse: "requests.Response",
    }.items()
    for name in names.split()
}

_CONTAINERS = (dict, *SEQUENCES_AND_SETS)


def is_object(value: Any) -> bool:
    """Whether a value has to be taken apart before it can be walked."""
    if isinstance(value, _CONTAINERS):
        return bool(getattr(value, "__dict__", None))
    return reader_of(type(value)) is not None


@by_class
def is_scalar(cls: type) -> bool:
    return issubclass(cls, Number) or not _SCALARS.isdisjoint(_names(cls))


@by_class
def reader_of(cls: type) -> type[Parts] | None:
    """The class that takes an instance apart, or None if the walk reads it as it is."""
    if issubclass(cls, (str, *BYTES, Table, Textless, type(None))) or is_scalar(cls):
        return None
    if issubclass(cls, _CONTAINERS):
        return parts.Container
    if listed := next(filter(None, map(_READERS.get, _names(cls))), None):
        return listed
    if hasattr(cls, "_sa_class_manager"):
        return parts.Mapped
    if issubclass(cls, Mapping):
        return parts.Items
    if dataclasses.is_dataclass(cls) or attrs.has(cls) or hasattr(cls, "model_fields"):
        return parts.Record
    if hasattr(cls, "__dlpack__"):  # A tensor, which holds only numbers.
        return Parts
    if parts.is_stream(cls):
        return parts.Stream
    if parts.is_handle(cls):
        return parts.Handle
    return parts.Attributes if parts.native_base(cls) is object else parts.Native


def _names(cls: type) -> list[str]:
    return [f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in cls.__mro__]
