"""Each rule's part in a verdict, for a person. No decision depends on this."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

import attrs

from toolveto._calls import Call
from toolveto._guard import admission
from toolveto._guard.bound import BoundRule
from toolveto._guard.stack import Stack
from toolveto._guard.trip import Trip, Veto
from toolveto._matching.selector import Selector
from toolveto._policy.rules import FLOOR
from toolveto._verdicts import Opinion


class Finding(NamedTuple):
    """One test's answer for one piece."""

    test: str
    is_unless: bool
    #: Its path and its text, masked.
    piece: str
    answer: Literal["yes", "no", "opaque"]


@attrs.frozen
class Explanation:
    """What one rule, or one entry of a floor, makes of a call that is in its scope."""

    rule: str
    kind: str
    source: str | None
    #: Whether its matcher and `unless` select the call, or some of its pieces.
    applies: bool
    findings: tuple[Finding, ...]
    permits: bool = True
    shadow: bool = False
    hooks: tuple[str, ...] = ()
    #: What it says before the tool, even if an earlier Deny would have stopped the fire.
    opinion: Opinion | None = None


def explain(stack: Stack, call: Call) -> Iterator[Explanation]:
    as_given, rewritten = stack.trip(call), stack.trip(call)
    admission.judge(stack, rewritten)
    for layer in stack.layers:
        companions = {rule.companion for rule in layer.policy.rules}
        for rule in layer.bound_rules():
            if rule.selector.scope.includes(call):
                only_rewrites = rule.rule.hooks.keys() == {"rewrite"}
                part = _of_rule(stack, rule, as_given if only_rewrites else rewritten)
                if part.opinion or rule.rule not in companions:
                    yield part
        for floor in layer.policy.floors:
            for entry in floor.selectors:
                if entry.scope.includes(call):
                    yield _of_floor_entry(stack, floor.source, entry, rewritten)


def _of_floor_entry(stack: Stack, source: str, entry: Selector, trip: Trip) -> Explanation:
    findings = tuple(_findings(stack, entry, trip, permits=True))
    try:
        covers = entry.cover(trip) is not None
    except Exception:  # The verdict reports the failure.
        covers = False
    return Explanation(FLOOR, FLOOR, source, covers, findings)


def _of_rule(stack: Stack, bound: BoundRule, trip: Trip) -> Explanation:
    rule, permits = bound.rule, bound.effect == "permit"
    findings: tuple[Finding, ...] = ()
    try:
        applies = bound.applies(trip) is not None
        findings = tuple(_findings(stack, bound.selector, trip, permits))
        said = bound.judge(trip) if bound.speaks_before_the_tool else None
        opinion = said[0] if said else None
    except Veto as veto:
        applies, opinion = True, veto.opinion
    shown = opinion and stack.reporter.opinion(opinion, trip)
    hooks = tuple(rule.hooks)
    return Explanation(
        rule.id, rule.kind, rule.source, applies, findings, permits, rule.shadow, hooks, shown
    )


def _findings(stack: Stack, selector: Selector, trip: Trip, permits: bool) -> Iterator[Finding]:
    for tests, is_unless in ((selector.matcher, False), (selector.unless, True)):
        for test in tests:
            for piece, answer in test.answers(trip, permitting=permits != is_unless):
                asked, shown = (stack.reporter.text(each, trip) for each in (test.text, piece))
                yield Finding(asked, is_unless, shown, _in_a_word(answer))


def _in_a_word(answer: object) -> Literal["yes", "no", "opaque"]:
    return "yes" if answer is True else "no" if answer is False else "opaque"
