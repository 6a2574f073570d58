"""Which coding agent a command starts."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from toolveto_coding_agents.agent import CodingAgent
from toolveto_common import portable

#: The programs that run another, each with its subcommands that do, and its options with a value.
_LAUNCHERS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "env": ((), ("-u", "--unset", "-C", "--chdir")),
    "npx": ((), ("-p", "--package")),
    "bunx": ((), ("-p", "--package")),
    "pnpx": ((), ("--package",)),
    "npm": (("exec", "x"), ("--package",)),
    "pnpm": (("dlx", "exec"), ("--package",)),
    "yarn": (("dlx", "exec"), ("-p", "--package")),
    "bun": (("x",), ("-p", "--package")),
}
_ASSIGNMENT = re.compile(r"\w+=")
_VERSION = re.compile(r"(?<=.)@[^/]*\Z")


def agent_in(command: Sequence[str]) -> tuple[CodingAgent, int] | None:
    """The agent that a command starts, and the index of the word that names it."""
    at = 0
    while at < len(command) and (launcher := _LAUNCHERS.get(PurePath(command[at]).name)):
        subcommands, with_value = launcher
        at += 1
        if subcommands and not any(word in subcommands for word in command[at : at + 1]):
            return None
        at += bool(subcommands)
        while at < len(command) and (command[at].startswith("-") or _ASSIGNMENT.match(command[at])):
            at += 2 if command[at] in with_value else 1
    if at >= len(command):
        return None
    word = _VERSION.sub("", command[at])
    program = word if word.startswith("@") else PurePath(word).name
    for agent in portable.agents():
        if program in agent.settings.programs or word in agent.settings.packages:
            return agent, at
    return None
