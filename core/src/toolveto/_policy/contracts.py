"""What each sort of plugin must and may have, and refusing one that does not fit."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Literal, get_args

import attrs
from attrs.validators import deep_iterable, in_, instance_of

from toolveto._kernel import catalog
from toolveto._kernel.calls import Call, Result
from toolveto._kernel.errors import PluginError
from toolveto._kernel.hookspecs import HOOKS
from toolveto._kernel.kinds import Kind, check_kind, kinds
from toolveto._kernel.verdicts import Verdict
from toolveto._matching.subject import Scope
from toolveto._policy.checking import setting_names

#: The arguments that each method gets, by position.
Methods = Mapping[str, tuple[str, ...]]

#: The keys that the guard applies to a rule of any kind. `on_error` is only for observers.
RULE_KEYS = ("id", "kind", "scope", "matcher", "unless", "reason", "mode", "on_opaque", "on_error")

_LIFE_CYCLE: Methods = {"open": ("ctx",), "close": ()}
_NOT_ATTRS = "it is not an attrs class. Decorate it with @attrs.frozen."


@attrs.frozen(eq=False)
class Contract:
    """What one sort of plugin has: its methods, and the settings that it must take."""

    needed: Methods
    optional: Methods
    settings: tuple[str, ...] = ()


_CONTRACTS = {
    catalog.ops: Contract(
        {"matches": ("piece", "call", "permitting")},
        {
            "splitter": ("item", "call"),
            "shortlist": ("ops",),
            "unproved": ("piece", "call"),
            "globs": (),
        },
    ),
    catalog.stores: Contract(
        {
            "get": ("key",),
            "scan": ("space",),
            "commit": ("changes", "now"),
            "forget_session": ("session",),
        },
        {
            "get_many": ("space", "names"),
            "touch": ("session",),
            "keyed": ("digest",),
            **_LIFE_CYCLE,
        },
        settings=("url",),
    ),
    catalog.approvers: Contract(
        {"__call__": ("decision",)},
        {
            "poll": ("decision",),
            "relay": ("request_id", "answer"),
            "report_revocations": ("report",),
            **_LIFE_CYCLE,
        },
    ),
    catalog.sources: Contract(
        {"load": ("build",)}, {"is_outdated": (), "confirm": ()}, settings=("url",)
    ),
    # Its hooks are checked against the hookspecs.
    kinds: Contract({}, _LIFE_CYCLE),
}


def load_class(plugins: catalog.Catalog, name: str) -> type:
    """Import a plugin's class. Raises PluginError if it breaks its contract."""
    cls: type = plugins.load(name)
    methods_of(cls, plugins, name)
    return cls


def hooks_of(name: str, plugins: catalog.Catalog = kinds) -> list[str]:
    """A kind's hooks in the order of a call's life, or another plugin's methods.

    Raises PluginError if it is broken.
    """
    if plugins is not kinds:
        return list(methods_of(plugins.load(name), plugins, name))
    return [hook for hook in HOOKS if hook in find_kind(name).hooks]


def find_kind(name: object) -> Kind:
    """The kind of this name, if a rule could use it. Raises PluginError."""
    if not isinstance(name, str):
        raise TypeError(
            'a rule needs a kind, and kind = "custom" needs a name. '
            f"Installed: {', '.join(kinds.names()) or 'none'}."
        )
    cls = kinds.load(name)
    try:
        return _usable_kind(cls)
    except (TypeError, ValueError) as error:
        raise PluginError(f"the kind {name!r} is broken: {error.args[0]}") from error


@functools.lru_cache(maxsize=256)
def _usable_kind(cls: type) -> Kind:
    kind = check_kind(cls)
    _methods(cls, _CONTRACTS[kinds])
    if taken := ", ".join(sorted(set(setting_names(cls)).intersection(RULE_KEYS))):
        raise TypeError(f"every rule has {taken}, which toolveto applies. Rename the field.")
    return kind


def methods_of(cls: object, plugins: catalog.Catalog, name: str) -> tuple[str, ...]:
    """The plugin's methods that the kernel calls. Raises PluginError if it could not."""
    try:
        if not isinstance(cls, type):
            raise TypeError(_NOT_ATTRS)
        return _methods(cls, _CONTRACTS[plugins])
    except TypeError as error:
        raise PluginError(f"the {plugins.noun} {name!r} is broken: {error}") from None


@functools.lru_cache(maxsize=256)
def _methods(cls: type, contract: Contract) -> tuple[str, ...]:
    if not attrs.has(cls):
        raise TypeError(_NOT_ATTRS)
    for name in contract.settings:
        if name not in attrs.fields_dict(cls):
            raise TypeError(f"it has no {name} field. Add `{name}: str`.")
    for name in _LIFE_CYCLE:
        if name in contract.optional and name in attrs.fields_dict(cls):
            raise TypeError(f"its {name} field would be called as a method. Rename it.")
    # Not `getattr`, which finds a `__call__` on every class.
    members = {name: each for base in cls.__mro__[::-1] for name, each in vars(base).items()}
    found = []
    for name, arguments in {**contract.needed, **contract.optional}.items():
        if name in contract.optional and name in setting_names(cls):
            continue
        if name in members:
            _require_signature(name, members[name], arguments)
            found.append(name)
        elif name in contract.needed:
            raise TypeError(f"it has no {name} method. Add {name}(self, {', '.join(arguments)}).")
    return tuple(found)


def _require_signature(name: str, member: object, arguments: tuple[str, ...]) -> None:
    function = getattr(member, "__func__", member)
    if not inspect.isfunction(function):  # A property or a field says nothing until it is read.
        return
    if not isinstance(member, staticmethod):
        arguments = ("cls" if isinstance(member, classmethod) else "self", *arguments)
    # A decorator may supply some arguments of the function that it wraps.
    signature = inspect.signature(function, follow_wrapped=False)
    try:
        signature.bind(*arguments)
    except TypeError:
        takes, gets = ", ".join(signature.parameters), ", ".join(arguments)
        raise TypeError(f"its {name} takes ({takes}). Make it {name}({gets}).") from None


_Results = Literal["keeps", "changes", "withholds"]
_Memory = Literal["none", "session", "global", "unknown"]
_TEXTS = deep_iterable(instance_of(str), instance_of(tuple))
_EVERYTHING = ("args.**", "cwd", "context", "result", "clock", "approver", "folder")


@attrs.frozen(kw_only=True)
class Profile:
    """The most that a rule may do. Each default is the cautious one. It changes no verdict."""

    #: The verdicts that it may give a call, apart from its `on_opaque`.
    verdicts: tuple[Verdict, ...] = attrs.field(
        default=get_args(Verdict), validator=deep_iterable(in_(get_args(Verdict)))
    )
    #: Whether it gives its one verdict to every call that its scope and matcher select.
    unconditional: bool = False
    #: The tools that it allows, and those that it denies, by name alone.
    allows: Scope = attrs.field(default=Scope(), validator=instance_of(Scope))
    denies: Scope = attrs.field(default=Scope(), validator=instance_of(Scope))
    #: Whether it treats every tool alike, so that no tool counts as governed because of it.
    blanket: bool = False
    #: The most that it does to a result.
    results: _Results = attrs.field(default="withholds", validator=in_(get_args(_Results)))
    #: What its verdicts depend on beyond its selectors: paths in the call, and the words above.
    reads: tuple[str, ...] = attrs.field(default=_EVERYTHING, validator=_TEXTS)
    #: The top-level arguments that its `rewrite` may add. `*` stands for any.
    adds: tuple[str, ...] = attrs.field(default=("*",), validator=_TEXTS)
    #: How each text that its `mask` leaves in place of a value starts.
    marks: tuple[str, ...] = attrs.field(default=(), validator=_TEXTS)
    #: Whether it remembers each session apart, all of them together, or nothing.
    memory: _Memory = attrs.field(default="unknown", validator=in_(get_args(_Memory)))
    #: Whether it remembers the calls that it judges, besides those that it watches.
    counts: bool = True
    #: How long it remembers a call. None means that it may do so for ever.
    window_seconds: float | None = None
    #: The name that it passes to `ctx.shared_state`, if any.
    shared_state: str = ""
    #: Each as a setting's name, the tools of which one must run, and what follows if none can.
    awaits: tuple[tuple[str, Scope, str], ...] = ()
    #: All the results that it takes values from. Each is a label, the tools, a path in a result,
    #: and a function that says whether a successful call's result gave it a value.
    sources: tuple[tuple[str, Scope, str, Callable[[Call, Result], bool]], ...] = ()
    #: The settings that a host applies outside any call, so that no verdict shows a change to them.
    host_settings: tuple[str, ...] = attrs.field(default=(), validator=_TEXTS)
    #: The mistakes in its own settings, each as a code, a cause and a fix.
    findings: tuple[tuple[str, str, str], ...] = ()
