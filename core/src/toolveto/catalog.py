"""Finding plugins by name, and importing one only when it is asked for."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

from toolveto._errors import PluginError, describe, did_you_mean

if TYPE_CHECKING:
    from importlib_metadata import EntryPoint, EntryPoints

__all__ = ["Catalog", "approvers", "kinds", "ops", "packs", "stores"]

T = TypeVar("T")


@functools.lru_cache(maxsize=1)
def _entry_points(_search_path: tuple[str, ...]) -> EntryPoints:
    import importlib_metadata

    return importlib_metadata.entry_points()


class Catalog:
    """The plugins of one entry-point group, and those that code has registered.

    An entry point names either the plugin or a module that registers it when imported.
    """

    def __init__(self, group: str, noun: str) -> None:
        self.group = group
        self.noun = noun
        self._registered: dict[str, Any] = {}
        self._claims: tuple[EntryPoints, dict[str, list[EntryPoint]]] | None = None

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

    def _import(self, name: str, claim: EntryPoint) -> Any:
        try:
            target = claim.load()
        except (Exception, SystemExit) as error:
            raise PluginError(
                f"the {self.noun} {name!r} failed to import from {claim.module} "
                f"({describe(error)}). Repair or reinstall its package."
            ) from error
        if name not in self._registered and isinstance(target, ModuleType):
            raise PluginError(
                f"{claim.module} does not register the {self.noun} {name!r}. "
                "Make its entry point and its decorator use one name."
            )
        return self._registered.get(name, target)

    def _installed(self) -> dict[str, list[EntryPoint]]:
        found = _entry_points(tuple(sys.path))
        if self._claims is None or self._claims[0] is not found:
            by_name: dict[str, list[EntryPoint]] = {}
            for claim in found.select(group=self.group):
                by_name.setdefault(claim.name, []).append(claim)
            self._claims = found, by_name
        return self._claims[1]


kinds = Catalog("toolveto.kinds", "kind")
ops = Catalog("toolveto.ops", "op")
stores = Catalog("toolveto.stores", "store")
approvers = Catalog("toolveto.approvers", "approver")
packs = Catalog("toolveto.packs", "pack")
