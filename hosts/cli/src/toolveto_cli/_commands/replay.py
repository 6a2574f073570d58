"""`toolveto replay`: run recorded calls through the policy."""

import contextlib
import sys

import click

from toolveto import Guard
from toolveto_common import output, portable
from toolveto_common.options import load_policy, policy_option
from toolveto_common.replaying.report import JsonLines, ReaderLeft, Report, Summary, Table
from toolveto_common.replaying.rows import Judge, dry_guard
from toolveto_common.replaying.sources import Traces, name_of, traces_argument
from toolveto_common.replaying.transcripts import History

_NO_PROMPTS = (
    "is from an audit log, which has no prompts. This policy reads them, so a verdict that "
    "depends on what the user typed cannot be trusted here. Use a trace or --history."
)
_NO_TIME = "has no time, so the rules that read the time see the present. Give each call its time."


@click.command()
@traces_argument
@policy_option
@click.option(
    "--format",
    "layout",
    type=click.Choice(["table", "summary", "jsonl"]),
    help="A line for each call (default), groups by rule (default with --history), or one JSON "
    "object a call.",
)
@click.option(
    "--examples",
    type=click.IntRange(min=0),
    default=5,
    metavar="N",
    help="How many calls a summary shows for each rule (default 5).",
)
def replay(
    traces: tuple[str, ...], history: History | None, layout: str | None, examples: int
) -> None:
    """Run recorded calls through the policy.

    No tool runs and nothing is written. An ask is shown, then carries on as if approved.
    A TRACE is a file, or - for stdin: a coding agent's transcript, an audit log, an OpenAI or
    Anthropic message history, or JSON Lines such as:

    \b
      {"session": "s1", "prompt": "What is in this folder?"}
      {"session": "s1", "tool": "bash", "args": {"command": "ls"}, "result": "a.txt"}
    """
    resolution = load_policy()
    source = Traces(traces, history)
    only_file = name_of(traces[0]) if len(traces) == 1 else None
    layouts: dict[str, Table | Summary | JsonLines] = {
        "table": Table(only_file),
        "summary": Summary(examples),
        "jsonl": JsonLines(),
    }
    shown = layouts[layout or ("summary" if history else "table")]
    report = Report(shown, source.write)
    with contextlib.suppress(ReaderLeft):
        with dry_guard(resolution, source.clock) as guard, contextlib.closing(source):
            judge, misnamed = Judge(guard), _names_that_rules_miss(guard)
            listens = guard.listens
            reads_time = any("time" in policy.surroundings for policy in guard.policies)
            try:
                for step in source.steps(report.flush, judge.hear):
                    if step.logged and listens:
                        source.add_note(step, _NO_PROMPTS)
                    if reads_time and step.time is None and not source.clock.is_set:
                        source.add_note(step, _NO_TIME)
                    if step.call.tool in misnamed and not (step.readings or step.logged):
                        source.add_note(step, misnamed[step.call.tool])
                    report.add(step, judge.replay(step))
            finally:
                report.flush()  # The calls before a bad line are still reported.
        if isinstance(shown, Summary):
            output.write(shown.ending())
        unread = sum(each.places for each in source.unread())
        report.totals.write(sys.stderr if layout == "jsonl" else sys.stdout, unread)


def _names_that_rules_miss(guard: Guard) -> dict[str, str]:
    """A remark for each coding agent's name of a tool that rules know only by its portable one."""
    scopes = [rule.selector.scope for policy in guard.policies for rule in policy.rules]
    named = {pattern for scope in scopes for pattern in scope.patterns}
    return {
        own: f"calls {own}, which the rules for {name} do not cover. If it is a coding agent's "
        "tool, replay the agent's own transcript."
        for own, name in portable.by_own_name().items()
        if name in named and own not in named and own != name
    }
