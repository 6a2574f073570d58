"""The files that an event names, reached as the agent that sent it would reach them.

Under `toolveto run`, events are answered outside the sandbox. A plain `open` there would read what
is hidden from the sender, and write what is read-only to it.
"""

import contextvars
import errno
import os
import stat
import struct
from pathlib import Path, PurePath
from typing import BinaryIO, Literal

#: The path, through /proc, of the root folder of the sandbox that events come from.
sandbox_root: contextvars.ContextVar[str] = contextvars.ContextVar("sandbox_root", default="")

_OPENAT2 = 437  # On every architecture.
_RESOLVE_NO_MAGICLINKS, _RESOLVE_IN_ROOT = 0x02, 0x10
_MOST_TRIES = 8


def open_named(path: str | Path, mode: Literal["rb", "r+b"] = "rb") -> BinaryIO:
    """Open a regular file that an event or a hook's variables name. Raises OSError."""
    if not sandbox_root.get():
        return _open_regular(path, mode)
    found = _find_inside(path)
    try:
        # Opened again, it is still on the sandbox's mount, which may be read-only.
        return _open_regular(f"/proc/self/fd/{found}", mode)
    finally:
        os.close(found)


def read_named(path: str | Path, most_bytes: int = 64 << 20) -> bytes:
    """The start of such a file. Raises OSError."""
    with open_named(path) as file:
        return file.read(most_bytes)


def is_hidden(path: str | PurePath) -> bool:
    """Whether a sandbox keeps the sender of an event from seeing a file that was found."""
    try:
        if sandbox_root.get():
            os.close(_find_inside(path))
    except (FileNotFoundError, NotADirectoryError):
        return True
    except OSError:  # A file too many is only judged.
        pass
    return False


def _open_regular(path: str | Path, mode: Literal["rb", "r+b"]) -> BinaryIO:
    # Opening a pipe would wait for its other end.
    if "\0" in str(path) or not stat.S_ISREG(Path(path).stat().st_mode):
        raise FileNotFoundError(errno.ENOENT, "No regular file has this name", str(path))
    return Path(path).open(mode)


def _find_inside(path: str | PurePath) -> int:
    """A descriptor of what a path leads to in the sandbox, with each link followed there."""
    import ctypes

    name, only_path = os.fsencode(path), getattr(os, "O_PATH", 0) | os.O_CLOEXEC
    if b"\0" in name:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    how = struct.pack("3Q", only_path, 0, _RESOLVE_IN_ROOT | _RESOLVE_NO_MAGICLINKS)
    call, word = ctypes.CDLL(None, use_errno=True).syscall, ctypes.c_long
    try:
        root = os.open(sandbox_root.get(), only_path)
    except OSError as error:  # This must not pass for a file that is absent.
        raise OSError(errno.EIO, f"The sandbox cannot be looked into ({error.strerror})") from None
    try:
        for _ in range(_MOST_TRIES):  # The kernel gives up if a mount or a rename gets in its way.
            found: int = call(word(_OPENAT2), word(root), name, how, word(len(how)))
            if found >= 0:
                return found
            if (number := ctypes.get_errno()) != errno.EAGAIN:
                break
        raise OSError(number, os.strerror(number), str(path))
    finally:
        os.close(root)
