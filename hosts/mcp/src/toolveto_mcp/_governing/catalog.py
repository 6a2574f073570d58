"""What the server has said of its tools, kept so that each call can be judged with it."""

import asyncio
import contextlib
import time

from toolveto_common.mcp import messages
from toolveto_common.mcp.messages import CAPABILITIES, VERSION, Message
from toolveto_common.mcp.tools import Tool, list_tools
from toolveto_mcp._peers import Listener, Upstream

# A stateless server announces changes only to a client that has subscribed.
_FRESH_SECONDS = 60.0
_LISTING_SECONDS = 30.0
_ATTEMPTS = 3
_ENVELOPE = (VERSION, CAPABILITIES, "io.modelcontextprotocol/clientInfo")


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
