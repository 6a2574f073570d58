"""One policy within a guard: its rules by hook, its floors, and its own verdict."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from toolveto._calls import Call
from toolveto._errors import InvalidHandler, describe
from toolveto._guard.bound import BoundRule
from toolveto._guard.handlers import HookRegistry, handler_rule
from toolveto._guard.runtime import Opened, Runtime
from toolveto._guard.trip import Trip, Veto
from toolveto._hookspecs import HOOKS
from toolveto._kinds import Traits
from toolveto._matching.index import Index
from toolveto._matching.selector import Cover, Pool, Selector
from toolveto._policy.policy import Policy
from toolveto._policy.rules import FLOOR, GUARD, Rule
from toolveto._registry import Handler
from toolveto._state.view import namespace
from toolveto._verdicts import Ask, Deny, Opinion, Verdict
from toolveto._waiting import is_async, settle

CLOSED = Opinion("deny", GUARD, "The guard has been closed.", failed=True)
_OUTSIDE_FLOOR = "This call is outside the floor, which no rule or approval overrides."

#: A rule, its Ask or Allow, and what the Allow covers.
_Heard = tuple[Rule, Opinion, Cover | None]


class Layer:
    """Readers take no lock: whatever can change is replaced whole."""

    def __init__(self, policy: Policy, runtime: Runtime, namespace: str) -> None:
        self.policy = policy
        self.namespace = namespace
        self.closed = False
        self._runtime = runtime
        self._opened = Opened(runtime, policy)
        self._lock = threading.RLock()
        self._registry = HookRegistry()
        #: For each text of an edited policy, its default and the rules that it does not have.
        self._texts = [
            (text.default, {*_with_companions(policy)}.difference(_with_companions(text)))
            for text in ((policy.edit.baseline, policy.edit.written) if policy.edit else ())
        ]
        self._rivals = _rivals(policy)
        self._bound = rules = [self._bind(rule) for rule in _with_companions(policy)]
        self._rules = {hook: [r for r in rules if hook in r.rule.hooks] for hook in HOOKS}
        self._added: dict[str, tuple[BoundRule, ...]] = dict.fromkeys(HOOKS, ())
        self._indexes = {
            "rewrite": _index(self._rules["rewrite"]),
            "pre_tool": _index(rule for rule in rules if rule.speaks_before_the_tool),
            "claim": _index(self._rules["claim"]),
            "observe": _index(self._rules["observe"]),
            "post_tool": Index(
                (selector, rule)
                for rule in self._rules["post_tool"]
                for selector in (rule.selector, *rule.watches)
            ),
        }
        self._recorders = Index((s, rule) for rule in rules for s in rule.rule.must_record)
        self._has_recorders = len(self._recorders) > 0
        self._floors = [(floor, Index((s, s) for s in floor.selectors)) for floor in policy.floors]
        self._installed_floors: dict[object, Callable[[Call], Any]] = {}
        #: The hooks that anything here has ever used, so that a step can skip the layer.
        self.hooks = frozenset(hook for hook in HOOKS if self._rules[hook])

    def rules(self, hook: str) -> list[BoundRule]:
        """Every rule with this hook, in order."""
        return [*self._rules[hook], *self._added[hook]]

    def bound_rules(self) -> list[BoundRule]:
        """The policy's rules, and then the handlers."""
        return [*self._bound, *(rule for added in self._added.values() for rule in added)]

    def candidates(self, hook: str, trip: Trip) -> Sequence[BoundRule]:
        """The rules with this hook that might apply to the call, in order."""
        found = self._indexes[hook].candidates(trip)
        added = self._added[hook]
        return [*found, *added] if added else found

    def judge(self, trip: Trip, asks: list[Opinion]) -> Opinion | None:
        """Steps 2 and 3. Adds to `asks`, and returns the Deny or Allow if any. May raise Veto."""
        if self.closed:
            raise Veto(CLOSED)
        heard: list[_Heard] = []
        for rule in self.candidates("pre_tool", trip):
            if rule.shadow:
                _judge_in_shadow(rule, trip)
            elif said := rule.judge(trip):
                opinion, cover = said
                if opinion.verdict == "deny":
                    return opinion
                if opinion.verdict == "ask":
                    asks.append(opinion)
                heard.append((rule.rule, opinion, cover))
        if self._has_recorders and not trip.call.session:
            self._require_a_session(trip)
        if self._floors or self._installed_floors:
            self._check_floors(trip)
        if not self._texts:
            return self._settle(self.policy.default, heard, asks)
        baseline, written = (
            self._settle(default, [each for each in heard if each[0] not in absent], asks)
            for default, absent in self._texts
        )
        # A call must pass both texts, and is allowed by name only if both allow it so.
        denials = [each for each in (baseline, written) if each and each.verdict == "deny"]
        return denials[0] if denials else written and baseline

    def _settle(self, default: Verdict, heard: list[_Heard], asks: list[Opinion]) -> Opinion | None:
        """The Allow that covers the call, if any. Applies the default if no rule has lifted it."""
        allowed = doubt = pool = None
        asked = False
        for _, opinion, cover in heard:
            if opinion.verdict == "ask":
                # Doubt may tighten the default but not lift it, or a denylist could loosen.
                doubt, asked = (opinion, asked) if opinion.opaque else (doubt, True)
            elif allowed is None and cover is not None:
                pool = pool or Pool()
                allowed = opinion if pool.completes(cover) else None
        if default == "deny" and not (allowed or asked):
            return self._default("deny", doubt)
        if default == "ask" and not (allowed or asked or doubt):
            ask = self._default("ask", None)
            if not (self._texts and ask in asks):
                asks.append(ask)
        return allowed

    def could_run(self, trip: Trip) -> bool:
        """False if this layer denies the tool whatever its arguments."""
        call = trip.call
        if self.closed or not all(index.in_scope(call) for _, index in self._floors):
            return False
        could_pass = self.policy.default != "deny" or bool(self._added["pre_tool"])
        for rule in self._indexes["pre_tool"].in_scope(call):
            if rule.shadow or "pre_tool" not in rule.rule.hooks:
                continue
            if not rule.rule.traits.by_name:
                could_pass = True
                continue
            answer = rule.fire("pre_tool", trip, call)
            if isinstance(answer, Deny):
                if not (rule.selector.matcher or rule.selector.unless):
                    return False
            elif isinstance(answer, Ask) or (answer and rule.effect != "restrict"):
                could_pass = True
        return could_pass

    def add(self, hook: str, name: str, handler: Handler, traits: Traits) -> Callable[[], None]:
        with self._lock, contextlib.ExitStack() as on_error:
            release_name = self._registry.add(hook, name, handler)
            on_error.callback(release_name)
            timeout = self._runtime.hook_timeout
            rule = self._bind(handler_rule(hook, name, handler, traits, timeout))
            on_error.pop_all()
            self._added[hook] += (rule,)
            self.hooks |= {hook}

        def undo() -> None:
            with self._lock:
                release_name()
                self._added[hook] = tuple(each for each in self._added[hook] if each is not rule)

        return undo

    def install_floor(self, covers: Callable[[Call], Any]) -> Callable[[], None]:
        if not callable(covers):
            raise InvalidHandler("A floor must be callable.")
        token = object()
        with self._lock:
            self._runtime.may_block |= is_async(covers)
            self._installed_floors = {**self._installed_floors, token: covers}

        def undo() -> None:
            with self._lock:
                floors = self._installed_floors.items()
                self._installed_floors = {key: each for key, each in floors if key is not token}

        return undo

    def close(self) -> None:
        self.closed = True
        self._opened.close()

    def _bind(self, rule: Rule) -> BoundRule:
        plugin = rule.plugin
        if hasattr(plugin, "open") or hasattr(plugin, "close"):
            plugin = self._opened.add(plugin, rule.id, rule.folder)
        space = namespace(self.namespace, "edit") if rule in self._rivals else self.namespace
        bound = BoundRule(rule, plugin, self._runtime, space)
        if bound.may_block:
            self._runtime.may_block = True
        return bound

    def _require_a_session(self, trip: Trip) -> None:
        for rule in dict.fromkeys(self._recorders.candidates(trip)):
            try:
                if objection := rule.objection_to_no_session(trip):
                    raise Veto(objection)
            except Veto as veto:
                if not rule.shadow:
                    raise
                trip.shadow += (veto.opinion,)

    def _check_floors(self, trip: Trip) -> None:
        source = None
        try:
            for floor, index in self._floors:
                source = floor.source
                if not _covers(index, trip):
                    raise Veto(Opinion("deny", FLOOR, _OUTSIDE_FLOOR, source))
            source = None
            for covers in self._installed_floors.values():
                if settle(covers(trip.call), self._runtime.hook_timeout) is not True:
                    raise Veto(Opinion("deny", FLOOR, _OUTSIDE_FLOOR))
        except (Veto, KeyboardInterrupt):
            raise
        except BaseException as error:
            reason = f"The floor failed: {describe(error)}"
            raise Veto(Opinion("deny", FLOOR, reason, source, failed=True)) from error

    def _default(self, verdict: Any, doubt: Opinion | None) -> Opinion:
        reason = f"No rule allows this call, and the policy's default is {verdict}."
        if doubt:
            return Opinion(verdict, None, f"{reason} {doubt.reason}", self.policy.name)
        return Opinion(verdict, None, reason, self.policy.name)


def _with_companions(policy: Policy) -> list[Rule]:
    return [each for rule in policy.rules for each in (rule, rule.companion) if each]


def _rivals(policy: Policy) -> set[Rule]:
    """The rules of an untrusted edit that have a trusted rule's id, and must not reach its state.

    Any other keeps its state where it will be once the edit is trusted.
    """
    trusted = set(_with_companions(policy.edit.baseline)) if policy.edit else set()
    ids = {rule.id for rule in trusted}
    return {rule for rule in _with_companions(policy) if rule.id in ids and rule not in trusted}


def _index(rules: Iterable[BoundRule]) -> Index[BoundRule]:
    return Index((rule.selector, rule) for rule in rules)


def _judge_in_shadow(rule: BoundRule, trip: Trip) -> None:
    try:
        if said := rule.judge(trip):
            trip.shadow += (said[0],)
    except Veto as veto:
        trip.shadow += (veto.opinion,)


def _covers(index: Index[Selector], trip: Trip) -> bool:
    pool = Pool()
    covers = (selector.cover(trip) for selector in index.candidates(trip))
    return any(cover is not None and pool.completes(cover) for cover in covers)
