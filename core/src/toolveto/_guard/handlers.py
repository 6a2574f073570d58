"""Plain functions, added in code, as rules."""

from __future__ import annotations

import inspect
from types import SimpleNamespace
from typing import Any

import attrs

from toolveto._errors import DuplicateName, InvalidHandler
from toolveto._hookspecs import HOOKS, VETO_POINTS
from toolveto._kinds import Traits
from toolveto._policy.rules import RESERVED_IDS, Rule
from toolveto._registry import Handler, Registry
from toolveto._verdicts import Deny
from toolveto._waiting import is_async, settle


class HookRegistry(Registry):
    """A guard takes handlers at all seven hooks."""

    points = tuple(HOOKS)


def handler_rule(hook: str, name: str, handler: Handler, traits: Traits, timeout: float) -> Rule:
    """A rule for every tool, whose one hook is the handler."""
    if name in RESERVED_IDS:
        raise DuplicateName(f"The kernel's own decisions go by the name {name!r}. Pick another.")
    positional, keywords = _arguments(hook, name, handler)

    def call_handler(**offered: Any) -> Any:
        answer = handler(*map(offered.get, positional), **{key: offered[key] for key in keywords})
        answer = settle(answer, timeout)
        if hook in VETO_POINTS and isinstance(answer, bool):
            return None if answer else Deny()
        return answer

    return Rule(
        id=name,
        kind="handler",
        plugin=SimpleNamespace(**{hook: call_handler}),
        traits=attrs.evolve(
            traits, effect="inspect", blocking=traits.blocking or is_async(handler)
        ),
        hooks={hook: positional + keywords},
    )


def _arguments(hook: str, name: str, handler: Handler) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """What to pass by position and what by name. A handler need not use the hook's names."""
    offered = HOOKS[hook]
    try:
        signature = inspect.signature(handler)
    except ValueError:
        return offered, ()
    names = tuple(signature.parameters)
    context = ("ctx",) if "ctx" in names else ()
    shapes = [((), names)] if {*offered, "ctx"}.issuperset(names) else []
    for positional, keywords in [*shapes, (offered, context)]:
        try:
            signature.bind(*positional, **dict.fromkeys(keywords))
        except TypeError:
            continue
        return positional, keywords
    raise InvalidHandler(f"The handler {name!r} at {hook} must take ({', '.join(offered)}).")
