"""A rule inside a guard: calling its hooks, and making sense of what they answer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from toolveto._calls import Result
from toolveto._context import Context, NoSession, SplitByFork
from toolveto._errors import describe
from toolveto._frozen import is_same_value
from toolveto._guard.runtime import Runtime
from toolveto._guard.trip import Trip, Veto
from toolveto._hookspecs import HOOKS
from toolveto._matching.selector import EVERY_CALL, WHOLE_CALL, Cover, Match
from toolveto._policy.keys import declared
from toolveto._policy.rules import Rule
from toolveto._state.transaction import Transaction
from toolveto._state.view import namespace
from toolveto._verdicts import Allow, Answer, Ask, Deny, Opinion, Verdict
from toolveto._waiting import is_async, is_awaitable, settle

# What each hook may return besides None. Anything else is a failure.
_ANSWERS: dict[str, tuple[type, ...]] = {
    "rewrite": (Mapping,),
    "pre_tool": (Deny, Allow, Ask),
    "claim": (Deny, Allow),
    "post_tool": (Result, Deny, Allow),
    "stop": (Deny, Allow),
    "mask": (object,),
    "observe": (object,),
}
Applies = Callable[[Trip], Match | None]

_DOES = {"allow": "allows", "ask": "asks about", "deny": "denies"}
_SPLIT_BY_FORK = (
    "keeps its state in memory, and after a fork each process would keep its own. "
    'Name a store that they share, such as url = "sqlite:///state.db" under [state].'
)
_SESSION_HINT = (
    "Give it one, with `session` or inside `guard.session()`. A thread pool does not carry that "
    "along, so there use `asyncio.to_thread` or `contextvars.copy_context().run`."
)


class BoundRule:
    """Every method that runs plugin code either returns a sound answer or raises Veto."""

    __slots__ = (
        "effect",
        "namespace",
        "plugin",
        "rule",
        "runtime",
        "selector",
        "shadow",
        "watches",
    )

    def __init__(self, rule: Rule, plugin: Any, runtime: Runtime, layer_namespace: str) -> None:
        self.rule = rule
        self.plugin = plugin
        self.runtime = runtime
        self.selector = rule.selector
        self.effect = rule.traits.effect
        self.shadow = rule.shadow
        self.namespace = namespace(layer_namespace, "shadow" if rule.shadow else "live")
        self.watches = rule.watches

    @property
    def may_block(self) -> bool:
        hooks = (getattr(self.plugin, hook) for hook in self.rule.hooks)
        return self.rule.traits.blocking or any(map(is_async, hooks))

    @property
    def speaks_before_the_tool(self) -> bool:
        """A restricting rule gives `on_opaque` there, even if it has no `pre_tool`."""
        hooks = self.rule.hooks.keys()
        may_doubt = self.effect == "restrict" and bool(self.selector.matcher)
        return "pre_tool" in hooks or (may_doubt and not hooks <= {"stop", "mask", "observe"})

    def judge(self, trip: Trip) -> tuple[Opinion, Cover | None] | None:
        """Step 2 for this rule: its opinion, with what an Allow covers."""
        cover: Cover | None = WHOLE_CALL
        try:
            if self.effect == "permit":
                cover = self.selector.cover(trip)
                match = cover and Match(str(self.selector) if self.selector.matcher else "")
            else:
                match = self.selector.match(trip)
        except Exception as error:
            raise self.failure("matching", describe(error)) from error
        if match is None:
            return None
        if match.limit:
            reason = f"This call is too big to judge: {match.limit}. Split it up or simplify it."
            return Opinion("deny", self.rule.id, reason, self.rule.source, match.text), None
        if match.opaque and self.effect == "restrict":
            return self._on_opaque(match)
        answer = self.fire("pre_tool", trip, trip.call) if "pre_tool" in self.rule.hooks else None
        if answer is None or (isinstance(answer, Allow) and not self._may_allow(trip)):
            return None
        return self.opinion(answer, match), cover

    def objection_to_no_session(self, trip: Trip) -> Opinion | None:
        """The Deny for a call that has no session, if this rule would have to record it."""
        for selector in self.rule.must_record:
            if selector.scope.includes(trip.call) and self._ask_selector(selector.match, trip):
                return self._lacks_a_session("must remember this call in its session")
        return None

    def applies(self, trip: Trip) -> Match | None:
        """Whether a hook other than `pre_tool` fires. Doubt fires it, unless told to ignore it."""
        match: Match | None
        if self.effect == "permit":
            return EVERY_CALL if self._ask_selector(self.selector.cover, trip) else None
        match = self._ask_selector(self.selector.match, trip)
        ignored = self.effect == "restrict" and self.rule.on_opaque == "ignore"
        return None if match and match.opaque and ignored else match

    def sees_result(self, trip: Trip) -> Match | None:
        """Whether `post_tool` fires, for a call in this rule's scope or one that it watches."""
        if not self.watches:
            return self.applies(trip)
        for watch in self.watches:
            if watch.scope.includes(trip.call) and self._ask_selector(watch.match, trip):
                return EVERY_CALL
        return self.applies(trip) if self.selector.scope.includes(trip.call) else None

    def applies_to_run(self, trip: Trip) -> Match | None:
        """Whether `stop` fires. A run has no arguments, so a rule that tests them always does."""
        tests = (*self.selector.matcher, *self.selector.unless)
        return self.applies(trip) if all(t.reading.origin == "call" for t in tests) else EVERY_CALL

    def apply_selector(self, trip: Trip, applies: Applies) -> Match | None:
        """Whether the rule applies. A failure raises Veto; a shadow rule's is only noted."""
        try:
            return applies(trip)
        except Veto as veto:
            if not self.shadow:
                raise
            trip.shadow += (veto.opinion,)
            return None

    def apply(self, hook: str, trip: Trip, applies: Applies, *values: Any) -> Any:
        """Fire a hook if the rule applies. A Deny raises Veto; a shadow rule is only noted."""
        try:
            match = applies(trip)
            answer = match and self.fire(hook, trip, *values)
            if match and isinstance(answer, Deny):
                raise Veto(self.opinion(answer, match))
        except Veto as veto:
            if not self.shadow:
                raise
            trip.shadow += (veto.opinion,)
            return None
        if not self.shadow:
            return answer
        before = trip.call.args if hook == "rewrite" else values[-1]
        if isinstance(answer, (Mapping, Result)) and not is_same_value(answer, before):
            what = "arguments" if hook == "rewrite" else "result"
            reason = self.rule.reason or f"Rule {self.rule.id} would change the {what}."
            trip.shadow += (Opinion("change", self.rule.id, reason, self.rule.source),)
        return None

    def fire(self, hook: str, trip: Trip, *values: Any) -> Any:
        """Call a hook with the arguments that it takes."""
        takes = self.rule.hooks[hook]
        function = getattr(self.plugin, hook)
        transaction = None
        try:
            arguments = {}
            for name in takes:
                if name == "ctx":
                    transaction = self._transaction(hook, trip)
                    arguments[name] = self._context(trip, transaction)
                else:
                    arguments[name] = values[HOOKS[hook].index(name)]
            answer = function(**arguments)
            if answer is not None and not isinstance(answer, Answer) and is_awaitable(answer):
                # What an async `open` made belongs to the loop on which it ran.
                pinned = is_async(getattr(self.plugin, "open", len))
                answer = settle(answer, self.runtime.hook_timeout, in_background=pinned)
        except NoSession:
            raise Veto(self._lacks_a_session("keeps state per session")) from None
        except SplitByFork:
            reason = f"Rule {self.rule.id} {_SPLIT_BY_FORK}"
            raise Veto(Opinion("deny", self.rule.id, reason, self.rule.source, "", True)) from None
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise self.failure(hook, describe(error)) from error
        if answer is not None and not isinstance(answer, _ANSWERS[hook]):
            raise self.failure(hook, f"it returned a {type(answer).__name__}, which is no answer")
        if self.shadow and transaction and trip.transaction and not isinstance(answer, Deny):
            trip.transaction.followers.append(transaction)
        return answer

    def opinion(self, answer: Answer, match: Match = EVERY_CALL) -> Opinion:
        """An answer under this rule's name. The policy's reason outranks the hook's."""
        rule = self.rule
        verdict: Verdict = (
            "deny" if isinstance(answer, Deny) else "ask" if isinstance(answer, Ask) else "allow"
        )
        reason, matched = rule.reason or answer.reason, match.text
        if rule.reason and answer.reason:
            matched = f"{answer.reason} {matched}".rstrip()
        elif not reason:
            reason = f"Rule {rule.id} {_DOES[verdict]} this call{': ' if matched else '.'}{matched}"
        if isinstance(answer, Deny) and answer.hint:
            reason = f"{reason} {answer.hint}"
        if isinstance(answer, Ask):
            terms = attrs.evolve(answer, reason="")
            return Opinion(verdict, rule.id, reason, rule.source, matched, terms=terms)
        return Opinion(verdict, rule.id, reason, rule.source, matched)

    def failure(self, doing: str, cause: str) -> Veto:
        """The veto for a fault. After the tool has run, the cause may quote its result."""
        rule = self.rule
        reason = f"Rule {rule.id} failed in {doing}"
        reason += "." if doing == "post_tool" else f": {cause}"
        return Veto(Opinion("deny", rule.id, reason, rule.source, cause, failed=True))

    def _lacks_a_session(self, need: str) -> Opinion:
        reason = f"Rule {self.rule.id} {need}, and this call has no session. {_SESSION_HINT}"
        return Opinion("deny", self.rule.id, reason, self.rule.source)

    def _may_allow(self, trip: Trip) -> bool:
        if self.effect == "inspect":
            return self._ask_selector(self.selector.cover, trip) is WHOLE_CALL
        return self.effect == "permit"

    def _on_opaque(self, match: Match) -> tuple[Opinion, None] | None:
        rule = self.rule
        if rule.on_opaque == "ignore":
            return None
        reason = f"Rule {rule.id} cannot tell whether it applies. Spell the call out plainly: "
        reason += match.text
        # Sending "lots" for an amount must not change who gets to answer.
        terms = declared(self.plugin, "ask_terms", Ask())
        opinion = Opinion(
            rule.on_opaque, rule.id, reason, rule.source, match.text, False, True, terms
        )
        return opinion, None

    def _ask_selector(self, ask: Any, trip: Trip) -> Any:
        try:
            return ask(trip)
        except Exception as error:
            doing = "matching" if trip.result is None else "post_tool"
            raise self.failure(doing, describe(error)) from error

    def _transaction(self, hook: str, trip: Trip) -> Transaction:
        if trip.transaction is None or hook == "mask":
            return self.runtime.transaction(writable=False)
        return self.runtime.transaction() if self.shadow else trip.transaction

    def _context(self, trip: Trip, transaction: Transaction) -> Context:
        rule, runtime = self.rule, self.runtime
        return Context(
            rule_id=rule.id,
            folder=rule.folder,
            clock=runtime.clock,
            dry_run=runtime.dry_run,
            has_approver=trip.can_pause or runtime.approver is not None,
            approved=rule.id in trip.approved,
            on_opaque=rule.on_opaque,
            session=trip.call.session,
            mask=lambda value: trip.mask(value, trip),
            shared=runtime.shared,
            kind=rule.kind,
            namespace=self.namespace,
            transaction=transaction,
            scope=self.selector.scope,
            is_hypothetical=trip.is_hypothetical,
        )
