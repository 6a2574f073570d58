"""The SDK's callbacks, called directly. `test_claude_run` has its real loop."""

import asyncio

import pytest

from framework_drivers import ClaudeHooks, need
from support import guard_of, rule, watch, where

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
