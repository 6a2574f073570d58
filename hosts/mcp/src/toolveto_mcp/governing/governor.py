"""How a server's tools and a client's requests appear to a policy."""

from collections.abc import Sequence
from pathlib import Path

import attrs

from toolveto import Call, Decision, Guard
from toolveto_cli import portable
from toolveto_cli.verdicts import STRICTNESS
from toolveto_mcp.ends import Exchange
from toolveto_mcp.protocol.messages import PROMPT, READ, table_of
from toolveto_mcp.protocol.tools import Tool

_TRACE = ("traceparent", "tracestate")


@attrs.frozen
class Governor:
    """A guard, and the name by which its policy knows the server. Make one for a guard.

    A tool's bare name may be one that was meant for others. Its call then has two readings, with
    and without that alias, and the second is admitted only if its verdict is stricter.
    """

    guard: Guard
    server: str
    #: Where else than in `folder` the server may start a relative path.
    other_folders: Sequence[str] = ()
    folder: str = attrs.Factory(lambda: str(Path.cwd()))

    def could_run(self, tool: str, *, elicits: bool) -> bool:
        return all(
            self.guard.advertisable(f"{self.server}:{tool}", aliases=aliases, wait=not elicits)
            for aliases in _alias_readings(tool)
        )

    async def admit(self, exchange: Exchange, tool: Tool, *, elicits: bool) -> Decision:
        call, *others = (
            self._call_for(exchange, tool, each) for each in _alias_readings(tool.name)
        )
        if exchange.request["method"] == PROMPT:  # A person picks a prompt, not the model.
            return Decision("allow", call)
        for other in others:
            if await self._strictness(other) > await self._strictness(call):
                call = other
        return await self.guard.aadmit(call, wait=not elicits)

    async def _strictness(self, call: Call) -> int:
        return STRICTNESS[(await self.guard.acheck(call)).verdict]

    def _call_for(self, exchange: Exchange, tool: Tool, aliases: tuple[str, ...]) -> Call:
        method, params = exchange.request["method"], exchange.request["params"]
        arguments = params.get("arguments") or {}
        if method == READ:
            arguments = {"uri": params["uri"]}
        elif method == PROMPT:
            arguments = {"name": params["name"], "arguments": arguments}
        meta = table_of(params.get("_meta"))
        trace = {key: meta[key] for key in _TRACE if isinstance(meta.get(key), str)}
        folders = {"other_cwds": self.other_folders} if self.other_folders else {}
        return Call(
            f"{self.server}:{tool.name}",
            arguments,
            session=exchange.caller.session,
            user=exchange.caller.user,
            id=str(exchange.request["id"]),
            cwd=self.folder,
            context={"server": self.server, "annotations": tool.annotations, **trace, **folders},
            aliases=aliases,
        )


def _alias_readings(tool: str) -> list[tuple[str, ...]]:
    """A server that takes a name meant for others can be refused under it, but gains nothing."""
    if ":" in tool:  # It could pass for another server's tool.
        return [(), (tool,)]
    return [(tool,), ()] if tool in portable.TOOLS else [(tool,)]
