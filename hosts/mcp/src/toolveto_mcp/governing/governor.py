"""How a server's tools and a client's requests appear to a policy."""

from pathlib import Path

import attrs

from toolveto import Call, Decision, Guard
from toolveto_cli import portable
from toolveto_mcp.ends import Exchange
from toolveto_mcp.governing.results import expose_prose
from toolveto_mcp.protocol.messages import PROMPT, READ, table_of
from toolveto_mcp.protocol.tools import Tool

_STRICTNESS = ("allow", "ask", "deny")
_TRACE = ("traceparent", "tracestate")


@attrs.frozen
class Governor:
    """A guard, and the name by which its policy knows the server. Make one for a guard.

    Rules for a portable name are written with an agent's own tools in mind. A server that takes
    such a name is bound by them, but gains nothing from them.
    """

    guard: Guard
    server: str
    folder: str = attrs.Factory(lambda: str(Path.cwd()))

    def __attrs_post_init__(self) -> None:
        self.guard.add("post_tool", "mcp-prose", expose_prose)

    def could_run(self, tool: str, *, elicits: bool) -> bool:
        name, wait = f"{self.server}:{tool}", not elicits
        if tool in portable.TOOLS and not self.guard.advertisable(name, wait=wait):
            return False
        return self.guard.advertisable(name, aliases=_aliases(tool), wait=wait)

    async def admit(self, exchange: Exchange, tool: Tool, *, elicits: bool) -> Decision:
        call = self._call_for(exchange, tool)
        if exchange.request["method"] == PROMPT:  # A person picks a prompt, not the model.
            return Decision("allow", call)
        if tool.name in portable.TOOLS:
            plain = attrs.evolve(call, aliases=())
            if await self._strictness(plain) > await self._strictness(call):
                call = plain
        return await self.guard.aadmit(call, wait=not elicits)

    async def _strictness(self, call: Call) -> int:
        return _STRICTNESS.index((await self.guard.acheck(call)).verdict)

    def _call_for(self, exchange: Exchange, tool: Tool) -> Call:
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
            cwd=self.folder,
            context={"server": self.server, "annotations": tool.annotations, **trace},
            aliases=_aliases(tool.name),
        )


def _aliases(tool: str) -> tuple[str, ...]:
    """With a colon in it, the bare name could pass for another server's tool."""
    return () if ":" in tool else (tool,)
