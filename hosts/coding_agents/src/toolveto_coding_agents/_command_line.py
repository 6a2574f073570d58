"""The hook's command line, which `install` writes and the hook reads."""

import contextlib
import os
import re
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, Self

_SCRIPT = "toolveto-hook"
_MODULE = ("-m", "toolveto_coding_agents")
_PLAIN_IN_POWERSHELL = re.compile(r"[\w/:.-]+", re.ASCII)
_QUOTE_IN_POWERSHELL = re.compile("['\u2018-\u201b]")
_PACK_PREFIX = "toolveto:"

#: The launcher in a project's hooks, which each machine looks up for itself.
PORTABLE_LAUNCHER = (_SCRIPT,)
#: Where pipx and uv put programs.
TOOL_FOLDER = "~/.local/bin"
#: Where `install --project` leaves a script that starts a hook from any other place.
RELAY_FOLDER = "~/.local/share/toolveto/bin"
# An agent that is started from a desktop has a bare PATH, and one that is started from a shell may
# have the project's .venv first, where it could write a hook of its own.
_SEARCH_PATH = f'{TOOL_FOLDER}:{RELAY_FOLDER}:"$PATH":/opt/homebrew/bin:/usr/local/bin'

# What `for_sh` and `for_powershell` put around the command, given a fallback.
_WITH_FALLBACK = re.compile(
    r"""\{ ((?:'[^']*'|"[^"]*"|[^'"|])+) \|\| (?:printf %s |\{ \[ \$\? = 2 \] ).*; \}"""
    r"|try \{ (.+?); if \(\$LASTEXITCODE .*",
    re.DOTALL,
)


def own_launcher(*, is_isolated: bool = False) -> tuple[str, ...]:
    """The words that start this environment's hook. If isolated, it ignores PYTHONPATH."""
    script, python = Path(sysconfig.get_path("scripts")) / _SCRIPT, Path(sys.executable).as_posix()
    has_script = os.name != "nt" and script.is_file()
    if is_isolated:
        return (python, "-I", *([str(script)] if has_script else _MODULE))
    # With white space in the interpreter's path, pip gives the script a broken first line.
    if has_script and not re.search(r"\s", python):
        return (str(script),)
    # With -P, a module in the project's folder cannot stand in for one of ours.
    return (python, "-P", *_MODULE)


class Fallback(NamedTuple):
    """What the shell answers in place of a hook that is missing or dies."""

    stdout: str
    #: The reason, if the answer denies a call. That takes stderr and status 2 as well.
    denial: str | None = None


class HookCommand(NamedTuple):
    """The parts of the command line that runs the hook."""

    launcher: tuple[str, ...] = ()
    host: str = ""
    #: The host's name for the event, for payloads that do not say or cannot be read.
    event: str | None = None
    timeout: float | None = None
    #: What each -p names, the lowest layer first.
    policy: tuple[str, ...] = ()
    #: The host's narrower events are hooked too, and will put an ask to the user.
    defers_asks: bool = False
    #: The line is committed with a project. Its policy is named from there, and only tightens.
    in_project: bool = False
    #: What is wrong with the line. The rest is still read, to fail in the host's own form.
    fault: str | None = None

    @classmethod
    def from_arguments(cls, argv: list[str]) -> Self:
        command = cls()
        words = iter(argv)
        for word in words:
            flag, equals, value = word.partition("=")
            if flag in ("-p", "--policy"):
                named = value if equals else next(words, "")
                command = command._replace(policy=(*command.policy, named))
            elif flag == "--timeout":
                with contextlib.suppress(ValueError):  # The client says what is wrong with it.
                    command = command._replace(timeout=float(value if equals else next(words, "")))
            elif word == "--defer-asks":
                command = command._replace(defers_asks=True)
            elif word == "--project":
                command = command._replace(in_project=True)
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
        if not isinstance(text, str):
            return None
        found = _WITH_FALLBACK.fullmatch(text)
        call = (found[1] or found[2]) if found else text
        try:
            words = shlex.split(call.removeprefix("& ").removeprefix(f"PATH={_SEARCH_PATH} "))
        except ValueError:
            return None
        if not (length := _length_of_launcher(words)):
            return None
        if words[0] == f"{RELAY_FOLDER}/{_SCRIPT}":
            words[0] = _SCRIPT
        command = cls.from_arguments(words[length:])._replace(launcher=tuple(words[:length]))
        is_whole = command.host and not command.fault and (command.event or "a").isalpha()
        return command if is_whole else None

    @property
    def policy_files(self) -> list[Path]:
        """The paths of the layers that it names, other than packs."""
        files = (each for each in self.policy if not each.startswith(_PACK_PREFIX))
        # Path's own expanduser raises on ~nobody.
        return [Path(os.path.expanduser(each)) for each in files]  # noqa: PTH111

    @property
    def policy_words(self) -> list[str]:
        return [word for each in self.policy for word in ("-p", each)]

    @property
    def whole_policy(self) -> tuple[str, ...]:
        """The layers that the hook uses in place of those that it would find."""
        return () if self.in_project else self.policy

    @property
    def is_portable(self) -> bool:
        return self.in_project and self.launcher == PORTABLE_LAUNCHER

    def program(self) -> str | None:
        """The path of the program that the line starts on this machine, if there is one."""
        if not self.is_portable:
            return shutil.which(self.launcher[0])
        folders = [RELAY_FOLDER]
        if os.name != "nt":
            folders = _SEARCH_PATH.replace('"$PATH"', os.environ.get("PATH", os.defpath)).split(":")
        return shutil.which(_SCRIPT, path=os.pathsep.join(map(os.path.expanduser, folders)))

    def words(self) -> list[str]:
        return [
            *self.launcher,
            self.host,
            *([self.event] if self.event else []),
            *(["--timeout", f"{self.timeout:g}"] if self.timeout else []),
            *(["--project"] if self.in_project else []),
            *self.policy_words,
            *(["--defer-asks"] if self.defers_asks else []),
        ]

    def for_sh(self, fallback: Fallback | None = None) -> str:
        call = (f"PATH={_SEARCH_PATH} " if self.is_portable else "") + shlex.join(self.words())
        if fallback is None:
            return call
        answer = f"printf %s {shlex.quote(fallback.stdout)}"
        if fallback.denial:  # A hook that exits 2 has given its own reason.
            reason = f"echo {shlex.quote(fallback.denial)} >&2"
            answer = f"{{ [ $? = 2 ] || {{ {answer}; {reason}; }}; exit 2; }}"
        # Cursor appends the event as a here-document, which the braces lead to the hook.
        return f"{{ {call} || {answer}; }}"

    def for_powershell(self, fallback: Fallback | None = None) -> str:
        launcher = (f"{RELAY_FOLDER}/{_SCRIPT}",) if self.is_portable else self.launcher
        call = " ".join(map(_quote_for_powershell, self._replace(launcher=launcher).words()))
        call = f"& {call}" if call.startswith("'") else call
        if fallback is None:
            return call
        answered, status = ("0,2", 2) if fallback.denial else ("0", 0)
        attempt = f"{call}; if ($LASTEXITCODE -in {answered}) {{ exit $LASTEXITCODE }}"
        answer = _quote_for_powershell(fallback.stdout)
        return f"try {{ {attempt} }} catch {{}}; {answer}; exit {status}"


def _length_of_launcher(words: list[str]) -> int:
    """How many of the words start the hook. 0 if they start something else."""
    match words:
        case [_, "-P" | "-I", *rest] if tuple(rest[:2]) == _MODULE:
            return 4
        case [_, "-I", script, *_] if _is_script(script):
            return 3
        case [script, *_] if _is_script(script):
            return 1
    return 0


def _is_script(word: str) -> bool:
    return PureWindowsPath(word).name in (_SCRIPT, f"{_SCRIPT}.exe")


def _quote_for_powershell(word: str) -> str:
    if _PLAIN_IN_POWERSHELL.fullmatch(word):
        return word
    return "'" + _QUOTE_IN_POWERSHELL.sub(r"\g<0>\g<0>", word) + "'"
