"""One policy within a guard: its rules by hook, its floors, and its own verdict."""

import contextlib
from collections.abc import Iterable

import attrs

from toolveto._guard.additions import Additions
from toolveto._guard.bound import BoundRule, cannot_read
from toolveto._guard.call_state import CallState, Heard
from toolveto._guard.context import StatePlace
from toolveto._guard.places import Placed, with_companions
from toolveto._guard.runtime import Opened, Runtime
from toolveto._guard.waiting import settle
from toolveto._kernel.errors import describe
from toolveto._kernel.hookspecs import HOOKS
from toolveto._kernel.registry import Registry, Stopped, Vetoed
from toolveto._kernel.verdicts import FLOOR, GUARD, LIMIT, Ask, Deny, Opinion, Verdict
from toolveto._matching.index import Index
from toolveto._matching.selector import Pool, Selector
from toolveto._policy.rules import Rule

CLOSED = Opinion("deny", GUARD, "The guard has been closed.", failed=True)
_OUTSIDE_FLOOR = "This call is outside the floor, which no rule or approval overrides."


Rules = tuple[BoundRule, ...]


class Layer:
    """One policy's rules inside a guard.

    Its indexes choose which rules a call might concern, and its Registry fires them. Readers take
    no lock, because whatever can change is replaced whole.
    """

    def __init__(
        self, placed: Placed, runtime: Runtime, opened: Opened, additions: Additions
    ) -> None:
        self.policy = policy = placed.policy
        #: The veto for every call, once the layer can judge none.
        self.closed: Opinion | None = None
        self.registry = Registry(HOOKS)
        self._runtime = runtime
        self._opened = opened
        self._additions = additions
        self._added = additions.registry.added
        if "prompt" in policy.surroundings:
            runtime.keeps_prompts = True
        if policy.secrets:
            runtime.has_masks = True
        #: For each text of an edited policy, its default and the rules that it does not have.
        self._texts = [
            (text.default, {*with_companions(policy)}.difference(with_companions(text)))
            for text in ((policy.edit.baseline, policy.edit.written) if policy.edit else ())
        ]
        self._bound = rules = [self._bind(*each) for each in placed.rules]
        by_hook: dict[str, list[BoundRule]] = {hook: [] for hook in HOOKS}
        for bound in rules:
            for hook in bound.rule.hooks:
                by_hook[hook].append(bound)
        self._rules = {hook: tuple(found) for hook, found in by_hook.items()}
        self._indexes = {
            "rewrite": _index(self._rules["rewrite"]),
            "pre_tool": _index(each for each in rules if speaks_before_the_tool(each.rule)),
            "claim": _index(self._rules["claim"]),
            "observe": _index(self._rules["observe"]),
            "post_tool": Index(
                (selector, each)
                for each in self._rules["post_tool"]
                for selector in (each.rule.selector, *each.rule.declared.watches)
            ),
        }
        #: The rules that see every result that stands for other tools' results.
        self.text_followers = tuple(
            each for each in self._rules["post_tool"] if each.rule.traits.follows_text
        )
        recorded = [(s, r) for r in rules for s in r.rule.declared.must_record]
        self._recorders = Index(recorded) if recorded else None
        self._floors = [(floor, Index((s, s) for s in floor.selectors)) for floor in policy.floors]
        #: By scope alone, the permitting selectors that can say why the default had to decide.
        self._permits = Index(
            (Selector(rule.selector.scope), rule.selector)
            for rule in (policy.rules if policy.default != "allow" else ())
            if rule.traits.effect == "permit" and not rule.shadow
        )
        #: The hooks that anything here has ever used, so that a step can skip the layer.
        self.hooks = additions.hooks
        self.hooks.update(hook for hook in HOOKS if self._rules[hook])

    def rules(self, hook: str) -> Rules:
        """Every rule with this hook, in order."""
        return self._rules[hook] + self._added[hook]

    def bound_rules(self) -> list[BoundRule]:
        """The policy's rules, and then the functions that were added."""
        return [*self._bound, *(rule for added in self._added.values() for rule in added)]

    def select(self, hook: str, state: CallState) -> Rules:
        """The rules with this hook that might apply to the call, in order."""
        return self._indexes[hook].candidates(state) + self._added[hook]

    def rewrite(self, state: CallState) -> None:
        """Step 1 for this layer. Raises Stopped."""
        pending = list(self.select("rewrite", state))
        while pending:
            rule = pending.pop(0)
            args = rule.fire("rewrite", state, state.call)
            if args is not None and args is not state.call.args:
                state.replace_call(attrs.evolve(state.call, args=args))
                state.rewrites += (rule.rule.id,)
                if state.call.excess:
                    raise Vetoed(Opinion("deny", LIMIT, state.call.excess))
                # The new arguments may select later rules that the old ones did not.
                selected, rules = set(self.select("rewrite", state)), self.rules("rewrite")
                later = rules[rules.index(rule) + 1 :] if rule in rules else pending
                pending = [each for each in later if each in selected]

    def judge(self, state: CallState) -> Opinion | None:
        """Steps 2 and 3: add to the call's asks, and return the Allow if any. Raises Stopped."""
        if self.closed:
            raise Vetoed(self.closed)
        heard: list[Heard] = []
        state.heard = heard
        if rules := self._indexes["pre_tool"].candidates(state) + self._added["pre_tool"]:
            self.registry.fire("pre_tool", state.call, rules, ctx=state)
        if self._recorders and not state.call.session:
            self._require_a_session(self._recorders, state)
        if self._floors or self._additions.floors:
            self._check_floors(state)
        if not heard and self.policy.default == "allow":
            return None
        state.asks += tuple(opinion for _, opinion, _ in heard if opinion.verdict == "ask")
        if not self._texts:
            return self._apply_default(self.policy.default, heard, state)
        baseline, written = (
            self._apply_default(default, [each for each in heard if each[0] not in absent], state)
            for default, absent in self._texts
        )
        return written and baseline  # An edited policy allows by name only if both texts do.

    def _apply_default(
        self, default: Verdict, heard: list[Heard], state: CallState
    ) -> Opinion | None:
        """The Allow that covers the call. Without one or an Ask, the default asks or denies."""
        allowed = doubt = None
        asked, pool = False, Pool()
        for _, opinion, cover in heard:
            if opinion.verdict == "ask":
                # Doubt may tighten the default but not lift it, or a denylist could loosen.
                doubt, asked = (opinion, asked) if opinion.opaque else (doubt, True)
            elif allowed is None and cover is not None and pool.completes(cover):
                allowed = opinion
        if default == "allow" or allowed or asked:
            return allowed
        piece, why = _left_out(pool, self._permits, state)
        reason = f"No rule allows this call, and the policy's default is {default}."
        reason = f"{reason} {doubt.reason if doubt else why}".rstrip()
        opinion = Opinion(default, None, reason, self.policy.source, piece=piece)
        if default == "deny":
            raise Vetoed(opinion)
        if not (doubt or (self._texts and opinion in state.asks)):
            state.asks += (opinion,)
        return None

    def could_run(self, state: CallState) -> bool:
        """False if this layer denies the tool whatever its arguments. Raises Stopped."""
        call = state.call
        if self.closed or not all(index.in_scope(call) for _, index in self._floors):
            return False
        could_pass = self.policy.default != "deny" or bool(self._added["pre_tool"])
        for bound in self._indexes["pre_tool"].in_scope(call):
            rule = bound.rule
            if rule.shadow or "pre_tool" not in rule.hooks:
                continue
            if not rule.traits.by_name:
                could_pass = True
                continue
            answer = bound.fire("pre_tool", state, call)
            if isinstance(answer, Deny):
                if not rule.selector.is_conditional:
                    return False
            elif isinstance(answer, Ask) or (answer and rule.traits.effect != "restrict"):
                could_pass = True
        return could_pass

    def close(self) -> None:
        self.closed = CLOSED

    def _bind(self, rule: Rule, place: StatePlace) -> BoundRule:
        plugin = rule.plugin
        if hasattr(plugin, "open") or hasattr(plugin, "close"):
            plugin = self._opened.add(plugin, rule.id, rule.folder)
        is_surrounded = bool(self.policy.surroundings)
        return BoundRule(rule, plugin, self._runtime, self.registry, place, is_surrounded)

    def _require_a_session(self, recorders: Index[BoundRule], state: CallState) -> None:
        for bound in dict.fromkeys(recorders.candidates(state)):
            if objection := bound.objection_to_no_session(state):
                if not bound.rule.shadow:
                    raise Vetoed(objection)
                state.shadow += (objection,)

    def _check_floors(self, state: CallState) -> None:
        source = None
        try:
            for floor, index in self._floors:
                source = floor.source
                pool = Pool()
                parts = (selector.cover(state) for selector in index.candidates(state))
                if not any(cover is not None and pool.completes(cover) for cover in parts):
                    piece, why = _left_out(pool, index, state)
                    reason = f"{_OUTSIDE_FLOOR} {why}".rstrip()
                    raise Vetoed(Opinion("deny", FLOOR, reason, source, piece=piece))
            source = None
            for covers in self._additions.floors.values():
                if settle(covers(state.call), self._runtime.settings.hook_timeout) is not True:
                    raise Vetoed(Opinion("deny", FLOOR, _OUTSIDE_FLOOR))
        except (Stopped, KeyboardInterrupt):
            raise
        except BaseException as error:
            reason = f"The floor failed: {describe(error)}"
            raise Vetoed(Opinion("deny", FLOOR, reason, source, failed=True)) from error


def speaks_before_the_tool(rule: Rule) -> bool:
    """Whether a rule has a part in step 2. A restricting one gives `on_opaque` there."""
    hooks = rule.hooks.keys()
    if "pre_tool" in hooks:
        return True
    may_doubt = rule.traits.effect == "restrict" and bool(rule.selector.matcher)
    unscoped = {"unmask", "prompt", "stop", "mask", "observe"}
    return may_doubt and not hooks <= unscoped


def _index(rules: Iterable[BoundRule]) -> Index[BoundRule]:
    return Index((each.rule.selector, each) for each in rules)


def _left_out(pool: Pool, permits: Index[Selector], state: CallState) -> tuple[str, str]:
    """The piece that nothing permits, or else the tool; and a reason if it cannot be read."""
    gap = None
    with contextlib.suppress(Exception):  # The verdict is settled, and this only words it.
        gap = pool.gap(state, permits.first_in_scope(state.call))
    if gap is None or not gap.pieces:
        return state.quote([("tool", state.call.tool)], state), ""
    piece = state.quote(gap.pieces, state)
    return piece, cannot_read(gap.doubt, piece) if gap.doubt else ""
