"""Where the user's settings and state are, and reading and writing the user's files."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from platformdirs.unix import Unix

from toolveto import Policy
from toolveto_common.errors import InputError
from toolveto_common.text import decode_text

__all__ = [
    "config_folder",
    "create_file",
    "database_in",
    "is_present",
    "read_text",
    "replace_file",
    "state_folder",
]

_MIB = 1024 * 1024


def config_folder() -> Path:
    """`$XDG_CONFIG_HOME/toolveto`, or else `~/.config/toolveto`, on every platform."""
    folder = Unix("toolveto").user_config_path
    # A relative one would let the working folder supply the user's policy and trust.
    return folder if folder.is_absolute() else Path.home() / ".config" / "toolveto"


def state_folder() -> Path:
    """`$XDG_STATE_HOME/toolveto`, or else `~/.local/state/toolveto`, on every platform."""
    base = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (base if base.is_absolute() else Path.home() / ".local" / "state") / "toolveto"


def database_in(folder: Path, policy_name: str) -> Mapping[str, Any]:
    """Root settings that keep one policy's state in a file of its own in a folder."""
    name = hashlib.sha256(os.fsencode(policy_name)).hexdigest()[:16]
    return Policy.from_dict({"state": {"url": f"sqlite:///{name}.db"}}, folder=folder).root_settings


def is_present(path: Path) -> bool:
    """Whether anything has this name, even a broken link. Not being able to tell is an error."""
    try:
        path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise InputError(
            f"{path}: cannot be looked for ({error.strerror}). Check its folder's permissions."
        ) from None
    return True


def read_text(path: Path, *, most_mib: int = 8) -> str:
    """A file's text, in any encoding that a policy may have. Raises InputError."""
    try:
        with path.open("rb") as file:
            content = file.read(most_mib * _MIB + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if len(content) > most_mib * _MIB:
        raise InputError(f"{path}: is larger than the limit of {most_mib} MiB. Shorten it.")
    return decode_text(content, path)


def create_file(path: Path, text: str, *, force: bool) -> None:
    """Write a file for the user, replacing an existing one only with `force`."""
    if not force and is_present(path):
        raise InputError(f"{path}: already exists. Pass --force to replace it.")
    replace_file(path, text)


def replace_file(path: Path, text: str, *, mode: int = 0o666) -> None:
    """Write in one step, so that no reader sees half. A link is replaced, not followed."""
    draft = path.parent / f".{path.name}.{os.urandom(6).hex()}"
    try:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(text.encode())
                file.flush()
                os.fsync(descriptor)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"{path}: cannot be written ({error.strerror}). Check the path and its permissions."
        ) from None
