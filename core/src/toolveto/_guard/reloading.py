"""Loading a guard's policy again: when asked to, or by a thread that watches its files."""

from __future__ import annotations

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import cast

from toolveto._guard import forking
from toolveto._guard.fleet import Presence, Status
from toolveto._guard.in_force import InForce
from toolveto._kernel.errors import ToolvetoError, describe
from toolveto._policy.checking import Unavailable
from toolveto._policy.policy import Policy
from toolveto._policy.watching import StillChanging, Watch, when_still

#: Loads a policy, and reads its files through the Watch.
Load = Callable[[Watch], Policy]

_POLL_SECONDS = 0.1
# A load can also fail for a cause that no file shows, such as a package that is missing.
_RETRY_SECONDS = 15.0
# A call that finds the thread this far behind checks whether it is still there.
_OVERDUE_SECONDS = 2.0
_PAUSING_SECONDS = 5.0


class Origin:
    """Where a guard's policy comes from, and what its latest load read."""

    def __init__(self, load: Load) -> None:
        self._load = load
        self.watch = Watch()

    def read(self, *, waits: bool) -> Policy:
        """Load the policy. If it `waits`, that is once its files have been saved."""
        return when_still(self._attempt) if waits else self._attempt(Watch(waits=False))

    def accept(self) -> None:
        """Tell the sources that what they gave is in force."""
        for work in self.watch.postponed or ():
            work()

    def _attempt(self, watch: Watch) -> Policy:
        self.watch, watch.postponed = watch, []
        return self._load(watch)


class Reloader:
    """The changing of one guard's policy, and how its last load went."""

    def __init__(self, in_force: InForce, policy: Policy) -> None:
        """Put the first policy in force. Raises PolicyError."""
        self.listeners: dict[object, Callable[[], object]] = {}
        self._in_force = in_force
        self._origin: Origin | None = None
        self._is_watching = False
        self._loaded_at = in_force.runtime.clock()
        self._failure = self._logged = ""
        self._failed_at = 0.0
        self._presence: Presence | None = None
        self._thread_pid: int | None = None
        try:
            in_force.swap(policy)
        except BaseException:
            in_force.close()
            raise
        has_label = any(each.revision or each.name != each.source for each in policy.layers)
        if has_label and in_force.parent is None and Presence.suits(in_force):
            self._keep_running()

    def follow(self, origin: Origin, *, watching: bool, lack: Unavailable | None = None) -> None:
        """Say where the first policy came from, or the `lack` for which an empty one stands in."""
        with self._in_force.lock:
            self._origin, self._is_watching = origin, watching
            if lack:
                self._in_force.deny_all(str(lack))
                self._note(lack)
            else:
                origin.accept()
            self._log_faults()
        if watching:
            self._keep_running()

    def _keep_running(self) -> None:
        self._presence = self._presence or Presence(self._in_force.runtime)
        self._in_force.when_due = _weakly(self._catch_up)
        forking.attend(self)
        self.start_thread()

    def status(self) -> Status:
        layers = tuple(layer.policy.label for layer in self._in_force.current().layers)
        return Status(layers, self._loaded_at, self._fault(), self._is_watching)

    def reload(self, policy: Policy | None = None, *, waits: bool = False) -> bool:
        """Put a policy, or else a fresh load, in force. Returns whether its digest is new."""
        in_force = self._in_force
        with in_force.lock:
            if in_force.is_closed:
                raise ToolvetoError("The guard has been closed, so it cannot be reloaded.")
            origin, before = None if policy else self._origin, in_force.own_policy.digest
            if not (policy or origin):
                raise ToolvetoError("This guard was not loaded from a file. Pass it the policy.")
            try:
                policy = policy or cast(Origin, origin).read(waits=waits)
                in_force.swap(policy)
                in_force.release_replaced()
                self._loaded_at, self._failure = in_force.runtime.clock(), ""
                if origin:
                    origin.accept()
                if self._presence:
                    forking.attend(self)
            except Exception as error:
                self._note(error)
                raise
            finally:
                self._log_faults()
                self._close_unused()
        if is_new := policy.digest != before:
            revision = f", revision {policy.revision}" if policy.revision else ""
            _log("info", "Now in force: %s%s, digest %s", policy.name, revision, policy.digest)
            for listener in list(self.listeners.values()):
                with _logging_failure("A listener for reloads"):
                    listener()
        return is_new

    def close(self) -> None:
        with self._in_force.lock:
            self.leave()
            self._in_force.close()

    def leave(self) -> None:
        """Take the guard off its store's list."""
        if self._presence:
            self._presence.leave()

    @contextlib.contextmanager
    def pause(self) -> Iterator[None]:
        """Keep the thread from loading or reporting, once it has finished doing so."""
        lock = self._in_force.lock
        with contextlib.ExitStack() as held:
            if lock.acquire(timeout=_PAUSING_SECONDS):
                held.callback(lock.release)
            if self._presence:
                self._presence.settle()
            yield

    def start_thread(self) -> None:
        """Start the thread, unless this process has it. It ends with the guard."""
        self._in_force.due = time.monotonic() + _OVERDUE_SECONDS
        if self._thread_pid != os.getpid() and not self._in_force.is_closed:
            self._thread_pid, tick = os.getpid(), weakref.WeakMethod(self._tick)
            threading.Thread(
                target=_repeat, args=(tick,), name="toolveto-watch", daemon=True
            ).start()

    def _tick(self) -> bool:
        in_force = self._in_force
        in_force.due = time.monotonic() + _OVERDUE_SECONDS
        with _logging_failure("Watching the policy"):
            if self._is_watching and not in_force.is_closed and self._is_due():
                with contextlib.suppress(Exception):  # It has been noted and logged.
                    self.reload(waits=True)
            with in_force.lock:
                if not in_force.is_closed:
                    self._log_faults()
                    self._close_unused()
                    if self._presence and Presence.suits(in_force):
                        self._presence.report(self.status())
        return not in_force.is_closed

    def _is_due(self) -> bool:
        is_retry = bool(self._failure) and time.monotonic() > self._failed_at + _RETRY_SECONDS
        with self._in_force.lock:  # Another thread's load may be filling the Watch.
            return bool(self._origin and self._origin.watch.is_outdated()) or is_retry

    def _catch_up(self) -> None:
        """Revive the thread after a fork in C, such as uWSGI's, of which Python hears nothing."""
        is_lost = self._thread_pid != os.getpid()
        self._in_force.due = time.monotonic() + _OVERDUE_SECONDS
        if is_lost and self._is_watching:
            with contextlib.suppress(Exception):  # The policy may be as old as the fork.
                self.reload(waits=True)
        self.start_thread()

    def _note(self, error: Exception) -> None:
        if not isinstance(error, StillChanging):
            self._failure = str(error) if isinstance(error, ToolvetoError) else describe(error)
            self._failed_at = time.monotonic()

    def _fault(self) -> str:
        return self._failure or "\n".join(
            self._origin.watch.source_faults() if self._origin else ()
        )

    def _log_faults(self) -> None:
        if (fault := self._fault()) and fault != self._logged:
            is_waiting = self._in_force.is_waiting
            outcome = "every call is denied" if is_waiting else "the last good one stays in force"
            _log("error", "The newest policy could not be loaded, so %s.\n%s", outcome, fault)
        self._logged = fault

    def _close_unused(self) -> None:
        with _logging_failure("Closing a replaced policy's plugins"):
            self._in_force.close_unused()


def _repeat(tick: weakref.WeakMethod[Callable[[], bool]]) -> None:
    while (method := tick()) and method():
        del method  # A guard that nobody holds may go while this thread sleeps.
        time.sleep(_POLL_SECONDS)


def _weakly(method: Callable[[], None]) -> Callable[[], None]:
    reference = weakref.WeakMethod(method)
    return lambda: alive() if (alive := reference()) else None


def _log(level: str, message: str, *args: object) -> None:
    import logging

    getattr(logging.getLogger("toolveto"), level)(message, *args)


@contextlib.contextmanager
def _logging_failure(doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _log("error", "%s failed: %s", doing, describe(error))
