"""The `stop` point, and the cap on how often a run is sent back to work."""

from __future__ import annotations

import time

import attrs

from toolveto._calls import Call, Run
from toolveto._guard.bound import BoundRule
from toolveto._guard.layer import CLOSED
from toolveto._guard.stack import Stack
from toolveto._guard.trip import Trip, Veto
from toolveto._policy.rules import LIMIT
from toolveto._state.store import GLOBAL
from toolveto._state.transaction import Transaction
from toolveto._verdicts import Decision, Opinion

_MOST_UNSTORED_RUNS = 10_000


def stop(stack: Stack, run: Run) -> Decision:
    """Ask the rules whether a run may stop."""
    identity = attrs.asdict(run, recurse=False, filter=lambda field, _: field.name != "vetoes")
    trip = stack.trip(Call("", **identity))
    trip.started, trip.is_hypothetical = time.perf_counter(), False
    rules = [rule for layer in stack.layers for rule in layer.rules("stop")]
    opinion = Opinion("allow", None, "No rule objects to stopping.")
    try:
        if rules and stack.closed:
            raise Veto(CLOSED)
        if rules:
            opinion = stack.transact(trip, lambda tx: _vote(stack, tx, rules, trip, run)) or opinion
    except Veto as veto:
        opinion = _count_in_memory(stack, run, veto.opinion)
    decision = stack.stamp(trip, stack.decision(trip, opinion))
    # A log that is down must not trap the agent in its run, so its failure changes nothing.
    stack.tell(trip, "stop", "stopped" if opinion.verdict == "allow" else "continued", decision)
    return decision


def _vote(
    stack: Stack, transaction: Transaction, rules: list[BoundRule], trip: Trip, run: Run
) -> Opinion | None:
    counter = (run.session or GLOBAL, "stop-vetoes"), run.agent or ""
    entry = transaction.get(counter)
    vetoes = entry.value if entry else 0
    transaction.delete(counter)
    if vetoes >= stack.runtime.max_stop_vetoes:
        return _enough(vetoes)
    run = attrs.evolve(run, vetoes=vetoes, context=trip.call.context)
    try:
        for rule in rules:
            rule.apply("stop", trip, rule.applies_to_run, run)
    except Veto as veto:
        transaction.put(counter, vetoes + 1)
        return veto.opinion
    return None


def _count_in_memory(stack: Stack, run: Run, failure: Opinion) -> Opinion:
    """A closed guard or a store that is down sends a run back too, but not for ever."""
    counts, key = stack.runtime.unstored_vetoes, (run.session, run.agent)
    vetoes = counts.pop(key, 0)
    if vetoes >= stack.runtime.max_stop_vetoes:
        return _enough(vetoes)
    if len(counts) >= _MOST_UNSTORED_RUNS:
        counts.clear()
    counts[key] = vetoes + 1
    return failure


def _enough(vetoes: int) -> Opinion:
    return Opinion("allow", LIMIT, f"The run was sent back {vetoes} times, so it may stop.")
