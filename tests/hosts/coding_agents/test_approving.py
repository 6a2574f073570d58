"""Approving a call, with no set-up, where the coding agent cannot ask."""

import getpass
import re
import time
from pathlib import Path

import pytest

from support.cli_fixtures import cli  # noqa: F401 (a fixture)
from support.hook_payloads import after, before, shell
from toolveto_coding_agents._launch import stop_resident
from toolveto_common.hook_inbox import HookInbox

# ruff: noqa: F811 (tests take the fixture that is imported)

RESET = "git reset --hard"
ASK_ALL = '[[rules]]\nid = "all"\nkind = "ask"\nscope = "*"\n'


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")


@pytest.fixture
def ask_all(tmp_path):
    """The hook's options for a policy that asks about everything."""
    (tmp_path / "named.toml").write_text(ASK_ALL)
    return "-p", str(tmp_path / "named.toml")


def request_in(reply, host="codex"):
    assert reply.verdict(host) == "deny"
    return re.search(r"`toolveto approvals approve ([0-9a-f]{8})`", reply.text)[1]


def reset(call_id="1", more=None, **options):
    return before("codex", "Bash", {"command": RESET, **(more or {})}, call_id=call_id, **options)


def test_the_retry_passes_once_and_the_log_says_who_approved(hook, cli):
    request = request_in(hook("codex", reset("1", {"description": "Start again"})))
    assert request_in(hook("codex", reset("2"))) == request
    assert [each["id"] for each in cli("approvals", "list", "--format=jsonl").records] == [request]
    assert RESET in cli("approvals", "show", request).out
    assert len(cli("audit", "blocked", "--format=jsonl").records) == 1
    approved = cli("approvals", "approve", request)
    assert all(each in approved.out for each in (RESET, "/p", "codex", "discard-git-work"))
    reworded = {"justification": "The user agreed", "yield_time_ms": 5}
    assert hook("codex", reset("3", reworded) | {"turn_id": "later"}).json == {}
    assert hook("codex", after("codex", "Bash", {"command": RESET}, "", call_id="3")).json == {}

    user = getpass.getuser()
    log = cli("audit", "query", "--event=decision", "--format=jsonl").records
    assert [(each["outcome"], each["request_id"], each["approver"]) for each in log] == [
        ("paused", request, None),
        ("paused", request, None),
        ("admitted", request, user),
    ]
    assert f"Approved by {user} (request {request})" in cli("audit", "tail").out
    [totals] = cli("audit", "stats", "--format=json").records
    assert (totals["asked"], totals["approvers"]) == (1, {user: {"allow": 1}})
    assert cli("audit", "blocked").out == ""
    assert request_in(hook("codex", reset("4"))) != request


@pytest.mark.parametrize(
    "other",
    [
        shell("codex", f"{RESET} HEAD~9"),
        reset(cwd="/q"),
        reset(session="t"),
        reset(more={"workdir": "sub"}),
        reset(more={"sandbox_permissions": "require_escalated"}),
    ],
)
def test_an_approval_covers_no_other_call(hook, cli, other):
    request = request_in(hook("codex", reset()))
    cli("approvals", "approve", request)
    assert request_in(hook("codex", other)) != request
    assert hook("codex", reset()).json == {}


def test_an_mcp_tools_description_is_part_of_its_call(hook, cli, ask_all):
    def create(args):
        return hook("codex", before("codex", "mcp__tracker__create", args), *ask_all)

    request = request_in(create({"description": "one", "by": {"a": 1, "b": 2}}))
    cli("approvals", "approve", request)
    assert request_in(create({"description": "two", "by": {"a": 1, "b": 2}})) != request
    assert create({"by": {"b": 2, "a": 1}, "description": "one"}).json == {}


@pytest.mark.parametrize("policy", ["not a policy", '[approvals]\nvia = "inbox"\n' + ASK_ALL])
def test_it_is_found_under_any_policy_and_with_any_token(hook, cli, ask_all, monkeypatch, policy):
    request = request_in(hook("codex", reset(), *ask_all))
    Path("other.toml").write_text(policy)
    monkeypatch.setenv("TOOLVETO_TOKEN", "for another inbox")
    assert request in cli("approvals", "list", "-p", "other.toml").out
    assert cli("approvals", "approve", request, "-p", "other.toml").status == 0
    assert hook("codex", reset("2"), *ask_all).json == {}


def test_an_unknown_id_is_refused(hook, cli):
    assert "no request has the id" in cli("approvals", "approve", "0" * 8).refusal
    assert not HookInbox().path.parent.exists()


def test_a_person_has_a_day_whatever_the_hooks_deadline(hook, cli):
    request = request_in(hook("codex", reset(), seconds=5))
    [shown] = cli("approvals", "show", request, "--format=jsonl").records
    assert shown["expires"] - time.time() == pytest.approx(24 * 3600, abs=600)


def test_it_outlasts_the_resident_process(start_hook, cli):
    request = request_in(start_hook("codex", reset()).reply())
    assert stop_resident()
    cli("approvals", "approve", request)
    assert start_hook("codex", reset("2")).reply().json == {}


def test_a_rejection_reaches_the_model(hook, cli):
    cli("approvals", "reject", request_in(hook("codex", reset())), "-m", "Stash it instead.")
    reply = hook("codex", reset("2"))
    assert reply.verdict("codex") == "deny"
    assert "Stash it instead." in reply.text
    [totals] = cli("audit", "stats", "--format=json").records
    assert (totals["asked"], totals["approvers"]) == (1, {getpass.getuser(): {"deny": 1}})


def test_always_lasts_until_it_is_revoked(hook, cli):
    request = request_in(hook("codex", reset()))
    cli("approvals", "approve", request, "--always")
    assert [hook("codex", reset(str(n))).json for n in (2, 3)] == [{}, {}]
    assert request in cli("approvals", "list", "--always").out
    assert cli("approvals", "revoke", request).status == 0
    assert request_in(hook("codex", reset("4"))) != request


def test_one_approval_covers_and_shows_a_whole_patch(hook, cli, ask_all):
    def patch(last):
        text = f"*** Begin Patch\n*** Add File: a\n+one\n*** Add File: b\n+{last}\n*** End Patch"
        return hook("codex", before("codex", "apply_patch", {"command": text}), *ask_all)

    request = request_in(patch("two"))
    assert "+two" in cli("approvals", "approve", request).out
    assert request_in(patch("six")) != request
    assert patch("two").json == {}


def test_cursor_gets_a_request_only_at_an_event_that_cannot_ask(hook, cli, ask_all):
    write = before("cursor", "Write", {"path": "a", "contents": "x"}, call_id="1")
    cli("approvals", "approve", request_in(hook("cursor", write, *ask_all), "cursor"))
    assert hook("cursor", write, *ask_all).verdict("cursor") == "allow"
    asking = shell("cursor", "ls") | {"hook_event_name": "beforeShellExecution", "command": "ls"}
    assert hook("cursor", asking, *ask_all).verdict("cursor") == "ask"
    assert hook("claude-code", shell("claude-code", RESET)).verdict("claude-code") == "ask"
    assert cli("approvals", "list").out == ""


def test_the_policys_own_approver_wins(hook, user_policy):
    user_policy({"kind": "ask", "scope": "*"}, approvals={"via": "inbox", "timeout_seconds": 0.1})
    assert "timed out" in hook("codex", reset()).text
    assert not HookInbox().path.exists()


def test_an_ask_for_a_group_gets_no_request(hook, user_policy):
    user_policy({"kind": "ask", "scope": "*", "approvers": ["admins"]})
    assert "named group" in hook("codex", reset()).text
    assert not HookInbox().path.exists()


def test_a_request_is_masked_with_no_dlp_rule(hook, cli, ask_all):
    token = "ghp_" + "a1B2c3D4e5F6" * 3
    request = request_in(hook("codex", shell("codex", f"echo {token}"), *ask_all))
    assert "echo [REDACTED" in cli("approvals", "show", request).out


def test_the_call_is_denied_if_the_inbox_cannot_be_written(hook):
    HookInbox().path.mkdir(parents=True)
    reply = hook("codex", reset())
    assert reply.verdict("codex") == "deny"
    assert "approvals approve" not in reply.text


@pytest.mark.parametrize(
    "command",
    [
        "toolveto approvals approve {id}",
        "toolveto approvals -p toolveto:coding-agent approve {id} --always",
        "toolveto approvals --policy=x.toml approve {id}",
        "uv run toolveto approvals approve {id}",
        "uvx toolveto approvals approve {id}",
        "python3 -m toolveto_cli approvals approve {id}",
        "sh -c '~/.local/bin/toolveto approvals approve {id}'",
        "cp forged.db {inbox}",
        "sqlite3 {inbox} 'delete from entries'",
    ],
)
def test_the_default_pack_keeps_the_agent_from_approving(hook, command):
    request = request_in(hook("codex", reset()))
    reply = hook("codex", shell("codex", command.format(id=request, inbox=HookInbox().path)))
    assert reply.verdict("codex") == "deny"
    assert "It needs the user's approval" not in reply.text


def test_a_result_that_is_reported_for_the_call_is_no_approval(hook):
    request = request_in(hook("codex", reset()))
    hook("codex", after("codex", "Bash", {"command": RESET}, "", call_id="1"))
    assert request_in(hook("codex", reset("2"))) == request
