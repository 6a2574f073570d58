"""Hosts run the tool when a hook crashes or is slow, so every failure must be a deny."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import rule
from support.hook_payloads import HOSTS, SHELL, after, mcp_name, shell, stop

every_host = pytest.mark.parametrize("host", HOSTS)


def assert_denies(reply, host, cause):
    assert (reply.verdict(host), reply.status) == ("deny", 2)
    assert cause in reply.stderr
    assert cause in reply.text


@pytest.fixture
def broken_policy(tmp_path):
    (tmp_path / "broken.toml").write_text("[[rules]\n")
    return "-p", "broken.toml"


@pytest.fixture
def broken_module(tmp_path):
    def broken_module(name, source="raise ImportError('half installed')"):
        (tmp_path / "site").mkdir()
        (tmp_path / "site" / f"{name}.py").write_text(source)
        return {"PYTHONPATH": str(tmp_path / "site")}

    return broken_module


@every_host
def test_a_policy_that_does_not_parse(hook, broken_policy, host):
    assert_denies(hook(host, shell(host, "ls"), *broken_policy), host, "not valid TOML")
    reply = hook(host, after(host, mcp_name(host, "a", "b"), {}, "private"), *broken_policy)
    assert (reply.status, "not valid TOML" in reply.text) == (0, True)
    assert "private" not in reply.text
    reply = hook(host, stop(host), *broken_policy)
    assert (reply.json, reply.status) == ({}, 0)


@every_host
@pytest.mark.parametrize(
    ("stdin", "cause"),
    [
        (b"", "stdin is empty"),
        (b'{"tool_name": "Ba', "not valid JSON"),
        (b"[]", "not a JSON object"),
        (b'{"a": 1, "a": 2}', "twice"),
        (b"[" * 100_000, "nested"),
        (b'{"hook_event_name": "Later"}', "Remove the hook"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_input_that_cannot_be_read(hook, host, stdin, cause):
    assert_denies(hook(host, stdin), host, cause)


def test_a_cut_event_is_refused_in_the_form_of_its_phase(hook):
    cut = json.dumps(after("codex", "Bash", {"command": "ls"}, "text")).encode()[:-9]
    assert hook("codex", cut).json["decision"] == "block"
    assert hook("codex", b"", "Stop")[::2] == ({}, 0)


def test_an_event_is_utf8_and_may_have_a_byte_order_mark(hook):
    event = json.dumps(shell("codex", "ls é"))
    assert hook("codex", event.encode("utf-8-sig")).json == {}
    assert hook("codex", event.encode("utf-16")).status == 2


def test_a_wrong_command_line(hook):
    assert_denies(hook("codex", shell("codex", "ls"), "--polcy"), "codex", "--polcy")
    reply = hook("claud", shell("codex", "ls"))
    assert (reply.status, "claude-code" in reply.stderr) == (2, True)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["content", "text", "command"]), inner, max_size=2)
    ),
    max_leaves=4,
)


@every_host
def test_no_odd_field_gets_a_denied_call_through(hook, user_policy, host):
    user_policy(rule("denylist"))
    ran = after(host, SHELL[host], {"command": "ls"}, "text")

    @settings(max_examples=40)
    @given(st.data())
    def check(data):
        event = shell(host, "ls")
        event[data.draw(st.sampled_from(sorted(event)))] = data.draw(JSON)
        assert hook(host, event).verdict(host) == "deny"
        odd = ran | {data.draw(st.sampled_from(sorted(ran))): data.draw(JSON)}
        assert isinstance(hook(host, odd).json, dict)

    check()


def test_a_person_who_never_answers(hook, user_policy):
    log = user_policy(rule("ask"), approvals={"via": "inbox"})
    reply = hook("codex", shell("codex", "ls"), seconds=1.3)
    assert (reply.verdict("codex"), reply.status) == ("deny", 0)
    [record] = log()
    assert (record["outcome"], "timed out" in record["reason"]) == ("denied", True)


def test_a_kernel_that_cannot_be_imported(start_hook, broken_module):
    variables = broken_module("attrs")
    reply = start_hook("gemini", shell("gemini", "ls"), **variables).reply()
    assert_denies(reply, "gemini", "half installed")
    event = after("claude-code", "Bash", {"command": "ls"}, "private")
    shown = start_hook("claude-code", event, **variables).reply().json["hookSpecificOutput"]
    assert "half installed" in shown["updatedToolOutput"]["stdout"]


def test_a_hook_that_cannot_be_imported(start_hook, broken_module):
    variables = broken_module("toolveto_coding_agents")
    replies = [start_hook("codex", None, each, **variables).reply() for each in ("x", "Stop")]
    assert [(each.status, "half installed" in each.stderr) for each in replies] == [
        (2, True),
        (0, True),
    ]


def test_a_hook_that_cannot_even_word_its_failure_lets_the_agent_stop(start_hook, broken_module):
    variables = broken_module("json")
    events = {"PreToolUse": shell("codex", "ls"), "Stop": stop("codex")}
    hooks = [start_hook("codex", event, name, **variables) for name, event in events.items()]
    assert [each.reply().status for each in hooks] == [2, 0]


def test_stdin_that_never_ends(start_hook):
    assert_denies(start_hook("cursor", None, "--timeout", "0.3").reply(), "cursor", "timed out")


def test_an_import_that_hangs(start_hook, broken_module):
    variables = broken_module("attrs", "import os, time\ntime.sleep(3)\nos._exit(1)")
    reply = start_hook("copilot", shell("copilot", "ls"), "--timeout=1", **variables).reply()
    assert_denies(reply, "copilot", "timed out")


def test_a_misspelt_host_denies_calls_but_lets_the_agent_stop(hook):
    assert [hook("claude", {}, event).status for event in ("PreToolUse", "Stop")] == [2, 0]
