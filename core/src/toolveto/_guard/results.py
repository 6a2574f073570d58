"""Step 7 in the life of a call: what becomes of a tool's result."""

from __future__ import annotations

from typing import Any

from toolveto._calls import PERMISSION_DENIED, Call, Result, ToolError
from toolveto._errors import Denied
from toolveto._frozen import EMPTY, require_within
from toolveto._guard.bound import BoundRule
from toolveto._guard.layer import CLOSED
from toolveto._guard.screening import Screening
from toolveto._guard.stack import Stack
from toolveto._guard.trip import Trip, Veto
from toolveto._kinds import STAGES
from toolveto._limits import MAX_RESULT_BYTES, TooBig
from toolveto._policy.rules import LIMIT
from toolveto._state.transaction import Transaction
from toolveto._verdicts import Decision, Opinion, Outcome


def finish(stack: Stack, decision: Decision, raw: Result) -> Result:
    """What the model may see of a result."""
    stack.runtime.deliveries.finished(decision)
    if decision.verdict != "allow":
        return _refused(decision, decision.message)
    trip = stack.trip(decision.call, raw)
    trip.shadow, trip.is_hypothetical = decision.shadow, False
    stack.runtime.claims.pop(decision.id, None)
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


def redact(stack: Stack, call: Call, value: Any) -> Any:
    """What a client may see of something that a tool says beside its result. Raises Denied."""
    result = Result(value, shown_as_text=True)
    trip = stack.trip(call, result)

    def chain(transaction: Transaction) -> Result:
        final = result
        for rule in rules:
            # This is no result, so a rule that leaves it alone must not record it as one.
            with transaction.trial() as trial:
                given, final = final, Screening(rule, trip, transaction).whole(final)
                trial.keeps = "none" if final is given else "all"
        return final

    try:
        rules = [
            rule
            for rule in _rules_for(stack, trip, result)
            if rule.rule.traits.stage == "redact" and not rule.shadow
        ]
        final = stack.transact(trip, chain) if rules else result
    except Veto as veto:
        decision = stack.decision(trip, veto.opinion)
        final = _refused(decision, f"It was withheld. {decision.reason}", withheld=True)
    if final.error:
        raise Denied(final.error)
    return final.data


def _post_tool(stack: Stack, trip: Trip, raw: Result) -> Result:
    rules = _rules_for(stack, trip, raw)
    if not rules:
        return raw

    def chain(transaction: Transaction) -> Result:
        result, trip.redactions = raw, EMPTY
        for rule in rules:
            screening = Screening(rule, trip, transaction)
            is_recorder = rule.rule.traits.stage == "record"
            result = screening.record(raw, result) if is_recorder else screening.whole(result)
        return result

    return stack.transact(trip, chain)


def _rules_for(stack: Stack, trip: Trip, raw: Result) -> list[BoundRule]:
    """The rules that may apply to a result, stage by stage. Raises Veto if none may be fired."""
    try:
        require_within(raw.data, MAX_RESULT_BYTES)
        if raw.error or raw.metadata:
            require_within([raw.error, raw.metadata], MAX_RESULT_BYTES)
    except TooBig as error:
        raise Veto(Opinion("deny", LIMIT, f"It is {error}.")) from None
    if stack.closed:
        raise Veto(CLOSED)
    candidates = stack.candidates("post_tool", trip)
    if len(candidates) < 2:
        return candidates
    return sorted(dict.fromkeys(candidates), key=lambda rule: STAGES.index(rule.rule.traits.stage))


def _outcome_of(result: Result) -> Outcome:
    if result.error is None:
        return "ok"
    return "cancelled" if result.error.code == "cancelled" else "error"


def _refused(decision: Decision, message: str, *, withheld: bool = False) -> Result:
    details = {"rule": decision.rule, "failed": decision.failed, "withheld": withheld}
    return Result(error=ToolError(PERMISSION_DENIED, message, details=details))
