"""A replay's output: its rows as they come, and then its totals.

Rows are written for every call, so they use plain strings and no rich.
"""

import sys
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TextIO

from toolveto import Result
from toolveto_common import json_text, output
from toolveto_common.masking import spell_args
from toolveto_common.replaying.rows import Row
from toolveto_common.text import clip, counted, printable

_WIDEST_SESSION = 24
_NARROWEST_CALL = 24
_NOTE_INDENT = " " * 16


class JsonLines:
    """The layout with one JSON object for each call."""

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
    """The layout with a line for each call, and the reason below any not simply allowed."""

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


class Totals:
    """Counts by verdict and by rule. It grows with the policy, not with the trace."""

    def __init__(self) -> None:
        self._verdicts: Counter[str] = Counter()
        self._rules: Counter[tuple[str | None, str]] = Counter()
        self._changed = 0
        self._withheld = 0

    def add(self, row: Row) -> None:
        self._verdicts[row.verdict] += 1
        self._rules[row.decision.rule, row.verdict] += 1
        self._changed += row.changed
        for opinion in row.decision.shadow:
            self._rules[opinion.rule, f"would {opinion.verdict}"] += 1
        if row.withheld:
            self._withheld += 1
            self._rules[row.withheld.details["rule"], "withhold"] += 1

    def write(self, stream: TextIO) -> None:
        colours = output.VERDICT_COLOURS
        verdicts = ", ".join(
            output.paint(f"{self._verdicts[verdict]:,} {verdict}", stream, fg=colour)
            for verdict, colour in colours.items()
        )
        results = "".join(
            f"; {counted(count, 'result')} {fate}"
            for count, fate in [(self._changed, "changed"), (self._withheld, "withheld")]
            if count
        )
        calls = self._verdicts.total()
        output.write(f"\n{counted(calls, 'call')}: {verdicts}{results}\n", stream)
        if not self._rules:
            return
        width = max(len("calls"), len(f"{calls:,}"))
        table: list[list[output.Cell]] = [
            [(title, "dim") for title in ("calls".rjust(width), "verdict", "rule")]
        ]
        for (rule, verdict), count in self._rules.most_common():
            table.append(
                [f"{count:{width},}", (verdict, colours.get(verdict, "")), rule or "(default)"]
            )
        output.write("\n", stream)
        output.write_table(table, stream)


class ReaderLeft(Exception):
    """Stdout was closed, as by `head`, so there is no reason to go on."""


class Report:
    """A replay's output. It holds rows only until the next read, so memory stays flat."""

    def __init__(self, layout: JsonLines | Table, write: Callable[[str], bool]) -> None:
        self.totals = Totals()
        self._layout = layout
        self._write = write
        self._file: str | None = None
        self._title = ""
        self._rows: list[Row] = []

    def add(self, file: str, row: Row) -> None:
        if file != self._file:
            self.flush()
            self._file, self._title = file, self._layout.start_file(file)
        self._rows.append(row)
        self.totals.add(row)

    def flush(self) -> None:
        """Write the rows that are waiting. Raises ReaderLeft."""
        text = self._title + self._layout.render(self._rows)
        self._title, self._rows = "", []
        if not self._write(text):
            raise ReaderLeft
