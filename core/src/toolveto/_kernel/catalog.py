"""Finding plugins by name, and importing one only when it is asked for."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from toolveto._kernel.errors import PluginError, describe, did_you_mean

T = TypeVar("T")

#: The entry-point group that says which package has each of toolveto's own plugins.
_DIRECTORY = "toolveto_directory"


class _Claim(NamedTuple):
    """An entry point as it was written. If it is malformed, that shows when it is loaded."""

    value: str
    dist: Any


@functools.lru_cache(maxsize=1)
def _claims(_search_path: tuple[str, ...]) -> dict[str, dict[str, list[_Claim]]]:
    """Every entry point, by group and name."""
    # `entry_points()` is not used, because one package's bad line makes it raise for them all.
    from importlib_metadata import Sectioned, distributions

    found: dict[str, dict[str, list[_Claim]]] = {}
    for dist in distributions():
        text = dist.read_text("entry_points.txt") or ""
        for line in Sectioned.read(text, Sectioned.valid):  # type: ignore[no-untyped-call]
            name, _, value = map(str.strip, line.value.partition("="))
            found.setdefault(line.name or "", {}).setdefault(name, []).append(_Claim(value, dist))
    return found


class Catalog:
    """The plugins of one entry-point group, and those that code has registered.

    An entry point names either the plugin or a module that registers it when imported.
    """

    def __init__(self, group: str, noun: str) -> None:
        self.group = group
        self.noun = noun
        self._registered: dict[str, Any] = {}
        self._registrants: dict[str, set[str]] = {}
        #: For each name that was found to have one owner, the entry points among which it was.
        self._undisputed: dict[str, object] = {}

    def register(self, name: str) -> Callable[[T], T]:
        """A decorator that registers a plugin under a name."""

        def decorate(plugin: T) -> T:
            self._registered[name] = plugin
            self._undisputed.pop(name, None)
            if isinstance(plugin, type):
                self._registrants.setdefault(name, set()).add(_package(plugin.__module__))
            return plugin

        return decorate

    def names(self) -> list[str]:
        """Every name that `load` knows. It imports nothing."""
        return sorted({*self._registered, *self._installed()})

    def distributions(self, name: str) -> list[str]:
        """The name and version of each installed distribution that claims this name."""
        # Of two copies of one distribution, the first on the search path counts.
        dists = [claim.dist for claim in reversed(self._installed().get(name, []))]
        return sorted({dist.name: f"{dist.name} {dist.version}" for dist in dists}.values())

    def how_to_install(self, name: str) -> str | None:
        """The advice for a missing plugin, if it is one of toolveto's own."""
        package, folder = self._shipped_in(name)
        if not package:
            return None
        package, folder = package.replace("_", "-"), folder.replace(".", "/")
        return f"It is in {package}. In toolveto's source, run `pip install ./{folder}`."

    def load(self, name: str) -> Any:
        """The plugin of this name. Raises PluginError, saying what to do, if there is none."""
        installed = self._installed()
        if self._undisputed.get(name) is installed and name in self._registered:
            return self._registered[name]
        claims = installed.get(name, [])
        self._require_one_owner(name, claims)
        if name in self._registered:
            self._undisputed[name] = installed
            return self._registered[name]
        if not claims:
            raise PluginError(f"unknown {self.noun} {name!r}. {self._advice(name)}")
        from importlib_metadata import EntryPoint

        module = claims[0].value.partition(":")[0]
        try:
            target = EntryPoint(name, claims[0].value, self.group).load()
        except (Exception, SystemExit) as error:
            raise PluginError(
                f"the {self.noun} {name!r} failed to import from {module} "
                f"({describe(error)}). Repair or reinstall its package."
            ) from error
        if name not in self._registered and isinstance(target, ModuleType):
            return self._from_module(name, target)
        return self._registered.get(name, target)

    def _from_module(self, name: str, module: ModuleType) -> Any:
        """The plugin in a module that has registered nothing under its entry point's name."""
        raise PluginError(
            f"{module.__name__} does not register the {self.noun} {name!r}. "
            "Make its entry point and its decorator use one name."
        )

    def _require_one_owner(self, name: str, claims: list[_Claim]) -> None:
        if len(claims) > 1 and len(rivals := self.distributions(name)) > 1:
            raise PluginError(
                f"the {self.noun} {name!r} is claimed by {' and '.join(rivals)}. "
                "Uninstall all but one."
            )
        packages = {*self._registrants.get(name, ()), *(_package(each.value) for each in claims)}
        if len(packages) > 1 and (built_in := packages & {"toolveto", self._shipped_in(name)[0]}):
            raise PluginError(
                f"the {self.noun} {name!r} in {', '.join(sorted(packages - built_in))} clashes "
                "with the built-in one of that name. Rename it, or uninstall its package."
            )

    def _advice(self, unknown: str) -> str:
        if advice := self.how_to_install(unknown):
            return advice
        names = self.names()
        return (
            f"{did_you_mean(unknown, names)}"
            f"Installed: {', '.join(names) or 'none'}. Use one, or install its plugin."
        )

    def _shipped_in(self, name: str) -> tuple[str, str]:
        """The package and folder of toolveto's that has this plugin, installed or not, if any."""
        found = _claims(tuple(sys.path)).get(_DIRECTORY, {}).get(f"{self.group}.{name}")
        return (found[0].value if found else "").partition(":")[::2]

    def _installed(self) -> dict[str, list[_Claim]]:
        return _claims(tuple(sys.path)).get(self.group, {})


def _package(reference: str) -> str:
    return reference.partition(":")[0].partition(".")[0]


def groups() -> list[str]:
    """Each entry-point group of toolveto's in which something is installed."""
    return sorted(group for group in _claims(tuple(sys.path)) if group.startswith("toolveto."))


ops = Catalog("toolveto.ops", "op")
stores = Catalog("toolveto.stores", "store")
approvers = Catalog("toolveto.approvers", "approver")
sources = Catalog("toolveto.sources", "policy source")
packs = Catalog("toolveto.packs", "pack")
