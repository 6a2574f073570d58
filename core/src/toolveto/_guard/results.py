"""Step 7 in the life of a call: what becomes of a tool's result."""

from __future__ import annotations

from collections import Counter

import attrs

from toolveto._calls import PERMISSION_DENIED, Result, ToolError
from toolveto._frozen import EMPTY, require_within
from toolveto._guard.layer import CLOSED
from toolveto._guard.stack import Stack
from toolveto._guard.trip import Trip, Veto
from toolveto._kinds import STAGES
from toolveto._limits import MAX_RESULT_BYTES, TooBig
from toolveto._policy.rules import LIMIT
from toolveto._verdicts import Decision, Opinion, Outcome

# Where a `post_tool` hook says what it replaced. It is for observers, and not for the model.
_REDACTIONS = "toolveto.redactions"


def finish(stack: Stack, decision: Decision, raw: Result) -> Result:
    """What the model may see of a result."""
    stack.runtime.deliveries.finished(decision)
    if decision.verdict != "allow":
        return _refused(decision, decision.message)
    trip = stack.trip(decision.call, raw)
    trip.shadow = decision.shadow
    try:
        result = _post_tool(stack, trip, raw)
        if trip.shadow is not decision.shadow:
            decision = stack.stamp(trip, decision)
        failure = stack.tell(trip, "result", _outcome_of(result), decision, result)
        if failure is None:
            return result
    except Veto as veto:
        failure = veto.opinion
    decision = stack.stamp(trip, stack.overrule(trip, decision, failure))
    message = f"The tool ran, but its result was withheld. {decision.reason}"
    result = _refused(decision, message, withheld=True)
    stack.tell(trip, "result", "withheld", decision, result)
    return result


def _post_tool(stack: Stack, trip: Trip, raw: Result) -> Result:
    try:
        require_within(raw.data, MAX_RESULT_BYTES)
        if raw.error or raw.metadata:
            require_within([raw.error, raw.metadata], MAX_RESULT_BYTES)
    except TooBig as error:
        raise Veto(Opinion("deny", LIMIT, f"It is {error}.")) from None
    if stack.closed:
        raise Veto(CLOSED)
    candidates = stack.candidates("post_tool", trip)
    if not candidates:
        return raw
    rules = sorted(dict.fromkeys(candidates), key=lambda rule: STAGES.index(rule.rule.traits.stage))

    def chain(_transaction: object) -> Result:
        result, trip.redactions = raw, EMPTY
        for rule in rules:
            given = raw if rule.rule.traits.stage == "record" else result
            answer = rule.apply("post_tool", trip, rule.sees_result, trip.call, given)
            if isinstance(answer, Result) and answer is not given:
                result = _take_redactions(trip, answer)
        return result

    return stack.transact(trip, chain)


def _take_redactions(trip: Trip, answer: Result) -> Result:
    """Move a hook's counts from its answer to the trip."""
    counts = answer.metadata.get(_REDACTIONS) if answer.metadata else None
    if not isinstance(counts, Counter):
        return answer
    trip.redactions = Counter(trip.redactions) + counts
    metadata = {key: value for key, value in answer.metadata.items() if key != _REDACTIONS}
    return attrs.evolve(answer, metadata=metadata)


def _outcome_of(result: Result) -> Outcome:
    if result.error is None:
        return "ok"
    return "cancelled" if result.error.code == "cancelled" else "error"


def _refused(decision: Decision, message: str, *, withheld: bool = False) -> Result:
    details = {"rule": decision.rule, "failed": decision.failed, "withheld": withheld}
    return Result(error=ToolError(PERMISSION_DENIED, message, details=details))
