"""Declaring a rule kind, and checking one against the hookspecs."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any, Literal, TypeVar, get_args

import attrs
import pluggy
from attrs.validators import in_

from toolveto._kernel.catalog import Catalog
from toolveto._kernel.errors import PluginError, did_you_mean
from toolveto._kernel.hookspecs import HOOKS, PROJECT

C = TypeVar("C", bound=type)

Effect = Literal["restrict", "permit", "inspect"]
Stage = Literal["record", "filter", "trust", "redact", "truncate"]
OnError = Literal["deny", "continue"]
STAGES: tuple[Stage, ...] = get_args(Stage)

_TRAIT_VALUES = {"effect": get_args(Effect), "stage": STAGES, "blocking": (True,)}
_DECLARED = "_toolveto_traits"


@attrs.frozen
class Traits:
    """How the guard treats a kind."""

    #: When its hooks fire, and what its Allow is worth.
    effect: Effect = attrs.field(default="restrict", validator=in_(get_args(Effect)))
    #: When its `post_tool` runs.
    stage: Stage = attrs.field(default="redact", validator=in_(STAGES))
    #: Its hooks do I/O, so they run in another thread, with a time limit.
    blocking: bool = False
    #: If false, a rule without a scope governs every tool.
    needs_scope: bool = True
    #: The one tool that its rules govern. They then take no `scope`, `matcher` or `unless`.
    own_tool: str = ""
    #: Its `pre_tool` reads only the tool's name, so `advertisable` can ask it.
    by_name: bool = False
    #: Its `post_tool` reads all of a result itself, so it is not fired again for further pieces.
    whole_result: bool = False
    #: Its rules' tests may read `result_path`. Those are left to it, as `ctx.on_result`.
    reads_results: bool = False
    #: Its `post_tool` is fired again if a filter changes the result, with `ctx.unfiltered` set.
    rereads: bool = False
    #: Its `post_tool` also fires for any result that has `stands_for`, whichever tool gave it.
    follows_text: bool = False
    #: The default for what happens to a call when its `observe` fails.
    on_error: OnError = attrs.field(default="deny", validator=in_(("deny", "continue")))


class _Kinds(Catalog):
    def _from_module(self, name: str, module: ModuleType) -> Any:
        if not any(_hookimpls(module)):
            raise PluginError(
                f"{module.__name__} does not register the kind {name!r}. Mark its functions with "
                f"@toolveto.hookimpl, or put its class under @toolveto.kind({name!r})."
            )
        return _module_as_kind(module)


kinds = _Kinds("toolveto.kinds", "kind")


def kind(name: str, **traits: Any) -> Callable[[C], C]:
    """Register an attrs class as a rule kind. The keywords are the fields of Traits."""
    Traits(**traits)

    def decorate(cls: C) -> C:
        setattr(cls, _DECLARED, traits)
        return kinds.register(name)(cls)

    return decorate


@attrs.frozen
class Kind:
    """A kind that has passed its checks."""

    cls: type
    traits: Traits
    #: The hooks that it implements, with the arguments that each takes.
    hooks: Mapping[str, tuple[str, ...]]


@functools.lru_cache(maxsize=256)
def check_kind(cls: type) -> Kind:
    """The kind that a class defines. Raises TypeError, saying what to change."""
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
    for name, _ in _hookimpls(module := sys.modules.get(cls.__module__)):
        if name in HOOKS and getattr(cls, name, None) is not getattr(module, name):
            raise TypeError(f"the {name} beside its class would never run. Make it a method.")
    if not hooks:
        raise TypeError(f"it has no hooks. Implement one of: {', '.join(HOOKS)}.")
    return Kind(cls, Traits(**traits | getattr(cls, _DECLARED, {})), hooks)


def _hookimpls(owner: object) -> Iterator[tuple[str, pluggy.HookimplOpts]]:
    """The names that are marked with `hookimpl` in a class or a module, with their options."""
    manager = pluggy.PluginManager(PROJECT)
    for name in dir(owner):
        if (options := manager.parse_hookimpl_opts(owner, name)) is not None:
            yield name, options


def _implemented_hooks(cls: type) -> dict[str, tuple[str, ...]]:
    hooks = {}
    for name, options in _hookimpls(cls):
        hook = options["specname"] or name
        if hook not in HOOKS:
            if options["optionalhook"]:  # It is for a later toolveto.
                continue
            raise TypeError(
                f"{hook!r} is an unknown hook. {did_you_mean(hook, HOOKS)}"
                f"The hooks are: {', '.join(HOOKS)}."
            )
        if options["wrapper"] or options["hookwrapper"]:
            raise TypeError(f"its {hook} is a wrapper, which could undo a veto. Return instead.")
        if options["tryfirst"] or options["trylast"]:
            raise TypeError(
                f"its {hook} has tryfirst or trylast, but hooks fire in policy order. Remove that, "
                "and move the rule in the policy. To order post_tool, give the kind a stage."
            )
        if hook != name:
            raise TypeError(f"its {hook} hook has another name. Call it {hook}.")
        hooks[hook] = _parameters(cls, hook)
    return hooks


def _parameters(cls: type, hook: str) -> tuple[str, ...]:
    """The arguments that a class's hook takes. Each must be one that the hookspec offers."""
    parameters = list(inspect.signature(getattr(cls, hook)).parameters.values())
    is_method = inspect.isfunction(inspect.getattr_static(cls, hook))
    if is_method and (not parameters or parameters.pop(0).name in HOOKS[hook]):
        raise TypeError(f"its {hook} is a method, so it must take self first.")
    for each in parameters:
        by_keyword = each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        if each.name not in HOOKS[hook] or not by_keyword:
            raise TypeError(f"its {hook} takes {each}. It may take: {', '.join(HOOKS[hook])}.")
    return tuple(each.name for each in parameters)


@functools.cache
def _module_as_kind(module: ModuleType) -> type:
    """A kind with no settings, whose hooks, traits and declarations are a module's variables."""
    body: dict[str, Any] = {"__module__": module.__name__, "__doc__": module.__doc__}
    marked = dict(_hookimpls(module))
    for name, value in vars(module).items():
        is_its_own = getattr(value, "__module__", None) == module.__name__
        if name in marked or (is_its_own and inspect.isfunction(value)):
            body[name] = staticmethod(value)
        elif is_its_own and isinstance(value, type) and any(_hookimpls(value)):
            raise PluginError(f"the hooks of {name} would never run. Put it under @toolveto.kind.")
        elif not (name.startswith("_") or callable(value) or isinstance(value, ModuleType)):
            body[name] = value
    return attrs.frozen(type("ModuleKind", (), body))
