"""The objects within one value, and the reader for each. They may share or refer to each other.

A walk stops at an object, and later edits the object's parts here. So it never recurses from one
object into the next, and meets each once. `fold` then copies the objects that changed, and those
that lead to them.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any

import attrs

from toolveto_dlp._containers import (
    BYTES,
    SEQUENCES_AND_SETS,
    Table,
    Textless,
    mapping_like,
    same,
    sequence_like,
)
from toolveto_dlp._findings import Finding, Obstacle
from toolveto_dlp._names import Numbering
from toolveto_dlp._objects import http, parts, tables
from toolveto_dlp._objects.parts import Handle, Parts, by_class

#: The most objects in one value. A computed field could make new ones without end.
MAX_OBJECTS = 2_000_000

_UNREADABLE = "cannot be read in full"
_UNREBUILDABLE = "has sensitive data and cannot be rebuilt without it"
_LEAVES = frozenset({str, int, float, bool, type(None)})

#: Classes whose values are single words, which are judged and replaced whole, as numbers are.
_SCALARS = frozenset(
    """datetime.date datetime.time datetime.timedelta uuid.UUID ipaddress._IPAddressBase
    numpy.bool numpy.datetime64 pandas.NAType pandas.Period pandas.Interval""".split()  # noqa: SIM905
)

#: Readers, by a class's package and name, so that no class is imported. A subclass is read as its
#: nearest base that is listed.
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


class Node:
    """One object, with its parts as the walks have left them."""

    __slots__ = ("content", "extra", "holders", "obstacle", "parts", "stand_in", "twin")

    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self.content, self.extra = parts.content, parts.extra
        self.holders: list[Node] = []
        #: Why the object may not be shown, and the text to show in its place.
        self.obstacle = self.stand_in = ""
        self.twin: Any = None

    @property
    def is_edited(self) -> bool:
        return self.content is not self.parts.content or self.extra is not self.parts.extra


class Graph:
    """The objects that the walks over one value have met."""

    def __init__(self, *, spares_streams: bool = False) -> None:
        """Start an empty graph. With `spares_streams`, streams and handles are left unread."""
        self._spares_streams = spares_streams
        self.nodes: dict[int, Node] = {}

    def node(self, value: Any) -> Node:
        node = self.nodes.get(id(value))
        if node is None:
            node = self.nodes[id(value)] = self._open(value)
        return node

    def cannot_read(self, node: Node) -> None:
        node.content = node.extra = None
        node.obstacle = _UNREADABLE

    def cannot_rebuild(self, node: Node, stand_in: str = "") -> None:
        node.obstacle, node.stand_in = node.obstacle or _UNREBUILDABLE, stand_in

    def printed(self) -> Iterator[tuple[Node, str]]:
        """The `str` and `repr` of each object that may print more than its parts hold."""
        for node in self.nodes.values():
            if node.parts.prints_more and not node.obstacle:
                try:
                    texts = dict.fromkeys([str(node.parts.value), repr(node.parts.value)])
                except Exception:
                    self.cannot_read(node)
                else:
                    yield from ((node, text) for text in texts)

    def is_changed(self) -> bool:
        return any(node.obstacle or node.is_edited for node in self.nodes.values())

    def fold(self, value: Any, *, rebuilds: bool) -> tuple[Any, list[Finding]]:
        """The value with a copy for each object that changed, or a text where there can be none."""
        changed = [node for node in self.nodes.values() if node.obstacle or node.is_edited]
        first, stale = list(changed), set(changed)
        for node in changed:
            for holder in node.holders:
                if holder not in stale:
                    stale.add(holder)
                    changed.append(holder)
        if not rebuilds:
            for node in first:
                self.cannot_rebuild(node, node.stand_in)
            return _Folding(self, stale, rebuilds=False).replaced(value), _obstacles(first)
        folding = _Folding(self, stale, rebuilds=True)
        # Objects were met from the outside in, so most copies are whole before they are needed.
        for node in reversed(self.nodes.values()):
            if node in stale:
                folding.build(node)
        return folding.replaced(value), _obstacles(changed)

    def _open(self, value: Any) -> Node:
        if len(self.nodes) >= MAX_OBJECTS:
            raise ValueError(f"it holds more than the limit of {MAX_OBJECTS:,} objects")
        reader = reader_of(type(value))
        assert reader is not None
        parts = reader(value)
        try:
            if reader is Handle and self._spares_streams:
                parts.prints_more = True
            else:
                parts.read()
            is_read = self._spares_streams or not parts.is_stream
        except Exception:
            is_read = False
        node = Node(parts)
        if not is_read:
            self.cannot_read(node)
        return node


class _Folding:
    """The step that copies the changed objects, and puts the copies in place of the originals."""

    def __init__(self, graph: Graph, stale: set[Node], *, rebuilds: bool) -> None:
        self._graph = graph
        self._stale = stale
        self._holders = {holder for node in stale for holder in node.holders}
        self._rebuilds = rebuilds

    def build(self, node: Node) -> Any:
        if node.twin is None and not node.obstacle:
            try:
                parts = [node.content, node.extra]
                if node.parts.is_stream:
                    raise TypeError("a copy would lack what was not read")
                node.twin = node.parts.rebuild(
                    *(self.replaced(parts) if node in self._holders else parts)
                )
            except Exception:
                self._graph.cannot_rebuild(node)
        return _stand_in(node) if node.obstacle else node.twin

    def replaced(self, value: Any) -> Any:
        if type(value) in _LEAVES:
            return value
        if is_object(value):
            node = self._graph.nodes.get(id(value))
            return self._copy_of(node) if node in self._stale and node else value
        if isinstance(value, Table):
            return value.with_columns(self.replaced(value.columns))
        if isinstance(value, dict):
            old = [*value, *value.values()]
            new = self.replaced(old)
            if new is old:
                return value
            pairs = zip(self._distinct(new[: len(value)]), new[len(value) :], strict=True)
            return mapping_like(value, pairs)
        if isinstance(value, SEQUENCES_AND_SETS):
            items = list(map(self.replaced, value))
            if same(items, value):
                return value
            is_set = isinstance(value, (set, frozenset))
            return sequence_like(value, self._distinct(items) if is_set else items)
        return value

    def _copy_of(self, node: Node) -> Any:
        if not self._rebuilds:
            return _stand_in(node)
        try:
            shell = None if node.twin is not None or node.obstacle else node.parts.shell()
        except Exception:
            shell = None
        return self.build(node) if shell is None else shell

    def _distinct(self, keys: list[Any]) -> list[Any]:
        """Keys or members, of which those that redaction made equal become numbered texts."""
        numbering = Numbering(())
        return [f"{key}{suffix}" if (suffix := numbering.suffix(key)) else key for key in keys]


def _stand_in(node: Node) -> str:
    return node.stand_in or f"<{type(node.parts.value).__name__}>"


def _obstacles(nodes: list[Node]) -> list[Finding]:
    return [
        Obstacle(f"{_name(type(node.parts.value))}, which {node.obstacle}").as_finding()
        for node in nodes
        if node.obstacle
    ]


def _name(cls: type) -> str:
    package = str(cls.__module__).partition(".")[0].lstrip("_")
    return cls.__name__ if package in ("builtins", "main__") else f"{package}.{cls.__name__}"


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
