"""What a long-running host knows of its own health, and tells on stderr."""

import contextlib
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator

from toolveto import Event, Guard, Outage
from toolveto_common.errors import InputError

_CHECK_SECONDS = 2.0
_STALL_SECONDS = 12.0
_CLOSING_SECONDS = 1.0
_QUIET_SECONDS = 60.0
_MOST_FAILING_RULES = 100

_log = logging.getLogger("toolveto")


@contextlib.contextmanager
def supervised(guard: Guard) -> Iterator["Readiness"]:
    """Refuse to start unless the log can work, and then report the calls that fail."""
    readiness, failures = Readiness(guard), FailedCalls()
    readiness.require_log()
    undo = guard.on_event(failures.hear)
    try:
        yield readiness
    finally:
        undo()


class Readiness:
    """A guard's latest outages. A thread looks for them, so asking costs the store nothing."""

    def __init__(self, guard: Guard) -> None:
        self.outages: list[Outage] = []
        #: Whether the check under way has taken too long, so that `outages` is out of date.
        self.is_stalled = False
        self._guard = guard
        self._checker: threading.Thread | None = None
        self._found: list[Outage] = []

    @property
    def failing(self) -> list[str]:
        """The parts that cannot work, in words that are safe to tell anyone."""
        return sorted({each.part for each in self.outages}) + ["stalled"] * self.is_stalled

    def require_log(self) -> None:
        """Make the first check. Raises InputError if no call could be recorded."""
        self._wait_for_check()
        for outage in self._found:
            if outage.part == "log" or (outage.part == "store" and self._logs_to_store()):
                raise InputError(
                    f"the server did not start, because {_subject(outage)} cannot be used, and "
                    f"so no call could be recorded. {outage.cause}"
                )
        self._publish()

    @contextlib.contextmanager
    def kept_fresh(self) -> Iterator[None]:
        """Check again every few seconds, until the block ends."""
        ending = threading.Event()

        def repeat() -> None:
            while not ending.wait(_CHECK_SECONDS):
                self._wait_for_check()
                if not ending.is_set():
                    self._publish()

        thread = threading.Thread(target=repeat, name="toolveto-ready", daemon=True)
        thread.start()
        try:
            yield
        finally:
            ending.set()
            thread.join(_CLOSING_SECONDS)

    def _wait_for_check(self) -> None:
        # A disk can hang for ever, so the check has its own thread, and there is only ever one.
        if not (self._checker and self._checker.is_alive()):
            self._checker = threading.Thread(target=self._check, name="toolveto-check", daemon=True)
            self._checker.start()
        self._checker.join(_STALL_SECONDS)

    def _check(self) -> None:
        self._found = self._guard.outages()

    def _publish(self) -> None:
        """Make the last check's findings the current ones, and log what has changed."""
        before, was_failing, was_stalled = self.outages, self.failing, self.is_stalled
        self.outages = self._found
        self.is_stalled = bool(self._checker and self._checker.is_alive())
        known, current = set(map(_subject, before)), set(map(_subject, self.outages))
        for outage in (each for each in self.outages if _subject(each) not in known):
            _log.error("Not ready: %s cannot be used. %s", _subject(outage), outage.cause)
        if self.is_stalled and not was_stalled:
            _log.error("Not ready: the store or a log has not answered for %g s.", _STALL_SECONDS)
        for subject in sorted(known - current):
            _log.info("Recovered: %s can be used again.", subject)
        if was_failing and not self.failing:
            _log.info("Ready again.")

    def _logs_to_store(self) -> bool:
        return any(
            rule.kind == "audit" and rule.plugin.to == "store"
            for policy in self._guard.policies
            for rule in policy.rules
            if rule.on_error == "deny" and not rule.shadow
        )


def _subject(outage: Outage) -> str:
    if outage.rule is None:
        return f"the {outage.part}"
    return f"the log of rule {outage.rule}" if outage.part == "log" else f"rule {outage.rule}"


class FailedCalls:
    """The reporter of calls that are denied because something broke: a line a minute per rule."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._quiet_until: dict[str | None, float] = {}
        self._untold: Counter[str | None] = Counter()

    def hear(self, event: Event) -> None:
        if not has_failed(event):
            return
        rule, now = event.decision.rule, self._clock()
        with self._lock:
            if rule not in self._quiet_until and len(self._quiet_until) >= _MOST_FAILING_RULES:
                rule = None
            if now < self._quiet_until.get(rule, now):
                self._untold[rule] += 1
                return
            self._quiet_until[rule], untold = now + _QUIET_SECONDS, self._untold.pop(rule, 0)
        what = {"result": "A result was withheld", "stop": "A run was sent back"}
        _log.error(
            "%s because something broke%s: %s",
            what.get(event.kind, "A call was denied"),
            f" (and {untold:,} more since the last such line)" if untold else "",
            " ".join(event.decision.message.split()),
        )


def has_failed(event: Event) -> bool:
    """Whether an event is a refusal that a fault caused, and not the policy."""
    return event.decision.failed and event.decision.verdict == "deny"
