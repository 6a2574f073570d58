"""The three passes: survey the fields, gather their values, and check the policy."""

import pickle
import tempfile
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from typing import IO

import attrs

from toolveto import Call, Guard, thaw
from toolveto_common import output, portable
from toolveto_common.errors import InputError
from toolveto_common.replaying.notes import Notes
from toolveto_common.replaying.sources import read_traces
from toolveto_common.replaying.transcripts import History
from toolveto_common.resolution import DEFAULT_PACK
from toolveto_common.text import counted
from toolveto_shell.analysis import Command, split_commands
from toolveto_workbench._learning.limits import MOST_VALUES, Limit, limits_of
from toolveto_workbench._learning.privacy import Privacy
from toolveto_workbench._learning.rules import draft_rules, lay_out
from toolveto_workbench._learning.survey import MOST_TOOLS, Survey
from toolveto_workbench._learning.values import is_argument_list

_NO_LONGER_ASKED = (
    "needed approval, but the new policy allows it, since no limit tells it from the calls that "
    "ran unasked. Copy in the rule that asked."
)


class Spool:
    """Calls kept in a private temporary file, since a pipe cannot be read three times."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._count = 0
        self.has_coding_agents = False

    def add(self, place: str, call: Call) -> None:
        pickle.dump(
            (place, call.tool, thaw(call.args), call.cwd, call.root, call.excess), self._file
        )
        self._count += 1
        self.has_coding_agents |= call.context.get("host") in portable.agent_names()

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[tuple[str, Call]]:
        self._file.seek(0)
        for _ in range(self._count):
            place, tool, args, cwd, root, excess = pickle.load(self._file)
            yield place, Call(tool, args, cwd=cwd, root=root, excess=excess)


def print_policy(traces: Sequence[str], history: History | None) -> None:
    with (
        tempfile.TemporaryFile() as file,
        tempfile.TemporaryFile() as asked_file,
        Privacy.open_detectors() as detectors,
    ):
        calls, asked, privacy = Spool(file), Spool(asked_file), Privacy(detectors)
        survey = Survey(privacy)
        denied = _read(traces, history, calls, asked, survey)

        limits = {tool: limits_of(tool, survey, privacy) for tool in survey.tools}
        for _, call in calls:
            for limit in limits.get(call.tool, ()):
                limit.gather(call, privacy)
        for _, call in asked:
            for limit in limits.get(call.tool, ()):
                limit.bound_by(call)
        counts = {tool: root.tables for tool, root in survey.tools.items()}
        drafts = draft_rules(counts, [limit for each in limits.values() for limit in each])
        # The policy will take the place of the default pack, whose protection must not be lost.
        policy = lay_out(drafts, len(calls), DEFAULT_PACK if calls.has_coding_agents else None)

        missed, causes = 0, Notes()
        for place, why in unlearned(policy, calls, limits):
            missed += 1
            if history:  # It may have thousands.
                causes.add(place, f"not learned: {why}")
            else:
                output.say(f"{place}: not learned: {why}")
        for place in _allowed(policy, asked):
            causes.add(place, _NO_LONGER_ASKED)
        causes.say()
    output.write(policy)
    if survey.overflowed:
        output.say("Some arguments were too many or too deep to count, so they have no limits.")
    skipped = f" Skipped {counted(denied, 'denied call')}." if denied else ""
    if asked:
        skipped += (
            f" Learned nothing to allow from {counted(len(asked), 'call')} that needed approval."
        )
    output.say(
        f"The policy allows {len(calls) - missed:,} of {counted(len(calls), 'call')}.{skipped}"
    )


def _read(
    traces: Sequence[str], history: History | None, calls: Spool, asked: Spool, survey: Survey
) -> int:
    """Read the traces into the spools and `survey`, and count the denied calls that are skipped."""
    denied = 0
    for step in read_traces(traces, history):
        call = _without_own_spellings(step.call) if step.readings else step.call
        if step.was_asked:
            survey.note_private(call)
            asked.add(f"{step.file}:{step.line}", call)
        elif step.denied:
            denied += 1
        else:
            survey.add(call)
            calls.add(f"{step.file}:{step.line}", call)
    if not calls:
        cause = "every call was denied" if denied else "there are no calls"
        cause = "no call ran without approval" if asked else cause
        raise InputError(
            f"{', '.join(traces) or '--history'}: {cause}. Give a trace of calls that ran unasked."
        )
    return denied


def _without_own_spellings(call: Call) -> Call:
    """A coding agent's call of a portable tool with only what it acts on.

    A limit on another argument, such as `file_path` or `timeout`, would suit one agent alone.
    """
    subject = next(iter(portable.ARGUMENTS.get(call.tool, ())), None)
    if subject is None or subject not in call.args:
        return call
    return attrs.evolve(call, args={subject: call.args[subject]})


def _allowed(policy: str, calls: Spool) -> Iterator[str]:
    """The place of each call that the policy allows."""
    with Guard.from_dict(tomllib.loads(policy), dry_run=True) as guard:
        yield from (place for place, call in calls if guard.check(call).verdict == "allow")


def unlearned(
    policy: str, calls: Spool, limits: Mapping[str, Sequence[Limit]]
) -> Iterator[tuple[str, str]]:
    """The place of each call that the policy does not allow, and why, with none of its values."""
    with Guard.from_dict(tomllib.loads(policy), dry_run=True) as guard:
        for place, call in calls:
            decision = guard.check(call)
            if (decision.source or "").startswith(DEFAULT_PACK):
                yield place, f"{DEFAULT_PACK} objects to it [{decision.rule}]."
            elif decision.verdict != "allow":
                yield place, _why(call, decision.rule, limits)


def _why(call: Call, rule: str | None, limits: Mapping[str, Sequence[Limit]]) -> str:
    if call.excess:
        return call.excess
    if call.tool not in limits:
        if len(limits) >= MOST_TOOLS:
            return f"Its tool is not among the first {MOST_TOOLS:,}."
        return "Its tool's name holds a wildcard, a separator, an id or something private."
    if any(len(limit.values) >= MOST_VALUES for limit in limits[call.tool]):
        return f"{call.tool} may need more than the {MOST_VALUES} values that a list can have."
    if rule is not None and any(limit.op == "sql" for limit in limits[call.tool]):
        return f"{call.tool} has SQL that needs a dialect or runs code, or an odd value [{rule}]."
    paths = (limit.path for limit in limits[call.tool] if limit.op == "shell")
    lines = [line for path in paths for line in path.find(call.args)]
    if any(map(is_argument_list, lines)):
        return f"{call.tool} has a list of arguments, each of which would count as a command."
    pieces = [piece for line in lines for piece in split_commands(line, call)]
    commands = [piece for piece in pieces if isinstance(piece, Command)]
    if len(commands) < len(pieces):
        return f"{call.tool} has an opaque shell line."
    if any(r.names_file and r.operator != "<" for each in commands for r in each.redirects):
        return f"{call.tool} redirects into a file, which no shell value covers."
    if rule is not None:
        return f"{call.tool} has a value that is private, too broad or unlike the rest [{rule}]."
    if not pieces:
        return f"{call.tool} has an empty shell line."
    return f"{call.tool} has a command with computed, unsafe or private words."
