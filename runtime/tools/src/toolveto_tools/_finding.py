"""Finding a tool by name: in the toolbox, or else from a provider."""

import difflib
from collections.abc import Iterable
from typing import Protocol

import attrs

from toolveto_tools._tool import Tool
from toolveto_tools._toolbox import Toolbox
from toolveto_tools._values import Failure


class Provider(Protocol):
    """A source of tools, which is asked when a name is not in the toolbox."""

    async def tools(self) -> Iterable[Tool]: ...


@attrs.frozen
class Finder:
    toolbox: Toolbox
    providers: tuple[Provider, ...]

    async def discover(self) -> None:
        for provider in self.providers:
            for tool in await provider.tools():
                self._adopt(tool)

    async def find(self, name: str) -> Tool | None:
        return self.toolbox.get(name) or await self._from_providers(name, [])

    async def require(self, name: str) -> Tool:
        """Raises Failure."""
        box, faults = self.toolbox, list[str]()
        if tool := box.get(name) or await self._from_providers(name, faults):
            return tool
        names = [each.exported_name for each in box.tools() if box._is_advertisable(each)]
        near = difflib.get_close_matches(name[:100], names, 3)
        fix = f"Did you mean {' or '.join(near)}?" if near else "Use one of the listed tools."
        message = " ".join([f"There is no tool named {name[:100]!r}.", *faults])
        raise Failure("unknown_tool", message, fix, retryable=bool(faults))

    async def _from_providers(self, name: str, faults: list[str]) -> Tool | None:
        for provider in self.providers:
            try:
                tools = await provider.tools()
            except Exception as error:  # One that is down hides only its own tools.
                faults.append(f"A source of tools failed ({type(error).__name__}).")
                continue
            if tool := next((t for t in tools if name in (t.name, t.exported_name)), None):
                self._adopt(tool)
                break
        return self.toolbox.get(name)

    def _adopt(self, tool: Tool) -> None:
        if self.toolbox._may_have(tool) and not self.toolbox.get(tool.exported_name):
            self.toolbox.register(tool, replace=True)
