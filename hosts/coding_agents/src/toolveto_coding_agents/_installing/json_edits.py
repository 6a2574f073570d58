"""Changing one value in JSON text, and leaving every other character as it was."""

from __future__ import annotations

import functools
import json
import re
from typing import Any, NamedTuple

import attrs

from toolveto_common import json_text

#: The keys and indexes that lead to a value.
Place = tuple[str | int, ...]

_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\]|\\.)*+"?|(//[^\r\n]*|/\*.*?\*/)', re.DOTALL)
_SEPARATORS = re.compile(r"[\s,:]*")
_INDENT = re.compile(r"[ \t]*")
_FIRST_INDENT = re.compile(r'^[ \t]+(?=")', re.MULTILINE)
_decode_at = json.JSONDecoder().raw_decode


class _Span(NamedTuple):
    """Where one value is in the text."""

    #: Where its key starts, if it has one.
    start: int
    value_start: int
    end: int


@attrs.frozen(slots=False)
class JsonText:
    """JSON that may have comments. An edit gives a new one, or raises JsonError."""

    text: str

    @functools.cached_property
    def value(self) -> Any:
        return json_text.parse(self._bare)

    def at(self, place: Place) -> Any:
        return functools.reduce(lambda value, step: value[step], place, self.value)

    def has_comments(self, place: Place | None = None) -> bool:
        start, _, end = (0, 0, len(self.text)) if place is None else self._find(place)
        return self.text[start:end] != self._bare[start:end]

    def add(self, parent: Place, value: Any, key: str | None = None) -> JsonText:
        """Put a value at the end of a list or, with a key, of an object."""
        _, start, end = self._find(parent)
        members = list(self._members(start).values())
        label = "" if key is None else f"{json.dumps(key)}: "
        tail = len(self.text[: end - 1].rstrip())
        if not members:
            outer = self._indent_at(start)
            lines = self._on_new_line(label, value, outer + self._indent_step)
            return self._splice(tail, end - 1, lines + self._newline + outer)
        last = members[-1]
        if "\n" in self.text[start : members[0].start] + self.text[last.end : end]:
            added = self._on_new_line(label, value, self._indent_at(last.start))
        else:
            added = f" {label}{json.dumps(value)}"
        return self._splice(tail, tail, added)._splice(last.end, last.end, ",")

    def replace(self, place: Place, value: Any) -> JsonText:
        start, value_start, end = self._find_without_comments(place)
        is_inline = "\n" not in self.text[value_start:end]
        text = json.dumps(value) if is_inline else self._spell(value, self._indent_at(start))
        return self._splice(value_start, end, text)

    def remove(self, place: Place) -> JsonText:
        start, _, end = self._find_without_comments(place)
        _, opening, closing = self._find(place[:-1])
        if not (self.text[opening + 1 : start] + self.text[end : closing - 1]).strip():
            return self._splice(opening + 1, closing - 1, "")
        before = len(self._bare[:start].rstrip()) - 1
        after = len(self._bare) - len(self._bare[end:].lstrip())
        cut = len(self.text[:start].rstrip())
        # The line break that ends a comment must stay, unless another follows.
        if cut > before + 1 and not self.text[end:].removeprefix(",").startswith(("\r", "\n")):
            cut = start
        if self._bare[after] == ",":
            return self._splice(after, after + 1, "")._splice(cut, end, "")
        edited = self._splice(cut, end, "")
        return edited._splice(before, before + 1, "") if self._bare[before] == "," else edited

    @functools.cached_property
    def _bare(self) -> str:
        """The text with spaces for its comments, so that positions agree."""
        return _STRING_OR_COMMENT.sub(
            lambda found: " " * len(found[0]) if found[1] else found[0], self.text
        )

    @property
    def _newline(self) -> str:
        return "\r\n" if "\r\n" in self.text else "\n"

    @property
    def _indent_step(self) -> str:
        found = _FIRST_INDENT.search(self.text)
        return found[0] if found else "  "

    def _find(self, place: Place) -> _Span:
        start = self._skip(0)
        span = _Span(start, start, len(self._bare.rstrip()))
        for step in place:
            span = self._members(span.value_start)[step]
        return span

    def _find_without_comments(self, place: Place) -> _Span:
        span = self._find(place)
        if self.has_comments(place):
            line = self.text.count("\n", 0, span.start) + 1
            raise json_text.JsonError(
                f"has a comment in the entry at line {line}, which would be lost. Move it out."
            )
        return span

    def _members(self, opening: int) -> dict[str | int, _Span]:
        members: dict[str | int, _Span] = {}
        start = self._skip(opening + 1)
        while self._bare[start] not in "]}":
            key, value_start = len(members), start
            if self._bare[opening] == "{":
                key, key_end = _decode_at(self._bare, start)
                value_start = self._skip(key_end)
            _, end = _decode_at(self._bare, value_start)
            members[key] = _Span(start, value_start, end)
            start = self._skip(end)
        return members

    def _skip(self, position: int) -> int:
        return next(_SEPARATORS.finditer(self._bare, position)).end()

    def _indent_at(self, position: int) -> str:
        return next(_INDENT.finditer(self.text, self.text.rfind("\n", 0, position) + 1))[0]

    def _on_new_line(self, label: str, value: Any, indent: str) -> str:
        return self._newline + indent + label + self._spell(value, indent)

    def _spell(self, value: Any, indent: str) -> str:
        return json.dumps(value, indent=self._indent_step).replace("\n", self._newline + indent)

    def _splice(self, start: int, end: int, text: str) -> JsonText:
        return JsonText(self.text[:start] + text + self.text[end:])
