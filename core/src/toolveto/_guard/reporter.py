"""Making decisions and events fit to show. All that is shown or logged is masked here."""

import functools
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeVar

import attrs

from toolveto._guard.bound import BoundRule
from toolveto._guard.call_state import CallState, transact
from toolveto._guard.layer import Layer
from toolveto._guard.mapping import map_items
from toolveto._guard.runtime import Runtime, new_id
from toolveto._kernel.calls import Call, Result
from toolveto._kernel.frozen import SCALARS
from toolveto._kernel.registry import Stopped, Vetoed
from toolveto._kernel.verdicts import (
    BLANK_DECISION,
    GUARD,
    UNREADABLE,
    Decision,
    Event,
    Opinion,
    Outcome,
    Revision,
    decision_of,
    worth_telling,
)
from toolveto._policy.model import NO_SOURCE, hide

T = TypeVar("T")

_LONGEST_REASON = 2000
_LONGEST_MATCH = 500
_LONGEST_PIECE = 120


class Reporter:
    """What fires the `mask` and `observe` hooks of a guard's layers."""

    def __init__(self, layers: Sequence[Layer], runtime: Runtime) -> None:
        self._layers = layers
        self._runtime = runtime
        self._secrets = frozenset().union(*(layer.policy.secrets for layer in layers))
        self._secret_texts = frozenset().union(*(layer.policy.secret_texts for layer in layers))

    def decision(self, state: CallState, opinion: Opinion) -> Decision:
        """The decision that an opinion makes."""
        verdict, rule, reason, source, matched, failed, _, _, piece, detail, unreadable = opinion
        assert verdict != "change"
        if self._runtime.has_masks or len(reason) + len(matched) > _LONGEST_MATCH:
            reason, matched = self.text(reason, state), self.text(matched, state, _LONGEST_MATCH)
        if unreadable:
            rule, source = UNREADABLE, None
        fields = BLANK_DECISION.copy()
        fields["verdict"], fields["call"], fields["failed"] = verdict, state.call, failed
        fields["rule"], fields["source"] = rule, source
        fields["reason"], fields["matched"], fields["piece"] = reason, matched, piece
        if state.shadow:
            fields["shadow"] = self._shadow(state)
        if detail:
            fields["detail"] = self.text(detail, state)
        return decision_of(fields)

    def question(self, state: CallState) -> Decision:
        """The one decision that stands for all of a call's asks."""
        # A doubt that several rules share is not the fault of whichever came first.
        doubts = [ask.reason for ask in state.asks if ask.opaque]
        shared = {reason for reason in set(doubts) if doubts.count(reason) > 1}
        marked = (a._replace(unreadable=True) if a.reason in shared else a for a in state.asks)
        asks = self._opinions(marked, state)
        first, *_ = telling = worth_telling(asks)
        reason = " ".join(dict.fromkeys(ask.reason for ask in telling))
        rule, source = (UNREADABLE, None) if first.unreadable else (first.rule, first.source)
        rest = first.matched, first.failed, asks, self._shadow(state), first.piece, first.detail
        return Decision("ask", state.call, rule, reason, source, *rest)

    def stamp(self, state: CallState, decision: Decision) -> Decision:
        """A decision with the id, time and shadow opinions that go on the record."""
        fields = {**vars(decision), "id": decision.id or new_id()}
        fields["time"] = self._runtime.clock() if decision.time is None else decision.time
        fields["shadow"] = state.shadow and self._shadow(state)
        return decision_of(fields)

    def mask(self, value: Any, state: CallState) -> Any:
        """Apply every mask, and hide the texts that came from the environment. Raises Stopped."""
        if self._secret_texts:
            value = self._without_secrets(value)
        for layer in self._layers:
            if "mask" in layer.hooks:
                for rule in layer.rules("mask"):
                    masked = rule.fire("mask", state, value, call=state.call)
                    value = value if masked is None else masked
        return value

    def text(self, text: str, state: CallState, longest: int = _LONGEST_REASON) -> str:
        """A text that is safe to show, even if a mask fails."""
        # The text is cut after it is masked, since half a secret would not be recognised.
        if self._runtime.has_masks:
            try:
                text = hide(self._same_type(text, str, state), self._secrets - self._secret_texts)
            except Stopped as stopped:
                return f"Rule {stopped.opinion.rule} failed in mask, so this text is not shown."
        return text if len(text) <= longest else text[:longest] + "…"

    def opinion(self, opinion: Opinion, state: CallState) -> Opinion:
        """An opinion that is safe to show."""
        return self._opinions([opinion], state)[0]

    def _opinions(self, opinions: Iterable[Opinion], state: CallState) -> tuple[Opinion, ...]:
        shown: dict[tuple[str, str, str], dict[str, Any]] = {}  # Many rules may say the same.
        safe = []
        for each in opinions:
            if (said := (each.reason, each.matched, each.detail)) not in shown:
                shown[said] = {
                    "reason": self.text(each.reason, state),
                    "matched": self.text(each.matched, state, _LONGEST_MATCH),
                    "detail": each.detail and self.text(each.detail, state),
                }
            safe.append(each._replace(**shown[said]))
        return tuple(safe)

    def quote(self, pieces: Sequence[tuple[str, str]], state: CallState) -> str:
        """Named pieces as a message shows them: masked, and then clipped to one short line."""
        quoted = ""
        for name, text in pieces:
            if self._runtime.has_masks:
                text = self._masked_piece(name, text, state)
            if len(text) > _LONGEST_PIECE or not text.isprintable():
                text = _one_short_line(text)
            shown = f"`{text}`" if name == "*" else f"{name}: `{text}`"
            if shown not in quoted:
                quoted = f"{quoted}, {shown}" if quoted else shown
        return quoted

    def _masked_piece(self, name: str, text: str, state: CallState) -> str:
        """A piece masked under its name, which may be all that marks it as a secret."""
        key = "masked", name, text  # Many rules may doubt the same piece.
        if key not in state.cache:
            try:
                masked = self._same_type({name: text}, Mapping, state)
                state.cache[key] = hide(" ".join(map(str, masked.values())), self._secrets)
            except Stopped:
                state.cache[key] = "…"
        shown: str = state.cache[key]
        return shown

    def masked(self, decision: Decision, state: CallState) -> Decision:
        """A decision whose call is masked too. Raises Stopped if a mask fails."""
        if not self._runtime.has_masks:
            return decision
        call = decision.call
        args = self._same_type(call.args, Mapping, state)
        context = self._same_type(call.context, Mapping, state)
        if args is call.args and context is call.context:
            return decision
        return attrs.evolve(decision, call=attrs.evolve(call, args=args, context=context))

    def tell(
        self,
        state: CallState,
        kind: Literal["decision", "result", "stop", "revocation"],
        outcome: Outcome,
        decision: Decision,
        result: Result | None = None,
    ) -> Opinion | None:
        """Show an event to every observer. Returns the failure of one that had to record it."""
        observers, listeners = self.observers(state), self._runtime.listeners
        if not (observers or listeners):
            return None
        now = self._runtime.clock()
        if kind == "result":
            duration = 0.0 if decision.time is None else now - decision.time
        else:
            duration = time.perf_counter() - state.started
        digests, revisions = self._labels
        details = state.waited, state.resumes, state.rewrites, state.redactions, revisions
        event = Event(kind, outcome, now, duration, decision, result, digests, *details)
        failure = self._show(state, event, observers) if observers else None
        # An event that could not be recorded does not stand, and a refusal is told in its place.
        if not failure or decision.verdict == "deny" or kind not in ("decision", "result"):
            for listener in listeners.values():
                try:
                    listener(event)
                except Exception as error:
                    _warn("A listener for events failed: %s", type(error).__name__)
        return failure

    def _show(self, state: CallState, event: Event, observers: list[BoundRule]) -> Opinion | None:
        try:
            event = self._masked_event(event, state)
        except Stopped as stopped:
            self._tell_without_data(state, event, observers)
            return stopped.opinion
        failures = [self._observe(rule, state, event) for rule in observers]
        return next(filter(None, failures), None)

    @functools.cached_property
    def _labels(self) -> tuple[tuple[str, ...], tuple[Revision, ...]]:
        policies = [layer.policy for layer in self._layers]
        revisions = tuple(each.label for each in policies if each.source != NO_SOURCE)
        return tuple(each.digest for each in policies), revisions

    def _shadow(self, state: CallState) -> tuple[Opinion, ...]:
        return self._opinions(state.shadow, state)

    def observers(self, state: CallState) -> list[BoundRule]:
        found: list[BoundRule] = []
        for layer in self._layers:
            if "observe" in layer.hooks and not layer.closed:
                # A stop has no tool for a scope to judge, and a matcher cannot read what is gone.
                if not state.call.tool or state.call.excess:
                    found += layer.rules("observe")
                else:
                    found += [r for r in layer.select("observe", state) if _might_apply(r, state)]
        return found

    def _observe(self, rule: BoundRule, state: CallState, event: Event) -> Opinion | None:
        try:
            if "ctx" in rule.rule.hooks["observe"]:
                transact(state, self._runtime, lambda _: rule.fire("observe", state, event))
            else:
                rule.fire("observe", state, event)
        except Stopped as stopped:
            if rule.rule.on_error == "deny" and not rule.rule.shadow:
                return stopped.opinion
            _warn("%r", self.opinion(stopped.opinion, state).reason)
        return None

    def _tell_without_data(
        self, state: CallState, event: Event, observers: list[BoundRule]
    ) -> None:
        """Record a denial without its data, since a mask has failed. Other events become one."""
        if event.decision.verdict == "deny":
            bare: Call = attrs.evolve(event.call, args=None, context=None)
            event = attrs.evolve(
                event, decision=attrs.evolve(event.decision, call=bare), result=None
            )
            for rule in observers:
                self._observe(rule, state, event)

    def _masked_event(self, event: Event, state: CallState) -> Event:
        if not self._runtime.has_masks:
            return event
        result = event.result
        if result is not None and (result.error or result.metadata):
            error = result.error and attrs.evolve(
                result.error,
                message=self._same_type(result.error.message, str, state),
                suggestion=self._same_type(result.error.suggestion, str, state),
                details=self._same_type(result.error.details, Mapping, state),
            )
            result = Result(result.data, error, self._same_type(result.metadata, Mapping, state))
        decision = self.masked(event.decision, state)
        if decision is event.decision and result is event.result:
            return event
        return attrs.evolve(event, decision=decision, result=result)

    def _same_type(self, value: T, cls: type, state: CallState) -> T:
        masked: T = self.mask(value, state) if value else value
        if value and not isinstance(masked, cls):
            reason = f"A mask turned a {cls.__name__} into a {type(masked).__name__}."
            raise Vetoed(Opinion("deny", GUARD, reason, failed=True))
        return masked

    def _without_secrets(self, value: Any) -> Any:
        """A value without the texts from the environment. The same object if it holds none."""
        if isinstance(value, str):
            secrets = self._secret_texts
            return hide(value, secrets) if any(map(value.__contains__, secrets)) else value
        visit = self._without_secrets
        return value if type(value) in SCALARS else map_items(value, visit, visit)


def _warn(message: str, *args: object) -> None:
    import logging

    logging.getLogger("toolveto").warning(message, *args)


def _one_short_line(text: str) -> str:
    line = " ".join(text.split(maxsplit=_LONGEST_PIECE))
    start = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line[:_LONGEST_PIECE])
    return start + "…" * (len(line) > _LONGEST_PIECE)


def _might_apply(rule: BoundRule, state: CallState) -> bool:
    if not rule.rule.selector.is_conditional:
        return True
    try:
        return rule.applies(state) is not None
    except Exception:
        return True
