"""One policy and one table of calls, with the same verdicts and results in every host."""

import asyncio
import contextlib
import json
import os
import secrets
import subprocess
import sys
import sysconfig
from functools import partial
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from end_to_end.mixed_results import LONG, RESULTS
from support import framework_drivers, hook_payloads
from toolveto import Call, Guard, Result, catalog
from toolveto_coding_agents._launch import stop_resident

TOOLVETO = [sys.executable, "-m", "toolveto_cli"]
POLICY = """
include = ["toolveto:coding-agent"]

[[rules]]
kind = "denylist"
scope = "*refund"
matcher = { param_path = "amount", op = "gt", value = 1000 }

[[rules]]
kind = "ask"
scope = "*refund"
matcher = { param_path = "amount", op = "gt", value = 100 }
"""
TABLE = [
    ("bash", {"command": "ls -la"}, "allow"),
    ("bash", {"command": 'git commit -m "warn against rm -rf /"'}, "allow"),
    ("bash", {"command": "make && rm -rf ~"}, "deny"),
    ("bash", {"command": "cat .env"}, "deny"),
    ("bash", {"command": "git push --force"}, "ask"),
    ("bash", {"command": "$TOOL -rf build"}, "ask"),
    ("refund", {"amount": 100}, "allow"),
    ("refund", {"amount": "250"}, "ask"),
    ("refund", {"amount": "lots"}, "ask"),
    ("refund", {"amount": 5000}, "deny"),
]
CALLS = [(tool, args) for tool, args, _ in TABLE]
MCP_SERVER = """
from mcp.server import MCPServer
server = MCPServer("shop")
@server.tool()
def bash(command: str) -> str: return "ran"
@server.tool()
def refund(amount: int | str) -> str: return "ran"
server.run()
"""


def python(policy):
    with Guard.from_file(policy) as guard:
        return [guard.check(Call(tool, args, cwd=policy.parent)).verdict for tool, args in CALLS]


def replay(policy):
    trace = "".join(json.dumps({"tool": tool, "args": args}) + "\n" for tool, args in CALLS)
    command = [*TOOLVETO, "replay", "-p", policy, "--format", "jsonl", "-"]
    rows = subprocess.check_output(command, input=trace, text=True).splitlines()
    return [json.loads(row)["verdict"] for row in rows]


@contextlib.contextmanager
def http_api(policy):
    """A function that posts to a route of a running `toolveto serve`."""
    token = secrets.token_hex()
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    command = [*TOOLVETO, "serve", "-p", policy, "--port", "0"]
    env = os.environ | {"TOOLVETO_SERVE_TOKEN": token}
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(subprocess.Popen(command, env=env, stdout=subprocess.PIPE))
        stack.callback(server.kill)
        url = server.stdout.readline().decode().strip() + "v1/"
        send = build_opener(ProxyHandler({})).open
        yield lambda route, **body: json.load(
            send(Request(url + route, json.dumps(body).encode(), headers))
        )


def http(policy):
    with http_api(policy) as post:
        return [post("admit", tool=tool, args=args, wait=False)["verdict"] for tool, args in CALLS]


def proxy_client(policy, server, **options):
    from mcp import Client, StdioServerParameters

    words = [*TOOLVETO[1:], "mcp", "-p", str(policy), "--name", "shop", "--", *server]
    env = {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    return Client(StdioServerParameters(command=TOOLVETO[0], args=words, env=env), **options)


def hook(host, policy, event, *words):
    command = [Path(sysconfig.get_path("scripts"), "toolveto-hook"), host, *words, "-p", policy]
    done = subprocess.run(
        command, input=json.dumps(event), capture_output=True, text=True, check=True
    )
    return hook_payloads.Reply.of(done.stdout, done.stderr, 0)


def mcp_proxy(mode, policy):
    from mcp.types import ElicitResult

    asked = []

    async def decline(_context, _params):
        asked.append(True)
        return ElicitResult(action="decline")

    async def verdicts():
        server = [sys.executable, "-c", MCP_SERVER]
        async with proxy_client(policy, server, mode=mode, elicitation_callback=decline) as client:
            found = []
            for tool, args in CALLS:
                asked.clear()
                ran = (await client.call_tool(tool, args)).content[0].text == "ran"
                found.append("allow" if ran else "ask" if asked else "deny")
            return found

    return asyncio.run(verdicts())


def coding_agent(host, policy):
    def verdict(tool, args):
        name = hook_payloads.mcp_name(host, "shop", tool)
        name = hook_payloads.SHELL[host] if tool == "bash" else name
        reply = hook(host, policy, hook_payloads.before(host, name, args, cwd=policy.parent))
        if host in ("codex", "cursor", "opencode") and "toolveto approvals approve" in reply.text:
            assert reply.verdict(host) == "deny"
            return "ask"
        return reply.verdict(host) or "allow"

    try:
        return [verdict(*call) for call in CALLS]
    finally:
        stop_resident()


def framework(drive, policy):
    with Guard.from_file(policy) as guard:
        outcomes = [drive(guard, *call) for call in CALLS]
    return ["ask" if paused else "allow" if got else "deny" for got, _, paused in outcomes]


HOSTS = {
    "python": python,
    "replay": replay,
    "http": http,
    **{f"mcp-{mode}": partial(mcp_proxy, mode) for mode in ("auto", "legacy")},
    **{host: partial(coding_agent, host) for host in hook_payloads.HOSTS},
    **{drive.__name__: partial(framework, drive) for drive in framework_drivers.DRIVERS},
}


@pytest.mark.parametrize("host", HOSTS)
def test_the_same_verdicts(host, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text(POLICY)
    assert HOSTS[host](policy) == [verdict for *_, verdict in TABLE]


# Results. Each function gives, for each of RESULTS, all that its host's model or client received.

NOTES_SERVER = [sys.executable, str(Path(__file__).with_name("mixed_results.py"))]
NOTES = [("notes", {"shape": shape}) for shape in RESULTS]
#: The same results, from a host that spells them itself.
OWN_RESULTS = [
    {"data": {"count": 1}, "metadata": {"envelope": {"prose": LONG}}},
    {"data": LONG},
    {"data": "Heron ships in May.", "metadata": {"envelope": [LONG], "artifact": ["Heron"]}},
    {"error": LONG},
]
RESULTS_POLICY = """
[[rules]]
kind = "codename"
scope = "*"
word = "Heron"

[[rules]]
kind = "truncate"
scope = "*"
max_bytes = 200
"""
THIRD_PARTY = """
import attrs
from toolveto import hookimpl, kind

@kind("codename")
@attrs.frozen
class Codename:
    word: str

    @hookimpl
    def post_tool(self, result):
        if isinstance(result.data, str) and self.word in result.data:
            return attrs.evolve(result, data=result.data.replace(self.word, "***"))
"""


def results_in_python(policy):
    with Guard.from_file(policy) as guard:
        return [repr(guard.run(Call("notes"), partial(Result, **each))) for each in OWN_RESULTS]


def results_over_http(policy):
    with http_api(policy) as post:
        tickets = [post("admit", tool="notes")["ticket"] for _ in OWN_RESULTS]
        pairs = zip(tickets, OWN_RESULTS, strict=True)
        return [repr(post("finish", ticket=ticket, **each)) for ticket, each in pairs]


def results_in_the_proxy(mode, policy):
    async def main():
        async with proxy_client(policy, NOTES_SERVER, mode=mode) as client:
            results = [await client.call_tool(*call) for call in NOTES]
        return [each.model_dump_json(exclude_none=True) for each in results]

    return asyncio.run(main())


def results_in_a_hook(host, policy):
    name = hook_payloads.mcp_name(host, "shop", "notes")

    def replacement(result):
        event = hook_payloads.after(host, name, {}, json.dumps(result), cwd=policy.parent)
        if host in ("claude-code", "codex"):
            event["tool_response"] = result
        elif host == "cursor":
            event["tool_output"] = json.dumps(result)
        return hook(host, policy, event, *["postToolUse"] * (host == "copilot")).text

    try:
        return [replacement(result) for result in RESULTS.values()]
    finally:
        stop_resident()


def results_in_the_claude_agent_sdk(policy):
    with Guard.from_file(policy) as guard:
        after = partial(framework_drivers.ClaudeHooks(guard).fire, "PostToolUse", tool_input={})
        return [
            repr(after(tool_name="mcp__shop__notes", tool_response=each))
            for each in RESULTS.values()
        ]


def results_in_the_executor(policy):
    from toolveto_tools import Executor, McpServer, Request, Toolbox

    async def main(guard):
        async with McpServer("shop", command=NOTES_SERVER) as server:
            executor = Executor(Toolbox(guard), providers=[server])
            results = [await executor.execute(Request("shop:notes", args)) for _, args in NOTES]
        assert "Heron" not in repr(results)
        return [each.text for each in results]

    with Guard.from_file(policy) as guard:
        return asyncio.run(main(guard))


def results_in_the_agent(policy):
    framework_drivers.need("toolveto_agent")
    from support.scripted_openai import ScriptedOpenAI, calls, say
    from toolveto_agent import Agent
    from toolveto_tools import McpServer, Toolbox

    async def main(guard, model):
        async with McpServer("shop", command=NOTES_SERVER) as server:
            agent = Agent(model.model(), Toolbox(guard), providers=[server])
            return [event async for event in agent.run("go", session="s")]

    script = calls(*(("shop__notes", args) for _, args in NOTES)), say("Done.")
    with Guard.from_file(policy) as guard, ScriptedOpenAI(*script) as model:
        assert "Heron" not in repr(asyncio.run(main(guard, model)))
    return [each["content"] for each in model.requests[-1]["messages"] if each["role"] == "tool"]


def results_in_openai_agents(policy):
    framework_drivers.need("agents")
    from agents import RunConfig, Runner
    from agents.mcp import MCPServerStdio

    async def main(loop):
        launch = {"command": NOTES_SERVER[0], "args": NOTES_SERVER[1:]}
        async with MCPServerStdio(launch, client_session_timeout_seconds=60) as server:
            agent = loop.agent.clone(mcp_servers=[server])
            await Runner.run(agent, "go", run_config=RunConfig(tracing_disabled=True))
        return loop.seen

    with Guard.from_file(policy) as guard:
        return asyncio.run(main(framework_drivers.OpenAIAgents(guard, [], NOTES)))


def notes_transport():
    from fastmcp.client.transports import StdioTransport

    return StdioTransport(NOTES_SERVER[0], NOTES_SERVER[1:], keep_alive=False)


def results_in_langchain(policy):
    framework_drivers.need("langchain")
    from langchain.mcp import MCPAdapter

    async def main(guard):
        async with MCPAdapter(notes_transport()) as adapter:
            loop = framework_drivers.AsyncLangChain(guard, await adapter.list_tools(), NOTES)
            assert "Heron" not in repr(await loop.coroutine())
        return loop.seen

    with Guard.from_file(policy) as guard:
        return asyncio.run(main(guard))


def results_in_pydantic_ai(policy):
    framework_drivers.need("pydantic_ai")
    from pydantic_ai.mcp import MCPToolset

    with Guard.from_file(policy) as guard:
        toolset = MCPToolset(notes_transport(), init_timeout=60)
        loop = framework_drivers.PydanticAI(guard, [], NOTES, toolsets=[toolset])
        loop.start()
    assert "Heron" not in repr(loop.history)
    return loop.seen


RESULT_HOSTS = {
    "python": results_in_python,
    "http": results_over_http,
    **{f"mcp-{mode}": partial(results_in_the_proxy, mode) for mode in ("auto", "legacy")},
    **{host: partial(results_in_a_hook, host) for host in hook_payloads.HOSTS},
    "openai_agents": results_in_openai_agents,
    "langchain": results_in_langchain,
    "pydantic_ai": results_in_pydantic_ai,
    "claude_agent_sdk": results_in_the_claude_agent_sdk,
    "executor": results_in_the_executor,
    "agent": results_in_the_agent,
}


@pytest.fixture
def third_party(tmp_path, monkeypatch):
    """The kind `codename`, installed for this process and its children."""
    site = tmp_path / "site"
    (info := site / "acme_codename-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-codename\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[toolveto.kinds]\ncodename = acme_codename\n")
    (site / "acme_codename.py").write_text(THIRD_PARTY)
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site))
    yield
    sys.modules.pop("acme_codename", None)
    catalog.kinds._registered.pop("codename", None)


@pytest.mark.parametrize("host", RESULT_HOSTS)
def test_a_third_partys_redactor_and_truncate_reach_all_of_a_result(host, third_party, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text(RESULTS_POLICY)
    for shape, seen in zip(RESULTS, RESULT_HOSTS[host](policy), strict=True):
        assert "Heron" not in seen, shape
        if (host, shape) == ("pydantic_ai", "text beside structure"):
            assert seen == '{"count":1}'  # The framework itself drops that text.
            continue
        assert "*** ships in May." in seen, shape
        assert ("[truncated" in seen, len(seen) < 1200) == (True, True), shape
