"""The calls that are not known to keep their verdict: grouped, and as text or JSON."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import attrs

from toolveto import Guard, ToolvetoError
from toolveto_common import json_text, output
from toolveto_common.masking import spell_args
from toolveto_common.replaying.notes import Unread
from toolveto_common.replaying.sources import Traces
from toolveto_common.replaying.trace import Step
from toolveto_common.text import clip, counted, printable
from toolveto_workbench._diffing.edits import changed_host_settings
from toolveto_workbench._diffing.findings import NOT_JUDGED, Cause, Examiner, Finding

DIRECTIONS = ("loosened", NOT_JUDGED, "tightened")

_VERSION = 1
_NOT_READ = "not read"
_NARROWEST_CALL = 40
_WIDEST_SESSION = 24


class Side(NamedTuple):
    """What one policy made of a call."""

    verdict: str
    rule: str | None
    reason: str | None


class Example(NamedTuple):
    """A finding as a person may see it. What a broken mask should have covered is None."""

    file: str
    line: int
    session: str | None
    tool: str
    args: Mapping[str, Any] | None
    old: Side
    new: Side


@attrs.define
class Group:
    """The calls that share a cause."""

    cause: Cause
    calls: int = 0
    examples: list[Example] = attrs.field(factory=list)


class Comparison:
    """Two guards over some traces. It grows with the policies, not with the calls."""

    def __init__(self, old: Guard, new: Guard, source: Traces, most_examples: int) -> None:
        self.calls = 0
        self._guards = old, new
        self._source = source
        self._examiner = Examiner(old, new, source.clock)
        self._most_examples = most_examples
        #: The changes that no call can show.
        self.beyond_calls = [
            Cause(rule, why=f"Rule {rule} changes {', '.join(names)}, which no replay can judge.")
            for rule, names in changed_host_settings(old.policies, new.policies).items()
        ]
        self._groups = {cause: Group(cause) for cause in self.beyond_calls}

    def hear(self, step: Step) -> None:
        self._examiner.hear(step)

    def add(self, step: Step) -> Finding | None:
        self.calls += 1
        finding = self._examiner.examine(step)
        if finding is None:
            return None
        group = self._groups.get(finding.cause)
        if group is None:
            group = self._groups[finding.cause] = Group(finding.cause)
        group.calls += 1
        if len(group.examples) < self._most_examples:
            group.examples.append(self.masked(finding))
        return finding

    def groups(self) -> list[Group]:
        """The groups in the order of DIRECTIONS, and then the largest first."""
        groups = self._groups.values()
        return sorted(
            groups, key=lambda group: (DIRECTIONS.index(group.cause.direction), -group.calls)
        )

    def unread(self) -> list[Unread]:
        """Skipped input that may hold a call whose verdict would change."""
        return self._source.unread() if self._examiner.differences else []

    def count(self, direction: str) -> int:
        return sum(group.calls for group in self.groups() if group.cause.direction == direction)

    def masked(self, finding: Finding) -> Example:
        step, call = finding.step, finding.step.call
        old, new = (
            Side(decision.verdict, decision.rule, self._mask(decision.reason, call.session))
            for decision in (finding.old, finding.new)
        )
        args = self._mask(call.args, call.session)
        args = args if isinstance(args, Mapping) else None
        return Example(step.file, step.line, call.session, call.tool, args, old, new)

    def _mask(self, value: Any, session: str | None) -> Any:
        """A value masked by both policies, since dropping a mask may be the change under review."""
        try:
            for guard in self._guards:
                value = guard.mask(value, session=session)
        except ToolvetoError:
            return None
        return value


def summary(comparison: Comparison) -> str:
    loosened, unjudged, tightened = map(comparison.count, DIRECTIONS)
    unread = sum(each.places for each in comparison.unread())
    calls = counted(comparison.calls, "call")
    rules = len(comparison.beyond_calls)
    if not loosened + tightened + unjudged + unread + rules:
        return f"{calls}: no verdict would change\n"
    counts = [f"{loosened:,} loosened", f"{tightened:,} tightened"]
    counts += [f"{unjudged:,} {NOT_JUDGED}"] if unjudged else []
    counts += [f"{comparison.calls - loosened - tightened - unjudged:,} unchanged"]
    skipped = f"; {counted(unread, 'place')} not read" if unread else ""
    skipped += f"; settings of {counted(rules, 'rule')} {NOT_JUDGED}" if rules else ""
    return f"{calls}: {', '.join(counts)}{skipped}\n"


def as_table(comparison: Comparison) -> str:
    width = output.line_width()
    blocks = ["\n".join(_lines(group, width)) + "\n\n" for group in comparison.groups()]
    for each in comparison.unread():
        more = f" (and {each.places - 1:,} more)" if each.places > 1 else ""
        blocks.append(f"{_title(_NOT_READ)}  {printable(f'{each.place}{more}: {each.why}')}\n\n")
    return "".join(blocks) + summary(comparison)


def _title(text: str) -> str:
    return output.paint(f"{text:9}", sys.stdout, bold=True)


def _heading(group: Group) -> Iterator[str]:
    cause = group.cause
    verdicts = " -> ".join(
        output.paint(verdict, sys.stdout, fg=output.VERDICT_COLOURS[verdict])
        for verdict in (cause.old, cause.new)
        if verdict
    )
    rule = printable(cause.rule or "(default)")
    cells = (
        _title(cause.direction),
        verdicts,
        rule,
        counted(group.calls, "call") * bool(group.calls),
    )
    yield "  ".join(filter(None, cells))
    if note := cause.why or cause.edit:
        yield output.paint(f"  {printable(note)}", sys.stdout, dim=True)


def _lines(group: Group, width: int) -> Iterator[str]:
    yield from _heading(group)
    is_loosened = group.cause.direction == "loosened"
    last_reason = None
    for example in group.examples:
        reason = (example.old if is_loosened else example.new).reason
        if reason and reason != last_reason and not group.cause.why:
            last_reason = reason
            said = f"  {'Was' if is_loosened else 'Now'}: {printable(reason)}"
            yield output.paint(said, sys.stdout, dim=True)
        session = clip(example.session or "-", _WIDEST_SESSION)
        place = f"    {printable(example.file)}:{example.line}  {session}  "
        call = f"{example.tool} {spell_args(example.args)}".rstrip()
        yield place + clip(call, max(_NARROWEST_CALL, width - len(place)))
    if group.examples and (more := group.calls - len(group.examples)):
        yield output.paint(f"    and {more:,} more", sys.stdout, dim=True)


def as_json(comparison: Comparison) -> str:
    groups = [
        {
            "change": group.cause.direction,
            **{key: item for key, item in group.cause._asdict().items() if key != "is_easier"},
            "calls": group.calls,
            "examples": list(map(_fields, group.examples)),
        }
        for group in comparison.groups()
    ]
    counts = {each.replace(" ", "_"): comparison.count(each) for each in DIRECTIONS}
    unread = [each._asdict() for each in comparison.unread()]
    report = {"version": _VERSION, "calls": comparison.calls, **counts, "groups": groups}
    return json_text.dump(report | {"not_read": unread}) + "\n"


def as_json_line(cause: Cause, example: Example | None = None) -> str:
    about = {"change": cause.direction, "rule": cause.rule, "why": cause.why, "edit": cause.edit}
    return json_text.dump(about | (_fields(example) if example else {})) + "\n"


def unread_as_json_line(unread: Unread) -> str:
    return json_text.dump({"change": _NOT_READ, **unread._asdict()}) + "\n"


def _fields(example: Example) -> dict[str, Any]:
    return example._asdict() | {"old": example.old._asdict(), "new": example.new._asdict()}
