"""Records as text. A log holds what an agent wrote, so none of it is shown raw."""

from __future__ import annotations

import csv
import io
import re
import sys
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Protocol

from toolveto_common import json_text, output
from toolveto_common.masking import spell_args
from toolveto_common.text import clip, printable

__all__ = ["FORMATS", "Format"]

Record = Mapping[str, Any]

_WIDEST_SESSION = 24
_NARROWEST_CALL = 24

_CSV_COLUMNS = (
    *("seq", "time", "event", "outcome", "session", "user", "agent", "tool", "args", "verdict"),
    *("rule", "reason", "source", "matched", "failed", "asks", "shadow", "approver"),
    *("duration_ms", "error", "metadata", "call_id", "decision_id", "policies"),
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
    def render(self, records: Sequence[Record]) -> str:
        """The next records, after any header that is due."""


class JsonLines:
    def render(self, records: Sequence[Record]) -> str:
        return "".join([json_text.dump(record) + "\n" for record in records])


class Csv:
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


class Table:
    """A line a record, with the reason below any that was not simply allowed."""

    def __init__(self) -> None:
        self._width = output.line_width()
        self._dim = output.paint("{}", sys.stdout, dim=True).format
        self._verdicts = output.verdict_column()
        self._session_width = len("session")
        self._needs_header = True

    def render(self, records: Sequence[Record]) -> str:
        # The records to come are unknown, so the column only ever widens.
        sessions = [clip(_text(record, "session"), _WIDEST_SESSION) for record in records]
        self._session_width = width = max([self._session_width, *map(len, sessions)])
        lines = []
        if records and self._needs_header:
            self._needs_header = False
            header = f"{'seq':>6}  {'time (UTC)':19}  verdict  {'outcome':9}  {'session':{width}}"
            lines.append(self._dim(f"{header}  call [rule]"))
        for record, session in zip(records, sessions, strict=True):
            lines += self._lines(record, f"{session:{width}}")
        return "".join([f"{line}\n" for line in lines])

    def _lines(self, record: Record, session: str) -> list[str]:
        time = _in_utc(_text(record, "time"))
        verdict = clip(_text(record, "verdict"), 7)
        before = f"{clip(_text(record, 'seq'), 18):>6}  {time:19}  "
        after = f"  {clip(_text(record, 'outcome'), 9):9}  {session}  "
        rule = f" [{clip(_text(record, 'rule'), 60)}]" if record.get("rule") else ""
        room = max(_NARROWEST_CALL, self._width - len(before + after + rule) - 7)
        args = record.get("args")
        call = f"{_text(record, 'tool')} {spell_args(args) if isinstance(args, dict) else ''}"
        painted = self._verdicts.get(verdict, f"{verdict:7}")
        lines = [f"{before}{painted}{after}{clip(call.rstrip(), room)}{rule and self._dim(rule)}"]
        if verdict != "allow" and record.get("reason"):
            lines.append(self._dim(" " * 8 + printable(_text(record, "reason"))))
        return lines


def _in_utc(text: str) -> str:
    try:
        time = datetime.fromisoformat(text)
        return f"{time.astimezone(UTC) if time.tzinfo else time:%Y-%m-%d %H:%M:%S}"
    except (ValueError, OverflowError):
        return clip(text, 19)


def _text(record: Record, name: str) -> str:
    value = record.get(name)
    return "-" if value is None else str(value)


FORMATS: dict[str, type[Format]] = {"table": Table, "jsonl": JsonLines, "csv": Csv}
