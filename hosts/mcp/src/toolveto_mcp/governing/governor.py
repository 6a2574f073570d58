"""How a server's tools and a client's requests appear to a policy."""

from collections.abc import Sequence
from pathlib import Path

import attrs

from toolveto import Call, Decision, Guard
from toolveto_cli import portable
from toolveto_cli.verdicts import STRICTNESS
from toolveto_mcp.ends import Exchange
from toolveto_mcp.governing.results import expose_prose
from toolveto_mcp.protocol.messages import PROMPT, READ, table_of
from toolveto_mcp.protocol.tools import Tool

_TRACE = ("traceparent", "tracestate")


@attrs.frozen
class Governor:
    """A guard, and the name by which its policy knows the server. Make one for a guard.

    A call may have several readings: from each folder in which the server may look for a relative
    path, and with or without the tool's bare name. The first of the strictest is admitted.
    """

    guard: Guard
    server: str
    #: Folders that the server was told of, besides the one that it runs in.
    named_folders: Sequence[str] = ()
    root: str = attrs.Factory(lambda: str(Path.cwd()))

    def __attrs_post_init__(self) -> None:
        self.guard.add("post_tool", "mcp-prose", expose_prose)

    def could_run(self, tool: str, *, elicits: bool) -> bool:
        return all(
            self.guard.advertisable(f"{self.server}:{tool}", aliases=aliases, wait=not elicits)
            for aliases in _alias_readings(tool)
        )

    async def admit(self, exchange: Exchange, tool: Tool, *, elicits: bool) -> Decision:
        readings = [
            self._call_for(exchange, tool, folder, aliases)
            for folder in dict.fromkeys([*self.named_folders, self.root])
            for aliases in _alias_readings(tool.name)
        ]
        if exchange.request["method"] == PROMPT:  # A person picks a prompt, not the model.
            return Decision("allow", readings[0])
        return await self.guard.aadmit(await self._strictest(readings), wait=not elicits)

    async def _strictest(self, readings: list[Call]) -> Call:
        first, *others = readings
        ranks = [await self._strictness(call) for call in others]
        if not any(ranks):  # Admitting the first will judge it.
            return first
        ranks.insert(0, await self._strictness(first))
        return readings[ranks.index(max(ranks))]

    async def _strictness(self, call: Call) -> int:
        return STRICTNESS[(await self.guard.acheck(call)).verdict]

    def _call_for(
        self, exchange: Exchange, tool: Tool, folder: str, aliases: tuple[str, ...]
    ) -> Call:
        method, params = exchange.request["method"], exchange.request["params"]
        arguments = params.get("arguments") or {}
        if method == READ:
            arguments = {"uri": params["uri"]}
        elif method == PROMPT:
            arguments = {"name": params["name"], "arguments": arguments}
        meta = table_of(params.get("_meta"))
        trace = {key: meta[key] for key in _TRACE if isinstance(meta.get(key), str)}
        return Call(
            f"{self.server}:{tool.name}",
            arguments,
            session=exchange.caller.session,
            user=exchange.caller.user,
            id=str(exchange.request["id"]),
            cwd=folder,
            root=self.root,
            context={"server": self.server, "annotations": tool.annotations, **trace},
            aliases=aliases,
        )


def _alias_readings(tool: str) -> list[tuple[str, ...]]:
    """A server that takes a name meant for others is bound by its rules, but gains nothing."""
    if ":" in tool:  # It could pass for another server's tool.
        return [(), (tool,)]
    return [(tool,), ()] if tool in portable.TOOLS else [(tool,)]
