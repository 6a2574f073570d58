"""The JSON values of a file: one a line, or laid out in any way, read in bounded memory."""

import contextlib
import io
import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TextIO

from toolveto_common import json_text
from toolveto_common.errors import InputError
from toolveto_common.replaying._decoding import BAD_BYTE, MAX_VALUE, NOT_TEXT, TOO_LONG
from toolveto_common.replaying.notes import Notes

# A longer first line may be a whole file's list, which is better read an item at a time.
_LONGEST_FIRST_LINE = 1024 * 1024
_AUDIT_OPENING = '{"seq":'
_MOST_LINES_TRIED = 5
# Each start that fails may cost a pass over the line.
_MOST_STARTS_TRIED = 200
_FILLER = re.compile(r"[\s\ufeff\ufffd]*")

#: The value that follows the items of an outermost list.
END_OF_LIST = object()
#: Where an object keeps its messages, in the order that they were sent.
MESSAGE_KEYS = (
    "conversations",
    "messages",
    "history",
    "input",
    "items",
    "data",
    "output",
    "choices",
)

_PLAIN_JSON = "Give plain JSON, with no comments, code fences or trailing commas."
_CHUNK = 64 * 1024
# A fault this near the end of the text so far may be only a word or an escape cut in two.
_LONGEST_WORD = 16
_SPACE = re.compile(r"[ \t\n\ufeff]*")
_decode_at = json.JSONDecoder().raw_decode


class Damage(NamedTuple):
    """A line that is not one JSON value. Whole objects that it holds follow it as values."""

    #: The error, for a file that its user can repair.
    fault: str
    #: What became of the line, for a file that an agent wrote.
    remark: str
    #: Whether some of it, which may be a call, could not be read.
    is_loss: bool = True


def read_values(
    text: TextIO, name: str, notes: Notes, is_transcript: Callable[[Any], object]
) -> Iterator[tuple[int, Any]]:
    """Each value or Damage with the line that it starts on. Raises InputError.

    `is_transcript` says whether a value is a record of a coding agent's.
    """
    number = 1
    while (first := text.readline(_LONGEST_FIRST_LINE)) and not _trim(first):
        number += first.endswith("\n")
    is_list = _trim(first).startswith("[")
    if not is_list and not first.endswith("\n"):
        first += text.readline(MAX_VALUE - len(first))
    head = [first]
    is_lines = (not is_list or len(first) < _LONGEST_FIRST_LINE) and _stands_alone(first)
    # A transcript's first lines may be as damaged as any other.
    while not (is_lines or is_list) and len(head) < _MOST_LINES_TRIED and head[-1]:
        head.append(line := text.readline(MAX_VALUE))
        with contextlib.suppress(json_text.JsonError):
            is_lines = line.startswith("{") and bool(is_transcript(json_text.parse(line)))
    if not is_lines:
        return read_document("".join(head), text, name, number)
    lines = itertools.chain(head, iter(lambda: text.readline(MAX_VALUE), ""))
    return _one_a_line(lines, number, name, notes)


def _stands_alone(line: str) -> bool:
    try:
        json_text.parse(_trim(line))
    except json_text.JsonError:
        return line.startswith(_AUDIT_OPENING)
    return True


def _one_a_line(
    lines: Iterator[str], start: int, name: str, notes: Notes
) -> Iterator[tuple[int, Any]]:
    in_audit_log = False
    for number, line in enumerate(lines, start):
        if len(line) == MAX_VALUE:
            yield number, Damage(TOO_LONG, "is longer than the limit of 300 MiB. It is skipped.")
            while line and not line.endswith("\n"):
                line = next(lines, "")
            continue
        if BAD_BYTE in line:
            yield from _salvage(line, number, NOT_TEXT)
            continue
        if not (line := _trim(line)):
            continue
        in_audit_log = in_audit_log or line.startswith(_AUDIT_OPENING)
        try:
            value = json_text.parse(line)
        except json_text.NotJson as error:
            if in_audit_log and _is_torn(line):
                remark = "is an audit record that was cut short. It is skipped."
                notes.add_unread(f"{name}:{number}", remark)
            else:
                yield from _salvage(line, number, f"{error} Write one whole object a line.")
        except json_text.JsonError as error:
            cause = str(error).rpartition(". ")[0]
            yield number, Damage(str(error), f"{cause}. It is skipped.")
        else:
            yield number, value


def _salvage(line: str, number: int, fault: str) -> Iterator[tuple[int, Any]]:
    """The Damage of a line, and then the whole objects at its start and at its end."""
    text = _trim(line.replace(BAD_BYTE, "\ufffd"))  # A hook reads bad bytes in the same way.
    values, at = _objects_from(text, 0)
    is_loss = at < len(text) or not values
    # After a crash, the next record goes on the same line as what was left of the last.
    for _ in range(_MOST_STARTS_TRIED if is_loss else 0):
        if (start := text.find('{"', at + 1)) < 0:
            break
        later, end = _objects_from(text, start)
        at = max(start, end - 1)
        if end == len(text):
            values += later
            break
    if is_loss:
        fate = "Only its whole records are read." if values else "It is skipped."
        remark = f"is cut off or damaged. {fate}"
    elif BAD_BYTE in line:
        remark = "has bytes that are not text. It is read without them."
    else:
        remark = f"holds {len(values):,} records. Each is read."
    yield number, Damage(fault, remark, is_loss)
    yield from ((number, value) for value in values)


def _objects_from(text: str, at: int) -> tuple[list[Any], int]:
    """The whole objects that follow one another from a place, and where they end."""
    values = []
    with contextlib.suppress(ValueError, RecursionError):
        while text.startswith("{", at := _past_filler(text, at)):
            _, end = _decode_at(text, at)
            values.append(json_text.parse(text[at:end]))
            at = end
    return values, at


def _past_filler(text: str, at: int) -> int:
    filler = _FILLER.match(text, at)
    return filler.end() if filler else at


def _is_torn(line: str) -> bool:
    """Whether a line could be what a crash left of an audit record."""
    return _AUDIT_OPENING.startswith(line) or (
        line.startswith(_AUDIT_OPENING)
        and ',"prev":"'.startswith(line.lstrip('{"seq:0123456789')[:9])
    )


def _trim(line: str) -> str:
    # Files that were joined with cat have byte-order marks in the middle.
    return line.lstrip("\ufeff").rstrip()


class _Numbered(list[Any]):
    """A list that knows the line of each item."""

    lines: list[int]


def numbered(items: list[Any], line: int) -> Iterator[tuple[int, Any]]:
    """Each item with its own line if that is known, and otherwise with `line`."""
    lines = items.lines if isinstance(items, _Numbered) else [line] * len(items)
    return zip(lines, items, strict=True)


def read_document(start: str, rest: TextIO, name: str, line: int) -> Iterator[tuple[int, Any]]:
    """Each value, or each item of a list, with the line that it starts on."""
    scanner = _Scanner(start, rest, name, line)
    while opening := scanner.peek():
        if opening == "[":
            for _ in scanner.entries("]"):
                yield scanner.line, scanner.record()
            yield scanner.line, END_OF_LIST
        else:
            yield scanner.line, scanner.record()


class _Scanner:
    """A reader that finds where values start and end. The standard decoder does the parsing."""

    def __init__(self, start: str, rest: TextIO, name: str, line: int) -> None:
        self.line = line
        self._text = start
        self._at = 0
        self._rest = rest
        self._name = name

    def peek(self) -> str:
        """The next character that is not space, or nothing at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._move_to(space.end() if space else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def entries(self, closing: str) -> Iterator[None]:
        """Stop at each entry of the list or object that starts here, for the caller to read it."""
        self._at += 1
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._at += 1
                self.peek()
                yield
        if self.peek() != closing:
            raise self._not_json(f"Expecting ',' or '{closing}'", self._at)
        self._at += 1

    def record(self) -> Any:
        """The next value, with lines for the messages in it."""
        line, text = self.line, self._next_text()
        try:
            value = json_text.parse(text)
        except json_text.JsonError as error:
            raise InputError(f"{self._name}:{line}: {error}") from None
        if self.line > line and _may_hold_messages(value):
            with contextlib.suppress(RecursionError):  # Far too deep to be messages.
                return _Scanner(text, io.StringIO(), self._name, line)._with_lines(value)
        return value

    def _with_lines(self, value: Any) -> Any:
        """Walk again over the text of a value that has been parsed."""
        if isinstance(value, list):
            items = _Numbered(value)
            items.lines = []
            for at, _ in enumerate(self.entries("]")):
                items.lines.append(self.line)
                if isinstance(value[at], dict) and _may_hold_messages(value[at]):
                    self._with_lines(value[at])
                else:
                    self._next_text()
            return items
        for _ in self.entries("}"):
            key = json.loads(self._next_text())
            self.peek()
            self._at += 1
            if self.peek() == "[" and key in MESSAGE_KEYS:
                value[key] = self._with_lines(value[key])
            else:
                self._next_text()
        return value

    def _next_text(self) -> str:
        while True:
            try:
                _, end = _decode_at(self._text, self._at)
            except json.JSONDecodeError as error:
                is_cut = error.pos > len(self._text) - _LONGEST_WORD or "Unterminated" in error.msg
                fault = self._not_json(error.msg.removesuffix(" at"), error.pos)
                if is_cut and self._read_more():
                    continue
                raise fault from None
            except (RecursionError, ValueError):
                end = len(self._text)  # Past a limit, which parsing it will name.
            text = self._text[self._at : end]
            self._move_to(end)
            return text

    def _move_to(self, end: int) -> None:
        self.line += self._text.count("\n", self._at, end)
        self._at = end

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        if held >= MAX_VALUE:
            raise InputError(f"{self._name}:{self.line}: {TOO_LONG}")
        # Doubling keeps the time for a long value in proportion to its length.
        more = self._rest.read(min(max(_CHUNK, held), MAX_VALUE - held))
        self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _not_json(self, cause: str, at: int) -> InputError:
        line = self.line + self._text.count("\n", self._at, at)
        if self._text[at : at + 1] == BAD_BYTE:
            return InputError(f"{self._name}:{line}: {NOT_TEXT}")
        fix = "Check that the file is whole." if at >= len(self._text) else _PLAIN_JSON
        within = f" in the value that starts on line {self.line}" if line > self.line else ""
        return InputError(f"{self._name}:{line}: is not valid JSON ({cause}{within}). {fix}")


def _may_hold_messages(value: object) -> bool:
    if isinstance(value, dict):
        return any(isinstance(value.get(key), list) for key in MESSAGE_KEYS)
    return isinstance(value, list)
