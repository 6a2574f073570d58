"""Faults that show in one rule."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from toolveto_workbench._linting.conditions import PLAIN_OPS, all_implied, excludes
from toolveto_workbench._linting.findings import Finding
from toolveto_workbench._linting.model import Entry, is_pack
from toolveto_workbench._linting.reach import Reach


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
    is_plain = all(each.op in PLAIN_OPS for each in entry.unless)
    if (
        entry.unless
        and is_plain
        and all_implied(entry.matcher, entry.unless, permits=(False, True))
    ):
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
