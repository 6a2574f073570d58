"""Step 1 across layers: the order of rewrites, and keeping them from loosening a base."""

from collections.abc import Sequence

from toolveto._guard.bound import BoundRule
from toolveto._guard.call_state import CallState
from toolveto._guard.layer import Layer
from toolveto._kernel.calls import Call
from toolveto._kernel.registry import Vetoed
from toolveto._kernel.verdicts import GUARD, Opinion
from toolveto._state.store import is_same_value

#: A base, and the call as it would have seen it without the layers above and beside it.
Form = tuple[Layer, CallState]


class Rewriter:
    """The rewrites of a guard's layers. The lowest run last, so none above can take them back."""

    def __init__(self, stacks: Sequence[Sequence[Layer]]) -> None:
        self._stacks = stacks

    def rewrite(self, state: CallState) -> list[Form]:
        """Change the call. Returns the other forms of it that bases must pass. Raises Stopped."""
        if len(self._stacks) == len(self._stacks[0]) == 1:
            self._stacks[0][0].rewrite(state)
            return []
        forms: list[Form] = []
        for depth, stack in reversed(list(enumerate(self._stacks))):
            given = state.call
            changers = _rewrite(stack, state)
            for base in stack[:-1] if changers else ():
                sources = {each.source for each in base.policy.layers}
                own = [layer for layer in stack if layer.policy.source in sources]
                strangers = [layer for layer in changers if layer not in own]
                if strangers and stack.index(strangers[-1]) < stack.index(base):
                    _require_intact(own, strangers[-1], state)
                if strangers:
                    parents = [layer for each in self._stacks[:depth] for layer in each]
                    _rewrite([*parents, *own], alone := _copy(state, given))
                    forms.append((base, alone))
        return forms

    def judge(self, forms: Sequence[Form], state: CallState) -> None:
        """Add to a call what its bases say of its other forms. Raises Stopped."""
        for base, alone in forms:
            if not is_same_value(alone.call.args, state.call.args):
                base.judge(alone)
                _require_same_reach(base, alone, state)
                askers = {(ask.rule, ask.source) for ask in state.asks}
                state.asks += tuple(a for a in alone.asks if (a.rule, a.source) not in askers)


def _rewrite(layers: Sequence[Layer], state: CallState) -> list[Layer]:
    """Run some layers' rewrites, and return those that changed the call, in that order."""
    changers = []
    for layer in reversed(layers):
        if "rewrite" in layer.hooks:
            before = state.call
            layer.rewrite(state)
            changers += [layer] * (state.call is not before)
    return changers


def _require_intact(own: Sequence[Layer], later: Layer, state: CallState) -> None:
    """Refuse a call on which one base has undone the rewrite of another beside it."""
    _rewrite(own, again := _copy(state, state.call))
    if not is_same_value(again.call.args, state.call.args):
        names = f"{own[-1].policy.name} and {later.policy.name}"
        reason = f"The policies {names} rewrite this call in ways that conflict."
        raise Vetoed(Opinion("deny", GUARD, reason))


def _require_same_reach(base: Layer, alone: CallState, state: CallState) -> None:
    """Refuse a rewrite that takes a call away from a base's counting, redacting or logging."""
    for hook in ("claim", "post_tool", "observe"):
        for bound in base.select(hook, alone):
            if not bound.rule.shadow and _escapes(bound, alone, state):
                reason = "A rewrite in another layer would take this call out of this rule's reach."
                raise Vetoed(Opinion("deny", bound.rule.id, reason, bound.rule.source))


def _escapes(bound: BoundRule, alone: CallState, state: CallState) -> bool:
    rule = bound.rule
    watched = (each.split()[0] for each in rule.declared.watches)
    try:
        is_in_scope = rule.selector.scope.includes(state.call)
        if is_in_scope and bound.applies(alone) and not bound.applies(state):
            return True
        in_scope = (each for each in watched if each.scope.includes(state.call))
        return any(each.match(alone) and not each.match(state) for each in in_scope)
    except Exception:
        return True


def _copy(state: CallState, call: Call) -> CallState:
    copy = CallState(call, None, state.mask, state.quote, state.runtime)
    copy.can_pause = state.can_pause
    return copy
