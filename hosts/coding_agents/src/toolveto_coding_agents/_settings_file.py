"""An agent's settings file, edited one value at a time so that the rest stays as it was."""

from __future__ import annotations

import contextlib
import difflib
import functools
import json
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from toolveto_common import json_text
from toolveto_common.errors import InputError
from toolveto_common.files import is_present, replace_file
from toolveto_common.text import decode_text, encoding_of, printable

_MAX_BYTES = 8 * 1024 * 1024
_BOM = "\ufeff"

#: The keys and indexes that lead to a value.
Place = tuple[str | int, ...]

_SEPARATORS = re.compile(r"[\s,:]*")
_INDENT = re.compile(r"[ \t]*")
_FIRST_INDENT = re.compile(r'^[ \t]+(?=")', re.MULTILINE)
_decode_at = json.JSONDecoder().raw_decode


@attrs.frozen
class SettingsFile:
    """A settings file's path, and its content when it was read."""

    path: Path
    #: None if there is no such file.
    content: bytes | None = attrs.field(repr=False)

    @staticmethod
    def read(path: Path) -> SettingsFile:
        if not is_present(path):
            return SettingsFile(path, None)
        if not path.is_file():
            raise InputError(f"{path}: is a broken link, or not a regular file. Repair it.")
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path}: is over the limit of 8 MiB. Shorten it.")
        return SettingsFile(path, path.read_bytes())

    @property
    def is_utf8(self) -> bool:
        return self._encoding.startswith("utf-8")

    def parse(self, *, allows_comments: bool, allows_trailing_commas: bool = False) -> JsonText:
        """The file's JSON. A missing or blank file is an empty object."""
        text = JsonText(self.text if self.text.strip() else "{}\n", allows_trailing_commas)
        with self.explaining():
            if not isinstance(text.value, dict):
                kind = json_text.describe_type(text.value)
                raise json_text.JsonError(f"holds {kind}, not an object. Repair it.")
            if text.has_comments() and not allows_comments:
                raise json_text.JsonError("has comments, which plain JSON lacks. Take them out.")
        return text

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Put this file's name to a fault in its text."""
        try:
            yield
        except json_text.NotJson as error:
            raise InputError(f"{self.path}: {error} Repair it.") from None
        except ValueError as error:
            raise InputError(f"{self.path}: {error}") from None

    def diff(self, new: str) -> str:
        before, after = self.text.splitlines(), new.splitlines()
        lines = difflib.unified_diff(before, after, str(self.path), str(self.path), lineterm="")
        return "".join(f"{printable(line.expandtabs(4))}\n" for line in lines)

    def require_writable(self) -> None:
        """Raise InputError if the file is read-only, or is no longer as it was read."""
        if SettingsFile.read(self.path) != self:
            raise InputError(f"{self.path}: changed just now, so it was left alone. Try again.")
        target = self.path.resolve()
        if self.content is not None and not os.access(target, os.W_OK):
            raise InputError(f"{target}: is read-only. Make it writable, and try again.")

    def write(self, new: str, *, mode: int = 0o666) -> None:
        """Replace the file in one step, through any link. An empty text deletes it."""
        self.require_writable()
        target = self.path.resolve()
        if not new:
            target.unlink()
        elif self.content is None:
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                cause = f"cannot be made ({error.strerror}). Check the path and its permissions."
                raise InputError(f"{target.parent}: {cause}") from None
            replace_file(target, new, mode=mode)
        else:
            old, bom = target.stat(), _BOM if self._encoding == "utf-8-sig" else ""
            replace_file(target, bom + new, mode=stat.S_IMODE(old.st_mode))
            if hasattr(os, "chown"):
                with contextlib.suppress(PermissionError):
                    os.chown(target, old.st_uid, old.st_gid)
            target.chmod(stat.S_IMODE(old.st_mode))  # The umask may have narrowed it.

    @property
    def _encoding(self) -> str:
        return encoding_of(self.content or b"")

    @property
    def text(self) -> str:
        return decode_text(self.content or b"", self.path)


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
    allows_trailing_commas: bool = False

    @functools.cached_property
    def value(self) -> Any:
        return json_text.parse(self._bare)

    def at(self, place: Place) -> Any:
        return functools.reduce(lambda value, step: value[step], place, self.value)

    def has_comments(self, place: Place | None = None) -> bool:
        start, _, end = (0, 0, len(self.text)) if place is None else self._find(place)
        return self.text[start:end] != self._bare[start:end]

    def source(self, place: Place) -> str:
        """A value as it is written, with any comments in it."""
        _, start, end = self._find(place)
        return self.text[start:end]

    def with_source(self, place: Place, source: str) -> JsonText:
        _, start, end = self._find(place)
        return self._splice(start, end, source)

    def without_trailing_comma(self, place: Place) -> JsonText:
        """The text with no comma after a list's or an object's last member, as edits need it."""
        _, _, end = self._find(place)
        last = len(json_text.blank_comments(self.text)[: end - 1].rstrip()) - 1
        return self._splice(last, last + 1, "") if self.text[last] == "," else self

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

    def prepend(self, place: Place, values: list[Any]) -> JsonText:
        """Put values at the start of a list, in a way that `remove_first` takes back exactly."""
        start = self._find(place).value_start + 1
        added = ", ".join(map(json.dumps, values)) + ("," if self.at(place) else "")
        return self._splice(start, start, added)

    def remove_first(self, place: Place, count: int) -> JsonText:
        end = self._find((*place, count - 1)).end
        if len(self.at(place)) > count:
            end = self._bare.index(",", end) + 1
        return self._splice(self._find(place).value_start + 1, end, "")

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
        bare = json_text.blank_comments(self.text)
        return json_text.blank_trailing_commas(bare) if self.allows_trailing_commas else bare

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
        return attrs.evolve(self, text=self.text[:start] + text + self.text[end:])
