"""The process that mounts in a sandbox, and that nothing in there can see.

It is run as a script, with the descriptor of the sandbox's mount namespace as its argument. Each
line of its input is a JSON list of steps, and it answers with a line that gives any fault.
"""

import ctypes
import errno
import json
import os
import struct
import sys
from collections.abc import Callable

# These calls have the same numbers on every architecture.
_OPEN_TREE, _MOVE_MOUNT, _OPENAT2, _MOUNT_SETATTR = 428, 429, 437, 442
_NS_GET_USERNS = 0xB701
_AT_FDCWD, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x1000, 0x8000
_OPEN_TREE_CLONE, _MOVE_BY_DESCRIPTORS = 1, 0x44
_RESOLVE_NO_XDEV, _RESOLVE_NO_SYMLINKS = 1, 4
_READ_ONLY, _PRIVATE, _SHARED = 1, 1 << 18, 1 << 20
_DETACH_WITHOUT_FOLLOWING = 2 | 8
# The path has gone or changed, and the event for that will bring another step.
_CHANGED = (errno.ENOENT, errno.ELOOP, errno.ENOTDIR, errno.EACCES)

#: "show" or "protect" a source at a target, or "uncover" a target that shows that source.
Step = tuple[str, str, str]


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result


def _call(number: int, *arguments: int | bytes) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return _checked(_libc.syscall(ctypes.c_long(number), *words))


def _handle(path: str, start: int = _AT_FDCWD, limits: int = 0) -> int:
    how = struct.pack("QQQ", os.O_PATH | os.O_NOFOLLOW, 0, _RESOLVE_NO_SYMLINKS | limits)
    _open.append(_call(_OPENAT2, start, os.fsencode(path), how, len(how)))
    return _open[-1]


def _is_mount_point(path: str) -> bool:
    folder, name = os.path.split(path)
    try:
        _handle(name, _handle(folder), _RESOLVE_NO_XDEV)
    except OSError as error:
        return error.errno == errno.EXDEV
    return False


def _showing(descriptor: int) -> tuple[int, int, int]:
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino, os.fstatvfs(descriptor).f_flag & os.ST_RDONLY


def _set(tree: int, attributes: int, propagation: int) -> None:
    how = struct.pack("QQQQ", attributes, 0, propagation, 0)
    _call(_MOUNT_SETATTR, tree, b"", _AT_EMPTY_PATH | _AT_RECURSIVE, how, len(how))


def _uncover(target: str, source: str) -> None:
    folder, name = os.path.split(target)
    os.fchdir(_handle(folder))
    # A folder may have been swapped for one whose file of that name must stay hidden.
    if os.path.samestat(os.lstat(name), os.lstat(source)):
        _checked(_libc.umount2(os.fsencode(name), _DETACH_WITHOUT_FOLLOWING))
    os.chdir("/")


def _copy(action: str, source: str) -> int:
    flags = _OPEN_TREE_CLONE | _AT_EMPTY_PATH | _AT_RECURSIVE
    _open.append(tree := _call(_OPEN_TREE, _handle(source), b"", flags))
    _set(tree, _READ_ONLY if action == "protect" else 0, _PRIVATE)
    return tree


def _attach(target: str, tree: int) -> None:
    handle = _handle(target)
    # A process that is in the first of two such mounts would not get the masks of the second.
    is_done = _showing(handle) == _showing(tree) and _is_mount_point(target)
    if not is_done and os.path.isdir(handle) == os.path.isdir(tree):
        _call(_MOVE_MOUNT, tree, b"", handle, b"", _MOVE_BY_DESCRIPTORS)


def _unless_changed(target: str, work: Callable[..., int | None], *arguments: object) -> int | None:
    try:
        return work(*arguments)
    except OSError as error:
        if error.errno not in _CHANGED:
            raise OSError(error.errno, error.strerror, target) from None
        return None


def _apply(steps: list[Step]) -> None:
    """Take the steps in order. Every source is copied first, before a mask can hide it."""
    for _, target, source in (step for step in steps if step[0] == "uncover"):
        _unless_changed(target, _uncover, target, source)
    mounts = (step for step in steps if step[0] != "uncover")
    trees = [(to, _unless_changed(to, _copy, action, source)) for action, to, source in mounts]
    for target, tree in trees:
        if tree is not None:
            _unless_changed(target, _attach, target, tree)


def _main() -> None:
    import fcntl
    import resource

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    namespace, is_first = int(sys.argv[1]), True
    for line in sys.stdin:
        try:
            if is_first:
                _checked(_libc.setns(fcntl.ioctl(namespace, _NS_GET_USERNS), 0))
                _checked(_libc.setns(namespace, 0))
                # A disk that is mounted outside later would otherwise be writable in here.
                _set(_handle("/"), 0, _PRIVATE)
            _apply(json.loads(line))
            if is_first:  # Later masks then reach the sandboxes that are nested in this one.
                _set(_handle("/"), 0, _SHARED)
            print("null", flush=True)
        except OSError as error:
            print(json.dumps([error.errno, error.strerror, error.filename]), flush=True)
        is_first = False
        while _open:
            os.close(_open.pop())


if __name__ == "__main__":
    _libc = ctypes.CDLL(None, use_errno=True)
    _open: list[int] = []
    _main()
