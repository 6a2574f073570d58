"""One call's way through the guard, and how a step that goes wrong is reported."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from toolveto._calls import Call, Result
from toolveto._errors import describe
from toolveto._frozen import EMPTY
from toolveto._matching.subject import Subject
from toolveto._policy.rules import GUARD
from toolveto._state.transaction import Transaction, attempts
from toolveto._verdicts import Decision, Opinion

if TYPE_CHECKING:
    from toolveto._guard.runtime import Runtime

T = TypeVar("T")


class Trip(Subject):
    """What the steps of one call hand to each other. Class values are the usual case."""

    __slots__ = ("__dict__", "mask")

    #: What shadow rules would have done.
    shadow: tuple[Opinion, ...] = ()
    #: The call is only being looked at, as by `check`, so nothing may be written.
    is_hypothetical = True
    #: The caller has gone. The event loop sets it while a worker thread runs the step.
    is_cancelled = False
    #: The host will pause on an ask, so there is someone to answer it.
    can_pause = False
    #: The longest that the host can wait for a person, in seconds.
    patience: float | None = None
    #: The rules whose asks a person has approved.
    approved: frozenset[str | None] = frozenset()
    #: The transaction of the step under way. Without one, state is read-only.
    transaction: Transaction | None = None
    #: What the call has written so far, to take back if it is refused after all.
    committed: tuple[Transaction, ...] = ()
    #: The latest decision, for a cancellation to overrule.
    decision: Decision | None = None
    started = 0.0
    #: When the approver was asked, on the same counter as `started`.
    asked: float | None = None
    # These are only for the observers. See Event.
    waited = 0.0
    resumes: str | None = None
    rewrites: tuple[str, ...] = ()
    redactions: Mapping[str, int] = EMPTY

    def __init__(self, call: Call, result: Result | None, mask: Callable[[Any, Trip], Any]) -> None:
        self.call = call
        self.result = result
        self.cache = {}
        self.mask = mask

    def replace_call(self, call: Call) -> None:
        self.call = call
        self.cache = {}

    def cancel(self) -> None:
        self.is_cancelled = True

    def undo(self) -> None:
        committed, self.committed = self.committed, ()
        for transaction in reversed(committed):
            transaction.undo()


class Veto(Exception):
    """Stops a fire. Carries the Deny, or the failure that counts as one."""

    def __init__(self, opinion: Opinion) -> None:
        self.opinion = opinion


def transact(
    trip: Trip, runtime: Runtime, work: Callable[[Transaction], T], *, undoable: bool = False
) -> T:
    """Do some work as one transaction, again if another call got there first. Raises Veto."""
    shadow = trip.shadow
    transactions = attempts(runtime.store, runtime.clock)
    try:
        while True:
            trip.shadow = shadow
            trip.transaction = transaction = next(transactions)
            try:
                value = work(transaction)
            except Veto:
                if transaction.commit_lasting():
                    raise
                continue
            if transaction.commit():
                if undoable:
                    trip.committed += (transaction,)
                return value
    except Veto:
        raise
    except Exception as error:
        raise Veto(state_failure(error)) from error
    finally:
        trip.transaction = None


def state_failure(error: Exception) -> Opinion:
    reason = f"The guard's state could not be used: {describe(error)}"
    return Opinion("deny", GUARD, reason, failed=True)
