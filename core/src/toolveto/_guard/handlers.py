"""Plain functions, added in code, as rules."""

from __future__ import annotations

import contextlib
import inspect
from types import SimpleNamespace
from typing import Any

from toolveto._kernel.errors import DuplicateName, InvalidHandler
from toolveto._kernel.hookspecs import HOOKS
from toolveto._kernel.kinds import Traits
from toolveto._kernel.registry import Function
from toolveto._policy.keys import Names
from toolveto._policy.rules import HANDLER, RESERVED_IDS, Rule


def handler_rule(hook: str, name: str, function: Function, traits: Traits) -> Rule:
    """A rule for every tool, whose one hook is the function."""
    if name in RESERVED_IDS:
        raise DuplicateName(f"The guard's own decisions go by the name {name!r}. Pick another.")
    positional, keywords = _arguments(hook, name, function)

    def call(**offered: Any) -> Any:
        return function(*map(offered.get, positional), **{key: offered[key] for key in keywords})

    plugin, hooks = SimpleNamespace(**{hook: call}), {hook: positional + keywords}
    return Rule(id=name, kind=HANDLER, plugin=plugin, traits=traits, hooks=hooks)


def _arguments(hook: str, name: str, function: Function) -> tuple[Names, Names]:
    """What to pass by position and what by name. A function need not use the hook's names."""
    offered = HOOKS[hook][:-1]
    try:
        signature = inspect.signature(function)
    except ValueError:
        return offered, ()
    names = tuple(signature.parameters)
    shapes = [((), names)] if set(HOOKS[hook]).issuperset(names) else []
    for positional, keywords in [*shapes, (offered, ("ctx",) if "ctx" in names else ())]:
        with contextlib.suppress(TypeError):
            signature.bind(*positional, **dict.fromkeys(keywords))
            return positional, keywords
    raise InvalidHandler(f"The handler {name!r} at {hook} must take ({', '.join(offered)}).")
