"""Open folders, through which every file is reached without following a link."""
# ruff: noqa: PTH118 (pathlib is too slow for every file of a search)

from __future__ import annotations

import contextlib
import errno
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from typing import Self

import attrs

# Windows cannot open a folder, so there a name is joined to its folder's path.
_HAS_DESCRIPTORS = os.open in os.supports_dir_fd
_NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)
_BINARY = getattr(os, "O_BINARY", 0)
_FOLDER = os.O_RDONLY | _NO_FOLLOW | getattr(os, "O_DIRECTORY", 0)
# Opening a FIFO would otherwise wait for a writer.
_READ = os.O_RDONLY | _NO_FOLLOW | _BINARY | getattr(os, "O_NONBLOCK", 0)


@attrs.define
class Folder:
    """An open folder. It stays the same even if a link then takes the place of one above it."""

    path: str
    descriptor: int | None = None

    @classmethod
    def open(cls, path: str) -> Self:
        return cls(path, os.open(path, _FOLDER) if _HAS_DESCRIPTORS else None)

    @classmethod
    def below(cls, root: str, names: Iterable[str], *, create: bool = False) -> Folder:
        """The folder that `names` lead to from `root`, opened one step at a time."""
        folder = Folder.open(root)
        for name in names:
            with folder as parent:
                folder = parent.child(name, create=create)
        return folder

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)

    def child(self, name: str, *, create: bool = False) -> Folder:
        if create:
            with contextlib.suppress(FileExistsError):
                os.mkdir(self._at(name), dir_fd=self.descriptor)
        path = os.path.join(self.path, name)
        if self.descriptor is not None:
            return Folder(path, os.open(name, _FOLDER, dir_fd=self.descriptor))
        if os.path.realpath(path) != path:  # Unlike `islink`, this sees a junction.
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        return Folder(path)

    def entries(self) -> list[os.DirEntry[str]]:
        with os.scandir(self.path if self.descriptor is None else self.descriptor) as entries:
            return sorted(entries, key=lambda entry: entry.name)

    def status(self, name: str) -> os.stat_result:
        return os.lstat(self._at(name), dir_fd=self.descriptor)

    def open_file(self, name: str) -> tuple[int, os.stat_result]:
        """A descriptor, which the caller closes, of what was seen to be a regular file."""
        descriptor = os.open(self._at(name), _READ, dir_fd=self.descriptor)
        try:
            status = os.fstat(descriptor)
            require_regular(status)
        except OSError:
            os.close(descriptor)
            raise
        return descriptor, status

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[tuple[int, os.stat_result]]:
        require_regular(self.status(name))  # Merely opening a device can set it going.
        descriptor, status = self.open_file(name)
        try:
            yield descriptor, status
        finally:
            os.close(descriptor)

    def replace(self, name: str, content: bytes, old: os.stat_result | None) -> None:
        """Write in one step, unless the file is no longer as `old` describes it."""
        draft, here = self._at(f".toolveto-{os.urandom(6).hex()}"), self.descriptor
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _BINARY
        descriptor = os.open(draft, flags, 0o600 if old else 0o666, dir_fd=here)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                if old and os.name == "posix":
                    _copy_permissions(old, descriptor)
                    self._copy_attributes(name, descriptor)
                os.fsync(descriptor)
            if old and _version(self.status(name)) != _version(old):
                raise OSError(errno.EBUSY, "Another program changed it meanwhile")
            os.replace(draft, self._at(name), src_dir_fd=here, dst_dir_fd=here)
        except BaseException:
            os.unlink(draft, dir_fd=here)
            raise

    def _copy_attributes(self, name: str, target: int) -> None:
        """Keep a file's extended attributes, which include its access control list."""
        if sys.platform != "linux":  # Python offers them nowhere else.
            return
        with self.reading(name) as (source, _), contextlib.suppress(OSError):
            # As when a file is written in place, new content does not keep special rights.
            for attribute in set(os.listxattr(source)) - {"security.capability"}:
                with contextlib.suppress(OSError):
                    os.setxattr(target, attribute, os.getxattr(source, attribute))

    def _at(self, name: str) -> str:
        return os.path.join(self.path, name) if self.descriptor is None else name


def require_regular(status: os.stat_result) -> None:
    if stat.S_ISREG(status.st_mode):
        return
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if stat.S_ISLNK(status.st_mode):
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
    raise OSError(errno.ENXIO, "Is a pipe, a socket or a device")


def _copy_permissions(old: os.stat_result, descriptor: int) -> None:
    # Separately, since anyone may keep a group of theirs, and only root another's ownership.
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, group)
    os.fchmod(descriptor, stat.S_IMODE(old.st_mode))


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns
