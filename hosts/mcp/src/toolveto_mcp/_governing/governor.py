"""How a server's tools, a client's requests and the client's roots appear to a policy."""

import asyncio
import contextlib
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import urlsplit

import attrs

from toolveto import Call, Decision, Guard
from toolveto_common.mcp import messages
from toolveto_common.mcp.messages import (
    CAPABILITIES,
    PROMPT,
    READ,
    VERSION,
    Message,
    table_of,
    trace_in,
)
from toolveto_common.mcp.tools import Tool, list_tools
from toolveto_common.mcp_tools import McpTool, strictest
from toolveto_common.pending import PendingCall
from toolveto_common.serving.workers import off_loop
from toolveto_mcp._peers import Exchange, Listener, Upstream

# A stateless server announces changes only to a client that has subscribed.
_FRESH_SECONDS = 60.0
_LISTING_SECONDS = 30.0
_ATTEMPTS = 3
_ENVELOPE = (VERSION, CAPABILITIES, "io.modelcontextprotocol/clientInfo")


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


class Catalog:
    """A cache of one server's tool definitions."""

    def __init__(self, upstream: Upstream, listener: Listener) -> None:
        self._upstream = upstream
        self._listener = listener
        self._tools: dict[str, tuple[Tool, float]] = {}
        self._whole_until = 0.0
        self._listing = asyncio.Lock()
        #: A count of changes, so that a list which was on its way is not kept.
        self.edition = 0

    def forget(self) -> None:
        self._tools.clear()
        self._whole_until = 0.0
        self.edition += 1

    def learn(self, definitions: list[Message], edition: int) -> None:
        if edition == self.edition:
            until = time.monotonic() + _FRESH_SECONDS
            self._tools.update(
                {each["name"]: (Tool.described(each), until) for each in definitions}
            )

    async def find(self, call: Message) -> Tool:
        """The tool that a call names. One that is not listed gets the most cautious hints."""
        name = call["params"]["name"]
        if tool := self._known(name):
            return tool
        async with self._listing:
            if not self._known(name):
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._list(call), _LISTING_SECONDS)
        return self._known(name) or Tool(name)

    def _known(self, name: str) -> Tool | None:
        tool, until = self._tools.get(name) or (Tool(name), self._whole_until)
        return tool if time.monotonic() < until else None

    async def _list(self, call: Message) -> None:
        meta = {key: value for key, value in messages.meta_of(call).items() if key in _ENVELOPE}

        async def fetch(params: Message) -> Message:
            asked = messages.request(0, "tools/list", {**params, "_meta": meta} if meta else params)
            return await self._upstream.request(asked, {}, self._listener)

        for _ in range(_ATTEMPTS):
            edition = self.edition
            definitions = await list_tools(fetch)
            if definitions is None:
                return
            if edition == self.edition:
                self._tools.clear()
                self._whole_until = time.monotonic() + _FRESH_SECONDS
                self.learn(definitions, edition)
                return
