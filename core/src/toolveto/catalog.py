"""Finding plugins by name, and importing one only when it is asked for."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from toolveto._errors import PluginError, describe, did_you_mean

if TYPE_CHECKING:
    from importlib_metadata import Distribution, EntryPoint

__all__ = ["Catalog", "approvers", "groups", "hooks_of", "kinds", "ops", "packs", "stores"]

T = TypeVar("T")


class _Line(NamedTuple):
    """An entry point as it was written. If it is malformed, that shows when it is loaded."""

    name: str
    value: str
    group: str
    dist: Distribution

    def load(self) -> Any:
        from importlib_metadata import EntryPoint

        return EntryPoint(self.name, self.value, self.group).load()


_Claim: TypeAlias = "EntryPoint | _Line"


@functools.lru_cache(maxsize=1)
def _entry_points(_search_path: tuple[str, ...]) -> Sequence[_Claim]:
    import importlib_metadata

    try:
        return list(importlib_metadata.entry_points())
    except (TypeError, ValueError):  # One package's bad line must not hide every plugin.
        found = importlib_metadata.Distribution.discover()
        return [line for dist in found for line in _lines(dist)]


def _lines(dist: Distribution) -> Iterator[_Line]:
    group = ""
    for line in map(str.strip, (dist.read_text("entry_points.txt") or "").splitlines()):
        if line.startswith("["):
            group = line.strip("[]")
        elif line and not line.startswith("#"):
            name, _, value = map(str.strip, line.partition("="))
            yield _Line(name, value, group, dist)


class Catalog:
    """The plugins of one entry-point group, and those that code has registered.

    An entry point names either the plugin or a module that registers it when imported.
    """

    def __init__(self, group: str, noun: str) -> None:
        self.group = group
        self.noun = noun
        self._registered: dict[str, Any] = {}
        self._claims: tuple[Sequence[_Claim], dict[str, list[_Claim]]] | None = None

    def register(self, name: str) -> Callable[[T], T]:
        """A decorator that registers a plugin, replacing any other of that name."""

        def decorate(plugin: T) -> T:
            self._registered[name] = plugin
            return plugin

        return decorate

    def names(self) -> list[str]:
        """Every name that `load` knows. Imports nothing."""
        return sorted({*self._registered, *self._installed()})

    def distributions(self, name: str) -> list[str]:
        """The name and version of each installed distribution that claims this name."""
        claims = self._installed().get(name, [])
        return sorted({f"{c.dist.name} {c.dist.version}" for c in claims if c.dist})

    def load(self, name: str) -> Any:
        """The plugin of this name. Raises PluginError, saying what to do, if there is none."""
        claims = self._installed().get(name, [])
        if len(claims) > 1 and len(rivals := self.distributions(name)) > 1:
            raise PluginError(
                f"the {self.noun} {name!r} is claimed by {' and '.join(rivals)}. "
                "Uninstall all but one."
            )
        if name in self._registered:
            return self._registered[name]
        if not claims:
            names = self.names()
            raise PluginError(
                f"unknown {self.noun} {name!r}. {did_you_mean(name, names)}"
                f"Installed: {', '.join(names) or 'none'}. Use one, or install its plugin."
            )
        return self._import(name, claims[0])

    def _import(self, name: str, claim: _Claim) -> Any:
        module = claim.value.partition(":")[0]  # `claim.module` raises if it is malformed.
        try:
            target = claim.load()
        except (Exception, SystemExit) as error:
            raise PluginError(
                f"the {self.noun} {name!r} failed to import from {module} "
                f"({describe(error)}). Repair or reinstall its package."
            ) from error
        if name not in self._registered and isinstance(target, ModuleType):
            raise PluginError(
                f"{module} does not register the {self.noun} {name!r}. "
                "Make its entry point and its decorator use one name."
            )
        return self._registered.get(name, target)

    def _installed(self) -> dict[str, list[_Claim]]:
        found = _entry_points(tuple(sys.path))
        if self._claims is None or self._claims[0] is not found:
            by_name: dict[str, list[_Claim]] = {}
            for claim in found:
                if claim.group == self.group:
                    by_name.setdefault(claim.name, []).append(claim)
            self._claims = found, by_name
        return self._claims[1]


kinds = Catalog("toolveto.kinds", "kind")
ops = Catalog("toolveto.ops", "op")
stores = Catalog("toolveto.stores", "store")
approvers = Catalog("toolveto.approvers", "approver")
packs = Catalog("toolveto.packs", "pack")


def groups() -> list[str]:
    """Each entry-point group of toolveto's in which something is installed."""
    found = {claim.group for claim in _entry_points(tuple(sys.path))}
    return sorted(group for group in found if group.startswith("toolveto."))


def hooks_of(name: str, plugins: Catalog = kinds) -> list[str]:
    """A kind's hooks in the order of a call's life, or an op's, store's or approver's methods.

    Raises PluginError if it is broken.
    """
    from toolveto._hookspecs import HOOKS
    from toolveto._policy.rules import find_kind
    from toolveto._policy.shapes import methods_of

    if plugins is not kinds:
        return list(methods_of(plugins.load(name), plugins, name))
    hooks = find_kind({"kind": name}).hooks
    return [hook for hook in HOOKS if hook in hooks]
