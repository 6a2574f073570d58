"""Rows as text. This runs for every call, so it uses plain strings and no rich."""

from __future__ import annotations

import sys
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from toolveto import Result
from toolveto_common import json_text, output
from toolveto_common.masking import spell_args
from toolveto_common.replaying.rows import Row
from toolveto_common.text import clip, printable

__all__ = ["JsonLines", "Table"]

_WIDEST_SESSION = 24
_NARROWEST_CALL = 24
_NOTE_INDENT = " " * 16


class JsonLines:
    """One object a call."""

    def start_file(self, name: str) -> str:
        return ""

    def render(self, rows: Sequence[Row]) -> str:
        return "".join([json_text.dump(_record(row)) + "\n" for row in rows])


def _record(row: Row) -> dict[str, Any]:
    return {
        "line": row.line,
        "session": row.decision.call.session,
        "tool": row.decision.call.tool,
        "verdict": row.verdict,
        "rule": row.decision.rule,
        "reason": row.decision.reason,
        "args": row.args,
        "result": row.result and _as_the_model_sees(row.result),
    }


def _as_the_model_sees(result: Result) -> Any:
    if result.error is None:
        return result.data
    error = {"error": {"code": result.error.code, "message": result.error.message}}
    return error if result.data is None else {**error, "data": result.data}


class Table:
    """A line a call, with the reason below any that was not simply allowed."""

    def __init__(self, *, names_files: bool) -> None:
        self._names_files = names_files
        self._wraps = sys.stdout.isatty()
        self._width = output.line_width()
        self._verdicts = output.verdict_column()
        self._dim = output.paint("{}", sys.stdout, dim=True).format
        self._session_width = len("session")
        self._needs_header = True

    def start_file(self, name: str) -> str:
        self._needs_header = True
        title = output.paint(printable(name), sys.stdout, bold=True)
        return f"\n{title}\n" if self._names_files else ""

    def render(self, rows: Sequence[Row]) -> str:
        # The rows to come are unknown, so the column only ever widens.
        sessions = [clip(row.decision.call.session or "-", _WIDEST_SESSION) for row in rows]
        self._session_width = width = max([self._session_width, *map(len, sessions)])
        lines = []
        if rows and self._needs_header:
            self._needs_header = False
            lines.append(self._dim(f" line  verdict  {'session':{width}}  call [rule]"))
        for row, session in zip(rows, sessions, strict=True):
            rule = f" [{printable(row.decision.rule)}]" if row.decision.rule else ""
            room = max(_NARROWEST_CALL, self._width - len(_NOTE_INDENT) - width - 2 - len(rule))
            call = clip(f"{row.decision.call.tool} {spell_args(row.args)}".rstrip(), room)
            start = f"{row.line:5}  {self._verdicts[row.verdict]}  {session:{width}}"
            lines.append(f"{start}  {call}{rule and self._dim(rule)}")
            for note in _notes(row):
                lines += map(self._dim, self._indented(printable(note)))
        return "".join([f"{line}\n" for line in lines])

    def _indented(self, note: str) -> list[str]:
        if not self._wraps:
            return [_NOTE_INDENT + note]
        room = max(_NARROWEST_CALL, self._width - len(_NOTE_INDENT))
        return [_NOTE_INDENT + line for line in textwrap.wrap(note, room)]


def _notes(row: Row) -> Iterator[str]:
    if row.verdict != "allow":
        yield row.decision.reason
    for opinion in row.decision.shadow:
        yield f"Shadow rule {opinion.rule} would {opinion.verdict}: {opinion.reason}"
    if row.withheld:
        yield f"{row.withheld.message} [{row.withheld.details['rule']}]"
    elif row.changed:
        yield "The policy changed the result."
