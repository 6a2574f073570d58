"""Command templates, which put a command inside an external sandbox."""

import re
import shlex
from collections.abc import Sequence

_COMMAND = "{command}"
_FOLDER = re.compile(r"\{(root|cwd)\}")
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store")

NO_SANDBOX = ("bash", "-c", "--", _COMMAND)

#: The root is writable and the system's programs are read-only. There is no network.
BUBBLEWRAP: tuple[str, ...] = (
    # No --new-session: the tool starts one itself, and kills whatever is in it.
    *("bwrap", "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"),
    *(word for folder in _SYSTEM for word in ("--ro-bind-try", folder, folder)),
    *("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"),
    *("--setenv", "HOME", "/tmp", "--setenv", "TMPDIR", "/tmp"),
    *("--bind", "{root}", "{root}", "--chdir", "{cwd}"),
    *("--", *NO_SANDBOX),
)


def parse_template(template: str | Sequence[str]) -> tuple[str, ...]:
    if template == "bubblewrap":
        return BUBBLEWRAP
    words = tuple(shlex.split(template) if isinstance(template, str) else template)
    if [word for word in words if _COMMAND in word] != [_COMMAND] or words[0] == _COMMAND:
        raise ValueError(
            f"The sandbox template {shlex.join(words)!r} must name a program and have {_COMMAND} "
            f"once, as an argument of its own. For example: firejail bash -c -- {_COMMAND}"
        )
    return words


def fill(template: Sequence[str], command: str, **folders: str) -> list[str]:
    """The arguments to run. Nothing that is filled in is read again, or split."""
    return [
        command if word == _COMMAND else _FOLDER.sub(lambda name: folders[name[1]], word)
        for word in template
    ]
