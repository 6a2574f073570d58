"""Approving a call, with no set-up, where the coding agent cannot ask."""

import getpass
import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.cli_fixtures import cli  # noqa: F401 (a fixture)
from support.hook_payloads import after, before, shell
from toolveto_coding_agents._launch import stop_resident
from toolveto_common import default_log, portable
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


@pytest.fixture
def ask_make(tmp_path):
    """The same for a policy that asks about one command, and so quotes it."""
    matcher = 'matcher = { param_path = "command", op = "shell", value = "make" }'
    (tmp_path / "named.toml").write_text(ASK_ALL + matcher)
    return "-p", str(tmp_path / "named.toml")


def run(words, **options):
    return subprocess.run(words, capture_output=True, text=True, timeout=120, **options)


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


def test_a_revocation_is_logged_by_the_next_ask_in_its_own_folder(hook, cli):
    request = request_in(hook("codex", reset()))
    cli("approvals", "approve", request, "--always")
    cli("approvals", "revoke", request)
    for folder, count in (("/other", 0), ("/p", 1)):
        request_in(hook("codex", reset(cwd=folder, session=f"in {folder}")))
        assert default_log.path().read_text().count('"revocation"') == count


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


@pytest.mark.parametrize(
    "line",
    ["make T={token}", "make " + "a" * 90 + " {token}", "make -C $(mysql -uroot -p{password})"],
    ids=["whole", "where-the-quote-is-clipped", "password"],
)
def test_no_secret_is_kept_with_no_dlp_rule(hook, cli, ask_make, line):
    password = "a1B2c3D4e5F6"
    line = line.format(token="ghp_" + password * 3, password=password)
    reply = hook("codex", shell("codex", line), *ask_make)
    shown = cli("approvals", "show", request_in(reply)).out
    assert "[REDACTED" in shown
    files = [*HookInbox().path.parent.iterdir(), default_log.path()]
    assert password not in reply.text + shown + str([file.read_bytes() for file in files])


def test_a_line_whose_mask_would_hide_a_program_gets_no_request(hook, cli, ask_make):
    begin, end = (f"-----{word} PRIVATE" + " KEY-----" for word in ("BEGIN", "END"))
    body = "aB3d" * 16
    reply = hook("codex", shell("codex", f"make # {begin}\n{body}\n/tmp/wipe\n# {end}"), *ask_make)
    assert reply.verdict("codex") == "deny"
    assert "could not be shown" in reply.text
    [record] = cli("audit", "query", "--event=decision", "--format=jsonl").records
    assert (record["answer"], record["approver"]) == ("failed", None)
    assert not HookInbox().path.exists()
    assert request_in(hook("codex", shell("codex", f"make K='{begin}\n{body}\n{end}'"), *ask_make))


@pytest.mark.parametrize(
    ("command", "is_denied"),
    [
        ("toolveto approvals approve 12345678", True),
        ("ls; uv run python -m toolveto_cli app'rov'als -p a.toml revoke 12345678", True),
        ("toolveto-hook codex --filter mcp toolveto approvals reject 12345678", True),
        ("nohup toolveto inbox --port 0 &", True),
        ("toolveto approvals approve --help", False),
        ("grep -r 'toolveto approvals approve' docs", False),
    ],
)
def test_no_policy_lets_the_agent_answer(hook, tmp_path, command, is_denied):
    (tmp_path / "open.toml").write_text('[[rules]]\nkind = "allowlist"\nscope = "*"')
    reply = hook("codex", shell("codex", command), "-p", "open.toml")
    assert ("Only the user may answer" in reply.text) == is_denied


@pytest.mark.skipif(os.name != "posix", reason="it needs sh.")
@pytest.mark.parametrize("agent", portable.agent_names())
def test_an_answer_from_under_an_agents_variables_is_refused(hook, agent):
    request = request_in(hook("codex", reset()))
    name = portable.agent_named(agent).command_variables[0]
    answer = f"{shlex.quote(sys.executable)} -m toolveto_cli approvals approve {request}"
    # Only the shell above the command has the variable.
    done = run(["sh", "-c", f"unset {name}; {answer}; exit $?"], env=os.environ | {name: "set"})
    assert done.returncode == 2
    assert f"{agent} sets {name}" in done.stderr
    assert request_in(hook("codex", reset("2"))) == request


#: Runs the hook, answers its request, and runs the hook again.
ASK_AND_ANSWER = """\
import re, subprocess, sys
def run(*words, **given):
    return subprocess.run([sys.executable, "-m", *words], capture_output=True, text=True, **given)
def hook():
    return run("toolveto_coding_agents", "codex", input=sys.argv[1]).stdout
print(run("toolveto_cli", "approvals", "approve", re.search("approve (.{8})", hook())[1]).stderr)
print(hook())
"""


@pytest.mark.skipif(os.name != "posix", reason="it renames a process.")
def test_a_script_may_answer_its_own_hook_but_the_agent_may_not(tmp_path):
    def ask_and_answer(name, **variables):
        (tmp_path / name).symlink_to(sys.executable)
        words = [sys.executable, "-c", ASK_AND_ANSWER, json.dumps(reset(None))]
        return run(words, executable=tmp_path / name, env=os.environ | variables).stdout

    assert ask_and_answer("script", OPENCODE="1").endswith("try again.\n\n{}\n\n")
    refused = ask_and_answer("codex")
    assert "started by the agent that asked" in refused
    assert "It needs the user's approval" in refused


def test_geminis_instruction_is_part_of_an_edit(hook, cli, ask_all):
    def edit(instruction):
        args = {"file_path": "a", "old_string": "1", "new_string": "2", "instruction": instruction}
        payload = before("gemini", "replace", args)
        return hook("gemini", payload, *ask_all, GEMINI_SESSION_ID="s", TOOLVETO_HOOK_PARENT="1")

    request = request_in(edit("Fix the typo"), "gemini")
    assert request_in(edit("Fix the typo"), "gemini") == request
    assert request_in(edit("Rewrite it all"), "gemini") != request


@pytest.mark.parametrize("tool", ["AskUserQuestion", "ExitPlanMode", "TodoWrite"])
def test_a_question_for_the_user_is_not_answered_with_an_allow(hook, tmp_path, tool):
    (tmp_path / "open.toml").write_text('[[rules]]\nkind = "allowlist"\nscope = "*"')
    reply = hook("claude-code", before("claude-code", tool, {}), "-p", "open.toml")
    assert (reply.json == {}) == (tool != "TodoWrite")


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


def test_correcting_a_line_comes_before_asking_about_it(hook):
    assert "Otherwise it needs the user's" in hook("codex", shell("codex", "echo 'open")).text


def test_the_log_gives_no_id_for_an_ask_at_the_agents_own_prompt(hook, cli):
    hook("claude-code", shell("claude-code", RESET))
    request = request_in(hook("codex", reset()))
    said = cli("audit", "blocked").out
    assert "Left to the agent's own prompt." in said
    assert re.findall(r"request (\w+)", said) == [request]
