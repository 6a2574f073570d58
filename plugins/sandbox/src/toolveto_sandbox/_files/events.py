"""Changes in the folders that are followed, from inotify."""

import errno
from collections.abc import Iterator
from typing import Literal, NamedTuple

from inotify_simple import INotify, flags

from toolveto_sandbox import SandboxError

_FOLLOWED = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO | flags.CLOSE_WRITE
_LIMITS = {errno.ENOSPC: "max_user_watches", errno.EMFILE: "max_user_instances"}


class Change(NamedTuple):
    #: "lost" means that changes went unreported, and has no path.
    what: Literal["made", "moved in", "moved out", "deleted", "written", "lost"]
    path: str = ""
    is_folder: bool = False


_KINDS: dict[int, Literal["made", "moved in", "moved out", "deleted", "written"]] = {
    flags.CREATE: "made",
    flags.MOVED_TO: "moved in",
    flags.MOVED_FROM: "moved out",
    flags.DELETE: "deleted",
    flags.CLOSE_WRITE: "written",
}


class Events:
    """The changes in some folders."""

    def __init__(self) -> None:
        try:
            self._inotify = INotify()
        except OSError as error:
            raise _refusal("the project", error) from None
        #: Links and renaming may give one folder several paths.
        self._paths: dict[int, set[str]] = {}

    def fileno(self) -> int:
        return int(self._inotify.fileno())

    def follow(self, folder: str) -> None:
        try:
            watch = self._inotify.add_watch(folder, _FOLLOWED | flags.ONLYDIR | flags.DONT_FOLLOW)
        except OSError as error:
            if error.errno in _LIMITS:
                raise _refusal(folder, error) from None
        else:
            self._paths.setdefault(watch, set()).add(folder.rstrip("/"))

    def changes(self) -> Iterator[Change]:
        for watch, mask, _, name in self._inotify.read(timeout=0):
            if mask & flags.Q_OVERFLOW:
                yield Change("lost")
            elif mask & flags.IGNORED:
                self._paths.pop(watch, None)
            elif what := _KINDS.get(mask & _FOLLOWED):
                for folder in list(self._paths.get(watch, ())):
                    yield Change(what, f"{folder}/{name}", bool(mask & flags.ISDIR))

    def close(self) -> None:
        self._inotify.close()


def _refusal(folder: str, error: OSError) -> SandboxError:
    setting = _LIMITS.get(error.errno or 0, "max_user_instances")
    return SandboxError(
        f"{folder} cannot be watched for new secrets: this user has too many watches. "
        f"Raise the sysctl fs.inotify.{setting}, or start in a smaller folder."
    )
