"""Faults that show in one rule."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from toolveto_workbench._linting.conditions import PLAIN_OPS, all_implied, excludes
from toolveto_workbench._linting.findings import Finding
from toolveto_workbench._linting.model import Entry, is_pack
from toolveto_workbench._linting.names import contains
from toolveto_workbench._linting.reach import Reach

_SQL_WORD = re.compile("select|with|explain", re.IGNORECASE)
_WRITES = (
    "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone",
    "WITH old AS (SELECT id FROM t) DELETE FROM t",
    "EXPLAIN ANALYZE DELETE FROM t",
    "INSERT INTO t SELECT * FROM u",
)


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
    if entry.kind == "permissions":
        disabled = entry.plugin.disabled_tools.patterns
        for pattern in entry.plugin.allowed_tools.patterns:
            if any(contains(each, pattern) for each in disabled):
                cause = f"{pattern} is in allowed_tools, but disabled_tools has it too, and wins."
                yield entry.finding("contradictory", cause, "Take it out of one of the lists.")


def writing_read_pattern(entry: Entry) -> Iterator[Finding]:
    pattern = entry.plugin.read_pattern if entry.kind == "gated-allowlist" else None
    if pattern and _SQL_WORD.search(pattern.pattern):
        spellings = (each for write in _WRITES for each in (write, write.lower()))
        if write := next(filter(pattern.match, spellings), None):
            yield entry.finding(
                "writing-read-pattern",
                f"Its read_pattern takes `{write}` for a read, so that passes the gate unrecorded.",
                'Replace it with read_dialect, as in read_dialect = "postgres", which parses SQL.',
            )


def idle_allowlist(entry: Entry, reach: Reach) -> Iterator[Finding]:
    if entry.kind != "allowlist" or not entry.is_enforced or reach.layer.default != "allow":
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
