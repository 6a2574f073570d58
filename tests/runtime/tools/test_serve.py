"""`toolveto tools serve`, as the official client and a bare script use it."""

import asyncio
import base64
import functools
import http.server
import json
import os
import shlex
import signal
import subprocess
import sys
import threading
import time

import pytest
import tomli_w
from mcp import Client, MCPError, StdioServerParameters, types

from support import rule
from toolveto import Guard
from toolveto_tools import Builtins, Executor, Request, Toolbox

pytestmark = pytest.mark.anyio

SERVE = [sys.executable, "-m", "toolveto_cli", "tools", "serve"]
ERAS = pytest.mark.parametrize("mode", ["legacy", "auto"])
PNG, PDF = b"\x89PNG\r\n\x1a\n" + bytes(30), b"%PDF-1.4\n%%EOF\n"
LINGERING = {"command": "sleep 60 & echo $! >new; mv new pid; wait"}
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}}


@pytest.fixture
def anyio_backend(monkeypatch):
    monkeypatch.delenv("EXA_API_KEY", raising=False)
    return "asyncio"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def policy(tmp_path):
    def write(*rules, **settings):
        audit = rule("audit", path="audit.jsonl")
        path = tmp_path / "policy.toml"
        path.write_text(tomli_w.dumps({"rules": [*rules, audit], **settings}))
        return ["-p", str(path)]

    return write


def client(root, *options, **settings):
    args = [*SERVE[1:], "--root", str(root), *options]
    server = StdioServerParameters(command=SERVE[0], args=args, env=dict(os.environ))
    return Client(server, **settings)


def records(root):
    return [json.loads(line) for line in (root.parent / "audit.jsonl").read_text().splitlines()]


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def child_has_gone(root):
    pid = (root / "pid").read_text().strip()
    try:
        with open(f"/proc/{pid}/stat") as stat:  # noqa: PTH123
            return stat.read().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


async def test_fixing_a_bug_under_the_coding_agent_pack(root):
    (root / "prices.py").write_text("def total(prices):\n    return sum(prices[1:])\n")
    (root / "test_prices.py").write_text(
        "import unittest, prices\n\nclass Total(unittest.TestCase):\n"
        "    def test_all(self):\n        self.assertEqual(prices.total([1, 2]), 3)\n"
    )
    (root / ".env").write_text("MODE=plum-orchard\n")
    (root / "toolveto.toml").write_text(tomli_w.dumps({"rules": [rule("denylist", scope="glob")]}))
    git = ["git", "-c", "user.name=Kim", "-c", "user.email=kim@example.com", "-C", root]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Begin"]):
        subprocess.run([*git, *words], check=True)

    async with client(root) as tools:

        async def call(name, **arguments):
            result = await tools.call_tool(name, arguments)
            return result.is_error, result.content[0].text

        hints = {tool.name: tool.annotations for tool in (await tools.list_tools()).tools}
        assert " ".join(hints) == "bash edit grep list_dir read read_result webfetch write"
        assert (hints["read"].read_only_hint, hints["read"].open_world_hint) == (True, False)
        assert (hints["bash"].destructive_hint, hints["bash"].open_world_hint) == (True, True)

        tests = f"{shlex.quote(sys.executable)} -B -m unittest"
        failed, said = await call("bash", command=tests)
        assert failed
        assert "2 != 3" in said
        assert "prices.py:1:" in (await call("grep", pattern="def total"))[1]
        assert "sum(prices[1:])" in (await call("read", path="prices.py"))[1]
        await call("edit", path="prices.py", old_string="prices[1:]", new_string="prices")
        failed, said = await call("bash", command=tests)
        assert (failed, said.split()[-1]) == (False, "OK")

        for failed, said in [
            await call("read", path=".env"),
            await call("grep", pattern="MODE", path=".env"),
            await call("bash", command="cat .env"),
        ]:
            assert failed
            assert said.startswith("Denied by policy")
        assert "plum" not in (await call("grep", pattern="MODE"))[1]
    assert subprocess.check_output([*git, "status", "--short"], text=True) == " M prices.py\n"

    with Guard.from_dict({}) as open_guard:  # It was the policy that hid the line.
        executor = Executor(Toolbox(open_guard), providers=[Builtins(root)])
        assert "plum" in (await executor.execute(Request("grep", {"pattern": "MODE"}))).text


@ERAS
async def test_asking_attachments_and_cancelling(root, policy, mode):
    (root / "a.png").write_bytes(PNG)
    (root / "a.pdf").write_bytes(PDF)
    questions, answers = [], [{"approve": False}, {"approve": "yes"}, {"approve": True}]

    async def person(_context, params):
        questions.append(params.message)
        return types.ElicitResult(action="accept", content=answers.pop(0))

    options = [*policy(rule("ask", scope="write", reason="It is live.")), "--user", "kim"]
    note = {"path": "note", "content": "x"}
    async with client(root, *options, mode=mode, elicitation_callback=person) as tools:
        assert (tools.protocol_version < "2026") == (mode == "legacy")
        assert "write" in {tool.name for tool in (await tools.list_tools()).tools}
        for is_approved in (False, False, True):
            assert (await tools.call_tool("write", note)).is_error != is_approved
            assert (root / "note").exists() == is_approved
        assert questions[0].startswith("toolveto: allow write?\nIt is live.")

        if mode == "auto":
            ask = functools.partial(tools.session.call_tool, "write", allow_input_required=True)
            yes = types.ElicitResult(action="accept", content={"approve": True})
            for again in ({**note, "path": "other"}, note):
                state = (await ask(note)).request_state
                reply = {"request_state": state, "input_responses": {"toolveto_approval": yes}}
                if again == note:
                    assert not (await ask(again, **reply)).is_error
                with pytest.raises(MCPError, match="requestState"):
                    await ask(again, **reply)

        image = (await tools.call_tool("read", {"path": "a.png"})).content[1]
        assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", PNG)
        pdf = (await tools.call_tool("read", {"path": "a.pdf"})).content[1].resource
        assert (pdf.mime_type, base64.b64decode(pdf.blob)) == ("application/pdf", PDF)

        running = asyncio.ensure_future(tools.call_tool("bash", LINGERING))
        await asyncio.to_thread(until, (root / "pid").exists)
        assert not child_has_gone(root)
        running.cancel()
        await asyncio.to_thread(until, lambda: child_has_gone(root))
        assert (await tools.call_tool("bash", {"command": "echo on"})).content[0].text[:2] == "on"
    assert {each["user"] for each in records(root)} == {"kim"}
    assert "cancelled" in [each["outcome"] for each in records(root)]


async def test_a_call_that_is_still_paused_when_the_client_leaves_is_denied(root, policy):
    async def person(_context, _params):
        raise AssertionError("Nobody is asked.")

    async with client(root, *policy(rule("ask")), elicitation_callback=person) as tools:
        note = {"path": "note", "content": "x"}
        assert (
            await tools.session.call_tool("write", note, allow_input_required=True)
        ).request_state
    assert [each["outcome"] for each in records(root)] == ["paused", "denied"]


async def test_the_policys_approver_comes_before_the_client(root, policy):
    async def person(_context, _params):
        return types.ElicitResult(action="accept", content={"approve": True})

    options = policy(rule("ask"), approvals={"via": "inbox", "timeout_seconds": 0.2})
    async with client(root, *options, elicitation_callback=person) as tools:
        assert (await tools.call_tool("write", {"path": "note", "content": "x"})).is_error
    assert not (root / "note").exists()


async def test_options_and_an_ask_with_nobody_to_answer(root, policy):
    (root / "page.txt").write_text("inside")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    matcher = {"param_path": "path", "op": "equals", "value": "note"}
    options = [
        *policy(rule("ask", matcher, scope="write", reason="It is live.")),
        *("--session", "s1", "--allow-private", "127.0.0.1", "--without", "edit"),
        *("--sandbox", "env BOXED=yes bash -c {command}"),
    ]
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        async with client(root, *options) as tools:

            async def said(name, **arguments):
                return (await tools.call_tool(name, arguments)).content[0].text

            assert "It is live." in await said("write", path="note", content="x")
            assert "yes" in await said("bash", command="echo $BOXED")
            assert "no tool named" in await said("edit")
            url = f"http://127.0.0.1:{site.server_port}/page.txt"
            assert "inside" in await said("webfetch", url=url)
        site.shutdown()
    assert not (root / "note").exists()
    assert {each["session"] for each in records(root)} == {"s1"}


@pytest.mark.parametrize("leaving", ["closes stdin", "signals"])
def test_no_process_outlives_the_client(root, policy, leaving):
    def line(id, method, **params):
        return json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}) + "\n"

    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*SERVE, "--root", root, *policy()], text=True, **pipes) as server:
        server.stdin.write("not JSON\n")
        server.stdin.write(line(1, "initialize", **HELLO, clientInfo={"name": "", "version": ""}))
        server.stdin.write('{"jsonrpc": "2.0", "method": "notifications/initialized"}\n')
        server.stdin.write(line(2, "tools/call", name="bash", arguments=LINGERING))
        server.stdin.flush()
        until((root / "pid").exists)
        if leaving == "signals":
            server.send_signal(signal.SIGTERM)
            server.wait(30)
            out, err = server.communicate()
        else:
            out, err = server.communicate(line(3, "tools/call", name="list_dir"), 30)
    replies = {each["id"]: each for each in map(json.loads, out.splitlines())}
    assert replies[None]["error"]["code"] == types.PARSE_ERROR
    assert leaving == "signals" or "pid" in replies[3]["result"]["content"][0]["text"]
    assert (server.returncode, len(err.splitlines())) == (0, 1), err
    until(lambda: child_has_gone(root))
    assert records(root)[-1]["outcome"] == "cancelled"


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--root", "absent"], "'absent' is not a folder"), (["--root", "."], "toolveto.toml")],
)
def test_a_bad_start_says_why(root, options, cause):
    (root / "toolveto.toml").write_text("rules = 7")
    done = subprocess.run([*SERVE, *options], cwd=root, input="", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


async def test_an_oversized_call_is_refused_and_a_large_one_runs(root, policy):
    async with client(root, *policy()) as tools:
        with pytest.raises(MCPError, match="larger than the limit"):
            await tools.call_tool("write", {"path": "huge", "content": "x" * 18 * 2**20})
        await tools.call_tool("write", {"path": "large", "content": "line\n" * 20_000})
    assert {file.name: file.stat().st_size for file in root.iterdir()} == {"large": 100_000}


@ERAS
async def test_the_client_hears_when_a_reload_hides_a_tool(root, policy, mode):
    heard = asyncio.Event()

    async def hear(message):
        if isinstance(message, types.ToolListChangedNotification):
            heard.set()

    async def names():
        return {tool.name for tool in (await tools.list_tools()).tools}

    async with (
        client(root, *policy(), mode=mode, message_handler=hear) as tools,
        asyncio.timeout(30),
    ):
        assert tools.server_capabilities.tools.list_changed
        before = await names()
        if mode == "legacy":
            policy(rule("denylist", scope="bash"))
            await heard.wait()
        else:
            async with tools.listen(tools_list_changed=True) as changes:
                policy(rule("denylist", scope="bash"))
                await anext(changes)
        assert before - await names() == {"bash"}
