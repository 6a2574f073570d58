"""How a server's tools and a client's requests appear to a policy."""

from collections.abc import Sequence
from pathlib import Path

import attrs

from toolveto import Call, Decision, Guard
from toolveto_common.mcp.messages import PROMPT, READ, trace_in
from toolveto_common.mcp.peers import Exchange
from toolveto_common.mcp.tools import Tool
from toolveto_common.mcp_tools import McpTool, strictest
from toolveto_common.serving.workers import off_loop


@attrs.frozen
class Governor:
    """A guard, and the name by which its policy knows the server."""

    guard: Guard
    server: str
    #: Where the server may start a relative path.
    other_folders: Sequence[str] = ()
    folder: str = attrs.Factory(lambda: str(Path.cwd()))

    def could_run(self, tool: str, *, elicits: bool) -> bool:
        known = McpTool(self.server, tool)
        return all(
            self.guard.advertisable(known.full_name, aliases=aliases, wait=not elicits)
            for aliases in known.alias_readings
        )

    async def admit(self, exchange: Exchange, tool: Tool, *, elicits: bool) -> Decision:
        call = await strictest(await self.readings(exchange, tool), self.guard.acheck)
        return await self.guard.aadmit(call, wait=not elicits)

    async def readings(self, exchange: Exchange, tool: Tool) -> list[Call]:
        """The request as a call, under each set of aliases that it may have."""
        return await off_loop(exchange.request, self._readings, exchange, tool)

    def _readings(self, exchange: Exchange, tool: Tool) -> list[Call]:
        method, params = exchange.request["method"], exchange.request["params"]
        arguments = params.get("arguments") or {}
        if method == READ:
            arguments = {"uri": params["uri"]}
        elif method == PROMPT:
            arguments = {"name": params["name"], "arguments": arguments}
        folders = [*self.other_folders, *exchange.roots]
        return McpTool(self.server, tool.name, tool.annotations, folders).readings(
            arguments,
            session=exchange.caller.session,
            user=exchange.caller.user,
            id=str(exchange.request["id"]),
            cwd=self.folder,
            context=trace_in(params.get("_meta")),
        )
