"""The process that removes stubs when a sandbox ends, even if its supervisor was killed.

It is run as a script, with the folder to delete as its argument. Each line of its input is JSON:
the path of a stub, a file with the lines that were added to it, or the id of the sandbox's first
process. A script cannot import this package, so what both sides know of stubs is here.
"""

import contextlib
import json
import os
import select
import stat
import struct
import sys
import zlib

#: The time of last change by which a file is known for a stub. A folder has the sticky bit.
STUB_TIME = 1
_PIDFD_OPEN = 434
_LOCK = struct.Struct("hhqqi4x")


def is_stub(path: str, folder: int | None = None) -> bool:
    """Whether a path is a stub that nothing has been put in."""
    try:
        status = os.lstat(path, dir_fd=folder)
        if stat.S_ISDIR(status.st_mode):
            return is_made_folder(status) and (folder is not None or not os.listdir(path))
    except OSError:
        return False
    return status.st_mtime == STUB_TIME and status.st_size <= len("{}\n")


def is_made_folder(status: os.stat_result) -> bool:
    return bool(status.st_mode & stat.S_ISVTX) and status.st_uid == os.geteuid()


def open_exactly(path: str, flags: int) -> int:
    """Open a path that must have no link in it, since a confined program may have put one there."""
    handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        if os.readlink(own := f"/proc/self/fd/{handle}") != path or os.path.islink(path):
            raise FileNotFoundError(path)
        return os.open(own, flags | os.O_NONBLOCK)
    finally:
        os.close(handle)


def share(folder: int, name: str) -> None:
    """Keep every janitor from a stub, for as long as its folder stays open."""
    import fcntl

    fcntl.fcntl(folder, fcntl.F_OFD_SETLK, _lock(fcntl.F_RDLCK, name))


def _is_shared(folder: int, name: str) -> bool:
    import fcntl

    found = fcntl.fcntl(folder, fcntl.F_OFD_GETLK, _lock(fcntl.F_WRLCK, name))
    return bool(_LOCK.unpack(found)[0] != fcntl.F_UNLCK)


def _lock(kind: int, name: str) -> bytes:
    # Unlike `flock`, a lock on one byte of a folder is in no program's way.
    return _LOCK.pack(kind, os.SEEK_SET, zlib.crc32(os.fsencode(name)), 1, 0)


def _remove(path: str) -> None:
    above, name = os.path.split(path)
    folder = open_exactly(above, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if _is_shared(folder, name) or not is_stub(name, folder):
            return
        mode = os.lstat(name, dir_fd=folder).st_mode
        if not stat.S_ISDIR(mode):
            os.unlink(name, dir_fd=folder)
            return
        try:
            os.rmdir(name, dir_fd=folder)
        except OSError:  # It has been put to use, so it becomes an ordinary folder.
            os.chmod(name, stat.S_IMODE(mode) & ~stat.S_ISVTX, dir_fd=folder)
    finally:
        os.close(folder)


def _take_back(path: str, lines: str) -> None:
    import fcntl

    with open(open_exactly(path, os.O_RDWR), "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        text = file.read().replace(os.fsencode(lines), b"", 1)
        file.seek(0)
        file.write(text)
        file.truncate()


def _delete(folder: str) -> None:
    import shutil

    shutil.rmtree(folder, ignore_errors=True)
    if os.path.exists(folder):  # Some tools, such as Go, leave folders that are read-only.
        for parent, names, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in names):
                if not os.path.islink(path):
                    os.chmod(path, stat.S_IRWXU)
        shutil.rmtree(folder, ignore_errors=True)


def _open_process(pid: int) -> int:
    """A descriptor that is ready once a process ends. conda's Python has no `os.pidfd_open`."""
    import ctypes

    handle: int = ctypes.CDLL(None, use_errno=True).syscall(_PIDFD_OPEN, pid, 0)
    if handle < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return handle


def _main() -> None:
    stubs, additions, running = set(), [], []
    for item in map(json.loads, sys.stdin):
        if isinstance(item, str):
            stubs.add(item)
        elif isinstance(item, list):
            additions.append(item)
        else:
            with contextlib.suppress(ProcessLookupError):
                running.append(_open_process(item))
    for process in running:  # A stub that went sooner could be replaced from inside.
        select.select([process], [], [])
    for path in sorted(stubs, reverse=True):
        with contextlib.suppress(OSError):
            _remove(path)
    for path, lines in additions:
        with contextlib.suppress(OSError):
            _take_back(path, lines)
    _delete(sys.argv[1])


if __name__ == "__main__":
    _main()
