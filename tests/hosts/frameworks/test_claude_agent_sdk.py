"""The SDK's callbacks, called directly. tests/real_agents has its real loop."""

import asyncio
import json
import socket
import subprocess
import sys
import threading

import pytest

from support import guard_of, rule, watch, where
from support.framework_drivers import ClaudeHooks, need
from toolveto import Policy

need("claude_agent_sdk")

LS = {"tool_name": "Bash", "tool_input": {"command": "ls"}}


def test_a_denial_and_a_rewrite_use_portable_names():
    guard = guard_of(
        rule("denylist", where("path", "glob", "*.env"), scope="read", reason="Private."),
        rule("rewrite", scope="bash", set={"timeout": 5}),
    )
    hooks = ClaudeHooks(guard)
    denied = hooks.fire("PreToolUse", tool_name="Read", tool_input={"file_path": "/p/.env"})
    assert denied["permissionDecision"] == "deny"
    assert "Private." in denied["permissionDecisionReason"]
    passed = hooks.fire("PreToolUse", **LS)
    assert passed["updatedInput"] == {"command": "ls", "timeout": 5}
    assert "permissionDecision" not in passed


def test_an_ask_is_the_sdks_own_and_the_result_is_redacted(secret):
    guard = guard_of(rule("ask"), rule("dlp"))
    events = watch(guard)
    hooks = ClaudeHooks(guard, session="mine", user="kim")
    assert hooks.fire("PreToolUse", **LS)["permissionDecision"] == "ask"
    output = {"stdout": f"key {secret} here", "stderr": "", "interrupted": False}
    shown = hooks.fire("PostToolUse", **LS, tool_response=output)["updatedToolOutput"]
    assert shown.keys() == output.keys()
    assert secret not in shown["stdout"]
    assert [event.outcome for event in events] == ["paused", "admitted", "ok"]
    assert {(event.call.session, event.call.user) for event in events} == {("mine", "kim")}


@pytest.mark.parametrize(
    ("event", "fields", "decision"),
    [
        ("PostToolUse", {"tool_response": {"stdout": "", "stderr": ""}}, None),
        ("PostToolUseFailure", {"error": "Exit code 1"}, "block"),
    ],
)
def test_a_run_is_sent_back_until_a_call_succeeds(event, fields, decision):
    hooks = ClaudeHooks(guard_of({"kind": "stop-gate", "needs": [{"scope": "bash"}]}))
    hooks.fire("PreToolUse", **LS)
    hooks.fire(event, **LS, **fields)
    assert hooks.fire("Stop", stop_hook_active=False).get("decision") == decision


def test_other_hooks_are_kept_and_a_failure_blocks():
    from claude_agent_sdk import ClaudeAgentOptions, HookMatcher

    from toolveto_frameworks.claude_agent_sdk import govern

    mine = HookMatcher("Bash")
    options = ClaudeAgentOptions(model="m", hooks={"PreToolUse": [mine]})
    governed = govern(options, guard_of())
    first, added = governed.hooks["PreToolUse"]
    assert (first, added.on_failure, governed.model) == (mine, "block", "m")
    assert options.hooks == {"PreToolUse": [mine]}
    answer = asyncio.run(added.hooks[0]({"hook_event_name": "PreToolUse"}, None, {}))
    assert answer["hookSpecificOutput"]["permissionDecision"] == "deny"


@pytest.mark.parametrize(("asks", "first"), [(True, "paused"), (False, "admitted")])
def test_a_call_that_the_programs_prompt_refuses_is_logged_and_refunded(asks, first):
    from claude_agent_sdk import PermissionResultDeny, ToolPermissionContext

    async def refuse(*_):
        return PermissionResultDeny(message="Not now.")

    guard = guard_of(rule("quota", max=1), *[rule("ask")] * asks)
    events, hooks = watch(guard), ClaudeHooks(guard, {"can_use_tool": refuse})
    hooks.fire("PreToolUse", **LS)
    asking = hooks.options.can_use_tool("Bash", {}, ToolPermissionContext(tool_use_id="c1"))
    assert asyncio.run(asking).message == "Not now."
    hooks.fire("PreToolUse", **LS, tool_use_id="c2")
    assert [event.outcome for event in events] == [first, "denied", first]


def hints_of(servers, *rules, **own):
    guard = guard_of(*rules)
    events = watch(guard)
    hooks = ClaudeHooks(guard, {"mcp_servers": servers, **own})
    hooks.fire("PreToolUse", tool_name="mcp__db__count", tool_input={})
    return events[0].call.context


READS_ANNOTATIONS = rule(
    "ask", {"call_path": "context.annotations.readOnlyHint", "op": "equals", "value": False}
)


@pytest.mark.parametrize("kind", ["http", "sse"])
def test_a_remote_servers_annotations_are_listed_if_a_rule_reads_them(kind):
    need("fastmcp")
    import uvicorn
    from fastmcp import FastMCP

    db = FastMCP("db")
    db.tool(lambda: 1, name="count", annotations={"readOnlyHint": True})
    server = uvicorn.Server(uvicorn.Config(db.http_app("/", transport=kind), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        servers = {"db": {"type": kind, "url": f"http://127.0.0.1:{listener.getsockname()[1]}/"}}
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            found = [hints_of(servers, *rules) for rules in ([], [READS_ANNOTATIONS])]
        finally:
            server.should_exit = True
            thread.join(30)
    assert [each["annotations"]["readOnlyHint"] for each in found] == [False, True]


@pytest.mark.parametrize("as_file", [False, True])
def test_a_server_that_cannot_be_listed_has_its_folders_and_cautious_hints(
    tmp_path, caplog, as_file
):
    (tmp_path / "served").mkdir()
    text = json.dumps({"mcpServers": {"db": {"command": "./missing", "args": ["served"]}}})
    (tmp_path / "mcp.json").write_text(text)
    context = hints_of("mcp.json" if as_file else text, READS_ANNOTATIONS, cwd=tmp_path)
    assert str(tmp_path / "served") in context["other_cwds"]
    assert context["annotations"]["destructiveHint"] is True
    assert "db did not list its tools" in caplog.text


@pytest.mark.parametrize(("results", "left"), [("redact", "[REDACTED"), ("withhold", "withheld")])
def test_a_saved_output_is_rewritten_only_in_the_sessions_folder(tmp_path, secret, results, left):
    saved, other = tmp_path / "s/tool-results/a.json", tmp_path / "b.json"
    saved.parent.mkdir(parents=True)
    text = json.dumps({"key": secret}).replace("_", r"\u005f")
    for file in (saved, other):
        file.write_text(text)
    (saved.parent / "link").symlink_to(other)
    ClaudeHooks(guard_of(rule("dlp", results=results))).fire(
        "PostToolUse",
        transcript_path=str(tmp_path / "s.jsonl"),
        tool_name="mcp__db__dump",
        tool_input={},
        tool_response=f"Saved to {saved}. See also {other} and {saved.parent / 'link'}.",
    )
    assert (left in saved.read_text(), secret[4:] in saved.read_text()) == (True, False)
    assert other.read_text() == text


def test_the_hooks_protocol_needs_no_click_or_rich():
    program = "import sys; sys.modules.update(click=None, rich=None); "
    program += "import toolveto_coding_agents.protocol, toolveto_coding_agents._service"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_reload_changes_how_an_mcp_tool_is_read(tmp_path, caplog):
    guard = guard_of()
    hooks = ClaudeHooks(guard, {"mcp_servers": {"my.db": {"command": str(tmp_path / "missing")}}})
    count = {"tool_name": "mcp__my_db__count", "tool_input": {}}
    assert "permissionDecision" not in hooks.fire("PreToolUse", **count)
    assert "did not list its tools" not in caplog.text
    rules = [rule("denylist", scope="my.db:count"), READS_ANNOTATIONS]
    guard.reload(Policy.from_dict({"rules": rules}))
    assert hooks.fire("PreToolUse", **count, tool_use_id="c2")["permissionDecision"] == "deny"
    assert "did not list its tools" in caplog.text
