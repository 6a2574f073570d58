"""A policy, enforced on a program by the operating system. `confinement` runs the program."""

from collections.abc import Callable, Mapping
from pathlib import Path

import attrs

from toolveto import Allow, Decision, Deny, ToolvetoError

__all__ = ["SYSTEM_FOLDERS", "Needs", "SandboxError"]

#: All that a bare sandbox shows of the machine.
SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store")


class SandboxError(ToolvetoError):
    """A program cannot be confined, and so was not started."""


@attrs.frozen(kw_only=True)
class Needs:
    """What a host adds to a policy's sandbox. Each path comes with the reason that is shown."""

    #: Folders and files that may be written, apart from what the policy denies in them.
    writable: Mapping[Path, str] = attrs.Factory(dict)
    #: What is shown though the policy denies it, or though it lies in a hidden folder.
    revealed: Mapping[Path, str] = attrs.Factory(dict)
    #: What may be neither changed nor created.
    read_only: Mapping[Path, str] = attrs.Factory(dict)
    #: The ends of the paths whose stubs must be regular files, since a program will open them.
    file_stubs: frozenset[str] = frozenset()
    #: What is hidden, whatever the policy says.
    hidden: Mapping[Path, str] = attrs.Factory(dict)
    #: For a path directly under /run, the folder that is shown there, read-only.
    attached: Mapping[str, Path] = attrs.Factory(dict)
    #: The variables that are kept, though they may hold secrets.
    kept_variables: frozenset[str] = frozenset()
    #: The hosts that the program cannot work without, as `network` would list them.
    hosts: tuple[str, ...] = ()
    #: Where an ask about a host goes if the policy has no approver. It is `admit`'s `poll`.
    ask: Callable[[Decision], Allow | Deny | str] | None = None
    #: The MCP server that is confined, so that rules on its tools count too.
    server: str = ""
    #: Of all the machine, show only the system's programs. Allow no network that no rule names.
    is_bare: bool = False
