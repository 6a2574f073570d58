"""A guard's layers, the root first, and what every step does with them."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

import attrs

from toolveto._calls import Call, Result
from toolveto._frozen import assemble
from toolveto._guard.bound import BoundRule
from toolveto._guard.layer import Layer
from toolveto._guard.reporter import Reporter
from toolveto._guard.runtime import Runtime, new_id
from toolveto._guard.trip import Trip, transact
from toolveto._state.transaction import Transaction
from toolveto._verdicts import Decision, Event, Opinion, Outcome

T = TypeVar("T")


class Stack:
    def __init__(self, layers: Sequence[Layer], runtime: Runtime) -> None:
        self.layers = layers
        #: The root rewrites last, so that a fork cannot take back what the root set.
        self.in_rewriting_order = layers[::-1]
        self.runtime = runtime
        self.reporter = Reporter(layers, runtime)

    @property
    def closed(self) -> bool:
        for layer in self.layers:  # noqa: SIM110 (a generator would cost more than the test)
            if layer.closed:
                return True
        return False

    def trip(self, call: Call, result: Result | None = None) -> Trip:
        return Trip(call, result, self.reporter.mask)

    def candidates(self, hook: str, trip: Trip) -> list[BoundRule]:
        found: list[BoundRule] = []
        for layer in self.layers:
            if hook in layer.hooks:
                found += layer.candidates(hook, trip)
        return found

    def transact(self, trip: Trip, work: Callable[[Transaction], T]) -> T:
        """A transaction that `overrule` will take back."""
        return transact(trip, self.runtime, work, undoable=True)

    def decision(self, trip: Trip, opinion: Opinion) -> Decision:
        """The decision that an opinion makes."""
        said = self.reporter.opinion(opinion, trip)
        assert said.verdict != "change"
        fields = {
            "verdict": said.verdict,
            "call": trip.call,
            "rule": said.rule,
            "reason": said.reason,
            "source": said.source,
            "matched": said.matched,
            "failed": said.failed,
            "shadow": trip.shadow and self._shadow(trip),
        }
        return assemble(Decision, fields)

    def overrule(self, trip: Trip, decision: Decision, veto: Opinion) -> Decision:
        """Turn a decision into a denial, and take back what the trip has written."""
        trip.undo()
        kept = {name: getattr(decision, name) for name in ("asks", "approver", "id", "time")}
        return attrs.evolve(self.decision(trip, veto), **kept)

    def stamp(self, trip: Trip, decision: Decision) -> Decision:
        """Ready a decision for the record."""
        stamps = {
            "shadow": trip.shadow and self._shadow(trip),
            "id": decision.id or new_id(),
            "time": self.runtime.clock() if decision.time is None else decision.time,
        }
        return assemble(Decision, vars(decision) | stamps)

    def tell(
        self,
        trip: Trip,
        kind: Literal["decision", "result", "stop"],
        outcome: Outcome,
        decision: Decision,
        result: Result | None = None,
    ) -> Opinion | None:
        """Tell the observers. Returns the failure of one that had to record this and could not."""
        for layer in self.layers:
            if "observe" in layer.hooks:
                break
        else:
            return None
        now = self.runtime.clock()
        if kind == "result":
            duration = 0.0 if decision.time is None else now - decision.time
        else:
            duration = time.perf_counter() - trip.started
        details = trip.waited, trip.resumes, trip.rewrites, trip.redactions
        event = Event(kind, outcome, now, duration, decision, result, self._digests, *details)
        return self.reporter.tell(trip, event)

    @functools.cached_property
    def _digests(self) -> tuple[str, ...]:
        return tuple(layer.policy.digest for layer in self.layers)

    def _shadow(self, trip: Trip) -> tuple[Opinion, ...]:
        return tuple(self.reporter.opinion(opinion, trip) for opinion in trip.shadow)
