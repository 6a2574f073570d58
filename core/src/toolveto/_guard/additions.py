"""The handlers and floors that code adds to a guard."""

import contextlib
import inspect
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from toolveto._guard.bound import BoundRule
from toolveto._guard.context import StatePlace
from toolveto._guard.runtime import Runtime
from toolveto._guard.waiting import is_async
from toolveto._kernel.calls import Call
from toolveto._kernel.errors import DuplicateName, InvalidHandler
from toolveto._kernel.hookspecs import HOOKS
from toolveto._kernel.kinds import Traits
from toolveto._kernel.registry import Function, Registry
from toolveto._kernel.verdicts import RESERVED_IDS
from toolveto._policy.checking import Names
from toolveto._policy.rules import HANDLER, Rule
from toolveto._state.transaction import namespace


class Additions:
    """What code has added to one guard. It joins the top layer of whichever policy is in force."""

    def __init__(self, runtime: Runtime, namespace: str) -> None:
        self.registry = Registry(HOOKS)
        self.floors: dict[object, Callable[[Call], Any]] = {}
        #: The hooks that it, or any layer that it joined, has used. A step skips the others.
        self.hooks: set[str] = set()
        self._runtime = runtime
        self._namespace = namespace
        self._lock = threading.RLock()

    def add(self, hook: str, name: str, function: Function, traits: Traits) -> Callable[[], None]:
        """Add a function as a rule for every tool, and return a function that undoes this."""
        self.registry.require_valid(hook, name, function)
        rule = _handler_rule(hook, name, function, traits)
        place = StatePlace(namespace(self._namespace, "live"), HANDLER, name, name)
        if is_async(function):
            self._runtime.may_block = True
        self.hooks.add(hook)
        bound = BoundRule(rule, rule.plugin, self._runtime, self.registry, place)
        return self.registry.add(hook, name, bound)

    def install_floor(self, covers: Callable[[Call], Any]) -> Callable[[], None]:
        if not callable(covers):
            raise InvalidHandler("A floor must be callable.")
        token = object()
        if is_async(covers):
            self._runtime.may_block = True
        with self._lock:
            self.floors = {**self.floors, token: covers}

        def undo() -> None:
            with self._lock:
                self.floors = {key: each for key, each in self.floors.items() if key is not token}

        return undo


def _handler_rule(hook: str, name: str, function: Function, traits: Traits) -> Rule:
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
