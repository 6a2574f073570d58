"""The life of a call, from top to bottom.

1. `rewrite` hooks change the arguments.
2. `pre_tool` hooks judge the call.
3. Floors and the default apply.
4. A person answers the asks, if there are any.
5. `claim` hooks spend, and observers hear the decision.
6. The host runs the tool.
7. `post_tool` hooks screen the result, and observers hear of it.

A veto or a failure at any step raises Stopped. Nothing here waits for a person or is async.
"""

import functools
import operator
import time
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import attrs

from toolveto._guard import prompts
from toolveto._guard.approval import (
    BY_A_PERSON,
    CANCELLED,
    Requests,
    Unanswered,
    answer_of,
    asks_no_more,
    checked,
    fingerprint,
    obstacle_to_asking,
    refusal,
)
from toolveto._guard.bound import BoundRule
from toolveto._guard.call_state import CallState, transact
from toolveto._guard.functions import Denied, refused
from toolveto._guard.layer import Layer, Rules
from toolveto._guard.reporter import Reporter
from toolveto._guard.rewriting import Rewriter
from toolveto._guard.runtime import Runtime, Settings
from toolveto._guard.screening import redact, screen
from toolveto._kernel.calls import MAX_RESULT_BYTES, Call, Result, Run
from toolveto._kernel.errors import ToolvetoError
from toolveto._kernel.frozen import TooBig, require_within
from toolveto._kernel.kinds import STAGES
from toolveto._kernel.registry import Stopped, Vetoed
from toolveto._kernel.verdicts import (
    BLANK_DECISION,
    GUARD,
    LIMIT,
    Allow,
    Answer,
    Decision,
    Deny,
    Opinion,
    Outcome,
    decision_of,
)
from toolveto._state.store import GLOBAL
from toolveto._state.transaction import Transaction

T = TypeVar("T")

_NO_OBJECTION = "No rule objects, and the policy's default is allow."
_ALLOWED_BY_DEFAULT = BLANK_DECISION | {"verdict": "allow", "reason": _NO_OBJECTION}
_OUTCOMES: dict[str, Outcome] = {"allow": "admitted", "ask": "paused", "deny": "denied"}
_MAY_STOP = Opinion("allow", None, "No rule objects to stopping.")
_why_closed = operator.attrgetter("closed")
_MOST_UNSTORED_RUNS = 10_000


class Lifecycle:
    """The steps of a call under one guard's layers, of which the root is the first."""

    def __init__(
        self,
        own: tuple[Layer, ...],
        under: Self | None,
        runtime: Runtime,
        settings: Settings,
        namespace: str,
        owner: object,
    ) -> None:
        #: The layers of the guard's own policy, and for a fork, the steps of its parent.
        self.own, self.under = own, under
        #: The layers of each guard, the root's first.
        self.stacks: tuple[tuple[Layer, ...], ...] = (*(under.stacks if under else ()), own)
        self.layers: tuple[Layer, ...] = (*(under.layers if under else ()), *own)
        self.policies = tuple(layer.policy for layer in self.layers)
        self.runtime = runtime
        self.settings = settings
        #: The same object for every version of one guard's policy.
        self.owner = owner
        self.reporter = Reporter(self.layers, runtime)
        self.mask, self.quote = self.reporter.mask, self.reporter.quote
        self._rewriter = Rewriter(self.stacks)
        self._fire = own[-1].registry.fire
        self._requests = Requests(namespace)

    @property
    def closed(self) -> Opinion | None:
        """The veto for every call, if a layer has been closed."""
        return next(filter(None, map(_why_closed, self.layers)), None)

    def start(self, call: Call, result: Result | None = None) -> CallState:
        """The state with which a call, or its result, enters the steps."""
        return CallState(call, result, self.mask, self.quote, self.runtime)

    def that_admitted(self, decision: Decision) -> Self:
        """The version of these steps under which a call was admitted, and so must finish."""
        kept = self.runtime.admitted.get(decision.id)
        steps: Self = self if kept is None else kept.steps or self
        return steps if steps.owner is self.owner else self

    # Before any call

    @property
    def listens(self) -> bool:
        """Whether anything here has a use for the user's words."""
        return self.runtime.keeps_prompts or any(layer.rules("prompt") for layer in self.layers)

    def hear(self, text: str, run: Run) -> None:
        """Keep what the user said, and fire `prompt`, as one transaction. Raises ToolvetoError."""
        state = self.start(_call_of(run)).begin()
        rules = tuple(rule for layer in self.layers for rule in layer.rules("prompt"))

        def listen(transaction: Transaction) -> None:
            if self.runtime.keeps_prompts:
                prompts.remember(transaction, str(run.session), text)
            self._fire("prompt", text, rules, run=run, ctx=state)

        try:
            if closed := self.closed:
                raise Vetoed(closed)
            self.runtime.touch(run.session)
            for layer in self.layers:
                for rule in layer.rules("unmask"):
                    text = rule.fire("unmask", state, text) or text
            self._transact(state, listen)
        except Stopped as stopped:
            reason = self.reporter.text(stopped.opinion.reason, state)
            raise ToolvetoError(f"The user's message could not be recorded. {reason}") from None

    # Steps 1 to 3

    def judge(self, state: CallState) -> Decision:
        """Allow, ask or deny, with no side effects."""
        allowed = None
        try:
            if state.call.excess:
                raise Vetoed(Opinion("deny", LIMIT, state.call.excess))
            other_forms = None
            for layer in self.layers:
                if "rewrite" in layer.hooks and not self.closed:
                    other_forms = self._rewriter.rewrite(state)
                    break
            for layer in self.layers:
                # A host may spare its own prompt for a rule's Allow, but not for a stranger's.
                if (allow := layer.judge(state)) and layer.policy.trusted:
                    allowed = allowed or allow
            if other_forms:
                self._rewriter.judge(other_forms, state)
        except Stopped as stopped:
            return self.reporter.decision(state, stopped.args[0])
        if state.asks:
            return self.reporter.question(state)
        if allowed or state.shadow:
            return self.reporter.decision(state, allowed or Opinion("allow", None, _NO_OBJECTION))
        fields = _ALLOWED_BY_DEFAULT.copy()
        fields["call"] = state.call
        return decision_of(fields)

    # Step 4

    def admit(self, state: CallState) -> Decision:
        """Steps 1 to 5. An ask with no request id is for the approver: pass its answer on."""
        original = state.begin().call
        try:
            self.runtime.touch(original.session)
            state.decision = decision = self.judge(state)
            if decision.verdict != "ask":
                return self._conclude(state, decision)
            if state.can_pause:
                return self._pause(state, original, decision)
            return self._ask(state, decision)
        except Stopped as stopped:
            return self._conclude(state, self._overrule(state, state.decision, stopped.opinion))

    def _ask(self, state: CallState, decision: Decision) -> Decision:
        """The question for the approver, or a denial if there can be none. Raises Stopped."""
        if obstacle := obstacle_to_asking(self.settings, decision, can_pause=False):
            return self.answer(state, obstacle)
        question = self._for_approver(state, decision)
        state.asked = time.perf_counter()
        return question

    def after_wait(self, asker: Self, state: CallState, original: Call, answer: object) -> Decision:
        """Apply the answer that `asker` waited for. After a reload, an Allow is judged anew.

        If the new policy asks more than was approved, the result is another ask for the approver.
        """
        approved, approver = state.decision, asker.settings.approver_name
        assert approved is not None
        answer = checked(approved, answer)
        if asker is self or not isinstance(answer, Allow):
            return asker.answer(state, answer, approver)
        state.end_wait()
        state.start_over(original, self.mask, self.quote)
        state.decision = decision = self.judge(state)
        if decision.verdict == "deny":
            state.resumes = answer.request_id
            return self._conclude(state, decision)
        if asks_no_more(decision, approved):
            obstacle = obstacle_to_asking(self.settings, decision, can_pause=True)
            return self.answer(state, obstacle or answer, approver)
        try:
            return self._ask(state, decision)
        except Stopped as stopped:
            return self._conclude(state, self._overrule(state, decision, stopped.opinion))

    def answer(self, state: CallState, answer: object, approver: str | None = None) -> Decision:
        """Apply an answer to the call's asks, and go on to step 5."""
        assert state.decision is not None
        state.end_wait()
        decision, answer = state.decision, checked(state.decision, answer)
        if isinstance(answer, Answer) and answer.how in BY_A_PERSON:
            decision = attrs.evolve(decision, answer=answer.how, approver=answer.by or approver)
        elif decision.verdict == "ask":
            decision = attrs.evolve(decision, answer=answer.how)
        if isinstance(answer, Answer):
            state.resumes = state.resumes or answer.request_id
        if isinstance(answer, Allow):
            decision = attrs.evolve(decision, approvers=answer.approvers)
        if veto := self.closed or refusal(decision, answer):
            return self._conclude(state, self._overrule(state, decision, veto))
        state.approved = frozenset(ask.rule for ask in decision.asks)
        return self._conclude(state, attrs.evolve(decision, verdict="allow"))

    def report_revocation(self, revocation: Decision) -> bool:
        """Tell the observers that a standing answer has ended. False unless they recorded it."""
        state = self.start(revocation.call).begin()
        if self.closed or not self.reporter.observers(state):
            return False  # Another guard on this store may have a log.
        stamped = self.reporter.stamp(state, revocation)
        return not self.reporter.tell(state, "revocation", "revoked", stamped)

    def _for_approver(self, state: CallState, decision: Decision) -> Decision:
        # Whoever revoked an answer may have no way to write to this guard's log.
        hand_over = getattr(self.settings.durable_approver, "report_revocations", None)
        if hand_over and any("observe" in layer.hooks for layer in self.layers):
            answer_of(hand_over, self.report_revocation)
        masked = self.reporter.masked(decision, state)
        if state.patience and state.patience < decision.timeout(self.settings.wait_timeout):
            hurry = functools.partial(attrs.evolve, timeout_seconds=state.patience)
            asks = tuple(ask._replace(terms=hurry(ask.terms)) for ask in masked.asks)
            masked = attrs.evolve(masked, asks=asks)
        return attrs.evolve(masked, fingerprint=fingerprint(decision.call))

    # Step 5

    def _conclude(self, state: CallState, decision: Decision) -> Decision:
        """Fire the claims, and tell the observers. Either may still deny the call."""
        try:
            if decision.verdict == "allow":
                if not state.is_cancelled and (rules := self._select("claim", state)):
                    self._transact(
                        state, lambda _: self._fire("claim", state.call, rules, ctx=state)
                    )
                if state.is_cancelled:  # The caller may have gone during the claims.
                    raise Vetoed(Opinion("deny", GUARD, CANCELLED.why))
        except Stopped as stopped:
            decision = self._overrule(state, decision, stopped.opinion)
        state.decision = decision = self.reporter.stamp(state, decision)
        failure = self.reporter.tell(state, "decision", _OUTCOMES[decision.verdict], decision)
        if failure and decision.verdict != "deny":
            state.decision = decision = self._overrule(state, decision, failure)
            self.reporter.tell(state, "decision", "denied", decision)
        elif decision.verdict == "allow":
            self.runtime.keep(decision, self, state.committed)
        return decision

    # Step 7

    def finish(self, decision: Decision, raw: Result) -> Result:
        """What the model may see of an admitted call's result."""
        self.runtime.deliveries.finished(decision)
        if decision.verdict != "allow":
            return refused(decision, decision.message)
        self.runtime.admitted.pop(decision.id, None)
        state = self.start(decision.call, raw).begin(decision)
        try:
            rules = self._result_rules(state, raw)
            result = self._transact(state, lambda _: screen(rules, state, raw)) if rules else raw
            if state.shadow is not decision.shadow:
                decision = self.reporter.stamp(state, decision)
            failure = self.reporter.tell(state, "result", _outcome_of(result), decision, result)
            if failure is None:
                return result
        except Stopped as stopped:
            failure = stopped.opinion
        decision = self.reporter.stamp(state, self._overrule(state, decision, failure))
        message = f"The tool ran, but its result was withheld. {_why_withheld(decision)}"
        result = refused(decision, message, withheld=True)
        self.reporter.tell(state, "result", "withheld", decision, result)
        return result

    def redact(self, call: Call, value: Any) -> Any:
        """What a client may see of something that a tool says beside its result. Raises Denied."""
        result = Result(value, shown_as_text=True)
        state = self.start(call, result)
        try:
            if rules := self._result_rules(state, result):
                result = self._transact(state, lambda _: redact(rules, state, result))
        except Stopped as stopped:
            decision = self.reporter.decision(state, stopped.opinion)
            result = refused(decision, f"It was withheld. {_why_withheld(decision)}", withheld=True)
        if result.error:
            raise Denied(result.error)
        return result.data

    def _result_rules(self, state: CallState, raw: Result) -> Sequence[BoundRule]:
        """The rules that may apply to a result, stage by stage."""
        try:
            require_within(raw.data, MAX_RESULT_BYTES)
            if raw.error or raw.metadata:
                require_within([raw.error, raw.metadata], MAX_RESULT_BYTES)
        except TooBig as error:
            raise Vetoed(Opinion("deny", LIMIT, f"It is {error}.")) from None
        if closed := self.closed:
            raise Vetoed(closed)
        rules = self._select("post_tool", state)
        if raw.stands_for:
            rules += tuple(rule for layer in self.layers for rule in layer.text_followers)
        if len(rules) < 2:
            return rules
        return sorted(dict.fromkeys(rules), key=lambda each: STAGES.index(each.rule.traits.stage))

    # A call that pauses at step 4

    def _pause(self, state: CallState, original: Call, decision: Decision) -> Decision:
        settings = self.settings
        if obstacle := obstacle_to_asking(settings, decision, can_pause=True, poll=state.poll):
            return self.answer(state, obstacle)
        lifetime = decision.timeout(settings.pause_timeout)
        try:
            durable = settings.durable_approver
            if poll := state.poll or (durable.poll if durable else None):
                found = answer_of(poll, self._for_approver(state, decision))
                if not isinstance(found, str):
                    return self.answer(state, found, None if state.poll else settings.approver_name)
                decision = attrs.evolve(decision, request_id=found)
                lifetime *= 2  # An answer at the last moment can be collected for as long again.
            if not state.poll:  # Only that function may answer, so `resume` gets no copy.
                save = functools.partial(self._requests.save, original, decision, lifetime)
                decision = attrs.evolve(decision, request_id=self._transact(state, save))
        except Stopped as stopped:
            # A durable approver's request stands without this copy, which only `resume` needs.
            if decision.request_id is None:
                decision = self._overrule(state, decision, stopped.opinion)
        return self._conclude(state, decision)

    def resume(self, state: CallState, request_id: str, answer: object) -> Decision:
        """Steps 1 to 5 again for a paused call, with the host's answer."""
        decision = self._resume(state.begin(), request_id, answer)
        self.runtime.deliveries.resumed(request_id, decision)
        return decision

    def _resume(self, state: CallState, request_id: str, answer: object) -> Decision:
        try:
            request = self._transact(state, functools.partial(self._requests.take, request_id))
        except Stopped as stopped:
            return self._conclude(state, self.reporter.decision(state, stopped.opinion))
        state.committed = ()  # Whatever follows, the request stays answered.
        state.resumes = request_id
        state.replace_call(request.call)
        state.decision = decision = self.judge(state)
        if decision.verdict == "deny":
            return self._conclude(state, decision)
        durable = self.settings.durable_approver
        if isinstance(answer, Allow) and answer.how not in BY_A_PERSON:
            answer = checked(decision, answer)  # It must not reach the approver as a person's.
        if durable and isinstance(answer, Allow | Deny):
            relayed = answer_of(durable.relay, request_id, answer)
            answer = relayed if isinstance(relayed, Unanswered) else answer
        # A durable approver has the last word on its request, so that an approval is used once.
        is_open = bool(decision.asks) and (durable is not None or not request.covers(decision))
        if isinstance(answer, Allow):
            if is_open:
                return self._pause(state, request.call, decision)
            # Since the pause, a reload may have named groups or taken the inbox away.
            answer = obstacle_to_asking(self.settings, decision, can_pause=True) or answer
        return self.answer(state, answer, "host")

    # A call that does not reach step 6

    def cancel(self, state: CallState) -> None:
        """Deny a call whose caller has gone, whatever was decided."""
        if state.decision is not None and state.decision.verdict != "deny":
            self.answer(state, CANCELLED)

    def withdraw(self, decision: Decision, reason: str) -> Decision:
        """Deny an admitted call that will not run after all, and refund its claims."""
        if decision.verdict != "allow":
            return decision
        self.runtime.deliveries.finished(decision)
        state = self.start(decision.call).begin(decision)
        if (kept := self.runtime.admitted.pop(decision.id, None)) is not None:
            state.committed = kept.committed
        veto = Opinion("deny", GUARD, reason)
        return self._conclude(state, self._overrule(state, decision, veto))

    # The end of a run

    def stop(self, run: Run) -> Decision:
        """Whether a run may stop. It can be sent back to work only so many times in a row."""
        state = self.start(_call_of(run)).begin()
        rules = tuple(rule for layer in self.layers for rule in layer.rules("stop"))
        try:
            if rules and (closed := self.closed):
                raise Vetoed(closed)
            vote = functools.partial(self._vote, rules, state, run)
            opinion = self._transact(state, vote) if rules else _MAY_STOP
        except Stopped as stopped:  # The guard is closed or the store is down, so memory counts.
            counts, key = self.runtime.unstored_vetoes, (run.session, run.agent)
            vetoes = counts.pop(key, 0)
            if len(counts) >= _MOST_UNSTORED_RUNS:
                counts.clear()
            if (opinion := self._enough(vetoes) or stopped.opinion).verdict == "deny":
                counts[key] = vetoes + 1
        decision = self.reporter.stamp(state, self.reporter.decision(state, opinion))
        outcome: Outcome = "stopped" if opinion.verdict == "allow" else "continued"
        # A log that is down must not trap the agent in its run, so its failure changes nothing.
        self.reporter.tell(state, "stop", outcome, decision)
        return decision

    def _vote(self, rules: Rules, state: CallState, run: Run, transaction: Transaction) -> Opinion:
        counter = (run.session or GLOBAL, "stop-vetoes"), run.agent or ""
        vetoes = entry.value if (entry := transaction.get(counter)) else 0
        transaction.delete(counter)
        if enough := self._enough(vetoes):
            return enough
        run = attrs.evolve(run, vetoes=vetoes, context=state.call.context)
        try:
            self._fire("stop", run, rules, ctx=state)
        except Stopped as stopped:
            transaction.put(counter, vetoes + 1)
            return stopped.opinion
        return _MAY_STOP

    def _enough(self, vetoes: int) -> Opinion | None:
        reason = f"The run was sent back {vetoes} times, so it may stop."
        return Opinion("allow", LIMIT, reason) if vetoes >= self.settings.max_stop_vetoes else None

    # What the steps share

    def _transact(self, state: CallState, work: Callable[[Transaction], T]) -> T:
        """Do a step's work on state as one transaction, which a later denial takes back."""
        return transact(state, self.runtime, work, undoable=True)

    def _select(self, hook: str, state: CallState) -> Rules:
        rules: Rules = ()
        for layer in self.layers:
            if hook in layer.hooks:
                rules += layer.select(hook, state)
        return rules

    def _overrule(self, state: CallState, decision: Decision | None, veto: Opinion) -> Decision:
        """Turn a decision into a denial, and take back what the call has written."""
        state.undo()
        names = ("asks", "approver", "approvers", "answer", "id", "time") if decision else ()
        kept = {name: getattr(decision, name) for name in names}
        return attrs.evolve(self.reporter.decision(state, veto), **kept)


def _call_of(run: Run) -> Call:
    """A call to no tool, by whoever the run is for."""
    identity = attrs.asdict(run, recurse=False, filter=lambda field, _: field.name != "vetoes")
    return Call("", **identity)


def _why_withheld(decision: Decision) -> str:
    """A message without what the hook said beside the policy's reason: it may quote the result."""
    return attrs.evolve(decision, detail="").message


def _outcome_of(result: Result) -> Outcome:
    if result.error is None:
        return "ok"
    return "cancelled" if result.error.code == "cancelled" else "error"
