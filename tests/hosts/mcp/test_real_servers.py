"""The official client, through the proxy, to the official servers."""

import asyncio
import os
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters, types

from support import rule, where

pytestmark = pytest.mark.anyio


def client(command, **options):
    server = StdioServerParameters(command=command[0], args=command[1:], env=dict(os.environ))
    return Client(server, **options)


async def approved_from_the_cli(lab, call, has_run):
    waiting = asyncio.ensure_future(call)
    [request] = await asyncio.to_thread(lab.until, lab.pending)
    assert not has_run()
    subprocess.run(lab.command("approvals", "approve", request["id"]), check=True)
    assert not (await waiting).is_error
    assert has_run()


async def test_the_filesystem_server(lab, npm_peer, secret):
    files = lab.folder / "files"
    files.mkdir()
    (files / "notes").write_text(f"one\nthe key is {secret}\n")
    (files / "private").write_text("mine")
    (files / "long").write_text("word " * 10_000)
    lab.policy(
        rule(
            "denylist", where("path", "glob", "*.lock"), scope="s:write_file", reason="Not locks."
        ),
        rule("denylist", scope="s:move_file"),
        rule("denylist", where("path", "path", str(files / "private"))),
        rule("ask", scope="s:create_directory"),
        rule("dlp"),
        rule("truncate", max_bytes=500),
        approvals={"via": "inbox"},
    )
    async with client(lab.proxy(server=[*npm_peer("server-filesystem"), files])) as fs:
        names = {tool.name for tool in (await fs.list_tools()).tools}
        assert "write_file" in names
        assert "move_file" not in names

        denied = await fs.call_tool("write_file", {"path": f"{files}/a.lock", "content": "x"})
        assert denied.is_error
        assert "Not locks." in denied.content[0].text
        assert not (files / "a.lock").exists()
        await fs.call_tool("write_file", {"path": f"{files}/a.txt", "content": "é"})
        assert (files / "a.txt").read_text("utf-8") == "é"

        read = await fs.call_tool("read_text_file", {"path": f"{files}/notes"})
        assert not read.is_error
        assert secret not in read.model_dump_json()
        assert read.content[0].text.startswith("one\nthe key is [REDACTED")
        assert read.structured_content == {"content": read.content[0].text}

        for path, is_denied in [("private", True), ("notes", False)]:
            assert (await fs.call_tool("read_text_file", {"path": path})).is_error == is_denied

        cut = await fs.call_tool("read_text_file", {"path": f"{files}/long"})
        assert not cut.is_error
        assert len(cut.model_dump_json()) < 1500

        call = fs.call_tool("create_directory", {"path": f"{files}/new"})
        await approved_from_the_cli(lab, call, (files / "new").exists)
    assert secret not in str(lab.audit())


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_git_server(lab, mode, secret):
    repo = lab.folder / "repo"

    def git(*words):
        identity = ["-c", "user.name=Kim", "-c", "user.email=kim@example.com"]
        return subprocess.check_output(["git", *identity, "-C", repo, *words], text=True)

    repo.mkdir()
    git("init", "--quiet")
    (repo / "notes").write_text(f"the key is {secret}\n")
    git("add", "notes")
    git("commit", "--quiet", "-m", "Begin")
    lab.policy(
        rule("denylist", where("branch_name", "equals", "release")),
        rule("ask", scope="s:git_create_branch"),
        rule("dlp"),
        approvals={"via": "inbox"},
    )
    server = [sys.executable, "-m", "mcp_server_git", "--repository", repo]
    async with client(lab.proxy(server=server), mode=mode) as tools:
        assert (tools.protocol_version < "2026") == (mode == "legacy")

        def call(name, **arguments):
            return tools.call_tool(name, {"repo_path": str(repo), **arguments})

        assert (await call("git_create_branch", branch_name="release")).is_error
        assert "release" not in git("branch")
        shown = await call("git_show", revision="HEAD")
        assert "the key is [REDACTED" in shown.content[0].text
        assert secret not in shown.model_dump_json()
        branching = call("git_create_branch", branch_name="topic")
        await approved_from_the_cli(lab, branching, lambda: "topic" in git("branch"))


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.parametrize("listen", [False, True])
async def test_elicitation_and_a_rewritten_header(lab, conforming_url, mode, listen):
    lab.policy(
        rule("ask", scope="s:deploy", id="live", reason="It is live."),
        rule("rewrite", scope="s:deploy", set={"region": "zürich"}),
    )
    questions, answers = [], [True, False]

    async def person(_context, params):
        questions.append(params.message)
        return types.ElicitResult(action="accept", content={"approve": answers.pop(0)})

    options = {"mode": mode, "elicitation_callback": person}
    if listen:
        connection = Client(lab.listen("--url", conforming_url), **options)
    else:
        connection = client(lab.proxy("--url", conforming_url), **options)
    async with connection as tools:
        await tools.list_tools()
        assert "zürich" in (await tools.call_tool("deploy", {"region": "us"})).content[0].text
        assert (await tools.call_tool("deploy", {"region": "us"})).is_error
    assert (
        questions
        == ['toolveto: allow s:deploy?\nIt is live. (rule live)\nArguments: {"region": "zürich"}']
        * 2
    )
    assert lab.outcomes() == ["paused", "admitted", "ok", "paused", "denied"]


async def test_news_that_belongs_to_no_request_crosses_http_on_both_sides(lab, conforming_url):
    changed = asyncio.Event()

    async def hear(message):
        if isinstance(message, types.ToolListChangedNotification):
            changed.set()

    url = lab.listen("--url", conforming_url)
    async with Client(url, mode="legacy", message_handler=hear) as tools, asyncio.timeout(30):
        while not changed.is_set():  # The streams for such news open in the background.
            assert not (await tools.call_tool("test_trigger_tool_change")).is_error


async def test_the_default_pack_keeps_the_filesystem_server_from_credentials(lab, npm_peer):
    lab.policy(include=["toolveto:coding-agent"])
    private, example = lab.folder / ".env", lab.folder / ".env.example"
    for file in (private, example):
        file.write_text("MODE=live\n")
    async with client(lab.proxy(server=[*npm_peer("server-filesystem"), lab.folder])) as fs:
        for name, arguments in [
            ("read_text_file", {"path": ".env"}),
            ("read_multiple_files", {"paths": [str(example), str(private)]}),
            ("move_file", {"source": str(private), "destination": f"{lab.folder}/plain"}),
        ]:
            assert "Denied by policy" in (await fs.call_tool(name, arguments)).content[0].text
        assert not (await fs.call_tool("read_text_file", {"path": str(example)})).is_error
