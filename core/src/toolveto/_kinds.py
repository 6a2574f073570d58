"""Declaring a rule kind, and checking one against the hookspecs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypedDict, TypeVar, Unpack, get_args

import attrs
import pluggy
from attrs.validators import in_

from toolveto import _hookspecs, catalog
from toolveto._errors import PluginError, did_you_mean
from toolveto._hookspecs import HOOKS, PROJECT

C = TypeVar("C", bound=type)

Effect = Literal["restrict", "permit", "inspect"]
Stage = Literal["record", "redact", "truncate"]
OnError = Literal["deny", "continue"]
STAGES: tuple[Stage, ...] = ("record", "redact", "truncate")

_TRAIT_VALUES = {"effect": get_args(Effect), "stage": STAGES, "blocking": (True,)}
_DECLARED = "_toolveto_traits"


class TraitOptions(TypedDict, total=False):
    effect: Effect
    stage: Stage
    blocking: bool
    needs_scope: bool
    by_name: bool
    whole_result: bool
    on_error: OnError


@attrs.frozen
class Traits:
    """How the kernel treats a kind."""

    #: When its hooks fire, and what its Allow is worth.
    effect: Effect = attrs.field(
        default="restrict", validator=in_(("restrict", "permit", "inspect"))
    )
    #: When its `post_tool` runs.
    stage: Stage = attrs.field(default="redact", validator=in_(STAGES))
    #: Its hooks do I/O, so the async API keeps them off the event loop.
    blocking: bool = False
    #: If false, a rule without a scope governs every tool.
    needs_scope: bool = True
    #: Its `pre_tool` reads only the tool's name, so `advertisable` can ask it.
    by_name: bool = False
    #: Its `post_tool` reads all of a result itself, so it is not fired again for further pieces.
    whole_result: bool = False
    #: The default for what happens to a call when its `observe` fails.
    on_error: OnError = attrs.field(default="deny", validator=in_(("deny", "continue")))


def kind(name: str, **traits: Unpack[TraitOptions]) -> Callable[[C], C]:
    """Register an attrs class as a rule kind. Traits may also be class variables."""
    Traits(**traits)

    def decorate(cls: C) -> C:
        setattr(cls, _DECLARED, traits)
        return catalog.kinds.register(name)(cls)

    return decorate


@attrs.frozen
class Kind:
    """A kind that has passed its checks."""

    cls: type
    traits: Traits
    #: The hooks that it implements, with the arguments that each takes.
    hooks: Mapping[str, tuple[str, ...]]


def load_kind(name: str) -> Kind:
    """Import a kind and check it. Raises PluginError if it could not govern as written."""
    cls = catalog.kinds.load(name)
    try:
        return check_kind(cls)
    except (pluggy.PluginValidationError, TypeError, ValueError) as error:
        cause = " ".join(str(error.args[0]).split())
        raise PluginError(f"the kind {name!r} is broken: {cause}") from error


@functools.lru_cache(maxsize=256)
def check_kind(cls: type) -> Kind:
    if not (isinstance(cls, type) and attrs.has(cls)):
        raise TypeError("it is not an attrs class. Put @attrs.frozen under @toolveto.kind.")
    settings = attrs.fields_dict(cls)
    traits: dict[str, Any] = {
        name: getattr(cls, name)
        for name in attrs.fields_dict(Traits)
        if hasattr(cls, name) and name not in settings
    }
    for name, values in _TRAIT_VALUES.items():
        if name in settings and settings[name].default in values:
            raise TypeError(f"its {name} would be a setting. Annotate it as a ClassVar instead.")
    hooks = _implemented_hooks(cls)
    for name in HOOKS:
        if name not in hooks and name not in settings and callable(getattr(cls, name, None)):
            raise TypeError(f"its {name} would never run. Decorate it with @toolveto.hookimpl.")
    if not hooks:
        raise TypeError(f"it has no hooks. Implement one of: {', '.join(HOOKS)}.")
    return Kind(cls, Traits(**traits | getattr(cls, _DECLARED, {})), hooks)


def _implemented_hooks(cls: type) -> dict[str, tuple[str, ...]]:
    manager = pluggy.PluginManager(PROJECT)
    manager.add_hookspecs(_hookspecs)
    blank: object = object.__new__(cls)
    manager.register(blank, cls.__name__)
    hooks = {}
    for name, caller in vars(manager.hook).items():
        for impl in caller.get_hookimpls():
            if name not in HOOKS:
                raise TypeError(
                    f"{name!r} is an unknown hook. {did_you_mean(name, HOOKS)}"
                    f"The hooks are: {', '.join(HOOKS)}."
                )
            if impl.wrapper or impl.hookwrapper:
                raise TypeError(
                    f"its {name} is a wrapper, which could undo a veto. Return instead."
                )
            if impl.function != getattr(blank, name, None):
                raise TypeError(f"its {name} hook has another name. Call the method {name}.")
            hooks[name] = _parameters(name, impl.function)
    return hooks


def _parameters(hook: str, function: Callable[..., object]) -> tuple[str, ...]:
    """pluggy checks plain positional parameters. This checks the other sorts too."""
    offered = (*HOOKS[hook], "ctx")
    parameters = inspect.signature(function).parameters
    for name, parameter in parameters.items():
        by_keyword = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        if name not in offered or not by_keyword:
            raise TypeError(f"its {hook} takes {parameter}. It may take: {', '.join(offered)}.")
    return tuple(parameters)
