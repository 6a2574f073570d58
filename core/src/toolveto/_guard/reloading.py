"""Loading a guard's policy again: when asked to, or by a thread that watches its files."""

from __future__ import annotations

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator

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

_running: weakref.WeakSet[Reloader] = weakref.WeakSet()


class Reloader:
    """Where one guard's policy comes from, and how its last load went."""

    def __init__(self, in_force: InForce, load: Load | None) -> None:
        self.listeners: dict[object, Callable[[], object]] = {}
        self._in_force = in_force
        self._load = load
        self._watch = Watch()
        self._is_watching = False
        self._loaded_at = in_force.runtime.clock()
        self._failure = self._logged = ""
        self._failed_at = 0.0
        self._presence: Presence | None = None
        self._thread_pid: int | None = None

    def start(self, policy: Policy | None, *, watching: bool) -> None:
        """Put the first policy in force. Raises PolicyError."""
        in_force, self._is_watching = self._in_force, watching
        try:
            policy = policy or self._read(waits=watching)
            in_force.swap(policy)
        except BaseException as error:
            if not (watching and isinstance(error, Unavailable)):
                in_force.close()
                raise
            in_force.deny_all(str(error))
            self._note(error)
        self._log_faults()
        has_label = policy and any(p.revision or p.name != p.source for p in policy.layers)
        if in_force.parent is None and (watching or (has_label and Presence.suits(in_force))):
            self._presence = Presence(in_force.runtime)
            in_force.when_due = _weakly(self._catch_up)
            _running.add(self)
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
            if not (policy or self._load):
                raise ToolvetoError("This guard was not loaded from a file. Pass it the policy.")
            before = in_force.own_policy.digest
            try:
                in_force.swap(policy := policy or self._read(waits=waits))
                self._loaded_at, self._failure = in_force.runtime.clock(), ""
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
            if self._presence and not self._in_force.is_closed:
                self._presence.leave()
            self._in_force.close()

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
        with in_force.lock:
            if in_force.is_closed:
                return False
            with _logging_failure("Watching the policy"):
                self._follow()
                self._close_unused()
                if self._presence and Presence.suits(in_force):
                    self._presence.report(self.status())
        return True

    def _follow(self) -> None:
        if not self._is_watching:
            return
        is_retry = self._failure and time.monotonic() > self._failed_at + _RETRY_SECONDS
        if self._watch.is_outdated() or is_retry:
            with contextlib.suppress(Exception):  # It has been noted and logged.
                self.reload(waits=True)
        self._log_faults()

    def _catch_up(self) -> None:
        """Revive the thread after a fork in C, such as uWSGI's, of which Python hears nothing."""
        is_lost = self._thread_pid != os.getpid()
        self._in_force.due = time.monotonic() + _OVERDUE_SECONDS
        if is_lost and self._is_watching:
            with contextlib.suppress(Exception):  # The policy may be as old as the fork.
                self.reload(waits=True)
        self.start_thread()

    def _read(self, *, waits: bool) -> Policy:
        def load(watch: Watch) -> Policy:
            assert self._load is not None
            self._watch = watch
            return self._load(watch)

        return when_still(load) if waits else load(Watch(waits=False))

    def _note(self, error: Exception) -> None:
        if not isinstance(error, StillChanging):
            self._failure = str(error) if isinstance(error, ToolvetoError) else describe(error)
            self._failed_at = time.monotonic()

    def _fault(self) -> str:
        return self._failure or "\n".join(self._watch.source_faults())

    def _log_faults(self) -> None:
        if (fault := self._fault()) and fault != self._logged:
            denies_all = self._in_force.own_policy.source == Policy().source
            outcome = "every call is denied" if denies_all else "the last good one stays in force"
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


def _restart_threads() -> None:
    for reloader in list(_running):
        reloader.start_thread()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_threads)
