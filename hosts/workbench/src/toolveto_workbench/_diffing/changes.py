"""Counting and grouping the calls that are not known to keep their verdict."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import attrs

from toolveto import Guard, ToolvetoError
from toolveto_common.replaying.notes import Unread
from toolveto_common.replaying.sources import Traces
from toolveto_common.replaying.trace import Step
from toolveto_workbench._diffing.findings import NOT_JUDGED, Cause, Examiner, Finding

DIRECTIONS = ("loosened", NOT_JUDGED, "tightened")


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
        self._groups: dict[Cause, Group] = {}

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
