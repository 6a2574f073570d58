"""The portable tools, and the coding agents whose own tools are translated to them.

This imports only the standard library, since a hook must refuse a call even without the kernel.
"""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

#: Each entry point in this group is a `toolveto_coding_agents.agent.CodingAgent` subclass.
AGENT_GROUP = "toolveto.coding_agents"

#: The tools that act on files, processes or the web. The first argument is what one acts on.
ARGUMENTS: Mapping[str, tuple[str, ...]] = {
    "bash": ("command",),
    "read": ("path",),
    "write": ("path", "content"),
    "edit": ("path", "old_string", "new_string"),
    "list_dir": ("path",),
    "grep": ("path",),
    "glob": ("path",),
    "webfetch": ("url",),
    "websearch": (),
}
#: The tools with which an agent organises its own work.
_OWN_WORK = ("agent", "skill", "todo", "clock", "ask_user", "tool_search", "task_output")
#: The tool as which a sandboxed program's connection is judged.
_CONNECTION = "sandbox_connect"
TOOLS = frozenset({*ARGUMENTS, *_OWN_WORK, _CONNECTION})


class UnknownAgent(LookupError):
    """No coding agent of that name can be loaded. The message has the cause and the fix."""


def agent_names() -> list[str]:
    """The names of the installed coding agents' classes. This imports none of them."""
    return sorted(_entry_points())


@functools.cache
def agent_named(name: str) -> Any:
    """The one instance of a coding agent's class. Raises UnknownAgent."""
    match _entry_points().get(name, []):
        case []:
            known = ", ".join(agent_names())
            raise UnknownAgent(f"the host {name!r} is unknown. Name one of: {known}.")
        case [entry]:
            try:
                return entry.load()()
            except Exception as error:
                cause = f"{type(error).__name__}: {error}"
                raise UnknownAgent(
                    f"the agent {name!r} cannot be loaded ({cause}). Reinstall {entry.dist.name}."
                ) from error
        case entries:
            packages = " and ".join(sorted(each.dist.name for each in entries))
            raise UnknownAgent(f"{packages} each add the agent {name!r}. Uninstall all but one.")


def agents() -> list[Any]:
    """Every coding agent that loads. One that does not is reported when it is asked for by name."""
    found = []
    for name in agent_names():
        with contextlib.suppress(UnknownAgent):
            found.append(agent_named(name))
    return found


def must_be_files(running: Any = None) -> frozenset[str]:
    """The project files that an installed agent reads as it starts, in a sandbox or beside one."""
    import shutil

    def is_installed(settings: Any) -> bool:
        return settings.user_folder().is_dir() or any(map(shutil.which, settings.programs))

    used = (each for each in agents() if each is running or is_installed(each.settings))
    return frozenset(name for each in used for name in each.settings.must_be_files)


@functools.cache
def by_own_name() -> Mapping[str, str]:
    """The portable name of each tool of each coding agent."""
    tools = (each for agent in agents() for each in agent.tools.items())
    return {own: "edit" if name == "patch" else name for own, name in tools}


@functools.cache
def own_arguments() -> frozenset[str]:
    """The names under which coding agents send the portable arguments."""
    tables = (agent.arguments for agent in agents())
    return frozenset(own for table in tables for names in table.values() for own in names)


@functools.cache
def _entry_points() -> Mapping[str, list[Any]]:
    from importlib.metadata import entry_points

    found: dict[str, list[Any]] = {}
    for entry in entry_points(group=AGENT_GROUP):
        found.setdefault(entry.name, []).append(entry)
    return found
