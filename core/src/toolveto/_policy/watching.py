"""Taking policy files only once they have stopped changing.

An editor empties a file, or moves it aside, before it writes the new text. What it has written so
far may be a valid policy with fewer rules.
"""

import functools
import os
import stat
import sys
import time
from collections.abc import Callable
from os.path import lexists
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from toolveto._policy.checking import Fault, PolicyError, declared
from toolveto._policy.sources import PolicyText

T = TypeVar("T")

_POLL_SECONDS = 0.01


class StillChanging(PolicyError):
    """A policy file changed while it was being loaded."""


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
    """What one load read. Leaving its `with` block raises StillChanging if a file has changed.

    Unless it `waits`, a file is read as it is, however lately it changed.
    """

    #: A file that has not changed for this long counts as saved.
    QUIET_SECONDS = 0.5
    #: How long to wait for a file to be saved, when there is no earlier policy to judge by.
    PATIENCE_SECONDS = 3.0

    def __init__(self, *, waits: bool = True) -> None:
        #: The texts that `read` has returned.
        self.texts: dict[Path, PolicyText] = {}
        #: The plugins that were asked for a base, by the URL as it may be shown.
        self.sources: dict[str, Any] = {}
        #: Further ways to tell that a load would now give another policy. None may block.
        self.checks: list[Callable[[], bool]] = []
        #: If it is a list, what is to be done once the policy is in force waits here.
        self.postponed: list[Callable[[], None]] | None = None
        self._quiet_seconds = self.QUIET_SECONDS if waits else 0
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
        since = before or signature(path.parent)
        if before and not before.size:  # Linux empties a file before it updates the file's times.
            since = before._replace(changed_ns=time.time_ns())
        if _happens(lambda: signature(path) != before, since, self._quiet_seconds):
            self._still_changing = path

    def changed(self) -> Path | None:
        """A file that is no longer as it was read, if there is one."""
        moved = (path for path, before in self._seen.items() if signature(path) != before)
        return self._still_changing or next(moved, None)

    def is_outdated(self) -> bool:
        """Whether a file has changed, or a source has something new. It does not block."""
        checks = [*self.checks, *(declared(each, "is_outdated") for each in self.sources.values())]
        # Each source is asked, since that is what makes it poll.
        return any([check() for check in checks if check]) or self.changed() is not None  # noqa: C419

    def when_accepted(self, work: Callable[[], None]) -> None:
        """Do something if the policy proves good: now, or when a guard has put it in force."""
        if self.postponed is None:
            work()
        else:
            self.postponed.append(work)

    def source_faults(self) -> list[str]:
        """For each source that could not give its newest policy, why not."""
        faults = {url: declared(source, "fault") for url, source in [*self.sources.items()]}
        return [f"{url}: {fault}" for url, fault in faults.items() if fault]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _cls: object, error: BaseException | None, _traceback: object) -> None:
        if (error is None or isinstance(error, Exception)) and (path := self.changed()):
            message = "is still being written. Try again once it has been saved."
            raise StillChanging([Fault(str(path), "", message)]) from None


def when_still(load: Callable[[Watch], T]) -> T:
    """Load again until no file changes meanwhile. Raises StillChanging if that takes too long."""
    deadline = time.monotonic() + Watch.PATIENCE_SECONDS
    while True:
        try:
            with Watch() as watch:
                return load(watch)
        except StillChanging:
            if time.monotonic() > deadline:
                raise


def appears(path: Path, seconds: float) -> bool:
    """Whether something gets this name within `seconds` of its folder's last change."""
    is_present = functools.partial(lexists, path)
    return bool(seconds) and _happens(is_present, signature(path.parent), seconds)


def _happens(condition: Callable[[], bool], since: Signature | None, seconds: float) -> bool:
    """Whether a condition comes to hold before the last change is `seconds` old."""
    age = (time.time_ns() - since.changed_ns) / 1e9 if since else seconds
    deadline = time.monotonic() + seconds - max(age, 0)  # Another machine's clock may be ahead.
    while time.monotonic() < deadline and not condition():
        time.sleep(_POLL_SECONDS)
    return condition()
