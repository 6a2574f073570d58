"""Everything that is shown or logged goes through here, and is masked on the way."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import attrs

from toolveto._calls import Call, Result
from toolveto._guard.bound import BoundRule
from toolveto._guard.layer import Layer
from toolveto._guard.runtime import Runtime
from toolveto._guard.trip import Trip, Veto, transact
from toolveto._policy.policy import hide
from toolveto._policy.rules import GUARD
from toolveto._verdicts import Decision, Event, Opinion

T = TypeVar("T")

_LONGEST_REASON = 2000
_LONGEST_MATCH = 500


class Reporter:
    """The `mask` and `observe` hooks of a stack of layers."""

    def __init__(self, layers: Sequence[Layer], runtime: Runtime) -> None:
        self._layers = layers
        self._runtime = runtime
        self._secrets = frozenset().union(*(layer.policy.secrets for layer in layers))
        self._secret_texts = frozenset().union(*(layer.policy.secret_texts for layer in layers))

    def mask(self, value: Any, trip: Trip) -> Any:
        """Apply every mask, and hide the texts that came from the environment. Raises Veto."""
        if self._secret_texts:
            value = self._without_secrets(value)
        for layer in self._layers:
            if "mask" in layer.hooks:
                for rule in layer.rules("mask"):
                    masked = rule.fire("mask", trip, value)
                    value = value if masked is None else masked
        return value

    def text(self, text: str, trip: Trip, longest: int = _LONGEST_REASON) -> str:
        """A text that is safe to show, even if a mask fails."""
        # Cut last: half a secret would no longer be recognised.
        if self._has_masks():
            try:
                text = hide(self._same_type(text, str, trip), self._secrets - self._secret_texts)
            except Veto as veto:
                return f"Rule {veto.opinion.rule} failed in mask, so this text is not shown."
        return text if len(text) <= longest else text[:longest] + "…"

    def opinion(self, opinion: Opinion, trip: Trip) -> Opinion:
        """An opinion that is safe to show."""
        is_short = len(opinion.reason) <= _LONGEST_REASON and len(opinion.matched) <= _LONGEST_MATCH
        if is_short and not self._has_masks():
            return opinion
        reason = self.text(opinion.reason, trip)
        matched = self.text(opinion.matched, trip, _LONGEST_MATCH)
        if reason is opinion.reason and matched is opinion.matched:
            return opinion
        return attrs.evolve(opinion, reason=reason, matched=matched)

    def masked(self, decision: Decision, trip: Trip) -> Decision:
        """A decision whose call is masked too. Raises Veto if a mask fails."""
        if not self._has_masks():
            return decision
        call = decision.call
        args = self._same_type(call.args, Mapping, trip)
        context = self._same_type(call.context, Mapping, trip)
        if args is call.args and context is call.context:
            return decision
        return attrs.evolve(decision, call=attrs.evolve(call, args=args, context=context))

    def tell(self, trip: Trip, event: Event) -> Opinion | None:
        """Show an event to its observers, every one. Returns the first failure that counts."""
        observers = self._observers(trip)
        if not observers:
            return None
        try:
            event = self._masked_event(event, trip)
        except Veto as veto:
            self._tell_without_data(trip, event, observers)
            return veto.opinion
        first = None
        for rule in observers:
            failure = self._observe(rule, trip, event)
            first = first or failure
        return first

    def _observers(self, trip: Trip) -> list[BoundRule]:
        found: list[BoundRule] = []
        for layer in self._layers:
            if "observe" in layer.hooks and not layer.closed:
                # A stop has no tool for a scope to judge, and a matcher cannot read what is gone.
                if not trip.call.tool or trip.call.excess:
                    found += layer.rules("observe")
                else:
                    found += [r for r in layer.candidates("observe", trip) if _might_apply(r, trip)]
        return found

    def _observe(self, rule: BoundRule, trip: Trip, event: Event) -> Opinion | None:
        try:
            if "ctx" in rule.rule.hooks["observe"]:
                transact(trip, self._runtime, lambda _: rule.fire("observe", trip, event))
            else:
                rule.fire("observe", trip, event)
        except Veto as veto:
            if rule.rule.on_error == "deny" and not rule.shadow:
                return veto.opinion
            import logging

            logging.getLogger("toolveto").warning("%r", self.opinion(veto.opinion, trip).reason)
        return None

    def _tell_without_data(self, trip: Trip, event: Event, observers: list[BoundRule]) -> None:
        """With a broken mask, only a refusal is recorded. The caller makes one of anything else."""
        if event.decision.verdict == "deny":
            bare: Call = attrs.evolve(event.call, args=None, context=None)
            event = attrs.evolve(
                event, decision=attrs.evolve(event.decision, call=bare), result=None
            )
            for rule in observers:
                self._observe(rule, trip, event)

    def _masked_event(self, event: Event, trip: Trip) -> Event:
        if not self._has_masks():
            return event
        result = event.result
        if result is not None and (result.error or result.metadata):
            error = result.error and attrs.evolve(
                result.error,
                message=self._same_type(result.error.message, str, trip),
                suggestion=self._same_type(result.error.suggestion, str, trip),
                details=self._same_type(result.error.details, Mapping, trip),
            )
            result = Result(result.data, error, self._same_type(result.metadata, Mapping, trip))
        decision = self.masked(event.decision, trip)
        if decision is event.decision and result is event.result:
            return event
        return attrs.evolve(event, decision=decision, result=result)

    def _same_type(self, value: T, cls: type, trip: Trip) -> T:
        masked: T = self.mask(value, trip) if value else value
        if value and not isinstance(masked, cls):
            reason = f"A mask turned a {cls.__name__} into a {type(masked).__name__}."
            raise Veto(Opinion("deny", GUARD, reason, failed=True))
        return masked

    def _without_secrets(self, value: Any) -> Any:
        """The same object, unless it holds one."""
        if isinstance(value, str):
            secrets = self._secret_texts
            return hide(value, secrets) if any(map(value.__contains__, secrets)) else value
        if not isinstance(value, (dict, list, tuple)):
            return value
        before = list(value.values() if isinstance(value, dict) else value)
        after = list(map(self._without_secrets, before))
        if all(map(operator.is_, before, after)):
            return value
        return dict(zip(value, after, strict=True)) if isinstance(value, dict) else after

    def _has_masks(self) -> bool:
        if self._secrets:
            return True
        for layer in self._layers:  # noqa: SIM110 (a generator would cost more than the test)
            if "mask" in layer.hooks:
                return True
        return False


def _might_apply(rule: BoundRule, trip: Trip) -> bool:
    if not (rule.selector.matcher or rule.selector.unless):
        return True
    try:
        return rule.applies(trip) is not None
    except Veto:
        return True
