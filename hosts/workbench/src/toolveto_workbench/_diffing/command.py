"""`toolveto diff`: what a change of policy would do to recorded calls."""

import contextlib
import sys

import click

from toolveto_common import output
from toolveto_common.errors import InputError
from toolveto_common.options import refuse_policy_option
from toolveto_common.replaying.rows import dry_guard
from toolveto_common.replaying.sources import Traces, traces_argument
from toolveto_common.replaying.transcripts import History
from toolveto_common.resolution import Resolution, resolve
from toolveto_workbench._diffing import changes
from toolveto_workbench._diffing.changes import Comparison


@click.command()
@click.argument("old")
@click.argument("new")
@traces_argument
@click.option(
    "--examples",
    type=click.IntRange(min=0),
    default=5,
    metavar="N",
    help="How many calls to show for each rule (default 5).",
)
@click.option(
    "--format",
    "layout",
    type=click.Choice(["table", "json", "jsonl"]),
    default="table",
    help="Groups to read (default), the same as one JSON object, or a line for every change.",
)
def diff(
    old: str, new: str, traces: tuple[str, ...], history: History | None, examples: int, layout: str
) -> int:
    """Show the recorded calls whose verdict would change.

    OLD and NEW are whole policies: files, or packs. A TRACE is anything that replay reads.
    No tool runs and nothing is written. Exits 1 if any verdict would change, or if the
    recording lacks what is needed to tell.
    """
    refuse_policy_option()
    policies = _load("Old", old), _load("New", new)
    with (
        contextlib.closing(Traces(traces, history)) as source,
        dry_guard(policies[0], source.clock) as old_guard,
        dry_guard(policies[1], source.clock) as new_guard,
    ):
        comparison = Comparison(old_guard, new_guard, source, examples)
        if layout != "jsonl":
            for step in source.steps(hear=comparison.hear):
                comparison.add(step)
        elif not _stream_changes(source, comparison):
            return 1
    if not comparison.calls:
        # In CI, a wrong or empty file must not pass for a safe change.
        raise InputError("there are no calls to compare. Name a trace that has some.")
    if layout == "jsonl":
        output.write(changes.summary(comparison), sys.stderr)
    else:
        output.write((changes.as_json if layout == "json" else changes.as_table)(comparison))
    return 1 if comparison.groups() or comparison.unread() else 0


def _load(label: str, reference: str) -> Resolution:
    resolution = resolve(reference)
    for layer in resolution.layers:
        output.say(f"{label} policy: {layer.describe()}")
    return resolution


def _stream_changes(source: Traces, comparison: Comparison) -> bool:
    """Write each finding as it comes. False if the reader left before the end."""
    for step in source.steps(hear=comparison.hear):
        if finding := comparison.add(step):
            line = changes.as_json_line(finding.cause, comparison.masked(finding))
            if not source.write(line):
                return False
    lines = [*map(changes.as_json_line, comparison.beyond_calls)]
    lines += map(changes.unread_as_json_line, comparison.unread())
    return source.write("".join(lines))
