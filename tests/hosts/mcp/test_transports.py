"""The command as a process: its options, its children and its HTTP side."""

import json
import os
import secrets
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from support import rule
from toolveto_cli._app import run
from toolveto_common.errors import InputError
from toolveto_mcp._launch import site

posix_only = pytest.mark.skipif(os.name != "posix", reason="it sends signals")


def test_waiting_calls_get_errors_when_the_server_dies(lab):
    lab.policy(rule("ask", scope="s:drop"), approvals={"via": "inbox"})
    wire = lab.stdio()
    ids = {wire.start("tools/call", name="drop")}
    ids.add(wire.start("tools/call", {"reply": None}, name="echo"))
    lab.until(lab.received)
    ids.add(wire.start("tools/call", {"exit": 3}, name="echo"))
    errors = {each["id"]: each["error"]["message"] for each in (wire.read() for _ in ids)}
    assert errors == dict.fromkeys(ids, "The MCP server exited with status 3.")
    assert wire.process.wait(30) == 1


@posix_only
@pytest.mark.parametrize("how", ["close", "SIGKILL"])
def test_no_child_remains_when_the_client_leaves(lab, how):
    wire = lab.stdio()
    pids = wire.ask("ping", {"linger": True})["result"]["pids"]
    wire.process.stdin.close() if how == "close" else wire.process.kill()
    assert wire.process.wait(30) == (0 if how == "close" else -signal.SIGKILL)
    lab.until_gone(*pids)


def test_requests_before_the_end_of_input_are_answered_unless_held(lab):
    lab.policy(rule("ask", scope="s:drop"))
    wire = lab.stdio()
    wire.ask("initialize", capabilities={"elicitation": {}})
    wire.start("tools/call", name="drop")
    assert wire.read()["method"] == "elicitation/create"
    id = wire.start("tools/call", name="echo")
    wire.process.stdin.close()
    assert id in (wire.read().get("id"), wire.read().get("id"))
    assert wire.process.wait(30) == 0
    assert sorted(lab.outcomes()) == ["admitted", "denied", "ok", "paused"]


@pytest.mark.parametrize("source", ["pipe", "file"])
def test_a_client_may_write_everything_before_it_reads(lab, source):
    params = {"name": "echo", "arguments": {"text": "x" * 200_000}}
    calls = [
        {"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": params} for n in range(9)
    ]
    file = lab.folder / "requests"
    file.write_text("\n".join(map(json.dumps, calls)))
    with file.open() as requests:
        stdin = requests if source == "file" else subprocess.PIPE
        with subprocess.Popen(lab.proxy(), stdin=stdin, stdout=subprocess.PIPE) as proxy:
            if source == "pipe":
                proxy.stdin.write(file.read_bytes()[:300_000])
                assert proxy.stdout.peek(1)  # It is now stuck in the middle of its first answer.
                proxy.stdin.write(file.read_bytes()[300_000:])
                proxy.stdin.close()
            answers = proxy.stdout.readlines()
    assert [len(answer) > 200_000 for answer in answers] == [True] * 9


def test_two_proxies_share_a_session_through_one_store(lab):
    lab.policy(rule("quota", max=1), state={"url": "sqlite:///state.db"})
    one, two = lab.stdio("--session", "work"), lab.stdio("--session", "work", "--user", "kim")
    assert "isError" not in one.call("echo")
    assert two.call("echo")["isError"]


def test_a_server_that_cannot_be_reached_gives_an_error_without_its_address(lab):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        wire = lab.stdio("--url", f"http://127.0.0.1:{unused.getsockname()[1]}/private")
        error = wire.ask("initialize")["error"]["message"]
    assert "could not be reached" in error
    assert "private" not in error


@posix_only
def test_http_with_a_token_and_identity_headers(lab, monkeypatch, stateless):
    token = secrets.token_hex()
    monkeypatch.setenv("DOOR", token)
    monkeypatch.setenv("DOOR_HEADER", f"Bearer {token}")
    lab.policy(rule("quota", max=1, scope="s:drop"))
    url = lab.listen("--token-env", "DOOR", "--user-header", "X-User")
    own = {"Authorization": f"Bearer {token}", "X-User": "kim"}

    def post(method, headers=(), timeout=30, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        sent = {name: value for name, value in {**own, **dict(headers)}.items() if value}
        return http.post(url, json=body, headers=sent, timeout=timeout)

    def call(name, headers=(), meta=(), **more):
        routing = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call"}
        headers = {**routing, "Mcp-Name": name, **dict(headers)}
        return post("tools/call", headers, name=name, _meta={**stateless(), **dict(meta)}, **more)

    with httpx2.Client(trust_env=False) as http:
        assert post("initialize", {"Authorization": "Bearer wrong"}).status_code == 401
        assert post("initialize", {"Origin": "https://example.com"}).status_code == 403
        assert post("initialize", {"X-User": ""}).status_code == 400
        assert post("ping").status_code == 400

        opened = post("initialize")
        server, session = (
            opened.json()["result"],
            {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"]},
        )
        assert "DOOR" not in server["variables"]
        assert post("ping", session).status_code == 200
        assert post("ping", {**session, "X-User": "lee"}).status_code == 404
        assert http.delete(url, headers={**own, **session}).status_code == 200
        assert post("ping", session).status_code == 404
        lab.until_gone(server["pid"])

        for wrong in [
            call("drop", {"Mcp-Name": "echo"}),
            call("deploy", arguments={"region": "us"}),
        ]:
            assert (wrong.status_code, wrong.json()["error"]["code"]) == (400, -32020)
        assert lab.received() == []
        results = [
            call("drop", {"X-User": user}).json()["result"] for user in ("kim", "kim", "lee")
        ]
        assert ["isError" in result for result in results] == [False, True, False]

        def echo(n):
            return call("echo", arguments={"n": f"<{n}>"}, meta={"progressToken": "same"}).text

        with ThreadPoolExecutor(8) as pool:
            for n, events in enumerate(pool.map(echo, range(8))):
                assert (events.count('"progressToken": "same"'), events.count(f"<{n}>")) == (1, 1)

        with pytest.raises(httpx2.ReadTimeout):
            call("echo", meta={"script": {"reply": None}}, timeout=0.3)
        lab.until(lambda: lab.received("notifications/cancelled"))
        assert "status 3" in call("echo", meta={"script": {"exit": 3}}).text
        lab.until(lambda: "result" in call("echo").json())

    chained = lab.stdio(
        "--url", url, "--header-env=Authorization=DOOR_HEADER", "--header-env=X-User=HOME"
    )
    pid = chained.ask("initialize")["result"]["pid"]
    lab.listener.terminate()
    assert lab.listener.wait(30) == 0
    lab.until_gone(pid)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "name one server"),
        ("--url http://localhost/ git", "name one server"),
        ("--name a:b git", "only letters"),
        ("--session= git", "empty"),
        ("no-such-program", "was not found"),
        ("--url localhost:80", "not an HTTP address"),
        ("--url http://localhost/ --header-env Authorization=UNSET_HERE", "UNSET_HERE is unset"),
        ("--url http://localhost/ --header-env Authorization:hunter2", "HEADER=VARIABLE"),
        ("--port 1 git", "without --listen"),
        ("--no-token git", "without --listen"),
        ("--listen --no-token --token-env HOME git", "only one of"),
        ("--listen --no-token --user-header X-User git", "Leave out --no-token"),
        ("--listen --user a --user-header X-User git", "either"),
        ("-p missing.toml git", "missing.toml"),
    ],
)
def test_a_mistake_in_the_options_is_explained(options, cause, capsys):
    assert run(["mcp", "--name", "s", *options.split()]) == 2
    printed = capsys.readouterr()
    assert cause in printed.err
    assert "hunter2" not in printed.err
    assert printed.out == ""


@pytest.mark.parametrize(("host", "allowed"), [("0.0.0.0", ()), ("127.0.0.1", ("a.example",))])
def test_an_address_that_others_can_reach_needs_a_token(host, allowed):
    with pytest.raises(InputError, match="--no-token"):
        site(host, allowed, None, None, None)
