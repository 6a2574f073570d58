"""Each rule's part in a verdict, for a person. No decision depends on this."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import attrs

from toolveto._guard.bound import BoundRule
from toolveto._guard.call_state import CallState
from toolveto._guard.layer import speaks_before_the_tool
from toolveto._guard.lifecycle import Lifecycle
from toolveto._kernel.calls import Call
from toolveto._kernel.registry import Stopped
from toolveto._kernel.verdicts import FLOOR, Opinion
from toolveto._matching.selector import WHOLE_CALL, Excuse, Selector

_IN_A_WORD: dict[object, Literal["yes", "no"]] = {True: "yes", False: "no"}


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
    #: The place of its layer in `guard.policies`.
    layer: int = 0
    #: The `[[exceptions]]` without which it would apply, each with the file that holds it.
    excused_by: tuple[tuple[str, Mapping[str, Any]], ...] = attrs.field(default=(), hash=False)
    #: Whether it permits some of the call's pieces, but not all.
    is_partial: bool = False


def explain(steps: Lifecycle, call: Call) -> Iterator[Explanation]:
    """An explanation for each rule and floor entry that has the call in its scope."""
    as_given, rewritten = steps.start(call), steps.start(call)
    steps.judge(rewritten)
    for at, layer in enumerate(steps.layers):
        companions = {rule.companion for rule in layer.policy.rules}
        for rule in layer.bound_rules():
            if rule.rule.selector.scope.includes(call):
                only_rewrites = rule.rule.hooks.keys() == {"rewrite"}
                part = _of_rule(steps, rule, as_given if only_rewrites else rewritten)
                if part.opinion or rule.rule not in companions:
                    yield attrs.evolve(part, layer=at)
        for floor in layer.policy.floors:
            for entry in floor.selectors:
                if entry.scope.includes(call):
                    part = _of_floor_entry(steps, floor.source, entry, rewritten)
                    yield attrs.evolve(part, layer=at)


def _of_floor_entry(
    steps: Lifecycle, source: str, entry: Selector, state: CallState
) -> Explanation:
    findings = tuple(_findings(steps, entry, state, permits=True))
    try:
        cover = entry.cover(state)
    except Exception:  # The verdict reports the failure.
        cover = None
    is_partial = cover not in (None, WHOLE_CALL)
    return Explanation(FLOOR, FLOOR, source, cover is not None, findings, is_partial=is_partial)


def _of_rule(steps: Lifecycle, bound: BoundRule, state: CallState) -> Explanation:
    rule, permits = bound.rule, bound.rule.traits.effect == "permit"
    applies, is_partial = True, False
    findings: tuple[Finding, ...] = ()
    excuses: list[Excuse] = []
    with contextlib.suppress(Exception):  # The opinion reports the failure.
        applies = bound.applies(state) is not None
        findings = tuple(_findings(steps, rule.selector, state, permits))
        excuses = [] if applies else _excusing(bound, state)
        is_partial = permits and rule.selector.cover(state) not in (None, WHOLE_CALL)
    opinion = _opinion_of(bound, state) if speaks_before_the_tool(rule) else None
    shown = opinion and steps.reporter.opinion(opinion, state)
    hooks = tuple(rule.hooks)
    part = Explanation(
        rule.id, rule.kind, rule.source, applies, findings, permits, rule.shadow, hooks, shown
    )
    excused_by = tuple((each.source, each.table) for each in excuses)
    return attrs.evolve(part, excused_by=excused_by, is_partial=is_partial)


def _excusing(bound: BoundRule, state: CallState) -> list[Excuse]:
    """For a rule that does not apply: exceptions that are enough for that, with none to spare."""
    rule, needed = bound.rule, list(bound.rule.selector.exceptions)
    ignores_doubt = rule.traits.effect == "restrict" and rule.on_opaque == "ignore"
    for each in rule.selector.exceptions:
        others = [other for other in needed if other is not each]
        match = attrs.evolve(rule.selector, exceptions=others).match(state)
        if match is None or (match.opaque and ignores_doubt):
            needed = others
    return needed


def _opinion_of(bound: BoundRule, state: CallState) -> Opinion | None:
    state.heard, state.shadow = [], ()
    try:
        bound.fire("pre_tool", state, state.call)
    except Stopped as stopped:
        return stopped.opinion
    return state.heard[0][1] if state.heard else next(iter(state.shadow), None)


def _findings(
    steps: Lifecycle, selector: Selector, state: CallState, permits: bool
) -> Iterator[Finding]:
    for tests, is_unless in ((selector.matcher, False), (selector.unless, True)):
        for outer, test in ((each, leaf) for each in tests for leaf in each.leaves):
            text = test.text if test is outer else f"any: {test.text}"
            for piece, answer in test.answers(state, permitting=permits != is_unless):
                asked, shown = (steps.reporter.text(each, state) for each in (text, piece))
                yield Finding(asked, is_unless, shown, _IN_A_WORD.get(answer, "opaque"))
