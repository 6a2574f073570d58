"""What the steps of one call hand to each other, and the transaction that a step runs in."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeVar

from toolveto._guard import prompts
from toolveto._guard.runtime import Poll, Runtime, state_failure
from toolveto._kernel.calls import Call, Result
from toolveto._kernel.frozen import EMPTY
from toolveto._kernel.registry import Stopped
from toolveto._kernel.verdicts import Decision, Opinion
from toolveto._matching.paths import Opaque
from toolveto._matching.selector import Cover
from toolveto._matching.subject import Subject
from toolveto._policy.rules import Rule
from toolveto._state.transaction import Transaction, attempts

T = TypeVar("T")
Mask = Callable[[Any, "CallState"], Any]
Quote = Callable[[Sequence[tuple[str, str]], "CallState"], str]
#: A rule, its Ask or Allow, and what the Allow covers.
Heard = tuple[Rule, Opinion, Cover | None]

# A timeout of zero would read as "not set".
SHORTEST_WAIT_SECONDS = 0.001


class CallState(Subject):
    """All that the guard knows of one call so far. The class's own values are the usual case."""

    __slots__ = ("__dict__", "heard", "mask", "quote", "runtime")

    #: What the rules of the layer that is being judged have said, short of a veto.
    heard: list[Heard]
    #: The asks of the layers that have been judged.
    asks: tuple[Opinion, ...] = ()
    #: Only the tool's name is known, so `pre_tool` fires without matching.
    is_by_name = False
    #: What shadow rules would have done.
    shadow: tuple[Opinion, ...] = ()
    #: The call is only being looked at, as by `check`, so nothing may be written.
    is_hypothetical = True
    #: The caller has gone. The event loop sets it while a worker thread runs the step.
    is_cancelled = False
    #: The host will pause on an ask, so there is someone to answer it.
    can_pause = False
    #: The host's own way to collect an answer to this call, in place of the approver's.
    poll: Poll | None = None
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
    #: While rules reread a filtered result: the result as the tool gave it.
    unfiltered: Result | None = None

    def __init__(
        self, call: Call, result: Result | None, mask: Mask, quote: Quote, runtime: Runtime
    ) -> None:
        self.call = call
        self.result = result
        self.runtime = runtime
        self.cache = {}
        self.mask = mask
        self.quote = quote

    def now(self) -> float:
        return self.runtime.clock()

    def prompt(self) -> str | Opaque | None:
        if prompts not in self.cache:
            reader = Transaction(self.runtime.store, self.runtime.clock, writable=False)
            self.cache[prompts] = prompts.recall(reader, self.call.session)
        said: str | Opaque | None = self.cache[prompts]
        return said

    def begin(self, admitted: Decision | None = None) -> Self:
        """Mark the call as real, and start its clock. `admitted` is its earlier decision."""
        self.started, self.is_hypothetical = time.perf_counter(), False
        self.shadow = admitted.shadow if admitted else ()
        return self

    def replace_call(self, call: Call) -> None:
        self.call = call
        self.cache = {}

    def start_over(self, call: Call, mask: Mask, quote: Quote) -> None:
        """Forget what the rules have said, so that another policy can judge the call."""
        self.replace_call(call)
        self.mask, self.quote = mask, quote
        self.asks = self.shadow = self.rewrites = ()

    def end_wait(self) -> None:
        """Stop the person's clock. A further ask gets only what is left of the host's patience."""
        if self.asked is not None:
            seconds, self.asked = time.perf_counter() - self.asked, None
            self.waited += seconds
            if self.patience:
                self.patience = max(self.patience - seconds, SHORTEST_WAIT_SECONDS)

    def cancel(self) -> None:
        self.is_cancelled = True

    def undo(self) -> None:
        committed, self.committed = self.committed, ()
        for transaction in reversed(committed):
            transaction.undo()


def transact(
    state: CallState, runtime: Runtime, work: Callable[[Transaction], T], *, undoable: bool = False
) -> T:
    """Do some work as one transaction, again if another call got there first. Raises Stopped."""
    shadow = state.shadow
    transactions = attempts(runtime.store, runtime.clock)
    try:
        while True:
            state.shadow = shadow
            state.transaction = transaction = next(transactions)
            try:
                value = work(transaction)
            except Stopped:
                if transaction.commit_permanent():
                    raise
                continue
            if transaction.commit():
                if undoable:
                    state.committed += (transaction,)
                return value
    except Stopped:
        raise
    except Exception as error:
        raise state_failure(error) from error
    finally:
        state.transaction = None
