"""Audit records as JSON Lines and CSV. A log holds what an agent wrote, so none of it is raw."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from toolveto_common import json_text
from toolveto_common.text import printable

if TYPE_CHECKING:
    from toolveto_audit import Entry

Record = Mapping[str, Any]

_BATCH = 200
_CSV_COLUMNS = (
    *("seq", "time", "event", "outcome", "session", "user", "agent", "tool", "args", "verdict"),
    *("rule", "reason", "source", "matched", "failed", "asks", "shadow", "approver"),
    *("duration_ms", "error", "metadata", "call_id", "decision_id", "policies"),
    *("host", "root", "policy", "bases", "answer", "approvers", "request_id"),
)
_FORMULA_STARTS = "=+\\-@\uff1d\uff0b\uff0d\uff20"
# Text that a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_NOT_LEFT_AS_TEXT = re.compile(
    rf"[ \"]*[{_FORMULA_STARTS}']|[ ($€£.]*\d[\d .,:/%)e+-]*(?:[ap]m *)?$| *(?:true|false) *$|#"
    r"|(?:\d+[ /-]?)?(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*(?:[ /-]?\d+)+$",
    re.IGNORECASE,
)
# Where the list separator is a semicolon, a spreadsheet starts a cell after each.
_FORMULA_AFTER_SEMICOLON = re.compile(rf";(?=[ \"]*[{_FORMULA_STARTS}])")


class Format(Protocol):
    """A way to print records, a batch at a time."""

    def render(self, records: Sequence[Record]) -> str:
        """The next records, after any header that is due."""


class JsonLines:
    """One JSON object for each record."""

    def render(self, records: Sequence[Record]) -> str:
        return "".join([json_text.dump(record) + "\n" for record in records])


class Csv:
    """A header and a row for each record, with cells that a spreadsheet leaves as text."""

    def __init__(self) -> None:
        self._header = [_CSV_COLUMNS]

    def render(self, records: Sequence[Record]) -> str:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerows(self._header)
        writer.writerows([_cell(record.get(name)) for name in _CSV_COLUMNS] for record in records)
        self._header = []
        return text.getvalue()


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, (int, float)):
        return json_text.dump(value)
    if not isinstance(value, str):
        # As an escape, a semicolon still reads back as the same JSON.
        return _FORMULA_AFTER_SEMICOLON.sub(r"\\u003b", json_text.dump(value))
    text = _FORMULA_AFTER_SEMICOLON.sub(";'", printable(value))
    return f"'{text}" if _NOT_LEFT_AS_TEXT.match(text[:64]) or text[:64].isspace() else text


FORMATS: dict[str, type[Format]] = {"jsonl": JsonLines, "csv": Csv}


def render(records: Iterable[Record], form: Format) -> Iterator[str]:
    """Records as text, a batch at a time. There is always one piece, for a header."""
    records = iter(records)
    while True:
        batch = list(itertools.islice(records, _BATCH))
        yield form.render(batch)
        if len(batch) < _BATCH:
            return


def export(entries: Iterable[Entry], layout: str) -> Iterator[str]:
    """The records of a search, in one of FORMATS."""
    return render((entry.record for entry in entries), FORMATS[layout]())
