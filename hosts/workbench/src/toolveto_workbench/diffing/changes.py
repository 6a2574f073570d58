"""Finding the calls that two policies judge differently, and grouping them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import attrs

from toolveto import Decision, Guard, ToolvetoError
from toolveto_cli.replaying.rows import Judge
from toolveto_cli.replaying.trace import Step
from toolveto_cli.verdicts import STRICTNESS

__all__ = ["Cause", "Change", "Comparison", "Example", "Group", "Side"]


class Cause(NamedTuple):
    """How a verdict moved, and the rule to look at. None is the policy's default."""

    rule: str | None
    old: str
    new: str

    @property
    def direction(self) -> str:
        return "loosened" if STRICTNESS[self.new] < STRICTNESS[self.old] else "tightened"


class Change(NamedTuple):
    """Nothing in its step is masked yet."""

    step: Step
    cause: Cause
    old: Decision
    new: Decision


class Side(NamedTuple):
    verdict: str
    rule: str | None
    reason: str | None


class Example(NamedTuple):
    """A change as a person may see it. What a broken mask should have covered is None."""

    file: str
    line: int
    session: str | None
    tool: str
    args: Mapping[str, Any] | None
    old: Side
    new: Side


@attrs.define
class Group:
    cause: Cause
    calls: int = 0
    examples: list[Example] = attrs.field(factory=list)


class Comparison:
    """Two guards, each with its own state. It grows with the policies, not with the trace."""

    def __init__(self, old: Guard, new: Guard, most_examples: int) -> None:
        self.calls = 0
        self._guards = old, new
        self._old, self._new = Judge(old), Judge(new)
        self._most_examples = most_examples
        self._groups: dict[Cause, Group] = {}

    def add(self, step: Step) -> Change | None:
        self.calls += 1
        old, new = self._old.decide(step), self._new.decide(step)
        if old.verdict == new.verdict:
            return None
        change = Change(step, _cause(old, new), old, new)
        group = self._groups.get(change.cause)
        if group is None:
            group = self._groups[change.cause] = Group(change.cause)
        group.calls += 1
        if len(group.examples) < self._most_examples:
            group.examples.append(self.masked(change))
        return change

    def groups(self) -> list[Group]:
        """The loosened ones first, and then the largest."""
        groups = self._groups.values()
        return sorted(groups, key=lambda group: (group.cause.direction != "loosened", -group.calls))

    def count(self, direction: str) -> int:
        return sum(group.calls for group in self.groups() if group.cause.direction == direction)

    def masked(self, change: Change) -> Example:
        step, call = change.step, change.step.call
        old, new = (
            Side(decision.verdict, decision.rule, self._mask(decision.reason, call.session))
            for decision in (change.old, change.new)
        )
        args = self._mask(call.args, call.session)
        args = args if isinstance(args, Mapping) else None
        return Example(step.file, step.line, call.session, call.tool, args, old, new)

    def _mask(self, value: Any, session: str | None) -> Any:
        """By both policies, since dropping a mask may be the very change under review."""
        try:
            for guard in self._guards:
                value = guard.mask(value, session=session)
        except ToolvetoError:
            return None
        return value


def _cause(old: Decision, new: Decision) -> Cause:
    """The rule behind the stricter verdict, or else the one that made an exception to a default."""
    stricter, laxer = (
        (old, new) if STRICTNESS[old.verdict] > STRICTNESS[new.verdict] else (new, old)
    )
    return Cause(stricter.rule or laxer.rule, old.verdict, new.verdict)
