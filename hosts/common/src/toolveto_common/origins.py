"""Which process a hook's request came from, and whether an answer comes from a coding agent.

A terminal proves nothing: an agent can make one, and the user's scripts have none.
"""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import PureWindowsPath

import attrs
import psutil

from toolveto_approvals.requests import Origin
from toolveto_common import portable

#: What stands between an agent and the hook that it runs.
_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "fish", "cmd", "powershell", "pwsh"})
_INTERPRETERS = frozenset({"node", "bun"})


def origin_of(hook_parent: int, programs: Iterable[str]) -> Origin | None:
    """The nearest process above a hook that is no shell. `programs` are the agent's."""
    for process in lineage(hook_parent) if hook_parent else ():
        with contextlib.suppress(psutil.Error):
            names = _names(process)
            if names.isdisjoint(_SHELLS):
                return Origin(process.pid, _started(process), not names.isdisjoint(programs))
    return None


def is_running(origin: Origin) -> bool:
    try:
        return _started(psutil.Process(origin.pid)) == origin.started
    except psutil.Error:
        return False


@attrs.frozen
class Ancestry:
    """This process and those above it, the nearest first, as they were at one moment."""

    #: Each one's id and start, with its variables.
    processes: list[tuple[tuple[int, float], Mapping[str, str]]] = attrs.field(repr=False)

    @staticmethod
    def of_this_process() -> "Ancestry":
        above = lineage(os.getpid())
        return Ancestry([((each.pid, _started(each)), _environ(each)) for each in above])


def sign_of_agent(origin: Origin | None, ancestry: Ancestry | None = None) -> str | None:
    """What shows that this process is part of a coding agent's tool call, if anything does."""
    environs: list[Mapping[str, str]] = [os.environ]
    inherited: Mapping[str, str] = {}
    for identity, environ in (ancestry or Ancestry.of_this_process()).processes:
        if origin and identity == (origin.pid, origin.started):
            if origin.is_agent:
                return f"it was started by the agent that asked, process {origin.pid}"
            # A script that ran the hook by hand may answer it, whoever ran that script.
            inherited = environ
            break
        environs.append(environ)
    for agent in portable.agents():
        for name in agent.command_variables:
            if any(each.get(name) not in (None, "", inherited.get(name)) for each in environs):
                return f"{agent.name} sets {name} for its commands, and it is set here or above"
    return None


def users_agent(
    hook_parent: int, programs: Iterable[str], is_hooks: Callable[[Mapping[str, str]], bool]
) -> list[str] | None:
    """The command line of the agent that ran a hook, or None if a model's command had a part.

    `is_hooks` tells the variables of the agent's hooks from those of its commands.
    """
    origin = origin_of(hook_parent, programs)
    if not (origin and origin.is_agent):
        return None
    above = list(lineage(hook_parent))
    at = [process.pid for process in above].index(origin.pid)
    marks = {name for agent in portable.agents() for name in agent.command_variables}
    is_nested = any(any(map(_environ(process).get, marks)) for process in above[at:])
    if is_nested or not all(is_hooks(_environ(shell)) for shell in above[:at]):
        return None
    return above[at].cmdline()


def lineage(pid: int) -> Iterator[psutil.Process]:
    """A process and its ancestors, the nearest first."""
    with contextlib.suppress(psutil.Error):
        process: psutil.Process | None = psutil.Process(pid)
        while process:
            yield process
            process = process.parent()


def _names(process: psutil.Process) -> set[str]:
    """A process's program, and its script if it is JavaScript's interpreter."""
    first, *arguments = process.cmdline() or [""]
    # On macOS, an editor runs hooks from a process such as "Cursor Helper (Plugin)".
    names = {_stem(process.name()).partition(" helper")[0], _stem(first)}
    if not names.isdisjoint(_INTERPRETERS):
        names.add(_stem(next((word for word in arguments if not word.startswith("-")), "")))
    return names


def _stem(path: str) -> str:
    return PureWindowsPath(path).stem.lower()


def _started(process: psutil.Process) -> float:
    """A process's start. Linux counts it from boot, whose own time moves when the clock is set."""
    return round(process.create_time() - (psutil.boot_time() if psutil.LINUX else 0), 2)


def _environ(process: psutil.Process) -> Mapping[str, str]:
    try:
        return process.environ()
    except (psutil.Error, OSError):  # It is another user's, such as the SSH server.
        return {}
