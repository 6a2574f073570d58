"""Where the user's settings and state are, and reading and writing the user's files."""

import os
import stat
import sys
from pathlib import Path

from platformdirs.unix import Unix

from toolveto_common.errors import InputError
from toolveto_common.text import decode_text

_MIB = 1024 * 1024
#: A stub is a socket, or else a blank file that was last changed at this second.
_STUB_TIME = 1
# platformdirs ignores a relative XDG path, by which the working folder could supply the trust list.
_FOLDERS = Unix("toolveto")
# No variable moves these. ProgramData would not do, since any user may make a folder there.
_SYSTEM_FOLDER = Path(
    {"darwin": "/Library/Application Support", "win32": "C:/Program Files"}.get(
        sys.platform, "/etc"
    ),
    "toolveto",
)


def system_folder() -> Path:
    """The folder of the administrator's policy."""
    return _SYSTEM_FOLDER


def config_folder() -> Path:
    """`$XDG_CONFIG_HOME/toolveto`, or else `~/.config/toolveto`, on every platform."""
    return _FOLDERS.user_config_path


def state_folder() -> Path:
    """`$XDG_STATE_HOME/toolveto`, or else `~/.local/state/toolveto`, on every platform."""
    return _FOLDERS.user_state_path


def is_present(path: Path) -> bool:
    """Whether anything has this name, even a broken link. Not being able to tell is an error.

    A stub does not count. With one, a sandbox holds the place of a file that is absent.
    """
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise InputError(
            f"{path}: cannot be looked for ({error.strerror}). Check its folder's permissions."
        ) from None
    is_blank = stat.S_ISREG(status.st_mode) and status.st_size <= len("{}\n")
    return not (stat.S_ISSOCK(status.st_mode) or (is_blank and status.st_mtime == _STUB_TIME))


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


def replace_file(path: Path, content: str | bytes, *, mode: int = 0o666) -> None:
    """Write in one step, so that no reader sees half. A link is replaced, not followed."""
    draft = path.parent / f".{path.name}.{os.urandom(6).hex()}"
    try:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(descriptor)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"{path}: cannot be written ({error.strerror}). Check the path and its permissions."
        ) from None
