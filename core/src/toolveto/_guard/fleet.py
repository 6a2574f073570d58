"""Which policy a guard is running, and telling that to the other processes on its store."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import attrs

from toolveto._guard.in_force import InForce
from toolveto._guard.runtime import Runtime, new_id
from toolveto._guard.waiting import in_daemon
from toolveto._kernel.verdicts import Revision
from toolveto._state.store import MemoryStore
from toolveto._state.transaction import Shared, State

_STATE = "fleet"
_ENTRY_VERSION = 1
_REPORT_SECONDS = 20.0
_RETRY_SECONDS = 3.0
_LIFETIME_SECONDS = 3 * _REPORT_SECONDS
_SETTLING_SECONDS = 5.0


@attrs.frozen
class Status:
    """The policy that a guard is running."""

    #: Each layer, the lowest first.
    layers: tuple[Revision, ...]
    #: When it was put in force, in seconds since the epoch.
    loaded_at: float
    #: Why a newer policy is not in force, or else empty.
    fault: str = ""
    watching: bool = False


@attrs.frozen
class Member:
    """A guard that has lately reported to a store."""

    host: str
    pid: int
    program: str
    seen_at: float
    status: Status


def members(shared: Shared) -> list[Member]:
    """The guards on a store, by host and process."""
    entries = shared.transact(_STATE, State.items).values()
    return sorted(map(_member, entries), key=lambda each: (each.host, each.pid))


def _member(entry: Mapping[str, Any]) -> Member:
    layers = tuple(Revision(*layer) for layer in entry["layers"])
    status = Status(layers, entry["loaded_at"], entry["fault"], entry["watching"])
    return Member(entry["host"], entry["pid"], entry["program"], entry["seen_at"], status)


class Presence:
    """One guard's entry in its store. It is written in another thread, since a store can hang."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._id = new_id()
        self._has_left = False
        self._writing: Future[None] | None = None
        #: The process that last wrote, what it wrote, and when it must write again.
        self._last: tuple[int, Status | None, float] = 0, None, 0.0

    @staticmethod
    def suits(in_force: InForce) -> bool:
        """Whether another process could read the entry."""
        return not (in_force.runtime.dry_run or isinstance(in_force.runtime.store, MemoryStore))

    def report(self, status: Status) -> None:
        """Write the entry if it has changed or is getting old."""
        pid, reported, due = self._last
        if self._has_left:
            return
        if self._writing and pid == os.getpid():
            if not self._writing.done():
                return
            due -= _REPORT_SECONDS - _RETRY_SECONDS if self._writing.exception() else 0
            if status == reported and time.monotonic() < due:
                return
        self._last = os.getpid(), status, time.monotonic() + _REPORT_SECONDS
        self._writing = in_daemon(lambda: self._write(status))

    def settle(self) -> bool:
        """Wait for a write that is under way. False if it fails, or this process has made none."""
        with contextlib.suppress(TimeoutError):
            if self._writing and self._last[0] == os.getpid():
                return self._writing.exception(_SETTLING_SECONDS) is None
        return False

    def leave(self) -> None:
        """Remove the entry, and write no more. If the store is down, it expires instead."""
        has_left, self._has_left = self._has_left, True
        if not has_left and self.settle():
            with contextlib.suppress(Exception):
                self._write(None)

    def _write(self, status: Status | None) -> None:
        import platform

        shared, name = self._runtime.shared, f"{self._id}-{os.getpid()}"
        if status is None:
            return shared.transact(_STATE, lambda state: state.delete(name))
        entry = {
            "version": _ENTRY_VERSION,
            "host": platform.node(),
            "pid": os.getpid(),
            "program": _program(),
            "seen_at": shared.clock(),
            **attrs.asdict(status, recurse=False),
            "layers": [list(layer) for layer in status.layers],
        }
        return shared.transact(_STATE, lambda state: state.set(name, entry, _LIFETIME_SECONDS))


def _program() -> str:
    """The script's name, with toolveto's subcommand. Other arguments may hold secrets."""
    script = Path("".join(sys.argv[:1]))
    name = script.parent.name if script.name == "__main__.py" else script.name
    words = [word for word in sys.argv[1:2] if name.startswith("toolveto") and word.isalpha()]
    return " ".join([name, *words])
