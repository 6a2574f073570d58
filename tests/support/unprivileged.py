"""Running a command without privileges, and finding out whether a sandbox can run here."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path
from shlex import quote

import pytest

from support import ROOT

NOBODY = 65534
IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0


def require_bubblewrap() -> None:
    """Skip the test on a machine that cannot run a sandbox. In CI, fail it."""
    if problem := _problem_with_bubblewrap():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(problem)


@functools.cache
def _problem_with_bubblewrap() -> str | None:
    if not shutil.which("bwrap"):
        return "bwrap was not found. Install the bubblewrap package."
    probe = unprivileged(["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc"])
    done = subprocess.run([*probe, "true"], capture_output=True, text=True, timeout=60)
    if done.returncode:
        return f"this machine does not let bubblewrap make namespaces: {done.stderr.strip()}"
    return None


def hand_over(*trees: Path) -> None:
    """Give these files and folders, with all that they hold, to the user of `unprivileged`."""
    if IS_ROOT:
        subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", "--", *trees], check=True)


def unprivileged(argv: list, *reachable: Path) -> list[str]:
    """A command that runs `argv` as a user with no privileges. That is `argv`, except for root.

    The user can reach Python, the checkout and `reachable`, even below a folder that only root may
    enter. Every step is an exec, so the process that is spawned is the one that runs `argv`.
    """
    command = [str(word) for word in argv]
    if not IS_ROOT:
        return command
    wanted = {Path(path).resolve() for path in (sys.base_prefix, sys.prefix, ROOT, *reachable)}
    steps = _mounts_to_reach(sorted(wanted))
    user = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--"]
    script = "\n".join(["set -e", *steps, 'exec "$@"'])
    become = [_program("setpriv"), *user, *command]
    return [_program("unshare"), "--mount", "/bin/sh", "-c", script, "sh", *become]


def _mounts_to_reach(paths: list[Path]) -> list[str]:
    """Shell commands that cover each closed folder with an open one that has only these paths."""
    closed: dict[Path, list[Path]] = {}
    for path in paths:
        blocking = [folder for folder in path.parents if not folder.stat().st_mode & 0o001]
        if blocking and not any(other in path.parents for other in paths):
            closed.setdefault(blocking[-1], []).append(path)
    mount = f"{_program('mount')} --no-mtab --no-canonicalize"
    steps = []
    for folder, below in closed.items():
        steps += [f"exec 9<{quote(str(folder))}"]
        steps += [f"{mount} -t tmpfs -o mode=755 tmpfs {quote(str(folder))}"]
        for path in below:
            source = quote(f"/proc/self/fd/9/{path.relative_to(folder)}")
            steps += [f"{mount} --rbind -o X-mount.mkdir {source} {quote(str(path))}"]
    return [*steps, "exec 9<&-"]


def _program(name: str) -> str:
    return shutil.which(name, path="/usr/bin:/bin:/usr/sbin:/sbin") or name
