"""When a log and its index are pruned, and the thread that does it."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from toolveto_audit._file_pruning import FilePruner
from toolveto_audit._retention import Dated, Retention, open_private
from toolveto_audit._store_log import StoreLog
from toolveto_audit._store_pruning import StorePruner

if TYPE_CHECKING:
    from toolveto_audit._file_log import FileLog

_CHECK_EVERY_SECONDS = 60.0
#: How long a backlog may hold up a program that is ending. The next one goes on with it.
_GRACE_SECONDS = 2.0
#: In the index's folder: the number of the last pruned record that the index has forgotten.
_FORGOTTEN = "forgotten"


class _Pruner(Protocol):
    """What deletes the oldest records from one kind of log."""

    def has_grown(self, size: int, /) -> bool:
        """Note a new record's size, and say whether the limits should be checked now."""

    def steps(self) -> Iterator[None]:
        """Prune what is due, yielding wherever the work may be left for another process."""

    def oldest(self) -> Dated | None:
        """The first record that is left, if it is sound."""


class PrunedLog:
    """A log that is pruned on a thread of its own, so that no call waits for that."""

    def __init__(self, log: FileLog | StoreLog, retention: Retention, index: Path) -> None:
        self._log = log
        self._retention = retention
        self._index = index
        self._pruner: _Pruner = (
            StorePruner(log, retention) if isinstance(log, StoreLog) else FilePruner(log, retention)
        )
        self._checked_at: float | None = None
        self._is_closing = False
        self._reset()

    def append(self, fields: bytes) -> None:
        self._log.append(fields)
        now, last = self._retention.clock(), self._checked_at
        has_grown = self._pruner.has_grown(len(fields))
        if has_grown or last is None or abs(now - last) >= _CHECK_EVERY_SECONDS:
            self._checked_at = now
            self._wake()

    def check_ready(self) -> None:
        self._log.check_ready()

    def close(self) -> None:
        self._is_closing = True
        if (thread := self._thread) and self._process == os.getpid():
            thread.join(2 * _GRACE_SECONDS)
        self._log.close()

    def _reset(self) -> None:
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._is_wanted = False

    def _wake(self) -> None:
        if self._process != os.getpid():
            self._reset()
        with self._lock:
            self._is_wanted = True
            if self._thread is None:
                # It is no daemon, or a short program would always end before it had pruned.
                thread = threading.Thread(target=self._work, name="toolveto-prune", daemon=False)
                with contextlib.suppress(RuntimeError):  # Python is exiting.
                    thread.start()
                    self._thread = thread

    def _work(self) -> None:
        deadline = time.monotonic() + _GRACE_SECONDS

        def must_stop() -> bool:
            is_ending = self._is_closing or not threading.main_thread().is_alive()
            return is_ending and time.monotonic() > deadline

        while self._take_turn():
            try:
                for _ in self._pruner.steps():
                    if must_stop():
                        break
                self._prune_index(must_stop)
            except Exception as error:
                import logging

                logging.getLogger("toolveto").warning(
                    "The audit log %s was not pruned, and goes on growing: %s",
                    self._log.name,
                    error,
                )

    def _prune_index(self, must_stop: Callable[[], bool]) -> None:
        """Have the readers' index forget its copies too, though nobody may search for months.

        The log itself says how far, so any writer makes up for one that was killed or locked out.
        """
        oldest = self._pruner.oldest() if self._index.is_dir() else None
        if not (oldest and (through := oldest.before.seq)):
            return
        note = self._index / _FORGOTTEN
        with contextlib.suppress(FileNotFoundError):
            if note.read_bytes() == b"%d" % through:
                return
        from toolveto_audit._search.index import forget  # SQLite is slow to import.

        if forget(self._index, through, must_stop):
            note.unlink(missing_ok=True)  # A link in its place must not be followed.
            with (
                contextlib.suppress(FileExistsError),
                open(note, "xb", opener=open_private) as file,
            ):
                file.write(b"%d" % through)

    def _take_turn(self) -> bool:
        with self._lock:
            is_wanted, self._is_wanted = self._is_wanted, False
            if not is_wanted:
                self._thread = None
            return is_wanted
