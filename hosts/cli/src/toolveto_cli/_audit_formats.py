"""Audit records and totals as text. A log holds what an agent wrote, so none of it is shown raw."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from toolveto import STRICTNESS
from toolveto_common import audit_export, hook_inbox, output, portable
from toolveto_common.audit_export import Format
from toolveto_common.masking import spell_args
from toolveto_common.text import clip, counted, printable

if TYPE_CHECKING:
    from toolveto_audit import Entry, RuleCounts

Record = Mapping[str, Any]

_WIDEST_SESSION = 24
_WIDEST_PLACE = 32
_NARROWEST_CALL = 24

_MOST_ROWS = 20
_UNANSWERED = {
    "timeout": "Nobody answered in time",
    "cancelled": "Cancelled before an answer",
    "failed": "The approver failed",
}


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
        if record.get("event") == "checkpoint":
            call = f"(pruned through record {_text(record, 'through')}, by {_text(record, 'why')})"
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
    if (answer := _text(record, "answer")) in _UNANSWERED:
        return f"{_UNANSWERED[answer]}{request}."
    if not record.get("approver"):
        return ""
    several = record.get("approvers")
    names = " and ".join(map(str, several)) if several and isinstance(several, list) else ""
    names = names or _text(record, "approver")
    if answer == "standing":
        return f"Settled by an earlier answer from {names}{request}."
    return (
        f"{'Approved' if record.get('outcome') == 'admitted' else 'Answered'} by {names}{request}."
    )


def _in_utc(text: str) -> str:
    try:
        time = datetime.fromisoformat(text)
        return f"{time.astimezone(UTC) if time.tzinfo else time:%Y-%m-%d %H:%M:%S}"
    except (ValueError, OverflowError):
        return clip(text, 19)


def _text(record: Record, name: str) -> str:
    value = record.get(name)
    return "-" if value is None else str(value)


FORMATS: dict[str, type[Format]] = {"table": Table, **audit_export.FORMATS}


def write_totals(totals: Mapping[str, Any]) -> None:
    """Print the totals of `toolveto audit stats` as tables."""
    span = f", {totals['first']} to {totals['last']}" if totals["first"] else ""
    output.write_table(
        [
            ("records", f"{totals['records']:,} in {counted(totals['sessions'], 'session')}{span}"),
            ("calls", _listed({name: totals[name] for name in ("allowed", "denied", "waiting")})),
            ("asked", f"{totals['asked']:,} of those {totals['calls']:,}"),
            ("outcomes", _listed(totals["outcomes"])),
            ("failed", f"{totals['failed']:,}"),
        ]
    )
    endings = {"allow": "allowed", "deny": "denied", "ask": "waiting"}
    _write_groups("tool", totals["tools"], endings)
    _write_groups("rule", totals["rules"], endings)
    _write_groups("answered by", totals["approvers"], {"allow": "yes", "deny": "no"})
    _write_groups("shadow rule", totals["shadow"], {name: name for name in (*STRICTNESS, "change")})


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items()) or "none"


def _write_groups(
    title: str, groups: Mapping[str, Mapping[str, int]], columns: Mapping[str, str]
) -> None:
    if not groups:
        return
    header = [*(f"{name:>7}" for name in columns.values()), title]
    rows: list[Sequence[output.Cell]] = [[(name, "dim") for name in header]]
    for name, counts in list(groups.items())[:_MOST_ROWS]:
        rows.append([*(f"{counts.get(column, 0):7,}" for column in columns), clip(name, 80)])
    output.write("\n")
    output.write_table(rows)
    if len(groups) > _MOST_ROWS:
        output.write(f"and {len(groups) - _MOST_ROWS:,} more, which --format json lists\n")


def write_rules(rules: Sequence[RuleCounts]) -> None:
    """Print the table of `toolveto audit rules`."""
    columns = (
        "fired",
        "denied",
        "withheld",
        "asked",
        "approved",
        "rejected",
        "timed_out",
        "standing",
    )
    header = [*(f"{name.replace('_', ' '):>7}" for name in columns), "median wait", "rule"]
    rows: list[Sequence[output.Cell]] = [[(name, "dim") for name in header]]
    for each in rules:
        counts = (f"{getattr(each, name):{max(7, len(name))},}" for name in columns)
        wait = "-" if each.median_wait is None else _span(each.median_wait)
        would = ", ".join(f"{clip(verdict, 9)} {count:,}" for verdict, count in each.shadow.items())
        name = clip(each.rule, 80) + (would and f" (shadow: would {would})")
        rows.append([*counts, f"{wait:>11}", name])
    output.write_table(rows)
    if any(each.maybe_standing for each in rules):
        output.say("Version 1 records count a standing answer as approved or rejected.")


def timeline_lines(entry: Entry) -> str:
    """One step of a session: a call with what became of it, a stop, or a revocation."""
    record = entry.record
    label = entry.ending or clip(_text(record, "outcome"), 9)
    start = f"{_in_utc(_text(record, 'time')):19}  {label:9}  "
    reason = [_text(record, "reason")] if record.get("reason") else []
    if record.get("event") == "revocation":
        step = f"The standing answer for {_text(record, 'tool')}, by {_text(record, 'approver')}."
        notes = []
    elif entry.ending is None:
        is_over = label == "stopped"
        step = "The agent ended its turn." if is_over else "The agent tried to end its turn."
        notes = [] if is_over else reason
    else:
        args, rule = record.get("args"), f" [{record['rule']}]" if record.get("rule") else ""
        call = f"{_text(record, 'tool')} {spell_args(args) if isinstance(args, dict) else ''}"
        room = max(_NARROWEST_CALL, output.line_width() - len(start + rule))
        step, notes = (
            clip(call.rstrip(), room) + rule,
            (reason if rule or label != "allowed" else []),
        )
        if entry.asked:
            waited = "" if entry.waited is None else f"It waited {_span(entry.waited)}."
            answer = _answer({**record, "answer": entry.answer})
            asked = f"Asked by {', '.join(entry.asked_by)}."
            notes.append(" ".join(filter(None, (asked, answer, waited))))
        if entry.result:
            notes.append(_result(entry.result))
    lines = [start + printable(step), *(" " * len(start) + printable(note) for note in notes)]
    return "".join(f"{line}\n" for line in lines)


def _result(result: Record) -> str:
    outcome, error = _text(result, "outcome"), result.get("error")
    if outcome == "withheld":
        return f"Result: withheld [{_text(result, 'rule')}]. {_text(result, 'reason')}"
    message = f". {clip(_text(error, 'message'), 200)}" if isinstance(error, dict) else ""
    return f"Result: {outcome}{message}"


def _span(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
