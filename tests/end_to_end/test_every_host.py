"""One policy and one table of calls, with the same verdicts wherever they are sent."""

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

import framework_drivers
import hook_payloads
from toolveto import Call, Guard
from toolveto_coding_agents.launch import stop_resident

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


def http(policy):
    token = secrets.token_hex()
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    command = [*TOOLVETO, "serve", "-p", policy, "--port", "0"]
    env = os.environ | {"TOOLVETO_SERVE_TOKEN": token}
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(subprocess.Popen(command, env=env, stdout=subprocess.PIPE))
        stack.callback(server.kill)
        url = server.stdout.readline().decode().strip() + "v1/admit"
        bodies = [json.dumps({"tool": t, "args": a, "wait": False}).encode() for t, a in CALLS]
        send = build_opener(ProxyHandler({})).open
        return [json.load(send(Request(url, body, headers)))["verdict"] for body in bodies]


def mcp_proxy(mode, policy):
    from mcp import Client, StdioServerParameters
    from mcp.types import ElicitResult

    asked = []

    async def decline(_context, _params):
        asked.append(True)
        return ElicitResult(action="decline")

    async def verdicts():
        words = ["mcp", "-p", str(policy), "--name", "shop", "--", sys.executable, "-c", MCP_SERVER]
        proxy = StdioServerParameters(command=TOOLVETO[0], args=[*TOOLVETO[1:], *words])
        async with Client(proxy, mode=mode, elicitation_callback=decline) as client:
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
        event = json.dumps(hook_payloads.before(host, name, args, cwd=policy.parent))
        hook = [Path(sysconfig.get_path("scripts"), "toolveto-hook"), host, "-p", policy]
        done = subprocess.run(hook, input=event, capture_output=True, text=True, check=True)
        reply = hook_payloads.Reply.of(done.stdout, done.stderr, 0)
        if host in ("codex", "cursor") and "cannot ask" in reply.text:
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
