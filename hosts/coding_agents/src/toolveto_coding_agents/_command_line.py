"""The hook's command line, which `install` writes and the hook reads."""

import contextlib
import os
import re
import shlex
import sys
import sysconfig
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, Self

_SCRIPT = "toolveto-hook"
# With -P, a module in the project's folder cannot stand in for one of ours.
_AS_MODULE = ("-P", "-m", "toolveto_coding_agents")
_PLAIN_IN_POWERSHELL = re.compile(r"[\w/:.-]+", re.ASCII)
_QUOTE_IN_POWERSHELL = re.compile("['\u2018-\u201b]")
_PACK_PREFIX = "toolveto:"


def own_launcher() -> tuple[str, ...]:
    """The words that start this environment's hook."""
    script = Path(sysconfig.get_path("scripts")) / _SCRIPT
    # With white space in the interpreter's path, pip gives the script a broken first line.
    if os.name == "nt" or not script.is_file() or re.search(r"\s", sys.executable):
        return (Path(sys.executable).as_posix(), *_AS_MODULE)
    return (str(script),)


class HookCommand(NamedTuple):
    """The parts of the command line that runs the hook."""

    launcher: tuple[str, ...] = ()
    host: str = ""
    #: The host's name for the event, for payloads that do not say or cannot be read.
    event: str | None = None
    timeout: float | None = None
    policy: str | None = None
    #: The host's narrower events are hooked too, and will put an ask to the user.
    defers_asks: bool = False
    #: What is wrong with the line. The rest is still read, to fail in the host's own form.
    fault: str | None = None

    @classmethod
    def from_arguments(cls, argv: list[str]) -> Self:
        command = cls()
        words = iter(argv)
        for word in words:
            flag, equals, value = word.partition("=")
            if flag in ("-p", "--policy"):
                command = command._replace(policy=value if equals else next(words, ""))
            elif flag == "--timeout":
                with contextlib.suppress(ValueError):  # The client says what is wrong with it.
                    command = command._replace(timeout=float(value if equals else next(words, "")))
            elif word == "--defer-asks":
                command = command._replace(defers_asks=True)
            elif word.startswith("-") or command.event:
                command = command._replace(fault=f"the argument {word!r} is unknown. See --help.")
            elif command.host:
                command = command._replace(event=word)
            else:
                command = command._replace(host=word)
        return command

    @classmethod
    def parse(cls, text: object) -> Self | None:
        """The command in a text, if that runs the hook, from any path, and does nothing else."""
        try:
            words = shlex.split(text.removeprefix("& ")) if isinstance(text, str) else []
        except ValueError:
            return None
        if words and PureWindowsPath(words[0]).name in (_SCRIPT, f"{_SCRIPT}.exe"):
            length = 1
        elif tuple(words[1:4]) == _AS_MODULE:
            length = 4
        else:
            return None
        command = cls.from_arguments(words[length:])._replace(launcher=tuple(words[:length]))
        is_whole = command.host and not command.fault and (command.event or "a").isalpha()
        return command if is_whole else None

    @property
    def policy_file(self) -> Path | None:
        """The policy's path. None for a pack, or a policy that is found anew in each folder."""
        if not self.policy or self.policy.startswith(_PACK_PREFIX):
            return None
        return Path(os.path.expanduser(self.policy))  # noqa: PTH111 (Path's raises on ~nobody.)

    def words(self) -> list[str]:
        return [
            *self.launcher,
            self.host,
            *([self.event] if self.event else []),
            *(["--timeout", f"{self.timeout:g}"] if self.timeout else []),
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
