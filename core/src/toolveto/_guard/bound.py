"""A rule as pluggy calls it: matching the call, running the kind's hook, and naming its answer."""

import functools
from collections.abc import Callable
from inspect import ismethod
from typing import Any

import attrs

from toolveto._guard.call_state import CallState
from toolveto._guard.context import SESSION_HINT, Context, NoState, StatePlace
from toolveto._guard.runtime import Runtime
from toolveto._guard.waiting import TimedOut, is_async, is_awaitable, settle, within
from toolveto._kernel.calls import Call, Result, Run
from toolveto._kernel.errors import PluginError, describe
from toolveto._kernel.hookspecs import ANSWERS, HOOKS, VETO_POINTS, hookimpl
from toolveto._kernel.registry import Handler, Registry
from toolveto._kernel.verdicts import NO_TERMS, Answer, Deny, Event, Opinion, sentences
from toolveto._matching.groups import Match
from toolveto._matching.paths import Opaque
from toolveto._matching.selector import EVERY_CALL, WHOLE_CALL
from toolveto._matching.subject import in_hook_for
from toolveto._policy.rules import HANDLER, Rule
from toolveto._state.store import is_same_value
from toolveto._state.transaction import Transaction

_DOES = {"allow": "allows", "ask": "asks about", "deny": "denies"}
# A NamedTuple's own constructor takes twice as long.
_new_tuple = tuple.__new__
# The rules of a kind share its methods.
_is_async_method = functools.lru_cache(maxsize=256)(is_async)


def cannot_read(doubt: Opaque, piece: str) -> str:
    """The reason for a piece that cannot be judged: which, why, and what to do about it."""
    return f"Part of this call cannot be read ({piece}), because {doubt.why}. {doubt.fix}"


@attrs.define(eq=False)
class BoundRule(Handler):
    """One rule inside a guard, as a handler for the Registry.

    Its hookimpls get the CallState as `ctx`, and give the kind's hooks a Context of their own.
    A Deny and every fault in plugin code become an Opinion, which vetoes.
    """

    rule: Rule
    #: The kind's instance. If it has `open` or `close`, it is this guard's own copy.
    plugin: Any
    runtime: Runtime
    registry: Registry
    place: StatePlace
    #: Whether its policy reads the time or the prompt, as its kind's own selectors then might.
    is_surrounded: bool = False
    #: The calls of its blocking hooks that have timed out, each of which still holds a thread.
    late: set[Any] = attrs.Factory(set)
    #: Whether its `pre_tool` takes no arguments and needs no thread or surroundings.
    _is_bare: bool = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        rule = self.rule
        needs_more = rule.traits.blocking or self.is_surrounded
        self._is_bare = rule.hooks.get("pre_tool") == () and not needs_more
        if rule.traits.blocking or rule.declared.is_slow:
            self.runtime.may_block = True
        for hook in rule.hooks:
            function = getattr(self.plugin, hook)
            if _is_async_method(function.__func__) if ismethod(function) else is_async(function):
                self.runtime.may_block = True
        if "mask" in rule.hooks:
            self.runtime.has_masks = True

    def fire(self, hook: str, state: CallState, payload: object, **rest: Any) -> Any:
        """Fire this rule alone, at a hook where each rule sees the answer of the one before."""
        return self.registry.fire(hook, payload, (self,), ctx=state, **rest)

    @hookimpl
    def unmask(self, text: str, ctx: CallState) -> Any:
        return None if self.rule.shadow else self._call("unmask", ctx, text)

    @hookimpl
    def prompt(self, text: str, run: Run, ctx: CallState) -> Any:
        failure = self._call("prompt", ctx, text, run)
        return None if self.rule.shadow else failure

    @hookimpl
    def rewrite(self, call: Call, ctx: CallState) -> Any:
        return self._answer("rewrite", ctx, self.applies, call)

    @hookimpl
    def pre_tool(self, ctx: CallState) -> Any:
        if ctx.is_by_name:
            return self._call("pre_tool", ctx, ctx.call)
        said: Any = None
        rule = self.rule
        selector, effect, cover = rule.selector, rule.traits.effect, None
        try:
            if effect == "permit":
                cover = selector.cover(ctx)
                match = cover and Match(str(selector) if selector.matcher else "")
            else:
                match = selector.match(ctx)
            if match is None:
                return None
            if match.limit or (match.opaque and effect == "restrict"):
                said = self._doubt(match, ctx)
            elif self._is_bare:
                said = self._call_bare(match, ctx)
            elif "pre_tool" in rule.hooks:
                said = self._call("pre_tool", ctx, ctx.call)
            if type(said) is not Opinion and isinstance(said, Answer):
                said = self._opinion(said, match, ctx)
                if said.verdict == "allow" and effect != "permit":
                    # Another kind's Allow counts only if it inspects, and the whole call matches.
                    cover = selector.cover(ctx) if effect == "inspect" else None
                    said = said if cover is WHOLE_CALL else None
        except Exception as error:
            said = self._failure("matching", error, ctx)
        if said is None or (said.verdict == "deny" and not rule.shadow):
            return said
        if rule.shadow:
            ctx.shadow += (said,)
        else:
            ctx.heard.append((rule, said, cover))
        return None

    @hookimpl
    def claim(self, call: Call, ctx: CallState) -> Any:
        return self._answer("claim", ctx, self.applies, call)

    @hookimpl
    def post_tool(self, call: Call, result: Result, ctx: CallState) -> Any:
        return self._answer("post_tool", ctx, self.sees_result, call, result)

    @hookimpl
    def stop(self, run: Run, ctx: CallState) -> Any:
        return self._answer("stop", ctx, self._applies_to_run, run)

    @hookimpl
    def mask(self, value: Any, call: Call, ctx: CallState) -> Any:
        return self._call("mask", ctx, value, call)

    @hookimpl
    def observe(self, event: Event, ctx: CallState) -> Any:
        return self._call("observe", ctx, event)

    # Whether the rule applies. These raise whatever an op raises.

    def applies(self, state: CallState) -> Match | None:
        """Whether a hook other than `pre_tool` fires. Doubt fires it, unless told to ignore it."""
        rule = self.rule
        if rule.traits.effect == "permit":
            return EVERY_CALL if rule.selector.cover(state) else None
        match = rule.selector.match(state)
        ignored = rule.traits.effect == "restrict" and rule.on_opaque == "ignore"
        return None if match and match.opaque and ignored else match

    def sees_result(self, state: CallState) -> Match | None:
        """Whether `post_tool` fires, for a call in this rule's scope or one that it watches."""
        if self not in state.cache:  # The hook may fire once for each piece of the result.
            watches, call = self.rule.declared.watches, state.call
            follows = self.rule.traits.follows_text and state.result and state.result.stands_for
            if follows or (
                watches and any(w.scope.includes(call) and w.match(state) for w in watches)
            ):
                state.cache[self] = EVERY_CALL
            else:
                is_in_scope = not watches or self.rule.selector.scope.includes(call)
                state.cache[self] = self.applies(state) if is_in_scope else None
        match: Match | None = state.cache[self]
        return match

    def _applies_to_run(self, state: CallState) -> Match | None:
        """Whether `stop` fires. A run has no arguments, so a rule that tests them always does."""
        tests = self.rule.selector.leaves
        return self.applies(state) if all(t.reading.origin == "call" for t in tests) else EVERY_CALL

    def objection_to_no_session(self, state: CallState) -> Opinion | None:
        """The veto for a call that has no session, if this rule would have to record it."""
        try:
            for selector in self.rule.declared.must_record:
                if selector.scope.includes(state.call) and selector.match(state):
                    raise NoState(f"must remember this call in its session, {SESSION_HINT}", False)
        except Exception as error:
            return self._failure("matching", error, state)
        return None

    # From a hook's answer to an opinion

    def _doubt(self, match: Match, state: CallState) -> Opinion | None:
        """The opinion of a rule whose op could not tell whether it matches."""
        rule = self.rule
        verdict = "deny" if match.limit else rule.on_opaque
        if verdict == "ignore":
            return None
        assert match.doubt
        piece = state.quote(match.pieces[:1], state)
        if match.limit:
            reason = f"This call is too big to judge: {match.limit}. Split it up or simplify it."
        else:
            reason = cannot_read(match.doubt, piece)
        return Opinion(
            *(verdict, rule.id, reason, rule.source, match.text),
            opaque=not match.limit,
            piece=piece,
            # With the rule's own terms, sending "lots" for an amount cannot change who answers.
            terms=rule.declared.ask_terms or NO_TERMS,
            unreadable=match.is_unreadable,
        )

    def _answer(
        self, hook: str, state: CallState, applies: Callable[[CallState], Match | None], *args: Any
    ) -> Any:
        """A veto, new arguments or a new result, if the rule applies. A shadow rule's is noted."""
        rule = self.rule
        answer: Any
        try:
            match = applies(state)
        except Exception as error:
            answer = self._failure("matching", error, state)
        else:
            answer = match and self._call(hook, state, *args)
            if match and isinstance(answer, Answer):
                answer = self._opinion(answer, match, state) if isinstance(answer, Deny) else None
        if not rule.shadow or answer is None:
            return answer
        what, before = ("arguments", state.call.args) if hook == "rewrite" else ("result", args[-1])
        if isinstance(answer, Opinion):
            state.shadow += (answer,)
        elif not is_same_value(answer, before):
            reason = rule.reason or f"Rule {rule.id} would change the {what}."
            state.shadow += (Opinion("change", rule.id, reason, rule.source),)
        return None

    def _opinion(self, answer: Any, match: Match, state: CallState) -> Opinion:
        """An answer under this rule's name. The policy's reason outranks the hook's."""
        rule = self.rule
        verdict, reason, matched = answer.verdict, rule.reason or answer.reason, match.text
        piece = detail = ""
        if answer.piece:
            piece = state.quote([answer.piece], state)
        elif match.pieces and verdict != "allow":
            piece = state.quote(match.blamed(state.call) if match.culprits else match.pieces, state)
        if not reason:
            reason = f"Rule {rule.id} {_DOES[verdict]} this call{piece and f' ({piece})'}."
        elif rule.reason and answer.reason:
            detail, matched = answer.reason, f"{answer.reason} {matched}".rstrip()
        if verdict == "deny" and answer.hint:
            reason = sentences(reason, answer.hint)
        terms = attrs.evolve(answer, reason="", piece=None) if verdict == "ask" else NO_TERMS
        return Opinion(
            verdict, rule.id, reason, rule.source, matched, False, False, terms, piece, detail
        )

    # Running plugin code

    def _call(self, hook: str, state: CallState, *args: Any) -> Any:
        """What the kind's hook returns, if that is an answer. A fault gives an Opinion."""
        rule, transaction = self.rule, None
        function = getattr(self.plugin, hook)
        arguments = {}
        outer = in_hook_for.set(state) if self.is_surrounded else None
        try:
            for name in rule.hooks[hook]:
                if name == "ctx":
                    transaction = self._transaction(hook, state)
                    arguments[name] = self._context(state, transaction)
                else:
                    arguments[name] = args[HOOKS[hook].index(name)]
            if rule.traits.blocking and not is_async(function):
                call = functools.partial(function, **arguments)
                answer = within(self.runtime.settings.hook_timeout, call, self.late)
            else:
                answer = function(**arguments)
            if answer is not None and type(answer) not in ANSWERS[hook]:
                answer = self._settled(hook, answer)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if "ctx" in arguments:  # The hook may still be running, and must not reach the state.
                vars(arguments["ctx"])["_transaction"] = None
            return self._failure(hook, error, state)
        finally:
            if outer:
                in_hook_for.reset(outer)
        if rule.shadow and transaction and state.transaction and not isinstance(answer, Deny):
            state.transaction.followers.append(transaction)
        return answer

    def _call_bare(self, match: Match, state: CallState) -> Any:
        """As `_call`, for a bare `pre_tool`. A Deny that says nothing comes back as an Opinion.

        That is a denylist's denial, for which `_call` and `_opinion` would add an eighth.
        """
        try:
            answer = self.plugin.pre_tool()
            if type(answer) is not Deny:
                return None if answer is None else self._settled("pre_tool", answer)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return self._failure("pre_tool", error, state)
        if answer.reason or answer.hint or answer.piece or match.culprits or not match.pieces:
            return answer
        rule, piece = self.rule, state.quote(match.pieces, state)
        reason = rule.reason or f"Rule {rule.id} denies this call ({piece})."
        return _new_tuple(Opinion, (
            "deny", rule.id, reason, rule.source, match.text,
            False, False, NO_TERMS, piece, "", False,
        ))  # fmt: skip

    def _settled(self, hook: str, answer: Any) -> Any:
        """An answer that may have to be awaited, or may be a plain function's True or False."""
        if is_awaitable(answer):
            # What an async `open` made belongs to the loop on which it ran.
            pinned = is_async(getattr(self.plugin, "open", len))
            answer = settle(answer, self.runtime.settings.hook_timeout, in_background=pinned)
        if isinstance(answer, bool) and self.rule.kind == HANDLER and hook in VETO_POINTS:
            return None if answer else Deny()
        if not isinstance(answer, ANSWERS[hook]):
            wanted = ", ".join(cls.__name__ for cls in ANSWERS[hook]).removesuffix("Type")
            raise PluginError(f"it returned a {type(answer).__name__}, and not one of {wanted}")
        return None if hook == "observe" else answer

    def _failure(self, doing: str, error: BaseException, state: CallState) -> Opinion:
        """The veto for a fault. It names the plugin and the cause."""
        rule = self.rule
        if isinstance(error, NoState):
            why, failed = error.args
            return Opinion("deny", rule.id, f"Rule {rule.id} {why}", rule.source, failed=failed)
        plugin = "a function" if rule.kind == HANDLER else f"the kind {rule.kind!r}"
        if doing == "matching":
            selectors = (rule.selector, *rule.declared.watches, *rule.declared.must_record)
            ops = {test.op_name for each in selectors for test in each.leaves}
            plugin = f"the op {' or '.join(map(repr, sorted(ops)))}"
        is_own_words = isinstance(error, PluginError | TimedOut)
        shown = cause = str(error) if is_own_words else describe(error)
        # An exception's message may quote the result, or the user's words.
        if state.result is not None and doing in ("matching", "post_tool") and not is_own_words:
            shown = type(error).__name__
        elif doing in ("unmask", "prompt") and not is_own_words:
            shown = cause = type(error).__name__
        reason = f"Rule {rule.id} failed in {doing}: {shown} (in {plugin})."
        return Opinion("deny", rule.id, reason, rule.source, cause, failed=True)

    def _transaction(self, hook: str, state: CallState) -> Transaction:
        """The step's transaction. A shadow rule gets its own, and other hooks a read-only one."""
        writable = state.transaction is not None and hook != "mask"
        if state.transaction and writable and not self.rule.shadow:
            return state.transaction
        return Transaction(self.runtime.store, self.runtime.clock, writable=writable)

    def _context(self, state: CallState, transaction: Transaction) -> Context:
        rule, runtime = self.rule, self.runtime
        return Context(
            rule_id=rule.id,
            folder=rule.folder,
            clock=runtime.clock,
            dry_run=runtime.dry_run,
            has_approver=state.can_pause or runtime.settings.approver is not None,
            approved=rule.id in state.approved,
            on_opaque=rule.on_opaque,
            scope=rule.selector.scope,
            on_result=rule.on_result,
            unfiltered=state.unfiltered,
            session=state.call.session,
            mask=lambda value: state.mask(value, state),
            shared=runtime.shared,
            place=self.place,
            transaction=transaction,
            is_hypothetical=state.is_hypothetical,
        )
