"""A replay's output: its rows as they come, and then its totals.

Rows are written for every call, so they use plain strings and no rich.
"""

import sys
import textwrap
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import attrs

from toolveto import STRICTNESS, Result
from toolveto_common import json_text, output, portable
from toolveto_common.masking import spell_args
from toolveto_common.replaying.rows import Row
from toolveto_common.replaying.trace import Step, seconds_of
from toolveto_common.text import clip, counted, printable

_WIDEST_SESSION = 24
_NARROWEST_CALL = 24
_NOTE_INDENT = " " * 16
_MOST_DISTINCT = 1000
_LONGEST_EXAMPLE = 500

Replayed = tuple[Step, Row]


class JsonLines:
    """The layout with one JSON object for each call."""

    def start_file(self, name: str) -> str:
        return ""

    def render(self, replayed: Sequence[Replayed]) -> str:
        return "".join([json_text.dump(_record(step, row)) + "\n" for step, row in replayed])


def _record(step: Step, row: Row) -> dict[str, Any]:
    record = {
        "line": row.line,
        "session": row.decision.call.session,
        "tool": row.decision.call.tool,
        "verdict": row.verdict,
        "rule": row.decision.rule,
        "reason": row.decision.reason,
        "args": row.args,
        "result": row.result and _as_the_model_sees(row.result),
    }
    return {"file": step.file, **record} if step.source == "transcript" else record


def _as_the_model_sees(result: Result) -> Any:
    if result.error is None:
        return result.data
    error = {"error": {"code": result.error.code, "message": result.error.message}}
    return error if result.data is None else {**error, "data": result.data}


class Table:
    """The layout with a line for each call, and the reason below any not simply allowed."""

    def __init__(self, only_file: str | None) -> None:
        #: The one file that the user named, which needs no title until another is read.
        self._only_file = only_file
        self._wraps = sys.stdout.isatty()
        self._width = output.line_width()
        self._verdicts = output.verdict_column()
        self._dim = output.paint("{}", sys.stdout, dim=True).format
        self._session_width = len("session")
        self._needs_header = True

    def start_file(self, name: str) -> str:
        self._needs_header = True
        title = output.paint(printable(name), sys.stdout, bold=True)
        if name == self._only_file:
            return ""
        self._only_file = None
        return f"\n{title}\n"

    def render(self, replayed: Sequence[Replayed]) -> str:
        rows = [row for _, row in replayed]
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


@attrs.define
class _Example:
    """One call, however often it was made, with the latest place."""

    reason: str
    place: str = ""
    calls: int = 0


@attrs.define
class _Group:
    """The calls on which one rule had one effect."""

    calls: int = 0
    examples: dict[str, _Example] = attrs.Factory(dict)


class Summary:
    """The layout that groups by rule the calls that were not simply allowed."""

    def __init__(self, most_examples: int) -> None:
        self._most_examples = most_examples
        self._groups: dict[tuple[str, str | None], _Group] = {}

    def start_file(self, name: str) -> str:
        return ""

    def render(self, replayed: Sequence[Replayed]) -> str:
        for step, row in replayed:
            for effect, rule, reason in _effects(row):
                group = self._groups.setdefault((effect, rule), _Group())
                group.calls += 1
                call = _gist(row)
                if call in group.examples or len(group.examples) < _MOST_DISTINCT:
                    example = group.examples.setdefault(call, _Example(reason))
                    example.calls += 1
                    example.place = _place(step, row)
        return ""

    def ending(self) -> str:
        """The groups, the strictest and then the largest first."""
        order = sorted(
            self._groups, key=lambda key: (-STRICTNESS.get(key[0], -1), -self._groups[key].calls)
        )
        return "\n".join("".join(f"{line}\n" for line in self._lines(*key)) for key in order)

    def _lines(self, effect: str, rule: str | None) -> Iterator[str]:
        group, width = self._groups[effect, rule], output.line_width()
        dim = output.paint("{}", sys.stdout, dim=True).format
        title = output.paint(effect, sys.stdout, fg=output.VERDICT_COLOURS.get(effect), bold=True)
        yield f"{title}  {printable(rule or '(default)')}  {counted(group.calls, 'call')}"
        commonest = sorted(group.examples.items(), key=lambda each: -each[1].calls)
        shown, last_reason = commonest[: self._most_examples], ""
        for call, example in shown:
            if example.reason != last_reason:
                last_reason = example.reason
                yield dim(f"  {clip(last_reason, _LONGEST_EXAMPLE)}")
            yield f"  {example.calls:5,}  {clip(call, max(_NARROWEST_CALL, width - 9))}"
            yield dim(f"         {printable(example.place)}")
        if shown and (more := group.calls - sum(example.calls for _, example in shown)):
            yield dim(f"  and {more:,} more")


def _effects(row: Row) -> Iterator[tuple[str, str | None, str]]:
    """What rules did to a call, each with the rule and its reason."""
    if row.verdict != "allow":
        yield row.verdict, row.decision.rule, row.decision.reason
    for opinion in row.decision.shadow:
        yield f"would {opinion.verdict}", opinion.rule, opinion.reason
    if row.withheld:
        yield "withhold", row.withheld.details["rule"], row.withheld.message
    elif row.changed:
        yield "change", "(results)", "The policy changed the result."


def _gist(row: Row) -> str:
    """A call's tool and masked arguments. Of a portable tool, only what it acts on."""
    tool, args = row.decision.call.tool, row.args
    subject = next(iter(portable.ARGUMENTS.get(tool, ())), None)
    if args and subject and subject in args:
        args = {subject: args[subject]}
    return f"{tool} {spell_args(args)}".rstrip()[:_LONGEST_EXAMPLE]


def _place(step: Step, row: Row) -> str:
    path, seconds = Path(step.file), seconds_of(step.time)
    file = Path("~", path.relative_to(Path.home())) if path.is_relative_to(Path.home()) else path
    day = seconds and time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
    host = row.decision.call.context.get("host") if step.source == "transcript" else None
    return "  ".join(str(each) for each in (day, host, f"{file}:{step.line}") if each)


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

    def write(self, stream: TextIO, unread: int) -> None:
        """`unread` is the number of skipped places that may hold calls."""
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
        skipped = f"; {counted(unread, 'place')} not read" if unread else ""
        output.write(f"\n{counted(calls, 'call')}: {verdicts}{results}{skipped}\n", stream)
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

    def __init__(self, layout: JsonLines | Table | Summary, write: Callable[[str], bool]) -> None:
        self.totals = Totals()
        self._layout = layout
        self._write = write
        self._file: str | None = None
        self._title = ""
        self._rows: list[Replayed] = []

    def add(self, step: Step, row: Row) -> None:
        if step.file != self._file:
            self.flush()
            self._file, self._title = step.file, self._layout.start_file(step.file)
        self._rows.append((step, row))
        self.totals.add(row)

    def flush(self) -> None:
        """Write the rows that are waiting. Raises ReaderLeft."""
        text = self._title + self._layout.render(self._rows)
        self._title, self._rows = "", []
        if not self._write(text):
            raise ReaderLeft
