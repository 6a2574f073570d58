"""The log that hooks keep when the policy has no audit rule."""

import json
import stat
from pathlib import Path

import pytest

from support.cli_fixtures import cli  # noqa: F401 (a fixture)
from support.hook_payloads import after, before, shell, stop
from support.pruning import wait_for_pruning
from toolveto import Policy
from toolveto_audit import Log, _recent
from toolveto_common import default_log

# ruff: noqa: F811 (tests take the fixture that is imported)

TOKEN = "ghp_" + "a1B2c3D4e5F6" * 3
NO_DLP = '[[rules]]\nkind = "denylist"\nscope = "bash"\nid = "no-curl"\n' + (
    'matcher = { param_path = "command", op = "shell", value = "curl" }\n'
)
OFF = '[[rules]]\nkind = "audit"\nscope = "*"\nto = "nowhere"\n'


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def own_policy(home):
    path = home / ".config" / "toolveto" / "toolveto.toml"
    path.parent.mkdir(parents=True)
    return path


def records():
    return list(Log.of_recent(default_log.path()).records())


def test_what_was_blocked_today_is_one_command(hook, cli):
    hook("claude-code", shell("claude-code", "ls", cwd="/work/shop"))
    hook("claude-code", shell("claude-code", "cat .env", cwd="/work/shop"))
    hook("gemini", shell("gemini", "rm -rf ~", cwd="/work/blog", session="t"))
    hook("gemini", stop("gemini", cwd="/work/blog", session="t"))
    shown = cli("audit", "blocked").out
    assert "claude-code, shop" in shown
    assert "gemini, blog" in shown
    assert '"ls"' not in shown

    def commands(*options):
        return [r["args"]["command"] for r in cli("audit", *options, "--format=jsonl").records]

    assert commands("blocked") == ["cat .env", "rm -rf ~"]
    assert commands("blocked", "--host", "gemini") == ["rm -rf ~"]
    assert commands("query", "--project", "/work/shop", "--since", "today") == ["ls", "cat .env"]
    assert commands("query", "--project", "/work/sho") == []
    assert commands("blocked", "--until", "yesterday") == []
    assert len(cli("audit", "tail", "--format=jsonl").records) == 4
    assert cli("audit", "stats", "--format=json").records[0]["verdicts"] == {"deny": 2, "allow": 1}


def test_an_ask_at_the_agents_prompt_is_blocked_until_its_tool_runs(hook, cli):
    args = {"command": "git reset --hard"}
    hook("claude-code", before("claude-code", "Bash", args, call_id="1"))
    assert len(cli("audit", "blocked", "--format=jsonl").records) == 1
    hook("claude-code", after("claude-code", "Bash", args, "", call_id="1"))
    assert cli("audit", "blocked", "--format=jsonl").records == []
    assert cli("audit", "stats", "--format=json").records[0]["asked"] == 1


def test_it_is_private_and_leaves_the_policys_digest_alone(hook):
    hook("codex", shell("codex", "ls"))
    path = default_log.path()
    assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
    assert {stat.S_IMODE(each.stat().st_mode) for each in path.parent.iterdir()} == {0o600}
    assert records()[0]["policies"] == [Policy.from_file("toolveto:coding-agent").digest]


@pytest.mark.parametrize("command", ["cat {}", "rm {}", "echo > {}"])
@pytest.mark.parametrize("is_moved", [False, True])
def test_the_default_pack_keeps_the_agent_out(hook, monkeypatch, home, command, is_moved):
    if is_moved:
        monkeypatch.setenv("XDG_STATE_HOME", str(home / "moved"))
    event = shell("codex", command.format(default_log.path()))
    assert hook("codex", event).verdict("codex") == "deny"
    assert records()[0]["outcome"] == "denied"


def test_secrets_are_masked_with_no_dlp_rule_and_the_model_sees_no_change(hook, own_policy):
    own_policy.write_text(NO_DLP)
    args = {"command": f"echo {'x ' * 1990}{TOKEN}"}  # The cut falls inside the token.
    hook("claude-code", shell("claude-code", f"curl -u {TOKEN} example.org"))
    hook("claude-code", before("claude-code", "Bash", args))
    failed = before("claude-code", "Bash", args) | {"hook_event_name": "PostToolUseFailure"}
    assert hook("claude-code", failed | {"error": f"bad {TOKEN} " + "output " * 9000}).json == {}
    assert [each["outcome"] for each in records()] == ["denied", "admitted", "error"]
    assert "REDACTED" in records()[0]["args"]["command"]
    assert len(records()[2]["error"]["message"]) < 500
    assert TOKEN[:8] not in default_log.path().read_text()


def test_file_contents_are_left_out(hook):
    hook("copilot", before("copilot", "create", {"path": "a.txt", "file_text": "dear diary"}))
    [record] = records()
    assert (record["args"]["content"], record["abridged"]) == ("[10 characters]", True)
    assert record["args"]["path"] == "a.txt"
    assert "diary" not in default_log.path().read_text()


@pytest.mark.parametrize(
    "large",
    [
        "word " * 100_000,
        list(range(50_000)),
        {f"key{n}" * 50: "text" * 50 for n in range(500)},
        [[["text" * 20] * 20] * 20] * 20,
    ],
    ids=["text", "list", "table", "nested"],
)
def test_a_record_is_small_and_keeps_the_short_arguments(hook, large):
    hook("claude-code", before("claude-code", "mcp__db__insert", {"rows": large, "to": "users"}))
    [record] = records()
    assert (record["args"]["to"], record["abridged"]) == ("users", True)
    assert len(json.dumps(record)) < 6000


def test_the_oldest_files_are_deleted_and_that_is_not_tampering(hook, cli, monkeypatch):
    monkeypatch.setattr(_recent, "_KEEP_BYTES", 16_000)
    hook("codex", shell("codex", "ls"))
    early_head = cli("audit", "verify").out.split()[-1]
    for number in range(40):
        hook("codex", shell("codex", f"ls {number}"))
    wait_for_pruning()
    older = sorted(Path(f"{default_log.path()}.old").glob("*.jsonl"))
    assert 12_000 < sum(file.stat().st_size for file in (*older, default_log.path())) <= 16_000
    assert records()[0]["seq"] > 2
    verified = cli("audit", "verify")
    assert (verified.status, verified.out.split()[0]) == (0, "ok")
    assert "pruned  by keep_bytes, up to record" in verified.out
    assert "was pruned" in cli("audit", "verify", "--head", early_head).refusal
    older[3].unlink()
    assert cli("audit", "verify").status == 1


def test_its_numbers_go_on_if_the_user_deletes_the_newest_file_and_the_lock(hook, monkeypatch):
    monkeypatch.setattr(_recent, "_KEEP_BYTES", 16_000)
    for number in range(40):
        hook("codex", shell("codex", f"ls {number}"))
        if number == 30:
            wait_for_pruning()
            default_log.path().unlink()
            Path(f"{default_log.path()}.lock").unlink()
    wait_for_pruning()
    commands = [each["args"]["command"] for each in records() if "args" in each]
    assert commands[-9:] == [f"ls {number}" for number in range(31, 40)]
    assert Log.of_recent(default_log.path()).verify().broken is None


def test_processes_of_several_agents_and_projects_share_one_chain(start_hook, home):
    run = home / ".local" / "state" / "toolveto" / "run"
    assert start_hook("codex", shell("codex", "ls")).reply().status == 0
    run.chmod(0o755)  # Hooks now decide in their own process.
    hosts = ["codex", "gemini", "copilot"]
    started = [
        start_hook(each, shell(each, "ls", cwd=f"/{each}"), "--timeout=200") for each in hosts
    ]
    assert [each.reply().status for each in started] == [0, 0, 0]
    run.chmod(0o700)
    assert start_hook("codex", shell("codex", "ls")).reply().status == 0
    found = Log.of_recent(default_log.path()).verify()
    assert (found.broken, found.records) == (None, 5)
    assert {each["host"] for each in records()} == set(hosts)


def test_work_goes_on_if_it_cannot_be_written(hook):
    default_log.path().mkdir(parents=True)
    reply = hook("codex", shell("codex", "ls"))
    assert (reply.json, reply.status) == ({}, 0)
    assert f"Not logged: {default_log.path()}" in reply.stderr
    assert hook("codex", shell("codex", "rm -rf ~")).verdict("codex") == "deny"
    default_log.path().rmdir()
    assert "Not logged" not in hook("codex", shell("codex", "ls")).stderr
    assert len(records()) == 1


def test_a_log_that_the_user_configured_replaces_it_and_fails_closed(hook, cli, user_policy, home):
    hook("codex", shell("codex", "pwd"))
    user_policy()
    (home / ".config" / "toolveto" / "audit.jsonl").mkdir()
    assert hook("codex", shell("codex", "ls")).verdict("codex") == "deny"
    [record] = cli("audit", "query", "--log", "hooks", "--format=jsonl").records
    assert record["args"]["command"] == "pwd"


def test_the_user_can_turn_it_off(hook, cli, own_policy):
    own_policy.write_text(OFF)
    assert hook("codex", shell("codex", "ls")).json == {}
    assert not default_log.path().parent.exists()
    assert "turns the log off" in cli("audit", "tail").refusal


def test_a_project_that_is_not_trusted_cannot(hook, tmp_path):
    (tmp_path / "toolveto.toml").write_text(OFF)
    assert "untrusted" in hook("codex", shell("codex", "ls", cwd=tmp_path)).text


def test_a_log_on_stdout_is_refused_since_the_reply_goes_there(hook, home):
    policy = home / ".config" / "toolveto" / "toolveto.toml"
    policy.parent.mkdir(parents=True, exist_ok=True)
    policy.write_text('rules = [{ kind = "audit", scope = "*", to = "stdout" }]')
    reply = hook("codex", shell("codex", "ls"))
    assert reply.verdict("codex") == "deny"
    assert "would mix audit records into the output of a hook" in reply.stderr
