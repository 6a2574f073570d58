"""Refusing a plugin whose methods the kernel could not call."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping

import attrs

from toolveto import catalog
from toolveto._errors import PluginError
from toolveto._policy.keys import setting_names

#: The arguments that each method gets, by position.
Methods = Mapping[str, tuple[str, ...]]

_LIFE_CYCLE: Methods = {"open": ("ctx",), "close": ()}


@attrs.frozen(eq=False)
class Shape:
    needed: Methods
    optional: Methods
    settings: tuple[str, ...] = ()


_SHAPES = {
    catalog.ops: Shape(
        {"matches": ("piece", "call", "permitting")},
        {"splitter": ("item", "call"), "shortlist": ("ops",), "unproved": ("piece", "call")},
    ),
    catalog.stores: Shape(
        {
            "get": ("key",),
            "scan": ("space",),
            "commit": ("changes", "now"),
            "forget_session": ("session",),
        },
        {"touch": ("session",), **_LIFE_CYCLE},
        settings=("url",),
    ),
    catalog.approvers: Shape(
        {"__call__": ("decision",)},
        {"poll": ("decision",), "relay": ("request_id", "answer"), **_LIFE_CYCLE},
    ),
    # Its hooks are checked against the hookspecs.
    catalog.kinds: Shape({}, _LIFE_CYCLE),
}


def load_class(plugins: catalog.Catalog, name: str) -> type:
    """Import a plugin's class. Raises PluginError if it has the wrong shape."""
    cls: type = plugins.load(name)
    methods_of(cls, plugins, name)
    return cls


def methods_of(cls: object, plugins: catalog.Catalog, name: str) -> tuple[str, ...]:
    """The plugin's methods that the kernel calls. Raises PluginError if it could not."""
    try:
        if not (isinstance(cls, type) and attrs.has(cls)):
            raise TypeError("it is not an attrs class. Decorate it with @attrs.frozen.")
        return _methods(cls, _SHAPES[plugins])
    except TypeError as error:
        raise PluginError(f"the {plugins.noun} {name!r} is broken: {error}") from None


@functools.lru_cache(maxsize=256)
def _methods(cls: type, shape: Shape) -> tuple[str, ...]:
    for name in shape.settings:
        if name not in attrs.fields_dict(cls):
            raise TypeError(f"it has no {name} field. Add `{name}: str`.")
    for name in _LIFE_CYCLE:
        if name in shape.optional and name in attrs.fields_dict(cls):
            raise TypeError(f"its {name} field would be called as a method. Rename it.")
    # Not `getattr`, which finds a `__call__` on every class.
    members = {name: each for base in cls.__mro__[::-1] for name, each in vars(base).items()}
    found = []
    for name, arguments in {**shape.needed, **shape.optional}.items():
        if name in shape.optional and name in setting_names(cls):
            continue
        if name in members:
            _require_signature(name, members[name], arguments)
            found.append(name)
        elif name in shape.needed:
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
