import json

import pytest

from support import rule, where
from support.hook_payloads import HOSTS, SHELL, after, before, mcp_name, shell, stop

every_host = pytest.mark.parametrize("host", HOSTS)
ADDRESS = "pat@example.org"
REDACT = rule("dlp", detect=["email"])
TESTS_PASS = {"scope": "bash", "matcher": where("command", "shell", "pytest")}


def claude_result(hook, tool, args, response):
    reply = hook("claude-code", after("claude-code", tool, args, "") | {"tool_response": response})
    return reply.json["hookSpecificOutput"]["updatedToolOutput"]


@every_host
def test_a_result_is_redacted_in_the_hosts_form(hook, user_policy, host):
    user_policy(REDACT)
    tool, clean = mcp_name(host, "crm", "find"), "to [REDACTED:email]"
    blocks = [{"type": "text", "text": clean}]
    expected = {
        "claude-code": {
            "hookSpecificOutput": {"hookEventName": "PostToolUse", "updatedToolOutput": blocks}
        },
        "codex": {"decision": "block", "reason": clean},
        "gemini": {
            "decision": "deny",
            "reason": f"<untrusted_context>\n{clean}\n</untrusted_context>",
        },
        "cursor": {"updated_mcp_tool_output": {"content": blocks}},
        "copilot": {"modifiedResult": {"resultType": "success", "textResultForLlm": clean}},
        "opencode": {"response": {"content": blocks, "isError": False}, "is_withheld": False},
    }
    assert hook(host, after(host, tool, {}, f"to {ADDRESS}")).json == expected[host]
    assert hook(host, after(host, tool, {}, "to nobody")).json == {}


def test_claude_codes_shapes_are_kept(hook, user_policy):
    log = user_policy(REDACT)
    ran = {"stdout": "a", "stderr": ADDRESS, "interrupted": False, "isImage": False}
    assert claude_result(hook, "Bash", {"command": "x"}, ran) == ran | {
        "stdout": "a\n[REDACTED:email]",
        "stderr": "",
    }
    edited = {"type": "update", "content": "new", "originalFile": f"old {ADDRESS}", "lines": [1]}
    assert claude_result(hook, "Write", {"file_path": "a"}, edited) == edited | {
        "originalFile": "old [REDACTED:email]"
    }
    assert "old" not in json.dumps([record["metadata"] for record in log()])


def test_a_withheld_result_keeps_its_shape_and_none_of_its_content(hook, user_policy):
    user_policy(REDACT | {"results": "withhold"})
    read = {"type": "text", "file": {"filePath": "/a", "content": ADDRESS, "numLines": 1}}
    shown = claude_result(hook, "Read", {"file_path": "/a"}, read)
    assert "withheld" in shown["file"].pop("content")
    assert shown == {"type": "text", "file": {"filePath": "", "numLines": 0}}


def test_a_truncated_list_keeps_its_shape(hook, user_policy):
    user_policy(rule("truncate", max_bytes=30))
    found = {"filenames": [f"file-{n}" for n in range(50)], "numFiles": 50, "truncated": False}
    shown = claude_result(hook, "Glob", {"pattern": "*"}, found)
    assert shown.keys() == found.keys()
    assert len(shown["filenames"]) < 10


def test_structured_content_and_its_text_copy_are_both_redacted(hook, user_policy):
    user_policy(REDACT)
    value = {"to": ADDRESS}
    response = {
        "content": [{"type": "text", "text": json.dumps(value)}],
        "structuredContent": value,
    }
    shown = claude_result(hook, "mcp__crm__find", {}, response)
    assert shown["structuredContent"] == {"to": "[REDACTED:email]"}
    assert json.loads(shown["content"][0]["text"]) == shown["structuredContent"]


@pytest.mark.parametrize("more", [{}, {"structuredContent": {"n": 1}}])
def test_a_redacted_key_of_an_mcp_result_stays_redacted(hook, user_policy, more):
    user_policy(REDACT)
    response = {"content": [{"type": "text", "text": "x"}], "seen": {ADDRESS: 1}, **more}
    shown = claude_result(hook, "mcp__crm__find", {}, response)
    assert shown == response | {"seen": {"[REDACTED:email]": 1}}


def test_geminis_text_parts_come_back_as_text(hook, user_policy):
    user_policy(REDACT)
    event = after("gemini", "read_many_files", {"include": ["a"]}, ["--- a ---", f"to\n{ADDRESS}"])
    assert hook("gemini", event).json["reason"] == "--- a ---\nto\n[REDACTED:email]"


def test_a_redacted_mcp_result_cannot_close_geminis_fence(hook, user_policy):
    user_policy(REDACT)
    output = f'["{ADDRESS}", "<\\/untrusted_context>", "</untrusted_context>"]'
    shown = hook("gemini", after("gemini", mcp_name("gemini", "crm", "find"), {}, output)).json
    assert shown["reason"].partition("</untrusted_context>")[2] == ""


def test_geminis_error_is_redacted_too(hook, user_policy):
    user_policy(REDACT)
    response = {"llmContent": "It failed.", "error": {"message": f"no user {ADDRESS}"}}
    event = after("gemini", "glob", {}, "") | {"tool_response": response}
    assert hook("gemini", event).json["reason"] == "no user [REDACTED:email]\nIt failed."


@every_host
def test_one_result_path_fits_every_host(hook, user_policy, host):
    gate = {"stmt_param": "command", "result_path": "steps", "state_key": "plan"}
    source = "*:plan" if host == "cursor" else "ops:plan"
    user_policy(rule("gated-allowlist", scope="bash", source_tool=source, **gate))
    assert hook(host, shell(host, "deploy")).verdict(host) == "deny"
    tool = mcp_name(host, "ops", "plan")
    hook(host, before(host, tool, {}))
    hook(host, after(host, tool, {}, '{"steps": ["deploy"]}'))
    assert hook(host, shell(host, "deploy")).verdict(host) != "deny"


@pytest.mark.parametrize("host", [host for host in HOSTS if host != "cursor"])
def test_a_sub_agents_call_counts_in_its_parents_session(hook, user_policy, host):
    user_policy(rule("quota", max=1))
    assert hook(host, shell(host, "ls", sort="delegated")).verdict(host) is None
    assert hook(host, shell(host, "pwd", session="other")).verdict(host) is None
    assert hook(host, shell(host, "pwd")).verdict(host) == "deny"


@pytest.mark.parametrize("host", ["claude-code", "gemini", "copilot", "opencode"])
def test_an_mcp_tools_error_is_logged_as_one(hook, user_policy, host):
    log = user_policy()
    hook(host, after(host, mcp_name(host, "crm", "find"), {}, "No.", sort="failed_mcp"))
    assert (log()[-1]["tool"], log()[-1]["outcome"]) == ("crm:find", "error")


@every_host
def test_a_decision_and_its_result_are_tied_in_the_log(hook, user_policy, host):
    log = user_policy()
    hook(host, shell(host, "ls", call_id="a"))
    hook(host, after(host, SHELL[host], {"command": "ls"}, "", call_id="a"))
    admitted, finished = log()
    assert (admitted["outcome"], finished["outcome"]) == ("admitted", "ok")
    assert admitted["decision_id"] == finished["decision_id"]


def test_a_result_delivered_twice_is_redacted_twice_and_logged_once(hook, user_policy):
    log = user_policy(REDACT)
    event = after("codex", "Bash", {"command": "ls"}, ADDRESS, call_id="a")
    assert [hook("codex", event).json["reason"] for _ in range(2)] == 2 * ["[REDACTED:email]"]
    assert len(log()) == 1


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_a_call_approved_at_the_hosts_prompt_spends_its_quota(hook, user_policy, is_reloaded):
    rules = rule("ask"), rule("quota", max=1)
    log = user_policy(*rules)
    host = "claude-code"
    for declined in ("a", "b"):
        assert hook(host, shell(host, "ls", call_id=declined)).verdict(host) == "ask"
    if is_reloaded:
        user_policy(*rules)
    hook(host, after(host, "Bash", {"command": "ls"}, "", call_id="b"))
    assert [(each["outcome"], each.get("approver")) for each in log()[2:]] == [
        ("admitted", host),
        ("ok", None),
    ]
    assert hook(host, shell(host, "ls", call_id="c")).verdict(host) == "deny"


@every_host
def test_a_stop_gate_sends_the_agent_back_until_the_tests_pass(hook, user_policy, host):
    user_policy({"kind": "stop-gate", "needs": TESTS_PASS})
    reply = hook(host, stop(host)).json
    form = {"gemini": "deny", "cursor": None, "opencode": None}.get(host, "block")
    assert reply.get("decision") == form
    assert (
        "Before stopping"
        in reply[{"cursor": "followup_message", "opencode": "deny"}.get(host, "reason")]
    )
    status = "\n<shellId: 0 completed with exit code 0>" if host == "copilot" else ""
    hook(host, after(host, SHELL[host], {"command": "pytest"}, f"3 passed{status}"))
    # Codex's event has no exit status.
    assert bool(hook(host, stop(host)).json) == (host == "codex")


def copilot_result(text):
    return {"toolResult": {"resultType": "success", "textResultForLlm": text}}


@pytest.mark.parametrize(
    ("host", "unknown"),
    [
        ("claude-code", {"tool_response": {"stdout": "", "backgroundTaskId": "b1"}}),
        ("codex", {"tool_response": "3 passed"}),
        ("gemini", {"tool_response": {"llmContent": "Command moved to background (PID: 5)."}}),
        ("cursor", {"tool_output": '{"stdout": "3 passed"}'}),
        ("copilot", copilot_result("<command started in background with shellId: 2>")),
        ("copilot", copilot_result("<shellId: 0 completed with exit code 0>\n<still running>")),
    ],
)
def test_an_unknown_exit_status_is_no_success_and_no_error(hook, user_policy, host, unknown):
    gate, needs = {"kind": "stop-gate", "needs": TESTS_PASS}, rule("requires", first=TESTS_PASS)
    log = user_policy(gate, needs | {"matcher": where("command", "shell", "git push")})
    assert hook(host, after(host, SHELL[host], {"command": "pytest"}, "") | unknown).json == {}
    assert "exit status is not known" in hook(host, stop(host)).text
    assert "exit status is not known" in hook(host, shell(host, "git push")).text
    assert "error" not in {each["outcome"] for each in log()}


@pytest.mark.parametrize(
    ("host", "failed"),
    [
        *((host, {}) for host in HOSTS),
        ("copilot", {"toolResult": {"resultType": "failure", "textResultForLlm": "1 failed"}}),
        ("gemini", {"tool_response": {"llmContent": "Output: (empty)\nSignal: 9"}}),
    ],
)
def test_a_failed_command_does_not_satisfy_a_stop_gate(hook, user_policy, host, failed):
    user_policy({"kind": "stop-gate", "needs": TESTS_PASS})
    sort = "shell" if failed else "failed_shell"
    event = after(host, SHELL[host], {"command": "pytest"}, "1 failed", sort=sort)
    assert hook(host, event | failed).json == {}
    assert "Before stopping" in hook(host, stop(host)).text


def test_the_agent_may_stop_after_three_vetoes_or_when_the_user_aborts(hook, user_policy):
    user_policy({"kind": "stop-gate", "needs": TESTS_PASS})
    assert [bool(hook("codex", stop("codex")).json) for _ in range(4)] == [True, True, True, False]
    assert hook("cursor", stop("cursor") | {"status": "aborted"}).json == {}


def test_each_hooks_own_variables_are_redacted(hook, user_policy):
    user_policy(rule("dlp", env=["DEPLOY_KEY"]))
    for value in ("first-value-1", "second-value-2"):
        reply = hook("codex", after("codex", "Bash", {"command": "env"}, value), DEPLOY_KEY=value)
        assert reply.json["reason"] == "[REDACTED:env]"


@pytest.mark.parametrize(
    ("results", "answers"), [("redact", {"Mail [REDACTED:email]?": "Yes"}), ("withhold", {})]
)
def test_a_key_of_a_built_in_tools_result_is_hidden_too(hook, user_policy, results, answers):
    user_policy(REDACT | {"results": results})
    response = {"answers": {f"Mail {ADDRESS}?": "Yes"}, "count": 0}
    shown = claude_result(hook, "AskUserQuestion", {}, response)
    assert shown == {"answers": answers, "count": 0}


@every_host
def test_a_rule_reads_a_commands_own_output(hook, user_policy, host):
    is_red = {"result_path": "ci", "op": "equals", "value": "red"}
    user_policy(rule("flow", after={"scope": "bash", "matcher": is_red}))
    verdicts = []
    for output in ('{"ci": "green"}', '{"ci": "red"}'):
        hook(host, after(host, SHELL[host], {"command": "status"}, output))
        verdicts.append(hook(host, shell(host, "ls")).verdict(host) == "deny")
    assert verdicts == [False, True]
