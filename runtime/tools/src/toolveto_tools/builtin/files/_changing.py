"""What `write` and `edit` do.

`edit` never matches inside a masked value. Otherwise guesses would reveal a secret piece by piece,
and `replace_all` could change a secret that the model never saw.
"""

from __future__ import annotations

import bisect
import errno
import os
import re
import threading
from collections.abc import Iterator

from toolveto_common.folders import Folder
from toolveto_common.text import counted, printable
from toolveto_tools import Failure
from toolveto_tools.builtin._masks import PLACEHOLDER, Mask
from toolveto_tools.builtin.files._encoding import MARK, codec_of, requiring_text
from toolveto_tools.builtin.files._places import Place
from toolveto_tools.builtin.files._reading import OMISSION

_LARGEST_FILE = 64 << 20
_WORD = re.compile(r"\w+")
# Two changes to one file must not both start from its old text, whatever names they know it by.
_ONE_AT_A_TIME = threading.Lock()


def write_file(place: Place, content: str) -> str:
    with _ONE_AT_A_TIME, place.open_parent(create=True) as folder:
        try:
            data, status = _load(folder, place)
        except FileNotFoundError:
            data, status = b"", None
        old, mark, codec = _decode(data, place)
        if old:
            _refuse_omissions(content, old)
        if mark:
            content = content.removeprefix(mark)
        saved = _encode(mark + _with_ending(content, _usual_ending(old)), codec, place)
        folder.replace(place.name, saved, status)
    verb = "Replaced" if status else "Created"
    return f"{verb} {printable(place.shown)} ({counted(len(saved), 'byte')})."


def edit_file(place: Place, old: str, new: str, replace_all: bool, mask: Mask) -> str:
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if old == new:
        message = "old_string and new_string are the same."
        raise Failure("invalid_arguments", message, "Give the changed text as new_string.")
    with _ONE_AT_A_TIME, place.open_parent() as folder:
        data, status = _load(folder, place)
        text, mark, codec = _decode(data, place)
        _refuse_omissions(new, text)
        plain = text.replace("\r\n", "\n")
        shown = MaskedText(plain, mask)
        first = _first_match(shown, old, replace_all, place)
        between = shown.split(old)
        count = len(between) - 1
        if len(text) + count * (len(new) - len(old)) > _LARGEST_FILE:
            raise _too_large(place)
        _refuse_unmasking(shown, new.join(between), old, new, mask)
        changed = _replace(text, between, old, new)
        folder.replace(place.name, _encode(mark + changed, codec, place), status)
    line = plain.count("\n", 0, first) + 1
    return f"Made {counted(count, 'replacement')} in {printable(place.shown)}, from line {line}."


def _load(folder: Folder, place: Place) -> tuple[bytes, os.stat_result]:
    with folder.reading(place.name) as (descriptor, status):
        if not status.st_mode & 0o222:  # Renaming would replace a read-only file.
            raise OSError(errno.EACCES, "Is read-only")
        if status.st_size > _LARGEST_FILE:
            raise _too_large(place)
        with os.fdopen(descriptor, "rb", closefd=False) as file:
            return file.read(status.st_size), status


def _too_large(place: Place) -> Failure:
    message = f"{printable(place.shown)} is or would be over {_LARGEST_FILE >> 20} MiB."
    return Failure("too_large", message, "Change it with a program that streams, such as sed.")


def _first_match(shown: MaskedText, old: str, replace_all: bool, place: Place) -> int:
    first, name = shown.find(old), printable(place.shown)
    if first < 0:
        suggestion = "Read the file again and copy the text exactly, leaving out what was redacted."
        if "".join(old.split()) in "".join(shown.masked.split()) and old not in shown.masked:
            suggestion = "It is there with other spaces, tabs or line breaks. Copy those exactly."
        raise Failure("no_match", f"old_string is not in {name}.", suggestion)
    second = shown.find(old, first + 1)
    if second >= 0 and not replace_all:
        lines = " and ".join(str(shown.text.count("\n", 0, at) + 1) for at in (first, second))
        message = f"old_string is in {name} more than once, first at lines {lines}."
        raise Failure("ambiguous_match", message, "Add the lines around it, or set replace_all.")
    return first


def _replace(text: str, between: list[str], old: str, new: str) -> str:
    """Replace the matches that follow each piece, keeping every other line's ending."""
    pieces, usual = [], _usual_ending(text)
    kept, has_crlf = 0, "\r\n" in text
    for piece in between[:-1]:
        start = _skip(text, kept, len(piece))
        end = _skip(text, start, len(old))
        line_end = text.find("\n", start) if has_crlf and "\n" in new else -1
        ending = (
            usual if line_end < 0 else "\r\n" if text[line_end - 1 : line_end] == "\r" else "\n"
        )
        pieces += [text[kept:start], new.replace("\n", ending)]
        kept = end
    return "".join(pieces) + text[kept:]


def _skip(text: str, start: int, length: int) -> int:
    """Where `length` characters after `start` end, if CRLF counts as one."""
    end = start + length
    while pairs := text.count("\r\n", start, end + 1):
        start, end = end, end + pairs
    return end


def _usual_ending(text: str) -> str:
    return "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"


def _with_ending(content: str, ending: str) -> str:
    return content if ending == "\n" else content.replace("\r\n", "\n").replace("\n", ending)


def _refuse_omissions(new: str, old: str) -> None:
    for note in set(OMISSION.findall(new)):
        if note not in old:
            message = f"The new text holds {note.strip()}, which would replace what read left out."
            raise Failure("invalid_arguments", message, "Use edit on the other text alone.")


def _refuse_unmasking(before: MaskedText, changed: str, old: str, new: str, mask: Mask) -> None:
    """Refuse a change to a secret's prefix or name, after which `read` would show it."""
    masked = before.masked
    if masked == before.text:
        return
    shown = _words(mask(changed)) & _words(changed)  # Placeholders' words are left out.
    if shown - _words(masked) - _words(masked.replace(mask(old), new)) - _words(new):
        message = "After this change, a value that is now redacted would no longer be recognised."
        suggestion = "Leave the value and its name as they are, or ask the user to change them."
        raise Failure("permission_denied", message, suggestion)


def _words(text: str) -> set[str]:
    return {word[0] for word in _WORD.finditer(text)}


def _decode(data: bytes, place: Place) -> tuple[str, str, str]:
    """A file's text, its byte order mark if it has one, and its codec."""
    with requiring_text(place.shown):
        text = data.decode(codec := codec_of(data))
    return text.removeprefix(MARK), MARK * text.startswith(MARK), codec


def _encode(text: str, codec: str, place: Place) -> bytes:
    try:
        return text.encode(codec)
    except UnicodeEncodeError as error:
        name, character = printable(place.shown), f"U+{ord(text[error.start]):04X}"
        message = f"{name} cannot hold {character}, which is half of a surrogate pair."
        raise Failure("encoding", message, "Give the whole character.") from None


class MaskedText:
    """A file's text, what the guard's masks make of it, and the spans that they hide."""

    def __init__(self, text: str, mask: Mask) -> None:
        self.text = text
        self.masked = mask(text)
        self._hidden = [] if self.masked == text else list(_hidden_spans(text, self.masked, mask))

    def find(self, wanted: str, start: int = 0) -> int:
        """The first match that has each masked value whole or not at all, or -1."""
        at = self.text.find(wanted, start)
        while at >= 0 and (self._is_inside(at) or self._is_inside(at + len(wanted))):
            at = self.text.find(wanted, at + 1)
        return at

    def split(self, wanted: str) -> list[str]:
        """The pieces between the matches that `find` gives."""
        if not self._hidden:
            return self.text.split(wanted)
        pieces, start = [], 0
        while (at := self.find(wanted, start)) >= 0:
            pieces.append(self.text[start:at])
            start = at + len(wanted)
        return [*pieces, self.text[start:]]

    def _is_inside(self, position: int) -> bool:
        before = bisect.bisect_left(self._hidden, (position, 0))
        return before > 0 and position < self._hidden[before - 1][1]


def _hidden_spans(text: str, masked: str, mask: Mask) -> Iterator[tuple[int, int]]:
    shown_lines, offset = frozenset(masked.split("\n")), 0
    for line in text.split("\n"):
        if line and line not in shown_lines:
            shown = mask(line)
            # Otherwise the line is secret because of other lines, as in the middle of a key.
            spans = _replaced(line, shown) if shown in shown_lines else None
            yield from ((offset + start, offset + end) for start, end in spans or [(0, len(line))])
        offset += len(line) + 1


def _replaced(line: str, shown: str) -> list[tuple[int, int]] | None:
    """The spans of a line that its masked form lacks. None if the two cannot be lined up."""
    first, *rest = PLACEHOLDER.split(shown)
    if not rest:  # Another package's mask, whose marks are unknown.
        start = len(os.path.commonprefix([line, shown]))  # noqa: RUF071 (these are not paths)
        kept = len(os.path.commonprefix([line[start:][::-1], shown[start:][::-1]]))  # noqa: RUF071
        return [(start, len(line) - kept)]
    if not (line.startswith(first) and line.endswith(rest[-1])):
        return None
    spans, start, end = [], len(first), len(line) - len(rest[-1])
    for between in filter(None, rest[:-1]):
        at = line.find(between, start + 1, end)
        if at < 0:
            return None
        spans.append((start, at))
        start = at + len(between)
    return [*spans, (start, end)]
