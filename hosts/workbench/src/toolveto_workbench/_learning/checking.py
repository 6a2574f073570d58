"""Running the calls through the policy that was learned from them."""

from __future__ import annotations

import tomllib
from collections.abc import Iterator, Mapping, Sequence

from toolveto import Call, Guard
from toolveto_shell.analysis import Command, split_commands
from toolveto_workbench._learning.limits import MOST_VALUES, Limit
from toolveto_workbench._learning.shell_values import is_argument_list
from toolveto_workbench._learning.spool import Spool
from toolveto_workbench._learning.survey import MOST_TOOLS


def unlearned(
    policy: str, calls: Spool, limits: Mapping[str, Sequence[Limit]]
) -> Iterator[tuple[str, str]]:
    """The place of each call that the policy does not allow, and why, with none of its values."""
    with Guard.from_dict(tomllib.loads(policy), dry_run=True) as guard:
        for place, call in calls:
            decision = guard.check(call)
            if decision.verdict != "allow":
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
