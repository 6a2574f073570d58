"""The `stop` point, and the cap on how often a run is sent back to work."""

from __future__ import annotations

import attrs

from toolveto._guard.bound import BoundRule
from toolveto._guard.call_state import CallState
from toolveto._guard.layer import CLOSED
from toolveto._guard.lifecycle import Lifecycle
from toolveto._kernel.calls import Call, Run
from toolveto._kernel.registry import Stopped, Vetoed
from toolveto._kernel.verdicts import Decision, Opinion
from toolveto._policy.rules import LIMIT
from toolveto._state.store import GLOBAL
from toolveto._state.transaction import Transaction

_MOST_UNSTORED_RUNS = 10_000


def judge_stop(steps: Lifecycle, run: Run) -> Decision:
    """Ask the rules whether a run may stop."""
    identity = attrs.asdict(run, recurse=False, filter=lambda field, _: field.name != "vetoes")
    state = steps.start(Call("", **identity)).begin()
    rules = tuple(rule for layer in steps.layers for rule in layer.rules("stop"))
    opinion = Opinion("allow", None, "No rule objects to stopping.")
    try:
        if rules and steps.closed:
            raise Vetoed(CLOSED)
        if rules:
            opinion = (
                steps.transact(state, lambda tx: _vote(steps, tx, rules, state, run)) or opinion
            )
    except Stopped as stopped:
        opinion = _count_in_memory(steps, run, stopped.opinion)
    decision = steps.reporter.stamp(state, steps.reporter.decision(state, opinion))
    # A log that is down must not trap the agent in its run, so its failure changes nothing.
    steps.reporter.tell(
        state, "stop", "stopped" if opinion.verdict == "allow" else "continued", decision
    )
    return decision


def _vote(
    steps: Lifecycle,
    transaction: Transaction,
    rules: tuple[BoundRule, ...],
    state: CallState,
    run: Run,
) -> Opinion | None:
    counter = (run.session or GLOBAL, "stop-vetoes"), run.agent or ""
    entry = transaction.get(counter)
    vetoes = entry.value if entry else 0
    transaction.delete(counter)
    if vetoes >= steps.runtime.max_stop_vetoes:
        return _enough(vetoes)
    run = attrs.evolve(run, vetoes=vetoes, context=state.call.context)
    try:
        steps.layers[-1].registry.fire("stop", run, rules, ctx=state)
    except Stopped as stopped:
        transaction.put(counter, vetoes + 1)
        return stopped.opinion
    return None


def _count_in_memory(steps: Lifecycle, run: Run, failure: Opinion) -> Opinion:
    """The verdict when the guard is closed or the store is down: go back, but not for ever."""
    counts, key = steps.runtime.unstored_vetoes, (run.session, run.agent)
    vetoes = counts.pop(key, 0)
    if vetoes >= steps.runtime.max_stop_vetoes:
        return _enough(vetoes)
    if len(counts) >= _MOST_UNSTORED_RUNS:
        counts.clear()
    counts[key] = vetoes + 1
    return failure


def _enough(vetoes: int) -> Opinion:
    return Opinion("allow", LIMIT, f"The run was sent back {vetoes} times, so it may stop.")
