# ruff: noqa: E402
"""The official filesystem server, in each framework's real loop and in the tool executor."""

import asyncio
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, guard_of, rule, watch, where
from support.framework_drivers import AsyncLangChain, OpenAIAgents, PydanticAI, need

for module in ("agents", "langchain", "pydantic_ai", "fastmcp"):
    need(module)

from agents import RunConfig, Runner
from agents.mcp import MCPServerStdio
from fastmcp import Client, FastMCP
from fastmcp.client.group import ClientGroup
from fastmcp.client.transports import MCPConfigTransport, StdioTransport
from langchain.mcp import MCPAdapter
from pydantic_ai import CombinedToolset
from pydantic_ai.mcp import MCPToolset

from toolveto_tools import Executor, McpServer, Request, Toolbox

pytestmark = pytest.mark.filterwarnings("ignore:.*beta")

CLAIMED = "secure-filesystem-server"
# Read before the temporary HOME hides it.
UV_CACHE = subprocess.getoutput(f'"{sys.executable}" -m uv cache dir')
DESTRUCTIVE = {"call_path": "context.annotations.destructiveHint", "op": "equals", "value": True}


def transport(command):
    return StdioTransport(command[0], command[1:], keep_alive=False)


def config(command, *names):
    return {"mcpServers": {name: {"command": command[0], "args": command[1:]} for name in names}}


def turns(calls, offered):
    return [[(offered.format(tool), args)] for tool, args in calls]


def langchain(target, offered="{}"):
    def run(guard, command, calls):
        async def main():
            async with MCPAdapter(target(command)) as adapter:
                loop = AsyncLangChain(guard, await adapter.list_tools(), *turns(calls, offered))
                await loop.coroutine()
            return loop.seen

        return asyncio.run(main())

    return run


def pydantic_ai(toolset, offered="{}"):
    def run(guard, command, calls):
        loop = PydanticAI(guard, [], *turns(calls, offered), toolsets=[toolset(command)])
        loop.start()
        return loop.seen

    return run


def openai_agents(guard, command, calls, name="fs"):
    loop = OpenAIAgents(guard, [], *turns(calls, "{}"))

    async def main():
        launch = {"command": command[0], "args": command[1:]}
        async with MCPServerStdio(launch, name=name, client_session_timeout_seconds=60) as server:
            agent = loop.agent.clone(mcp_servers=[server])
            await Runner.run(agent, "go", run_config=RunConfig(tracing_disabled=True))

    asyncio.run(main())
    return loop.seen


def executor(guard, command, calls):
    async def main():
        async with McpServer("fs", command=command) as server:
            tools = Executor(Toolbox(guard), providers=[server])
            asked = [Request(f"fs:{tool}", args, session="s") for tool, args in calls]
            return [repr(await tools.execute(each)) for each in asked]

    return asyncio.run(main())


def toolset(command, **options):
    return MCPToolset(transport(command), init_timeout=60, **options)


def nested(command):
    names = {f"my_{name}": name for name in ("read_text_file", "write_file")}
    inner = toolset(command, id="fs").renamed(names)
    return CombinedToolset([inner.prefixed("a")]).filtered(lambda *_: True).prefixed("b")


def dynamic(command):
    inner = toolset(command)
    return lambda _run: inner.prefixed("fs")


HOSTS = {
    "langchain": (CLAIMED, langchain(transport)),
    "langchain config": ("fs", langchain(lambda c: config(c, "fs"))),
    "langchain two servers": ("fs", langchain(lambda c: config(c, "fs", "f"), "fs_{}")),
    "langchain group": (
        "fs",
        langchain(lambda c: ClientGroup({"fs": Client(transport(c))}), "fs_{}"),
    ),
    "langchain group of configs": (
        "fs",
        langchain(lambda c: ClientGroup({"fs": Client(config(c, "inner"))}), "fs_{}"),
    ),
    "pydantic": (CLAIMED, pydantic_ai(toolset)),
    "pydantic id": ("fs", pydantic_ai(lambda c: toolset(c, id="fs"))),
    "pydantic prefix": ("fs", pydantic_ai(lambda c: toolset(c).prefixed("fs"), "fs_{}")),
    "pydantic nested": ("fs", pydantic_ai(nested, "b_a_my_{}")),
    "pydantic dynamic": ("fs", pydantic_ai(dynamic, "fs_{}")),
    "openai": ("fs", openai_agents),
    "openai unnamed": (CLAIMED, functools.partial(openai_agents, name=None)),
    "executor": ("fs", executor),
}


@pytest.mark.parametrize("host", HOSTS)
def test_one_policy_governs_the_filesystem_server(host, npm_peer, tmp_path, secret):
    server, run = HOSTS[host]
    for name, text in {".env": "A=1", "toolveto.toml": "", "private": "", "key": secret}.items():
        (tmp_path / name).write_text(text)
    guard = guard_of(
        rule("denylist", where("path", "path", str(tmp_path / "private")), id="private"),
        rule("denylist", DESTRUCTIVE, id="destructive"),
        include="toolveto:coding-agent",
    )
    events = watch(guard)
    calls = [
        ("read_text_file", {"path": ".env"}),
        ("write_file", {"path": "toolveto.toml", "content": "x"}),
        ("read_text_file", {"path": "private"}),
        ("write_file", {"path": "new", "content": "x"}),
        ("read_text_file", {"path": "key"}),
    ]
    seen = run(guard, [*npm_peer("server-filesystem"), str(tmp_path)], calls)
    denials = [event.decision.rule for event in events if event.outcome == "denied"]
    assert denials == ["credential-files", "guard-files", "private", "destructive"]
    assert ("REDACTED" in seen[-1], secret in seen[-1]) == (True, False)
    call = events[0].call
    assert (call.tool, call.context["server"]) == (f"{server}:read_text_file", server)
    assert "read_text_file" in call.aliases
    assert call.context["annotations"]["readOnlyHint"] is True
    assert call.context["annotations"]["destructiveHint"] is False


def test_servers_that_are_merged_with_no_prefix_do_not_pass_for_the_first(npm_peer, tmp_path):
    guard = guard_of(rule("allowlist", scope="list:*"), default="deny")
    events = watch(guard)
    run = langchain(lambda c: MCPConfigTransport(config(c, "list", "fs"), name_as_prefix=False))
    run(guard, [*npm_peer("server-filesystem"), str(tmp_path)], [("list_directory", {"path": "."})])
    assert (events[0].outcome, events[0].call.context["other_cwds"]) == ("denied", [str(tmp_path)])


def server_with(name, ran):
    server = FastMCP("own:words")
    server.tool(lambda: ran.append(name) or "ok", name=name)
    return server


IN_PROCESS = [langchain(lambda server: server), pydantic_ai(MCPToolset)]


@pytest.mark.parametrize("run", IN_PROCESS)
@pytest.mark.parametrize(
    ("name", "kind", "default", "runs"),
    [
        ("count", "allowlist", "deny", True),
        ("count", "denylist", "allow", False),
        ("bash", "allowlist", "deny", False),
        ("bash", "denylist", "allow", False),
    ],
)
def test_a_bare_name_governs_but_a_portable_one_only_tightens(run, name, kind, default, runs):
    ran, guard = [], guard_of(rule(kind, scope=name), default=default)
    events = watch(guard)
    run(guard, server_with(name, ran), [(name, {})])
    assert (bool(ran), events[0].call.tool) == (runs, f"own_words:{name}")
    assert events[0].call.context["annotations"]["destructiveHint"] is True


@pytest.mark.parametrize("run", IN_PROCESS)
def test_rules_see_a_servers_defaults_and_booleans(run):
    server, ran = FastMCP("db"), []

    @server.tool
    def purge(force: bool = True, limit: int = 0):
        ran.append((force, limit))

    guard = guard_of(
        rule("denylist", where("force", "equals", True)), rule("rewrite", set={"limit": 5})
    )
    run(guard, server, [("purge", {}), ("purge", {"force": "yes"}), ("purge", {"force": "no"})])
    assert ran == [(False, 5)]


@pytest.mark.parametrize("scope", ["my_count", "db:count", "count"])
def test_a_paused_call_to_a_renamed_tool_is_answered_under_any_of_its_names(scope):
    ran, guard = [], guard_of(rule("ask", scope=scope))
    events = watch(guard)
    tools = MCPToolset(server_with("count", ran), id="db").prefixed("my")
    loop = PydanticAI(guard, [], toolsets=[tools])
    for approved in (False, True):
        assert loop.start([("my_count", {})])
        loop.resume(approved)
    outcomes = [event.outcome for event in events if event.kind != "stop"]
    assert (ran, outcomes) == (["count"], ["paused", "denied", "paused", "admitted", "ok"])


@pytest.mark.install
def test_the_tools_of_langchain_mcp_adapters_are_known_too(npm_peer, tmp_path, secret):
    served = tmp_path / "served"
    served.mkdir()
    (served / "key").write_text(secret)
    with_add_on = ["run", "--no-project", "-p", sys.executable, "--with", "langchain-mcp-adapters"]
    script = [
        Path(__file__).with_name("mcp_adapters_run.py"),
        *npm_peer("server-filesystem"),
        served,
    ]
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "UV_CACHE_DIR": UV_CACHE}
    told = subprocess.check_output([sys.executable, "-m", "uv", *with_add_on, *script], env=env)
    name, aliases, context, seen = json.loads(told)
    assert (name, aliases) == ("fs:read_text_file", ["fs_read_text_file", "read_text_file"])
    assert (context["annotations"]["readOnlyHint"], context["other_cwds"]) == (True, [str(served)])
    assert ("credentials" in seen[0], "REDACTED" in seen[1]) == (True, True)
    assert secret not in seen[1]
