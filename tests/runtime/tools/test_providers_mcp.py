"""An MCP server as a provider."""

import asyncio
import base64
import os
import re
import socket
import sys

import pytest
import uvicorn
from mcp import types
from mcp.server import Server

from support import rule
from toolveto import Guard, ToolvetoError
from toolveto_tools import Attachment, Executor, McpServer, Request, ServerUnavailable, Toolbox

pytestmark = pytest.mark.anyio

# Of the session era, quick to start, and as badly behaved as a test asks.
SCRIPTED = """
import json, os, sys

def tool(name, schema={}, **hints):
    return {"name": name, "inputSchema": {"type": "object", **schema}, "annotations": hints}

PAGES = {
    None: {"nextCursor": "2", "tools": [
        tool("reply", readOnlyHint=True), tool("state", openWorldHint=False),
        tool("typed", {"properties": {"n": {"type": "integer"}}}), tool("two words"),
        {**tool("job"), "execution": {"taskSupport": "required"}},
        {**tool("either"), "execution": {"taskSupport": "optional"}},
        tool("unsound", {"properties": {"n": {"type": 7}}}),
    ]},
    "2": {"tools": [tool("die"), tool("hang")]},
}
heard = []
for line in sys.stdin:
    asked = json.loads(line)
    method, params = asked["method"], asked.get("params", {})
    name = params.get("name")
    heard.append(name or method)
    if "id" not in asked or name == "hang":
        continue
    if name == "die":
        sys.exit(3)
    reply = {"error": {"code": -32601, "message": "unknown"}}
    if method == "initialize":
        reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                            "serverInfo": {"name": "s", "version": "1"}}}
    elif method == "tools/list":
        reply = {"result": PAGES[params.get("cursor")]}
    elif name == "reply":
        reply = params["arguments"]
    elif name == "state":
        state = {"pid": os.getpid(), "env": dict(os.environ), "heard": heard, "cwd": os.getcwd()}
        reply = {"result": {"content": [], "structuredContent": state}}
    print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}), flush=True)
"""
COMMAND = [sys.executable, "-S", "-c", SCRIPTED]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def server():
    async with McpServer("s", command=COMMAND) as server:
        yield server


def caller(server, *rules):
    executor = Executor(Toolbox(Guard.from_dict({"rules": list(rules)})), providers=[server])
    return lambda name, **args: executor.execute(Request(f"s:{name}", args, session="one"))


def text(value):
    return {"type": "text", "text": value}


async def test_tools_have_the_servers_schema_and_hints(server, caplog):
    tools = {tool.name: tool for tool in await server.tools()}
    assert {name: tool.access for name, tool in tools.items()} == {
        "s:reply": "read",
        "s:state": "write",
        **dict.fromkeys(["s:typed", "s:either", "s:die", "s:hang"], "execute"),
    }
    assert "two words" in caplog.text
    assert "unsound" in caplog.text
    assert "runs only as a task" in caplog.text
    assert tools["s:reply"].context["server"] == "s"
    reads = {"call_path": "context.annotations.destructiveHint", "op": "equals", "value": False}
    call = caller(server, rule("denylist", unless=reads))
    assert (await call("typed", n="x")).error.details["fields"] == ["n"]
    assert (await call("die")).error.code == "permission_denied"
    assert (await call("reply", result={"content": [text("hi")]})).data == "hi"


async def test_results_mean_what_they_do_in_the_proxy(server):
    call, secret = caller(server, rule("dlp")), "ghp_" + "a1B2c3" * 6
    assert (await call("reply", result={"content": [text("a"), text("b")]})).data == "a\nb"

    both = await call("reply", result={"content": [text(secret)], "structuredContent": {"n": 1}})
    assert both.data == {"n": 1}
    assert both.metadata["envelope"]["prose"].startswith("[REDACTED")

    failed = await call("reply", result={"content": [text(f"bad {secret}")], "isError": True})
    assert failed.error.message.startswith("bad [REDACTED")
    assert (await call("reply", error={"code": -1, "message": "No."})).error.message == "No."

    blob = base64.b64encode(secret.encode()).decode()
    image = {"type": "image", "mimeType": "image/png", "data": "UE5H"}
    file = {"type": "resource", "resource": {"uri": "a:b", "mimeType": "text/plain", "blob": blob}}
    mixed = await call("reply", result={"content": [text("see"), image, file]})
    assert mixed.data.startswith("see\n[REDACTED")
    assert mixed.attachments == (Attachment("image/png", b"PNG"),)
    assert blob not in str(mixed.metadata)


def link(uri, **more):
    return {"type": "resource_link", "uri": uri, "name": "report", **more}


@pytest.mark.parametrize("beside", [{}, {"structuredContent": {"n": 1}}, {"isError": True}])
async def test_a_model_reads_links_as_the_rules_left_them(server, beside):
    secret = "ghp_" + "a1B2c3" * 6
    content = [text("Found"), link(f"a:b?key={secret}", description=secret, _meta={"own": 1})]
    reply = await caller(server, rule("dlp"))("reply", result={"content": content, **beside})
    *_, found, shown = reply.text.splitlines()
    assert found.endswith("Found")
    assert shown.startswith('Resource link: {"uri": "a:b?key=[REDACTED')
    assert '"description": "[REDACTED' in shown
    assert "own" not in shown


async def test_links_are_cut_and_withheld_like_any_result(server):
    result = {"content": [link(f"file:///{n}") for n in range(500)]}
    assert len((await caller(server)("reply", result=result)).text.splitlines()) == 500
    cut = await caller(server, rule("truncate", max_bytes=300))("reply", result=result)
    assert "file:///0" in cut.text
    assert "file:///250" not in cut.text
    assert cut.text.splitlines()[-1].startswith("[truncated")
    withhold = rule("withhold", {"result_path": "uri", "op": "contains", "value": "///250"})
    assert "file:" not in (await caller(server, withhold)("reply", result=result)).text


async def test_any_task_can_use_it_and_close_it(server):
    call = caller(server)
    [pid] = {each.data["pid"] for each in await asyncio.gather(*(call("state") for _ in range(5)))}
    hanging = asyncio.ensure_future(call("hang"))
    while "hang" not in (await call("state")).data["heard"]:
        pass
    await asyncio.gather(server.aclose(), server.aclose())
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    for result in (await asyncio.wait_for(hanging, 10), await call("state")):
        assert result.error.message == "The MCP server 's' is unavailable: it has been closed."


async def test_a_server_that_dies_is_reported_and_started_again(server):
    call = caller(server)
    first = (await call("state")).data["pid"]
    error = (await call("die")).error
    assert (error.code, error.retryable) == ("server_unavailable", False)
    assert "it has stopped" in error.message
    assert "may have taken effect" in error.suggestion
    assert (await call("state")).data["pid"] != first


async def test_a_call_that_times_out_is_cancelled_at_the_server():
    async with McpServer("s", command=COMMAND, timeout=0.5) as server:
        call = caller(server)
        assert (await call("hang")).error.code == "timeout"
        assert "notifications/cancelled" in (await call("state")).data["heard"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"command": ["no-such-program"]}, "cannot be started .no-such-program"),
        ({"command": ["true"]}, "it has stopped"),
        ({"command": ["sh", "-c", "cat >/dev/null"], "start_timeout": 0.2}, "within 0.2 s"),
    ],
)
async def test_a_server_that_does_not_start(options, cause):
    async with McpServer("s", **options) as server:
        with pytest.raises(ServerUnavailable, match=cause):
            await server.tools()


async def test_a_stateless_server_over_http():
    async def list_tools(_ctx, _params):
        return types.ListToolsResult(
            tools=[types.Tool(name="who", input_schema={"type": "object"})]
        )

    async def call_tool(ctx, _params):
        said = f"{ctx.request.headers['x-key']} {ctx.protocol_version}"
        return types.CallToolResult(content=[types.TextContent(text=said)])

    app = Server("s", on_list_tools=list_tools, on_call_tool=call_tool).streamable_http_app()
    http = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        serving = asyncio.create_task(http.serve([listener]))
        async with McpServer("s", url=url, headers={"X-Key": "kim"}) as server:
            call = caller(server)
            try:
                assert (await call("who")).data == "kim 2026-07-28"
            finally:
                http.should_exit = True
                await serving
            assert "the network failed" in (await call("who")).error.message


async def test_servers_from_a_clients_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("GIVEN", "1")
    monkeypatch.setenv("TOOLVETO_TOKEN", "kept")
    entry = {"command": COMMAND[0], "args": COMMAND[1:], "cwd": str(tmp_path), "autoApprove": []}
    env = {"A": "${GIVEN}${ABSENT:-2}"}
    servers = {"s": {**entry, "env": env}, "off": {"disabled": True}}
    [server] = McpServer.from_config({"mcpServers": servers})
    async with server:
        state = (await caller(server)("state")).data
    assert (state["env"]["A"], state["cwd"]) == ("12", str(tmp_path))
    assert not state["env"].keys() & {"GIVEN", "TOOLVETO_TOKEN"}


@pytest.mark.parametrize(
    ("servers", "cause"),
    [
        (None, 'no "mcpServers" object'),
        ({"a": "x"}, "mcpServers.a: is not an object"),
        ({"a": {}}, 'either "command" or "url"'),
        ({"a:b": {"command": "x"}}, "only letters"),
        ({"a": {"command": ""}}, "must be a program"),
        ({"a": {"command": "x", "args": "-v"}}, "a.args: is not a list"),
        ({"a": {"command": "x", "env": {"N": 1}}}, "a.env.N: is not text"),
        ({"a": {"command": "${ABSENT}"}}, "ABSENT is not set"),
        ({"a": {"command": "x", "disabled": "no"}}, "neither true nor false"),
        ({"a": {"command": "x", "excludeTools": ["y"]}}, "'excludeTools' would have no effect"),
        ({"a": {"url": "https://example.org", "type": "sse"}}, "a.type: 'sse'"),
        ({"a": {"url": "example.org"}}, "not an HTTP address"),
        ({"a": {"url": "https://example.org", "headers": {"A": "1\n2"}}}, "one line of ASCII"),
    ],
)
def test_bad_settings_name_the_place(servers, cause):
    with pytest.raises(ToolvetoError, match=re.escape(cause)):
        McpServer.from_config({"mcpServers": servers})
