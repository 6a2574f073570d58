"""`toolveto replay`: run recorded calls through the policy."""

import contextlib
import sys

import click

from toolveto_common.options import load_policy, policy_option
from toolveto_common.replaying.report import JsonLines, ReaderLeft, Report, Table
from toolveto_common.replaying.rows import Judge, dry_guard
from toolveto_common.replaying.sources import Traces


@click.command()
@click.argument("traces", metavar="TRACE...", nargs=-1, required=True)
@policy_option
@click.option(
    "--format",
    "layout",
    type=click.Choice(["table", "jsonl"]),
    default="table",
    help="A table to read (default), or one JSON object a call.",
)
def replay(traces: tuple[str, ...], layout: str) -> None:
    """Run recorded calls through the policy.

    No tool runs and nothing is written. An ask is shown, then carries on as if approved.
    A TRACE is a file, or - for stdin: an audit log, an OpenAI or Anthropic message history,
    or JSON Lines such as:

    \b
      {"session": "s1", "tool": "bash", "args": {"command": "ls"}, "result": "a.txt"}
    """
    resolution = load_policy()
    source = Traces(traces)
    is_table = layout == "table"
    report = Report(Table(names_files=len(traces) > 1) if is_table else JsonLines(), source.write)
    with contextlib.suppress(ReaderLeft):
        with dry_guard(resolution, source.clock) as guard, contextlib.closing(source):
            judge = Judge(guard)
            try:
                for step in source.steps(report.flush):
                    report.add(step.file, judge.replay(step))
            finally:
                report.flush()  # The calls before a bad line are still reported.
        report.totals.write(sys.stdout if is_table else sys.stderr)
