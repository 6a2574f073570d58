"""Telling the database which sessions are busy, without making their calls wait for it."""

import contextlib
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from toolveto import ToolvetoError

_MOST_REMEMBERED_SESSIONS = 10_000
_RETRY_SECONDS = 0.05


class Busy(NamedTuple):
    """A stretch of time in which a session was never idle for too long."""

    since: float
    until: float


class Activity:
    """The calls that the database has yet to hear of. A thread saves them, through any outage."""

    def __init__(self, idle_seconds: float, save: Callable[[str, Busy], None]) -> None:
        # A session is noted at most this often, and lives this much longer to make up for it.
        self._slack = min(1.0, idle_seconds / 100)
        self.lifetime = idle_seconds + self._slack
        self._save = save
        self._noted: dict[str, float] = {}
        self._unsaved: OrderedDict[str, Busy] = OrderedDict()
        self._savers: dict[int, _Saver] = {}

    def note(self, session: str, now: float) -> None:
        if 0 <= now - self._noted.get(session, float("-inf")) < self._slack:
            return
        saver = self._saver
        with saver.lock:
            if len(self._noted) >= _MOST_REMEMBERED_SESSIONS:
                self._noted.clear()
                for name, busy in list(self._unsaved.items()):
                    if busy.until + self.lifetime <= now:
                        del self._unsaved[name]
            self._unsaved[session] = Busy(self.busy_since(session, now), now)
            self._noted[session] = now
            if saver.thread is None:
                # The thread is no daemon, so a process that is about to end saves its last calls.
                thread = threading.Thread(target=self._work, name="toolveto-idle", daemon=False)
                with contextlib.suppress(RuntimeError):  # The process is ending already.
                    thread.start()
                    saver.thread = thread

    def busy_since(self, session: str, now: float) -> float:
        """When the session's unsaved calls began, or else now.

        A session that was alive at that time is still alive.
        """
        busy = self._unsaved.get(session)
        return min(busy.since, now) if busy and busy.until + self.lifetime > now else now

    def oldest_unsaved(self, now: float) -> float:
        """The time of the oldest unsaved call. A session that expired since may yet be alive."""
        with self._saver.lock:
            return min([now, *(busy.since for busy in self._unsaved.values())])

    def forget(self, session: str) -> None:
        with self._saver.lock:
            self._noted.pop(session, None)
            self._unsaved.pop(session, None)

    def close(self) -> None:
        """Wait until all is saved, or the database has failed once."""
        saver = self._saver
        saver.closing.set()
        if thread := saver.thread:
            thread.join()

    @property
    def _saver(self) -> "_Saver":
        """This process's saver. A fork leaves threads behind, and their locks held."""
        process = os.getpid()
        return self._savers.get(process) or self._savers.setdefault(process, _Saver())

    def _work(self) -> None:
        saver, has_failed = self._saver, False
        while True:
            with saver.lock:
                is_ending = saver.closing.is_set() or not threading.main_thread().is_alive()
                if not self._unsaved or (has_failed and is_ending):
                    saver.thread = None
                    return
                session, busy = next(iter(self._unsaved.items()))
            has_failed = not self._try_to_save(session, busy)
            with saver.lock:
                if not has_failed and self._unsaved.get(session) is busy:
                    del self._unsaved[session]
                elif session in self._unsaved:  # One session must hold up no other.
                    self._unsaved.move_to_end(session)
            if has_failed:
                saver.closing.wait(_RETRY_SECONDS)

    def _try_to_save(self, session: str, busy: Busy) -> bool:
        try:
            self._save(session, busy)
        except ToolvetoError:  # A call that needs the store is denied with the cause.
            return False
        return True


class _Saver:
    """The thread that saves one process's activity, with its lock."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.closing = threading.Event()
        self.thread: threading.Thread | None = None
