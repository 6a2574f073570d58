"""The official clients, through one gateway, to the official servers."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters, types

from support import rule

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

NEW = "2026-07-28"
NOTE = {"entities": [{"name": "kim", "entityType": "person", "observations": []}]}


@pytest.fixture
def official(lab, npm_peer):
    """A gateway's options, and calls with a word of each result. A flow rule denies the last."""
    repo = lab.folder / "repo"
    subprocess.run(["git", "init", "--quiet", repo], check=True)
    (repo / "notes").write_text("private words")
    lab.policy(rule("flow", scope="memory:create_entities", after=["fs:read_text_file"]))
    node, memory = npm_peer("server-memory")
    options = lab.config(
        fs=[*npm_peer("server-filesystem"), repo],
        git=[sys.executable, "-m", "mcp_server_git", "--repository", repo],
        memory={"command": node, "args": [memory], "env": {"MEMORY_FILE_PATH": repo / "memory"}},
        # It has a tool that gives away its environment, so it gets none.
        everything=["env", "-i", *npm_peer("server-everything"), "stdio"],
    )
    return options, [
        ("git__git_status", {"repo_path": str(repo)}, "notes"),
        ("everything__echo", {"message": "héllo"}, "héllo"),
        ("memory__create_entities", NOTE, "kim"),
        ("fs__read_text_file", {"path": str(repo / "notes")}, "private words"),
        ("memory__create_entities", NOTE, "Denied by policy"),
    ]


def over_stdio(command):
    return StdioServerParameters(command=command[0], args=command[1:], env=dict(os.environ))


async def decline(_context, _params):
    return types.ElicitResult(action="decline")


@pytest.mark.parametrize(("mode", "listen"), [("legacy", True), (NEW, False)])
async def test_the_python_client(lab, official, mode, listen):
    options, calls = official
    server = lab.listen(*options) if listen else over_stdio(lab.proxy(*options))
    async with Client(server, mode=mode, elicitation_callback=decline) as client:
        assert (client.protocol_version == NEW) == (mode != "legacy")
        for name, arguments, word in calls:
            assert word in (await client.call_tool(name, arguments)).content[0].text
        assert {name for name, *_ in calls} < {t.name for t in (await client.list_tools()).tools}

        assert (await client.list_resource_templates()).resource_templates
        assert (await client.read_resource("demo://resource/dynamic/text/1")).contents[0].text
        prompt = types.PromptReference(name="everything__completable-prompt")
        completed = await client.complete(prompt, {"name": "department", "value": "Eng"})
        assert completed.completion.values == ["Engineering"]

        steps = []

        async def note(done, *_):
            steps.append(done)

        slow = "everything__trigger-long-running-operation", {"duration": 0.2, "steps": 2}
        await client.call_tool(*slow, progress_callback=note)
        assert steps[0] == 1
        asked = await client.call_tool("everything__trigger-elicitation-request", {})
        assert "declined" in asked.content[0].text


@pytest.mark.parametrize("mode", ["legacy", {"pin": NEW}], ids=str)
def test_the_typescript_client(lab, official, npm_peer, mode):
    options, calls = official
    node, peers = npm_peer("server-memory")
    job = {"peers": peers, "command": lab.proxy(*options), "mode": mode, "calls": calls}
    script = Path(__file__).with_name("gateway_client.mjs")
    got = json.loads(subprocess.check_output([node, script, json.dumps(job)], timeout=120))
    assert (got["version"] == NEW) == (mode != "legacy")
    assert got["tools"]
    assert got["contents"]
    assert got["messages"]
    for result, (*_, word) in zip(got["results"], calls, strict=True):
        assert word in result["content"][0]["text"]


async def test_a_client_with_a_session_uses_a_server_that_has_none(lab, conforming_command):
    # The server's first request settles its era, so it refuses the `initialize` that follows.
    meta = {"protocolVersion": NEW, "clientCapabilities": {}}
    params = {"_meta": {f"io.modelcontextprotocol/{key}": each for key, each in meta.items()}}
    first = json.dumps({"jsonrpc": "2.0", "id": "x", "method": "tools/list", "params": params})
    server = ["sh", "-c", '(echo "$0"; cat) | "$@"', first, *conforming_command]
    changed = asyncio.Event()

    async def hear(message):
        if isinstance(message, types.PromptListChangedNotification):
            changed.set()

    async def person(_context, _params):
        return types.ElicitResult(action="accept", content={"name": "Kim", "color": "teal"})

    gateway = over_stdio(lab.proxy(*lab.config(new=server)))
    options = {"mode": "legacy", "elicitation_callback": person, "message_handler": hear}
    async with Client(gateway, **options) as client, asyncio.timeout(30):
        result = await client.call_tool("new__test_input_required_result_multi_round")
        assert "teal" in result.content[0].text
        await client.call_tool("new__test_trigger_prompt_change")
        await changed.wait()
    assert lab.outcomes() == ["admitted", "ok"] * 2
