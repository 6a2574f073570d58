"""Counting what each tool's fields hold, in bounded memory."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

import attrs

from toolveto import Call
from toolveto_workbench._learning import vocabulary
from toolveto_workbench._learning.privacy import Privacy
from toolveto_workbench._learning.shapes import Shape, number_in, shapes_of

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
) | (vocabulary.IDENTIFYING | vocabulary.POSITION)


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
