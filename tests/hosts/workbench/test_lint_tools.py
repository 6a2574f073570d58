import json
import subprocess
import sys
from pathlib import Path

import pytest

SERVERS = Path(__file__).parents[1] / "mcp" / "servers"
LINE = {"type": "object", "properties": {"price": {"type": "number"}}}
REFUND = {
    "type": "object",
    "$defs": {"Line": LINE},
    "properties": {
        "amount": {"type": "number"},
        "note": {"type": "string"},
        "extra": {"type": "object"},
        "lines": {
            "anyOf": [{"type": "array", "items": {"$ref": "#/$defs/Line"}}, {"type": "null"}]
        },
    },
}
SCHEMAS = {"refund": REFUND, "deleteUser": LINE, "get_update": LINE}
FORMS = {
    "mcp": {"result": {"tools": [{"name": n, "inputSchema": s} for n, s in SCHEMAS.items()]}},
    "anthropic": {"tools": [{"name": n, "input_schema": s} for n, s in SCHEMAS.items()]},
    "responses": [{"type": "web_search"}]
    + [{"type": "function", "name": n, "parameters": s} for n, s in SCHEMAS.items()],
    "chat": [
        {"type": "function", "function": {"name": n, "parameters": s}} for n, s in SCHEMAS.items()
    ],
}
HANDSHAKE = """
import json, sys
from pathlib import Path
def page(*names, **more):
    return {"tools": [{"name": n, "inputSchema": {"type": "object"}} for n in names], **more}
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
HELLO["serverInfo"] = {"name": "s", "version": "1"}
PAGES = {None: page("echo", "drop", nextCursor="2"), "2": page("look", "deploy")}
for line in sys.stdin:
    with Path("received").open("a") as received:
        received.write(line)
    asked = json.loads(line)
    results = {"initialize": HELLO, "tools/list": PAGES[asked.get("params", {}).get("cursor")]}
    reply = {"error": {"code": -32601, "message": "Not offered."}}
    if asked["method"] in results:
        reply = {"result": results[asked["method"]]}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}), flush=True)
"""
STATELESS = """
import json, os, sys
for line in sys.stdin:
    asked = json.loads(line)
    reply = {"error": {"code": -32601, "message": "No handshake here."}}
    if "io.modelcontextprotocol/protocolVersion" in asked["params"].get("_meta", {}):
        result = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
        if asked["method"] == "tools/list":
            names = ["drop_table", *filter(None, map(os.getenv, ["TOOLVETO_TOKEN", "EXTRA"]))]
            result = {"tools": [{"name": n, "inputSchema": {"type": "object"}} for n in names]}
        reply = {"result": {**result, "resultType": "complete", "ttlMs": 0, "cacheScope": "public"}}
    print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}), flush=True)
"""


def ask(scope, path=None):
    matcher = {"matcher": {"param_path": path, "op": "exists"}} if path else {}
    return {"kind": "ask", "scope": scope, **matcher}


@pytest.fixture
def lint(cli, write):
    def lint(rules, *options, **header):
        file = write("p.json", {"rules": rules, **header})
        outcome = cli("lint", file, "--format", "json", *options)
        assert outcome.status in (0, 1), outcome.err
        return [(f["code"], f["tool"] or f["fix"]) for f in json.loads(outcome.out)["findings"]]

    return lint


@pytest.fixture
def tools(write):
    return "--tools", "shop=" + write("tools.json", FORMS["mcp"])


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_findings(lint, write, form):
    file = write("tools.json", json.dumps(FORMS[form]).encode("utf-16"))
    rules = [ask("refnd"), ask("refund", "amout"), ask("bash", "command")]
    assert lint(rules, "--tools", file) == [
        ("unknown-tool", "Did you mean refund?"),
        ("unknown-path", "Did you mean amount?"),
        ("ungoverned-tool", "deleteUser"),
    ]


@pytest.mark.parametrize("path", ["lines.*.price", "lines.0.price", "note.x", "extra.x", "**.x"])
def test_a_path_that_may_be_there(lint, tools, path):
    assert lint([ask("shop:refund", path)], *tools, default="ask") == []


@pytest.mark.parametrize("path", ["lines.price", "lines.*.cost", "amount.x"])
def test_a_path_that_is_not(lint, tools, path):
    assert [c for c, _ in lint([ask("shop:*", path)], *tools, default="ask")] == ["unknown-path"]


def test_other_servers_packs_and_rewritten_arguments_are_left_alone(lint, tools):
    rewrite = {"kind": "rewrite", "scope": "shop:refund", "set": {"dry_run": True}}
    rules = [ask("crm:x"), rewrite, ask("shop:refund", "dry_run")]
    assert lint(rules, *tools, default="ask", include=["toolveto:coding-agent"]) == []


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (ask("bassh"), [("unknown-tool", "Did you mean bash?")]),
        (ask("Shop:refund"), [("unknown-tool", "Did you mean shop:refund?")]),
        (ask("sohp:*"), [("unknown-tool", "Did you mean shop:*?")]),
        (ask("bash", "comand"), [("unknown-path", "Did you mean command?")]),
        (ask("shop:deleteUser", "id"), [("unknown-path", "Use one of: price.")]),
        (ask("shop2:refund"), []),
        (ask("bash", "timeout"), []),
        (ask("write", "contents"), []),
    ],
)
def test_slips_in_names_that_no_list_has(lint, tools, rule, expected):
    assert lint([rule], *tools, default="ask") == expected


@pytest.mark.parametrize(
    ("server", "form", "scope", "fixes"),
    [
        ("shop=", "mcp", "refund", ["Write shop:refund."]),
        ("", "mcp", "delete*", ["Write SERVER:delete*."]),
        ("shop=", "mcp", ["refund", "*:refund"], []),
        ("", "mcp", ["refund", "shop:refund"], []),
        ("shop=", "mcp", ["*refund", "mcp__shop__deleteUser"], []),
        ("", "mcp", "*", []),
        ("", "chat", "refund", []),
    ],
)
def test_an_mcp_tool_that_is_named_without_its_server(lint, write, server, form, scope, fixes):
    tools = "--tools", server + write("t.json", FORMS[form])
    found = lint([{"kind": "allowlist", "scope": scope}], *tools, default="ask")
    assert found == [("bare-tool-name", fix) for fix in fixes]
    assert lint([ask(scope)], *tools, default="ask") == []


def test_what_counts_as_governing_a_tool(lint, tools):
    ungoverned = [("ungoverned-tool", "shop:deleteUser")]
    assert lint([ask("*", "amount"), {"kind": "dlp", "scope": "*"}], *tools) == ungoverned
    assert (
        lint([ask("shop:refund"), ask("shop:deleteUser") | {"mode": "shadow"}], *tools)
        == ungoverned
    )
    assert lint([ask("shop:refund")], *tools, floor={"scope": "shop:*"}) == ungoverned
    assert lint([ask("shop:refund")], *tools, floor={"scope": "shop:refund"}) == []
    assert lint([ask("shop:refund")], *tools, "--ignore", "ungoverned-tool:shop:delete*") == []


@pytest.mark.parametrize("content", ["", "{}", "[1]", '[{"type": []}, {}]', b"\xff\xff\xff"])
def test_a_bad_list_is_refused(cli, write, content):
    assert "bad.json:" in cli("lint", "--tools", write("bad.json", content)).refusal


def test_a_stdio_server_with_a_handshake_and_pages(lint):
    server = "--name", "s", "--", sys.executable, "-c", HANDSHAKE
    assert lint([ask("s:look")], *server) == [
        ("ungoverned-tool", "s:drop"),
        ("ungoverned-tool", "s:deploy"),
    ]
    assert "tools/call" not in Path("received").read_text()


def test_a_stateless_stdio_server(lint):
    assert lint([], "--", sys.executable, "-c", STATELESS) == [("ungoverned-tool", "drop_table")]


def test_a_server_gets_the_environment_without_toolvetos_own_variables(lint, monkeypatch):
    monkeypatch.setenv("EXTRA", "delete_row")
    monkeypatch.setenv("TOOLVETO_TOKEN", "delete_log")
    found = lint([], "--", sys.executable, "-c", STATELESS)
    assert [tool for _, tool in found] == ["drop_table", "delete_row"]


def test_an_http_server(lint):
    command = [sys.executable, SERVERS / "conforming.py", "http"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            options = "--name", "s", "--url", server.stdout.readline().strip()
            found = lint([ask("s:test_simple_txt")], *options, default="ask")
        finally:
            server.kill()
    assert found == [("unknown-tool", "Did you mean s:test_simple_text?")]


def test_a_server_that_fails(cli):
    assert "it has stopped" in cli("lint", "--", sys.executable, "-c", "exit(3)").refusal
    careless = "--", sys.executable, SERVERS / "scripted.py", "received"
    assert "does not follow the protocol" in cli("lint", *careless).refusal
    assert "cannot be started" in cli("lint", "--", "./no-such-server").refusal
    assert "not an HTTP address" in cli("lint", "--url", "x").refusal
    silent = "--timeout", 1, "--", sys.executable, "-c", "import sys; sys.stdin.read()"
    assert "--timeout" in cli("lint", *silent).refusal
    assert "one server" in cli("lint", "--url", "x", "--", "y").refusal
