"""Whether a running Gemini can prompt. Its events do not say, and a headless one waits for ever."""

import functools
import os
import re
import subprocess
from pathlib import Path

import psutil

_HEADLESS_OPTION = re.compile(r"-[a-z]*p(=.*)?|--(prompt|acp|experimental-acp)(=.*)?", re.S)
# Under bubblewrap, the terminal is also the console, and Node opens it again by that name.
_TERMINALS = ("/dev/pts/", "/dev/tty", "/dev/console")
_LSOF_SECONDS = 5


def can_prompt(gemini: psutil.Process | None) -> bool:
    """Whether a running Gemini is interactive. False if that cannot be seen."""
    try:
        return gemini is not None and _is_interactive(gemini)
    except (psutil.Error, OSError, subprocess.SubprocessError):
        return False


@functools.lru_cache(maxsize=64)
def _is_interactive(process: psutil.Process) -> bool:
    """Gemini's own test: no prompt was given, it is not in CI, and a terminal is at both ends."""
    variables = process.environ()
    if "true" in (variables.get("CI"), variables.get("GITHUB_ACTIONS")):
        return False
    if any(map(_HEADLESS_OPTION.fullmatch, process.cmdline()[1:])):
        return False
    if os.name == "nt":
        return True
    return [each.startswith(_TERMINALS) for each in _stdin_and_stdout(process.pid)] == [True, True]


def _stdin_and_stdout(pid: int) -> list[str]:
    if psutil.LINUX:
        return [str(Path(f"/proc/{pid}/fd/{number}").readlink()) for number in (0, 1)]
    command = ["/usr/sbin/lsof", "-a", "-p", str(pid), "-d", "0,1", "-F", "n"]
    listed = subprocess.check_output(command, text=True, errors="replace", timeout=_LSOF_SECONDS)
    return [line[1:] for line in listed.splitlines() if line.startswith("n")]
