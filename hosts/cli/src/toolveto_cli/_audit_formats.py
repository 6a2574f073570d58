"""Audit records and totals as text. A log holds what an agent wrote, so none of it is shown raw."""

import csv
import io
import re
import sys
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import PurePath
from typing import Any, Protocol

from toolveto import STRICTNESS
from toolveto_common import hook_inbox, json_text, output, portable
from toolveto_common.masking import spell_args
from toolveto_common.text import clip, counted, printable

Record = Mapping[str, Any]

_WIDEST_SESSION = 24
_WIDEST_PLACE = 32
_NARROWEST_CALL = 24

_CSV_COLUMNS = (
    *("seq", "time", "event", "outcome", "session", "user", "agent", "tool", "args", "verdict"),
    *("rule", "reason", "source", "matched", "failed", "asks", "shadow", "approver"),
    *("duration_ms", "error", "metadata", "call_id", "decision_id", "policies"),
    *("host", "root", "policy", "bases"),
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

_MOST_ROWS = 20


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


class Table:
    """A line for each record, with the reason below any that was not simply allowed.

    A coding agent's record shows the agent and its project, which say more than a session's id.
    """

    def __init__(self) -> None:
        self._width = output.line_width()
        self._dim = output.paint("{}", sys.stdout, dim=True).format
        self._verdicts = output.verdict_column()
        self._session_width = len("session")
        self._needs_header = True

    def render(self, records: Sequence[Record]) -> str:
        # The records to come are unknown, so the column only ever widens.
        sessions = list(map(_origin, records))
        title = "agent, project" if records and records[0].get("host") else "session"
        self._session_width = width = max([self._session_width, len(title), *map(len, sessions)])
        lines = []
        if records and self._needs_header:
            self._needs_header = False
            header = f"{'seq':>6}  {'time (UTC)':19}  verdict  {'outcome':9}  {title:{width}}"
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
        if record.get("event") == "decision" and (answer := _answer(record)):
            lines.append(self._dim(" " * 8 + printable(answer)))
        return lines


def _origin(record: Record) -> str:
    if not record.get("host"):
        return clip(_text(record, "session"), _WIDEST_SESSION)
    return clip(f"{record['host']}, {PurePath(_text(record, 'root')).name}", _WIDEST_PLACE)


def _answer(record: Record) -> str:
    """Who answered a call's ask, or the request that waits for an answer."""
    request = f" (request {record['request_id']})" if record.get("request_id") else ""
    if record.get("outcome") == "paused":
        # A hook also pauses a call while the agent prompts, under an id that no command takes.
        is_in_inbox = len(_text(record, "request_id")) == hook_inbox.ID_LENGTH
        if record.get("host") in portable.agent_names() and not is_in_inbox:
            return "Left to the agent's own prompt."
        return f"Held for approval{request}."
    if record.get("outcome") == "admitted" and record.get("approver"):
        return f"Approved by {record['approver']}{request}."
    return f"Answered by {record['approver']}{request}." if record.get("approver") else ""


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


def write_totals(totals: Mapping[str, Any]) -> None:
    """Print the totals of `toolveto audit stats` as tables."""
    span = f", {totals['first']} to {totals['last']}" if totals["first"] else ""
    output.write_table(
        [
            ("records", f"{totals['records']:,} in {counted(totals['sessions'], 'session')}{span}"),
            ("decisions", _listed(totals["verdicts"])),
            ("outcomes", _listed(totals["outcomes"])),
            ("asked", f"{totals['asked']:,}"),
            ("failed", f"{totals['failed']:,}"),
        ]
    )
    _write_groups("tool", totals["tools"], [*STRICTNESS])
    _write_groups("rule", totals["rules"], [*STRICTNESS])
    _write_groups("answered by", totals["approvers"], ("allow", "deny"))
    _write_groups("shadow rule", totals["shadow"], (*STRICTNESS, "change"))


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items()) or "none"


def _write_groups(
    title: str, groups: Mapping[str, Mapping[str, int]], columns: Sequence[str]
) -> None:
    if not groups:
        return
    header = [*(f"{name:>7}" for name in columns), title]
    rows: list[Sequence[output.Cell]] = [[(name, "dim") for name in header]]
    for name, counts in list(groups.items())[:_MOST_ROWS]:
        rows.append([*(f"{counts.get(column, 0):7,}" for column in columns), clip(name, 80)])
    output.write("\n")
    output.write_table(rows)
    if len(groups) > _MOST_ROWS:
        output.write(f"and {len(groups) - _MOST_ROWS:,} more, which --format json lists\n")
