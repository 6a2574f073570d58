"""The three passes: survey the fields, gather their values, and check the policy."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence

from toolveto_common import output
from toolveto_common.errors import InputError
from toolveto_common.replaying.sources import read_traces
from toolveto_common.text import counted
from toolveto_workbench._learning.checking import unlearned
from toolveto_workbench._learning.layout import lay_out
from toolveto_workbench._learning.limits import limits_of
from toolveto_workbench._learning.privacy import Privacy
from toolveto_workbench._learning.rules import draft_rules
from toolveto_workbench._learning.spool import Spool
from toolveto_workbench._learning.survey import Survey


def print_policy(traces: Sequence[str]) -> None:
    with tempfile.TemporaryFile() as file, Privacy.open_detectors() as detectors:
        calls, privacy = Spool(file), Privacy(detectors)
        survey = Survey(privacy)
        denied = _read(traces, calls, survey)

        limits = {tool: limits_of(tool, survey, privacy) for tool in survey.tools}
        for _, call in calls:
            for limit in limits.get(call.tool, ()):
                limit.gather(call, privacy)
        counts = {tool: root.tables for tool, root in survey.tools.items()}
        drafts = draft_rules(counts, [limit for each in limits.values() for limit in each])
        policy = lay_out(drafts, len(calls))

        missed = 0
        for place, why in unlearned(policy, calls, limits):
            missed += 1
            output.say(f"{place}: not learned: {why}")
    output.write(policy)
    if survey.overflowed:
        output.say("Some arguments were too many or too deep to count, so they have no limits.")
    skipped = f" Skipped {counted(denied, 'denied call')}." if denied else ""
    output.say(
        f"The policy allows {len(calls) - missed:,} of {counted(len(calls), 'call')}.{skipped}"
    )


def _read(traces: Sequence[str], calls: Spool, survey: Survey) -> int:
    """Returns how many calls were skipped as denied."""
    denied = 0
    for step in read_traces(traces):
        if step.denied:
            denied += 1
        else:
            survey.add(step.call)
            calls.add(f"{step.file}:{step.line}", step.call)
    if not calls:
        cause = "every call was denied" if denied else "there are no calls"
        raise InputError(f"{', '.join(traces)}: {cause}. Give a trace of calls that ran.")
    return denied
