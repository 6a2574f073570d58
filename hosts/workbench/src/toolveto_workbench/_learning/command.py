"""`toolveto learn`: print a least-privilege policy for recorded calls."""

import click

from toolveto_common.replaying.sources import traces_argument
from toolveto_common.replaying.transcripts import History


@click.command()
@traces_argument
def learn(traces: tuple[str, ...], history: History | None) -> None:
    """Print a policy that allows recorded calls and asks about others.

    It names the tools, commands, SQL verbs, folders and hosts that were used, and sets ceilings
    for amounts. Calls that were denied or needed approval allow nothing. Those that it cannot
    allow are listed on stderr.
    A TRACE is any file that replay reads, or - for stdin.
    """
    from toolveto_common.options import refuse_policy_option
    from toolveto_workbench._learning.learner import print_policy

    refuse_policy_option()
    print_policy(traces, history)
