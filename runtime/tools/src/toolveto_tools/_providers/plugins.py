"""Tools that installed packages offer."""

import asyncio
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from toolveto import PluginError, ToolvetoError
from toolveto.catalog import Catalog
from toolveto_tools import Provider, Tool, rules_of

catalog = Catalog("toolveto.tools", "tool plugin")


class Plugins:
    """A provider of the named plugins' tools, which imports no others. Raises PluginError.

    An entry point names a tool, a list of tools, a provider, or a class whose
    `from_settings(settings, folder)` makes a provider. `settings` has a table for each such plugin,
    in which relative paths start at `folder`.
    """

    def __init__(
        self,
        *names: str,
        settings: Mapping[str, Mapping[str, Any]] | None = None,
        folder: str | os.PathLike[str] = ".",
    ) -> None:
        tables: dict[str, Mapping[str, Any]] = {name: {} for name in names}
        tables |= settings or {}
        start = Path(folder).absolute()
        self._offers = {name: _load(name, table, start) for name, table in tables.items()}
        self.rules = rules_of(o for o in self._offers.values() if not isinstance(o, tuple))

    async def tools(self) -> Sequence[Tool]:
        found: dict[str, tuple[str, Tool]] = {}
        for name, offer in self._offers.items():
            tools = offer if isinstance(offer, tuple) else _checked(name, await offer.tools())
            for tool in tools:
                owner, first = found.setdefault(tool.exported_name, (name, tool))
                if first is not tool:
                    raise PluginError(
                        f"the tool {tool.name} comes from both {owner!r} and {name!r}. "
                        "Leave one out, or give its tools a namespace."
                    )
        return [tool for _, tool in found.values()]

    async def aclose(self) -> None:
        """Close each plugin that is a provider with an `aclose` of its own."""
        offers = self._offers.values()
        await asyncio.gather(*(each.aclose() for each in offers if hasattr(each, "aclose")))


def _load(name: str, settings: Mapping[str, Any], folder: Path) -> tuple[Tool, ...] | Provider:
    offer = catalog.load(name)
    if isinstance(offer, type) and hasattr(offer, "from_settings"):
        try:
            offer = offer.from_settings(settings, folder)
        except (ValueError, ToolvetoError) as error:
            raise PluginError(f"the tool plugin {name!r}: {error}") from None
    elif settings:
        raise PluginError(f"the tool plugin {name!r} has no settings. Remove {min(settings)}.")
    if not isinstance(offer, type) and callable(getattr(offer, "tools", None)):
        provider: Provider = offer
        return provider
    return _checked(name, offer if isinstance(offer, list | tuple) else [offer])


def _checked(name: str, offered: Iterable[Tool]) -> tuple[Tool, ...]:
    tools = tuple(offered)
    for each in tools:
        if not isinstance(each, Tool):
            raise PluginError(
                f"the tool plugin {name!r} offers a {type(each).__name__}. Its entry point must "
                "name a tool made by @tool, a list of them, or an instance of a provider."
            )
    return tools
