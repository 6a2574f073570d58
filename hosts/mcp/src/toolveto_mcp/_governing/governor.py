"""How a server's tools, a client's requests and the client's roots appear to a policy."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import urlsplit

import attrs

from toolveto import Call, Decision, Guard
from toolveto_common.mcp.messages import (
    PROMPT,
    READ,
    table_of,
    trace_in,
)
from toolveto_common.mcp.tools import Tool
from toolveto_common.mcp_tools import McpTool, strictest
from toolveto_common.pending import PendingCall
from toolveto_common.serving.workers import off_loop
from toolveto_mcp._peers import Exchange


@attrs.frozen
class Governor:
    """A guard, and the name by which its policy knows the server."""

    guard: Guard
    server: str
    #: Where the server may start a relative path.
    other_folders: Sequence[str] = ()
    folder: str = attrs.Factory(lambda: str(Path.cwd()))

    def could_run(self, tool: str, elicits: bool) -> bool:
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
            context={**trace_in(params.get("_meta")), **exchange.caller.context},
        )


def folders_in(answers: Iterable[object]) -> Iterator[str]:
    """The folders that a client lists as roots in these answers."""
    for answer in answers:
        roots = table_of(answer).get("roots")
        for root in roots if isinstance(roots, list) else ():
            if isinstance(uri := table_of(root).get("uri"), str):
                yield _folder_at(uri)


def _folder_at(uri: str) -> str:
    from urllib.request import url2pathname  # Slow to import, and few servers ask for roots.

    # The official filesystem server also takes a bare path, and expands a tilde.
    path = url2pathname(urlsplit(uri).path) if uri.lower().startswith("file:") else uri
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111 (Links stay.)


async def objection_to_roots(pending: PendingCall, folders: Iterable[str]) -> str | None:
    """Why a call may not go on, if it was admitted before these folders were known."""
    call, admitted, guard = pending.call, pending.decision, pending.guard
    known = call.context.get("other_cwds", ())
    new = [folder for folder in folders if folder != call.cwd and folder not in known]
    if not new or admitted is None:
        return None
    context = {**call.context, "other_cwds": [*known, *new]}
    now = await guard.acheck(await off_loop(call.args, lambda: attrs.evolve(call, context=context)))
    approved = {ask.rule for ask in admitted.asks}
    if now.verdict != "deny" and approved.issuperset(ask.rule for ask in now.asks):
        return None
    return f"The client's roots change what this call may reach. {now.message}"
