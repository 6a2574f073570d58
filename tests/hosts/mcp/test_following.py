"""The proxy while its policy changes, as the official client sees it."""

import asyncio
import os

import httpx2
import pytest
from mcp import Client, StdioServerParameters, types

from support import rule
from toolveto import Policy

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(("mode", "listens"), [("legacy", False), ("auto", False), ("auto", True)])
async def test_a_client_hears_when_a_reload_hides_a_tool(lab, conforming_command, mode, listens):
    heard = asyncio.Event()

    async def hear(message):
        if isinstance(message, types.ToolListChangedNotification):
            heard.set()

    if listens:
        server = lab.listen(server=conforming_command)
    else:
        program, *args = lab.proxy(server=conforming_command)
        server = StdioServerParameters(command=program, args=args, env=dict(os.environ))
    async with Client(server, mode=mode, message_handler=hear) as client, asyncio.timeout(30):
        assert client.server_capabilities.tools.list_changed
        first, *rest = [tool.name for tool in (await client.list_tools()).tools]
        if mode == "legacy":
            lab.policy(rule("denylist", scope=f"s:{first}"), revision="2")
            await heard.wait()
        else:
            async with client.listen(tools_list_changed=True) as changes:
                lab.policy(rule("denylist", scope=f"s:{first}"), revision="2")
                await anext(changes)
        assert [tool.name for tool in (await client.list_tools()).tools] == rest
    if listens:
        health = httpx2.get(server.replace("/mcp", "/health"), trust_env=False).json()
        assert (health["policy"]["name"], health["policy"]["revision"]) == (None, "2")


def test_the_proxy_serves_a_subscription_that_the_server_cannot(lab, stateless):
    wire = lab.inline(watch=True)
    wire.ask("tools/list", meta=stateless())
    unknown = {"reply": {"error": {"code": -32601, "message": "No such method."}}}
    wanted = {"toolsListChanged": True}
    id = wire.start("subscriptions/listen", unknown, stateless(), notifications=wanted)
    assert wire.read()["params"]["notifications"] == wanted

    lab.guard.reload(Policy.from_dict({"rules": [rule("denylist", scope="s:other")]}))
    assert len(wire.ask("tools/list", meta=stateless())["result"]["tools"]) == 2  # No news came.
    lab.guard.reload(Policy.from_dict({"rules": [rule("denylist", scope="s:drop")]}))
    assert wire.read() == {
        "jsonrpc": "2.0",
        "method": "notifications/tools/list_changed",
        "params": {"_meta": {"io.modelcontextprotocol/subscriptionId": id}},
    }


def test_a_call_in_flight_is_redacted_by_the_policy_that_admitted_it(lab, secret):
    lab.policy(rule("dlp", detect=["secrets"]))
    wire = lab.inline()
    undo = lab.guard.add("observe", "reload", lambda _event: lab.guard.reload(Policy()) and None)
    leak = {"reply": {"result": {"content": [{"type": "text", "text": secret}]}}}
    assert secret not in str(wire.call("echo", script=leak))
    undo()
    assert secret in str(wire.call("echo", script=leak))
