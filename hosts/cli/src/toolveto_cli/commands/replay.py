"""`toolveto replay`: run recorded calls through the policy."""

from __future__ import annotations

import contextlib
import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import click

from toolveto import Guard
from toolveto_cli.errors import InputError
from toolveto_cli.options import load_policy, policy_option
from toolveto_cli.replaying.formats import JsonLines, Table
from toolveto_cli.replaying.lines import read_lines
from toolveto_cli.replaying.progress import ProgressBar
from toolveto_cli.replaying.report import ReaderLeft, Report
from toolveto_cli.replaying.rows import replay_step
from toolveto_cli.replaying.trace import read_steps

__all__ = ["replay"]

_STDIN = "-"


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
    A TRACE is JSON Lines, or - for stdin:

    \b
      {"session": "s1", "tool": "bash", "args": {"command": "ls"}, "result": "a.txt"}
    """
    resolution = load_policy()
    progress = ProgressBar(_total_size(traces))
    is_table = layout == "table"
    report = Report(Table(names_files=len(traces) > 1) if is_table else JsonLines(), progress)
    with contextlib.suppress(ReaderLeft):
        with resolution.guard(dry_run=True) as guard, contextlib.closing(progress):
            for trace in traces:
                _replay_file(trace, guard, report)
        report.totals.write(sys.stdout if is_table else sys.stderr)


def _replay_file(trace: str, guard: Guard, report: Report) -> None:
    name = "<stdin>" if trace == _STDIN else trace
    with click.open_file(trace, "rb") as file:
        report.start_file(name)
        lines = read_lines(cast(io.BufferedIOBase, file), name, report.flush)
        try:
            for step in read_steps(lines, name):
                report.add(replay_step(guard, step))
        finally:
            report.flush()  # The calls before a bad line are still reported.


def _total_size(traces: Sequence[str]) -> int | None:
    """None if a trace is a pipe. Also finds a wrong path before any call is replayed."""
    sizes: list[int | None] = []
    for trace in traces:
        path = Path(trace)
        if trace == _STDIN:
            sizes.append(None)
        elif path.is_dir():
            raise InputError(f"{trace}: is a folder. Name the traces in it.")
        elif not path.exists():
            raise InputError(f"{trace}: does not exist. Check the path, or give - for stdin.")
        else:
            sizes.append(path.stat().st_size if path.is_file() else None)
    return None if None in sizes else sum(filter(None, sizes))
