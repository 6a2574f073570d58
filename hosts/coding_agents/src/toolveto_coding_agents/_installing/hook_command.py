"""The command line that an agent runs for an event: writing one, and knowing one again."""

from __future__ import annotations

import os
import re
import shlex
import sys
import sysconfig
from pathlib import Path, PureWindowsPath

import attrs

from toolveto_common.resolution import PACK_PREFIX

_SCRIPT = "toolveto-hook"
# With -P, a module in the project's folder cannot stand in for one of ours.
_AS_MODULE = ("-P", "-m", "toolveto_coding_agents")
_PLAIN_IN_POWERSHELL = re.compile(r"[\w/:.-]+", re.ASCII)
_QUOTE_IN_POWERSHELL = re.compile("['\u2018-\u201b]")


def own_launcher() -> tuple[str, ...]:
    """The words that start this environment's hook."""
    script = Path(sysconfig.get_path("scripts")) / _SCRIPT
    # With white space in the interpreter's path, pip gives the script a broken first line.
    if os.name == "nt" or not script.is_file() or re.search(r"\s", sys.executable):
        return (Path(sys.executable).as_posix(), *_AS_MODULE)
    return (str(script),)


@attrs.frozen
class HookCommand:
    """The parts of the command line that runs the hook."""

    launcher: tuple[str, ...]
    host: str
    event: str | None = None
    timeout: int | None = None
    policy: str | None = None
    defers_asks: bool = False

    @staticmethod
    def parse(text: object) -> HookCommand | None:
        """The command in a text, if that runs the hook, from any path, and does nothing else."""
        try:
            return _parse(shlex.split(text.removeprefix("& "))) if isinstance(text, str) else None
        except (ValueError, IndexError):
            return None

    @property
    def policy_file(self) -> Path | None:
        """The policy's path. None for a pack, or a policy that is found anew in each folder."""
        if not self.policy or self.policy.startswith(PACK_PREFIX):
            return None
        return Path(os.path.expanduser(self.policy))  # noqa: PTH111 (Path's raises on ~nobody.)

    def words(self) -> list[str]:
        return [
            *self.launcher,
            self.host,
            *([self.event] if self.event else []),
            *(["--timeout", str(self.timeout)] if self.timeout else []),
            *(["-p", self.policy] if self.policy else []),
            *(["--defer-asks"] if self.defers_asks else []),
        ]

    def for_sh(self) -> str:
        return shlex.join(self.words())

    def for_powershell(self) -> str:
        text = " ".join(map(_quote_for_powershell, self.words()))
        return f"& {text}" if text.startswith("'") else text


def _quote_for_powershell(word: str) -> str:
    if _PLAIN_IN_POWERSHELL.fullmatch(word):
        return word
    return "'" + _QUOTE_IN_POWERSHELL.sub(r"\g<0>\g<0>", word) + "'"


def _parse(words: list[str]) -> HookCommand | None:
    if PureWindowsPath(words[0]).name in (_SCRIPT, f"{_SCRIPT}.exe"):
        length = 1
    elif tuple(words[1:4]) == _AS_MODULE:
        length = 4
    else:
        return None
    command, rest = HookCommand(tuple(words[:length]), words[length]), words[length + 1 :]
    if rest and rest[0].isalpha():
        command = attrs.evolve(command, event=rest.pop(0))
    while rest:
        match rest.pop(0):
            case "--timeout":
                command = attrs.evolve(command, timeout=int(rest.pop(0)))
            case "-p" | "--policy":
                command = attrs.evolve(command, policy=rest.pop(0))
            case "--defer-asks":
                command = attrs.evolve(command, defers_asks=True)
            case _:
                return None
    return command
