"""Counting what the values in each tool's fields look like, in bounded memory."""

from __future__ import annotations

import enum
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

import attrs

from toolveto import Call, as_number
from toolveto_shell.analysis import UNKNOWN_PROGRAM, find_program
from toolveto_workbench._learning import vocabulary
from toolveto_workbench._learning.privacy import Privacy

_LONGEST = 4096
_LARGEST = Decimal(10) ** 15

_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")
_URL = re.compile(r"(?!file:)[a-z][a-z0-9+.-]*://[^\s/]", re.IGNORECASE)
_HOST = re.compile(r"([a-z0-9-]+\.)+[a-z]{2,}(:\d+)?(/\S*)?", re.IGNORECASE)
_PATH = re.compile(r"(~|\.\.?|file://)?/[^\n*]*|[\w.-]+(/[\w.@+-]+)+\.[a-z]\w{0,5}")
_PROGRAM = re.compile(r"\s*(?:[A-Z_]+=\S*\s+)*([a-z./~][\w./+-]*)(?:\s+(\S*)|$)")
_SHELL_SYNTAX = re.compile(r"\s--?[a-zA-Z]|\s(\||&&)\s|\s[\w.~-]*(/|\.[a-z]{1,4}\b)")
_SQL = re.compile(
    r"(\s|\(|--[^\n]*\n|/\*[^*]*\*/)*+(select\s(.*\bfrom\b|\s*(\d|\w+\())|with\s.*\bas\s*\("
    r"|(insert|merge|replace)\s+into\b|update\s+\S+\s+set\b|delete\s+from\b|explain\s.*\bselect\b"
    r"|(create|alter|drop|truncate|show)\s+(\w+\s+){0,3}(table|view|index|schema|database)s?\b)",
    re.IGNORECASE | re.DOTALL,
)
_OPTION = re.compile(r"[a-z]+([_ -][a-z]+){0,2}|[A-Z]+(_[A-Z]+){0,2}")

ANY = "*"
MOST_TOOLS = 2000
MOST_OPTIONS = 8
_MOST_FIELDS = 20_000
_MOST_KEYS = 64
_DEEPEST = 8
_SESSIONS_TO_COUNT = 32

_KEY = re.compile(r"[A-Za-z_-][\w-]*")
_TELLING = (
    vocabulary.COMMAND | vocabulary.PATH | vocabulary.URL | vocabulary.MONEY | vocabulary.CHOICE
) | (vocabulary.IDENTIFYING | vocabulary.POSITION | vocabulary.QUERY | vocabulary.SQL)


class Shape(enum.Enum):
    """A property that a value may have."""

    NUMBER = enum.auto()
    URL = enum.auto()
    HOST = enum.auto()
    PATH = enum.auto()
    SQL = enum.auto()
    ONE_LINE = enum.auto()
    #: It starts with what could be a program's name.
    COULD_RUN = enum.auto()
    #: It could run, and either has arguments or names a known program.
    LIKELY_RUNS = enum.auto()
    #: A known program with a subcommand, a flag, a file or a pipe.
    COMMAND = enum.auto()
    #: A short word or phrase, as one of a few options would be.
    OPTION = enum.auto()


def number_in(value: object) -> Decimal | None:
    """The value as a quantity. Text such as "007" or "1e5" is more likely a code."""
    if isinstance(value, str) and not (len(value) < 32 and _NUMBER.fullmatch(value)):
        return None
    number = as_number(value)
    return number if number is not None and number.copy_abs() < _LARGEST else None


def shapes_of(value: object) -> list[Shape]:
    if number_in(value) is not None:
        return [Shape.NUMBER]
    if not isinstance(value, str):
        return []
    text = value[:_LONGEST]
    tests = (
        (Shape.URL, _URL.match(text)),
        (Shape.HOST, _HOST.fullmatch(text)),
        (Shape.PATH, _PATH.fullmatch(text)),
        (Shape.SQL, _SQL.match(text)),
        (Shape.ONE_LINE, "\n" not in text and len(value) < _LONGEST),
        (Shape.OPTION, len(text) <= 24 and _OPTION.fullmatch(text)),
    )
    return [shape for shape, holds in tests if holds] + _command_shapes(text)


def _command_shapes(text: str) -> list[Shape]:
    start = _PROGRAM.match(text)
    if start is None:
        return []
    facts = find_program(start[1].rpartition("/")[2])[1]
    if facts is UNKNOWN_PROGRAM:
        return [Shape.COULD_RUN, Shape.LIKELY_RUNS] if start[2] else [Shape.COULD_RUN]
    is_command = start[2] in facts.subcommand_names or _SHELL_SYNTAX.search(text)
    return [Shape.COULD_RUN, Shape.LIKELY_RUNS] + ([Shape.COMMAND] if is_command else [])


@attrs.define
class Field:
    """All that was seen at one path of a tool's arguments."""

    #: How many values there were, apart from blanks: null, "" and an empty list.
    count: int = 0
    blanks: int = 0
    tables: int = 0
    #: How often its table had this key.
    given: int = 0
    shapes: Counter[Shape] = attrs.Factory(Counter)
    largest: Decimal = Decimal(0)
    #: The sessions that used each value. None once the values are not a few options.
    options: dict[str, set[int]] | None = attrs.Factory(dict)
    children: dict[str, Field] = attrs.Factory(dict)

    def share(self, *shapes: Shape) -> float:
        return sum(self.shapes[shape] for shape in shapes) / max(self.count, 1)

    def add(self, value: object, session: int) -> None:
        shapes = shapes_of(value)
        self.count += 1
        self.shapes.update(shapes)
        self.largest = max(self.largest, number_in(value) or self.largest)
        self._add_options({str(value): {session}} if Shape.OPTION in shapes else None)

    def absorb(self, other: Field) -> None:
        self.count += other.count
        self.blanks += other.blanks
        self.tables += other.tables
        self.shapes += other.shapes
        self.largest = max(self.largest, other.largest)
        self._add_options(other.options)
        for key, child in other.children.items():
            self.children.setdefault(key, Field()).absorb(child)

    def _add_options(self, options: dict[str, set[int]] | None) -> None:
        if self.options is None or options is None or len(self.options | options) > MOST_OPTIONS:
            self.options = None
            return
        for value, sessions in options.items():
            known = self.options.setdefault(value, set())
            if len(known) < _SESSIONS_TO_COUNT:
                known |= sessions


class Survey:
    """A tree of fields for each tool."""

    def __init__(self, privacy: Privacy) -> None:
        self.tools: dict[str, Field] = {}
        #: Whether some arguments went uncounted, and so get no limit.
        self.overflowed = False
        self._privacy = privacy
        self._fields = 0

    def add(self, call: Call) -> None:
        self._privacy.note_caller(call)
        if call.excess or (call.tool not in self.tools and not self._has_room_for(call.tool)):
            return
        root = self.tools.setdefault(call.tool, Field())
        self._visit(root, call.args, "", hash(call.session), 0)

    def note_private(self, call: Call) -> None:
        """Learn only which words are private from a call."""
        Survey(self._privacy).add(call)

    def fields(self, tool: str) -> Iterator[tuple[tuple[str, ...], Field]]:
        """Each path that a policy may name, in order."""
        for key, child in sorted(self.tools[tool].children.items()):
            if self._may_name(key):
                yield from self._descend((key,), child)

    def _has_room_for(self, tool: str) -> bool:
        return len(self.tools) < MOST_TOOLS and self._privacy.allows_tool(tool)

    def _visit(self, field: Field, value: Any, name: str, session: int, depth: int) -> None:
        if isinstance(value, Mapping):
            field.tables += 1
            for key, item in value.items():
                is_new = key not in field.children
                is_data = is_new and (len(field.children) >= _MOST_KEYS or not _is_key(key))
                self._enter(field, ANY if is_data else key, item, key, session, depth)
        elif isinstance(value, (list, tuple)) and value:
            for item in value:
                if isinstance(item, Mapping):
                    self._enter(field, ANY, item, name, session, depth)
                else:
                    self._visit(field, item, name, session, depth)
        elif value in (None, "", [], ()):
            field.blanks += 1
        else:
            field.add(value, session)
            if isinstance(value, str):
                self._privacy.note_text(name[:64], value)

    def _enter(
        self, parent: Field, key: str, value: Any, name: str, session: int, depth: int
    ) -> None:
        if key not in parent.children:
            if depth >= _DEEPEST or self._fields >= _MOST_FIELDS:
                self.overflowed = True
                return
            self._fields += 1
            parent.children[key] = Field()
        parent.children[key].given += 1
        self._visit(parent.children[key], value, name, session, depth + 1)

    def _descend(
        self, path: tuple[str, ...], field: Field
    ) -> Iterator[tuple[tuple[str, ...], Field]]:
        if not field.children:
            yield path, field
        elif self._is_keyed_by_data(field):
            merged = Field()
            for child in field.children.values():
                merged.absorb(child)
            yield from self._descend((*path, ANY), merged)
        else:
            for key, child in sorted(field.children.items()):
                yield from self._descend((*path, key), child)

    def _is_keyed_by_data(self, field: Field) -> bool:
        """Whether it is like {"kim": 30, "lee": 20}: alike values, under keys that say nothing."""
        if not all(map(self._may_name, field.children)):
            return True
        sorts = {(bool(c.tables), c.share(Shape.NUMBER) > 0) for c in field.children.values()}
        return len(sorts) == 1 and not any(vocabulary.mentions(k, _TELLING) for k in field.children)

    def _may_name(self, key: str) -> bool:
        is_usual = all(vocabulary.mentions(w, _TELLING) for w in re.split("[_-]", key))
        return (is_usual and key.replace("_", "").isalpha()) or self._privacy.allows(key)


def _is_key(key: str) -> bool:
    return len(key) <= 48 and _KEY.fullmatch(key) is not None
