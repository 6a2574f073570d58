"""Running every check over the policies in force, and the checks that need only one rule."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from toolveto import Policy
from toolveto_workbench._linting.conditions import PLAIN_OPS, all_implied, excludes
from toolveto_workbench._linting.model import Entry, Finding, Layer, is_pack
from toolveto_workbench._linting.reach import Reach, always_denied, outside_floor, source_denied
from toolveto_workbench._linting.schemas import Tool
from toolveto_workbench._linting.shadowing import shadowed
from toolveto_workbench._linting.text_matches import text_match
from toolveto_workbench._linting.toolbox import Toolbox


def find(policies: Sequence[Policy], tools: Sequence[Tool] | None = None) -> Iterator[Finding]:
    """The findings for a root policy and its forks. They may quote values from the environment."""
    layers = [Layer.of(policy) for policy in policies]
    reaches = [Reach(layer) for layer in layers]
    toolbox = None if tools is None else Toolbox(tools, layers)
    for depth, reach in enumerate(reaches, 1):
        for entry in reach.layer.subjects():
            yield from _check(entry, reaches[:depth])
            if toolbox:
                yield from toolbox.check(entry)
    if toolbox:
        yield from toolbox.ungoverned()


def _check(entry: Entry, reaches: Sequence[Reach]) -> Iterator[Finding]:
    root, own = reaches[0], reaches[-1]
    yield from contradictory(entry)
    yield from (entry.finding(*each) for each in entry.profile.findings)
    # A rule in shadow mode is not meant to change a verdict.
    dead = entry.is_enforced and (
        shadowed(entry, own.layer, own.settlers, root.settlers)
        or outside_floor(entry, own, root)
        or always_denied(entry, own)
    )
    if dead:
        yield dead
        return
    if starved := source_denied(entry, reaches):
        yield starved
    yield from idle_allowlist(entry, own)
    yield from text_match(entry)


def contradictory(entry: Entry) -> Iterator[Finding]:
    for one, other in itertools.combinations(entry.matcher, 2):
        if excludes(one, other) or excludes(other, one):
            yield entry.finding(
                "contradictory",
                f"No value of {one.path} passes both its `{one.op}` and its `{other.op}` test, "
                "and all of a matcher's tests must hold.",
                "To match either, list both values in one test, or write two rules.",
            )
            return
    is_plain = entry.unless and all(each.op in PLAIN_OPS for each in entry.unless)
    if is_plain and all_implied(entry.matcher, entry.unless, permits=(False, True)):
        yield entry.finding(
            "contradictory",
            "Its `unless` takes out every value that its matcher selects.",
            "Narrow the `unless`, or remove the rule.",
        )


def idle_allowlist(entry: Entry, reach: Reach) -> Iterator[Finding]:
    if entry.verdict != "allow" or not entry.is_enforced or reach.layer.default != "allow":
        return
    # With a floor that does the restricting, the author knows that this rule does not.
    if reach.floors and not (entry.matcher or entry.unless):
        return
    entries = (e for floor in reach.floors for name in entry.patterns for e in floor.meeting(name))
    if any(each.matcher or each.unless for each in entries):
        return
    # A pack leaves the default to the policy that includes it.
    if not is_pack(entry.file):
        yield entry.finding(
            "idle-allowlist",
            "It restricts nothing: the default is allow, so calls that it does not list run too.",
            'Set default = "ask" or "deny", or make it a [[floor]] entry.',
        )
