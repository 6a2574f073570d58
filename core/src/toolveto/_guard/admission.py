"""Steps 1 to 5 in the life of a call. Nothing here waits for a person or knows about async."""

from __future__ import annotations

import time

import attrs

from toolveto._calls import Call
from toolveto._errors import describe
from toolveto._frozen import assemble
from toolveto._guard.approval import (
    CANCELLED,
    NO_APPROVER,
    NO_GROUPS,
    Requests,
    Unanswered,
    fingerprint,
    refusal,
    with_timeout,
)
from toolveto._guard.layer import CLOSED, Layer
from toolveto._guard.runtime import DurableApprover
from toolveto._guard.stack import Stack
from toolveto._guard.trip import Trip, Veto, state_failure
from toolveto._policy.rules import GUARD, LIMIT
from toolveto._verdicts import Allow, Answer, Decision, Deny, Opinion, Outcome

_NO_OBJECTION = "No rule objects, and the policy's default is allow."
_OUTCOMES: dict[str, Outcome] = {"allow": "admitted", "ask": "paused", "deny": "denied"}
_ASKS_SHOWN = 3


def judge(stack: Stack, trip: Trip) -> Decision:
    """Steps 1 to 3, which have no side effects."""
    asks: list[Opinion] = []
    allowed = None
    try:
        if trip.call.excess:
            raise Veto(Opinion("deny", LIMIT, trip.call.excess))
        for layer in stack.in_rewriting_order:
            if "rewrite" in layer.hooks and not stack.closed:
                _rewrite(layer, trip)
        for layer in stack.layers:
            opinion = layer.judge(trip, asks)
            if opinion and opinion.verdict == "deny":
                return stack.decision(trip, opinion)
            # A host may spare its own prompt for a rule's Allow, but not a stranger's.
            if opinion and not allowed and layer.policy.trusted:
                allowed = opinion
    except Veto as veto:
        return stack.decision(trip, veto.opinion)
    if asks:
        shown = tuple(stack.reporter.opinion(ask, trip) for ask in asks)
        # One piece can be opaque to many rules, which would all say the same.
        telling = [ask for ask in shown if not ask.opaque][:_ASKS_SHOWN]
        telling += [ask for ask in shown if ask.opaque][:1]
        reason = " ".join(dict.fromkeys(ask.reason for ask in telling))
        return attrs.evolve(stack.decision(trip, telling[0]), reason=reason, asks=shown)
    if allowed or trip.shadow:
        return stack.decision(trip, allowed or Opinion("allow", None, _NO_OBJECTION))
    return assemble(Decision, {"verdict": "allow", "call": trip.call, "reason": _NO_OBJECTION})


def _rewrite(layer: Layer, trip: Trip) -> None:
    pending = list(layer.candidates("rewrite", trip))
    while pending:
        rule = pending.pop(0)
        args = rule.apply("rewrite", trip, rule.applies, trip.call)
        if args is not None and args is not trip.call.args:
            trip.replace_call(attrs.evolve(trip.call, args=args))
            trip.rewrites += (rule.rule.id,)
            if trip.call.excess:
                raise Veto(Opinion("deny", LIMIT, trip.call.excess))
            # The new arguments may select later rules that the old ones did not.
            candidates = set(layer.candidates("rewrite", trip))
            rules = layer.rules("rewrite")
            later = rules[rules.index(rule) + 1 :] if rule in rules else pending
            pending = [each for each in later if each in candidates]


def begin(stack: Stack, trip: Trip) -> Decision:
    """Admit a call as far as needs nobody. An ask with no request id awaits the approver."""
    original = trip.call
    trip.started, trip.is_hypothetical = time.perf_counter(), False
    if stack.runtime.touch and original.session:
        try:
            stack.runtime.touch(original.session)
        except Exception as error:
            return _conclude(stack, trip, stack.decision(trip, state_failure(error)))
    trip.decision = decision = judge(stack, trip)
    if decision.verdict != "ask":
        return _conclude(stack, trip, decision)
    if trip.can_pause:
        return _pause(stack, trip, original, decision)
    if _has_no_way_to_ask(stack, decision):
        return apply_answer(stack, trip, NO_GROUPS, None)
    if stack.runtime.approver is None:
        return apply_answer(stack, trip, NO_APPROVER, None)
    try:
        question = _for_approver(stack, trip, decision)
    except Veto as veto:
        return _conclude(stack, trip, stack.overrule(trip, decision, veto.opinion))
    trip.asked = time.perf_counter()
    return question


def apply_answer(stack: Stack, trip: Trip, answer: object, approver: str | None) -> Decision:
    """Apply an answer to the trip's decision, and conclude."""
    assert trip.decision is not None
    if trip.asked is not None:
        trip.waited, trip.asked = time.perf_counter() - trip.asked, None
    approver = (answer.by if isinstance(answer, Answer) else None) or approver
    decision = attrs.evolve(trip.decision, approver=approver)
    if opinion := CLOSED if stack.closed else refusal(decision, answer):
        return _conclude(stack, trip, stack.overrule(trip, decision, opinion))
    trip.approved = frozenset(ask.rule for ask in decision.asks)
    return _conclude(stack, trip, attrs.evolve(decision, verdict="allow"))


def resume(stack: Stack, trip: Trip, request_id: str, answer: object) -> Decision:
    """Steps 1 to 5 again for a paused call."""
    decision = _resume(stack, trip, request_id, answer)
    stack.runtime.deliveries.resumed(request_id, decision)
    return decision


def _resume(stack: Stack, trip: Trip, request_id: str, answer: object) -> Decision:
    trip.started, trip.is_hypothetical = time.perf_counter(), False
    try:
        request = stack.transact(trip, lambda tx: _requests(stack).take(tx, request_id))
        if request is None:
            reason = "This request is unknown, has expired or was already answered."
            raise Veto(Opinion("deny", GUARD, reason))
    except Veto as veto:
        return _conclude(stack, trip, stack.decision(trip, veto.opinion))
    trip.committed = ()  # Whatever follows, the request stays answered.
    trip.resumes = request_id
    trip.replace_call(request.call)
    trip.decision = decision = judge(stack, trip)
    if decision.verdict == "deny":
        return _conclude(stack, trip, decision)
    inbox = stack.runtime.inbox
    if inbox and isinstance(answer, Allow | Deny):
        try:
            inbox.relay(request_id, answer)
        except Exception as error:
            answer = _inbox_failed(error)
    # An inbox has the last word on its own request, so that an approval is used only once.
    if isinstance(answer, Allow) and decision.asks and (inbox or not request.covers(decision)):
        return _pause(stack, trip, request.call, decision)
    return apply_answer(stack, trip, answer, "host")


def cancel(stack: Stack, trip: Trip) -> None:
    """The caller has gone, so whatever was decided, the call will not run."""
    if trip.decision is not None and trip.decision.verdict != "deny":
        apply_answer(stack, trip, CANCELLED, None)


def withdraw(stack: Stack, decision: Decision, reason: str) -> Decision:
    """Deny an admitted call that will not run after all, and refund its claims."""
    if decision.verdict != "allow":
        return decision
    stack.runtime.deliveries.finished(decision)
    trip = stack.trip(decision.call)
    trip.started, trip.is_hypothetical, trip.shadow = time.perf_counter(), False, decision.shadow
    trip.committed = stack.runtime.claims.pop(decision.id, ())
    return _conclude(stack, trip, stack.overrule(trip, decision, Opinion("deny", GUARD, reason)))


def _pause(stack: Stack, trip: Trip, original: Call, decision: Decision) -> Decision:
    runtime = stack.runtime
    if _has_no_way_to_ask(stack, decision):
        return apply_answer(stack, trip, NO_GROUPS, None)
    lifetime = decision.timeout(runtime.pause_timeout)
    try:
        if runtime.inbox:
            found = _poll(runtime.inbox, _for_approver(stack, trip, decision))
            if not isinstance(found, str):
                return apply_answer(stack, trip, found, runtime.approver_name)
            decision = attrs.evolve(decision, request_id=found)
            lifetime *= 2  # An answer at the last moment can be collected for as long again.
        saved = stack.transact(
            trip, lambda tx: _requests(stack).save(tx, original, decision, lifetime)
        )
        decision = attrs.evolve(decision, request_id=saved)
    except Veto as veto:
        # An inbox's request stands without this copy, which only `resume` needs.
        if decision.request_id is None:
            decision = stack.overrule(trip, decision, veto.opinion)
    return _conclude(stack, trip, decision)


def _poll(inbox: DurableApprover, decision: Decision) -> object:
    try:
        return inbox.poll(decision)
    except Exception as error:
        return _inbox_failed(error)


def _inbox_failed(error: Exception) -> Unanswered:
    return Unanswered(f"The approver failed: {describe(error)}", failed=True)


def _has_no_way_to_ask(stack: Stack, decision: Decision) -> bool:
    """At a host's own prompt, a customer could approve their own refund."""
    return stack.runtime.inbox is None and any(ask.terms.approvers for ask in decision.asks)


def _for_approver(stack: Stack, trip: Trip, decision: Decision) -> Decision:
    masked = stack.reporter.masked(decision, trip)
    if trip.patience and trip.patience < decision.timeout(stack.runtime.wait_timeout):
        masked = attrs.evolve(masked, asks=with_timeout(masked.asks, trip.patience))
    return attrs.evolve(masked, fingerprint=fingerprint(decision.call))


def _conclude(stack: Stack, trip: Trip, decision: Decision) -> Decision:
    """Step 5, then the observers. Either may still deny the call."""
    is_running = decision.verdict == "allow" and not trip.is_cancelled
    if is_running and (rules := stack.candidates("claim", trip)):
        try:
            stack.transact(
                trip, lambda _: [r.apply("claim", trip, r.applies, trip.call) for r in rules]
            )
        except Veto as veto:
            decision = stack.overrule(trip, decision, veto.opinion)
    if trip.is_cancelled and decision.verdict == "allow":
        decision = stack.overrule(trip, decision, Opinion("deny", GUARD, CANCELLED.why))
    decision = stack.stamp(trip, decision)
    trip.decision = decision
    failure = stack.tell(trip, "decision", _OUTCOMES[decision.verdict], decision)
    if failure and decision.verdict != "deny":
        trip.decision = decision = stack.overrule(trip, decision, failure)
        stack.tell(trip, "decision", "denied", decision)
    elif trip.committed and decision.verdict == "allow":
        stack.runtime.keep_claims(decision, trip.committed)
    return decision


def _requests(stack: Stack) -> Requests:
    return Requests(stack.layers[-1].namespace)
