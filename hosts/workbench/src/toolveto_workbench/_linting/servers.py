"""Asking a live MCP server for its tools. None of them is called."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

import toolveto
from toolveto_common.errors import InputError
from toolveto_common.mcp import messages
from toolveto_common.mcp.messages import Message
from toolveto_common.mcp.peers import Upstream
from toolveto_common.mcp.tools import list_tools
from toolveto_workbench._linting.schemas import Tool

_CLIENT = {"name": "toolveto", "version": toolveto.__version__}
_HANDSHAKE = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": _CLIENT}
_ENVELOPE = {
    messages.VERSION: "2026-07-28",
    messages.CAPABILITIES: {},
    "io.modelcontextprotocol/clientInfo": _CLIENT,
}


def fetch_tools(connect: Callable[[bool], Upstream], name: str, seconds: float) -> list[Tool]:
    try:
        definitions = asyncio.run(_fetch(connect, seconds))
    except TimeoutError:
        raise InputError(
            f"the MCP server did not list its tools in {seconds:g} s. Check it, or raise --timeout."
        ) from None
    return [Tool.described(each, name) for each in definitions]


async def _fetch(connect: Callable[[bool], Upstream], seconds: float) -> list[Message]:
    server = connect(False)
    errors: list[str] = []

    async def decline(message: Message) -> None:
        if messages.is_request(message):
            refusal = messages.failure(message["id"], messages.METHOD_NOT_FOUND, "Not offered.")
            is_ping = message["method"] == "ping"
            await server.send(messages.success(message["id"], {}) if is_ping else refusal)

    async def ask(method: str, params: Message) -> Message:
        response = await server.request(messages.request(1, method, params), {}, decline)
        if "error" in response:
            errors.append(str(response["error"].get("message")))
        return response

    try:
        async with asyncio.timeout(seconds):
            await server.open(decline)
            # A server of the stateless era refuses the handshake, or serves both.
            envelope = {"_meta": _ENVELOPE}
            if "result" in await ask("initialize", _HANDSHAKE):
                envelope = {}
                await server.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
            definitions = await list_tools(lambda params: ask("tools/list", params | envelope))
    finally:
        await server.close()
    if definitions is None:
        cause = " ".join(dict.fromkeys(errors))
        raise InputError(f"the server did not list its tools: {cause} Check its command or --url.")
    return definitions
