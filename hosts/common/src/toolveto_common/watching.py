"""Taking policy files only once they have stopped changing.

An editor empties a file, or moves it aside, before it writes the new text. What it has written so
far may be a valid policy with fewer rules.
"""

import os
import stat
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from toolveto import PolicyText
from toolveto_common.errors import InputError
from toolveto_common.files import is_present

T = TypeVar("T")

#: A file that has not changed for this long counts as saved.
QUIET_SECONDS = 0.5
#: How long to wait for a file to be saved, when there is no earlier policy to judge by.
PATIENCE_SECONDS = 3.0
_POLL_SECONDS = 0.01


class StillChanging(InputError):
    """A policy file changed while it was being loaded."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path}: is still being written. Try again once it has been saved.")


class Signature(NamedTuple):
    """The parts of a file's status that change when the file does."""

    changed_ns: int
    inode: int
    size: int
    is_file: bool


def signature(path: str | Path) -> Signature | None:
    """A file's signature, or None if nothing is there."""
    try:
        status = os.stat(path)  # noqa: PTH116 (every hook does this for each file)
    except OSError:
        return None
    # A program can set mtime at will, so ctime is used. On Windows, ctime is the time of creation.
    changed = status.st_mtime_ns if sys.platform == "win32" else status.st_ctime_ns
    return Signature(changed, status.st_ino, status.st_size, stat.S_ISREG(status.st_mode))


class Watch:
    """The files of one load. Leaving its `with` block raises StillChanging if any has changed."""

    def __init__(self) -> None:
        #: The texts that `read` has returned.
        self.texts: dict[Path, PolicyText] = {}
        self._seen: dict[Path, Signature | None] = {}
        self._still_changing: Path | None = None

    def read(self, path: Path) -> PolicyText:
        """A file's text, once it is still. Raises ValueError."""
        self.await_quiet(path)
        if self._still_changing:
            raise ValueError("is still being written.")
        if path not in self.texts:
            self.texts[path] = PolicyText.read(path)
        return self.texts[path]

    def await_quiet(self, path: Path) -> None:
        """Watch a path, and wait until it has been quiet for long enough, or changes again."""
        if path in self._seen or self._still_changing:
            return
        before = signature(path)
        if before and not before.is_file:  # A pipe, as in `-p <(...)`, is read to its end.
            return
        self._seen[path] = before
        if _happens(
            lambda: signature(path) != before, before or signature(path.parent), QUIET_SECONDS
        ):
            self._still_changing = path

    def changed(self) -> Path | None:
        """A file that is no longer as it was read, if there is one."""
        moved = (path for path, before in self._seen.items() if signature(path) != before)
        return self._still_changing or next(moved, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _cls: object, error: BaseException | None, _traceback: object) -> None:
        if (error is None or isinstance(error, Exception)) and (path := self.changed()):
            raise StillChanging(path) from None


def when_still(load: Callable[[Watch], T]) -> T:
    """Load again until no file changes meanwhile. Raises StillChanging if that takes too long."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            with Watch() as watch:
                return load(watch)
        except StillChanging:
            if time.monotonic() > deadline:
                raise


def appears(path: Path, seconds: float) -> bool:
    """Whether anything has this name, or gets it within `seconds` of its folder's last change."""
    if is_present(path):
        return True
    return bool(seconds) and _happens(lambda: is_present(path), signature(path.parent), seconds)


def _happens(condition: Callable[[], bool], since: Signature | None, seconds: float) -> bool:
    """Whether a condition comes to hold before the last change is `seconds` old."""
    age = (time.time_ns() - since.changed_ns) / 1e9 if since else seconds
    deadline = time.monotonic() + seconds - max(age, 0)  # Another machine's clock may be ahead.
    while time.monotonic() < deadline and not condition():
        time.sleep(_POLL_SECONDS)
    return condition()
