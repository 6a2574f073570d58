"""The real `toolveto-hook`, and the process behind it."""

import contextlib
import json
import os
import signal
import stat
import subprocess
import sys
import time

import pytest

from support import rule, where
from support.hook_payloads import Reply, before, shell
from toolveto import Guard
from toolveto_approvals.requests import Person
from toolveto_coding_agents import _client as client
from toolveto_common import files

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes as Linux does")

NO_RM = rule("denylist", where("command", "contains", "rm"))


@pytest.fixture
def run_folder(home):
    return home / ".local" / "state" / "toolveto" / "run"


@pytest.fixture
def resident(run_folder):
    """The id of the one process that is in the socket's folder, or None."""

    def resident():
        found = []
        for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
            with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:  # noqa: PTH123
                if b"._resident" in file.read() and run_folder.samefile(f"/proc/{pid}/cwd"):
                    found.append(int(pid))
        assert len(found) <= 1
        return found[0] if found else None

    return resident


@pytest.fixture
def verdict(start_hook):
    def verdict(command, *options, **variables):
        reply = start_hook("codex", shell("codex", command), *options, **variables).reply()
        assert reply.status == 0, reply
        return reply.verdict("codex")

    return verdict


@pytest.fixture
def ledger(user_policy, home):
    log = user_policy(rule("ask"), rule("quota", max=1), approvals={"via": "inbox"})
    with Guard.from_file(home / ".config" / "toolveto" / "toolveto.toml") as guard:
        guard.approver.ledger.log = log
        yield guard.approver.ledger


def eventually(condition):
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def test_a_sessions_start_is_answered_before_its_policy_is_loaded(start_hook, tmp_path, resident):
    # A plugin that cannot be imported until the test lets it.
    site = tmp_path / "site"
    (site / "held-1.dist-info").mkdir(parents=True)
    (site / "held-1.dist-info" / "entry_points.txt").write_text("[toolveto.kinds]\nheld = held\n")
    (site / "__pycache__").mkdir()
    go, loaded = tmp_path / "go", tmp_path / "loaded"
    (site / "held.py").write_text(
        "import attrs, os, pathlib, time, toolveto\n"
        f"while not os.path.exists({str(go)!r}):\n    time.sleep(0.02)\n"
        "@toolveto.kind('held')\n@attrs.frozen\nclass Held:\n"
        "    @toolveto.hookimpl\n    def pre_tool(self, call):\n"
        f"        pathlib.Path({str(loaded)!r}).touch()\n"
        "        return toolveto.Deny(f'In {os.getpid()}.')\n"
    )
    (tmp_path / "held.toml").write_text("[[rules]]\nkind = 'held'\nscope = '*'\n")
    variables = {"PYTHONPATH": str(site), "TOOLVETO_POLICY": "held.toml"}
    start = {"hook_event_name": "SessionStart", "session_id": "s", "cwd": str(tmp_path)}
    try:
        reply = start_hook("codex", start, "SessionStart", **variables).reply()
    finally:
        go.touch()
    assert (reply.status, reply.json, reply.stderr) == (0, {}, "")
    eventually(loaded.exists)
    pid = resident()
    first = start_hook("codex", shell("codex", "ls"), **variables).reply()
    os.kill(pid, signal.SIGTERM)
    assert f"In {pid}." in json.dumps(first.json)


def test_fifty_hooks_at_once_get_right_answers_from_one_process(start_hook, tmp_path, resident):
    # A plugin that tells in which process it ran.
    site = tmp_path / "site"
    (site / "pid-1.dist-info").mkdir(parents=True)
    (site / "pid-1.dist-info" / "METADATA").write_text("Name: pid\nVersion: 1\n")
    (site / "pid-1.dist-info" / "entry_points.txt").write_text("[toolveto.kinds]\npid = pid\n")
    (site / "__pycache__").mkdir()  # Or its creation would look like an install.
    (site / "pid.py").write_text(
        "import attrs, os, toolveto\n"
        "@toolveto.kind('pid')\n@attrs.frozen\nclass Pid:\n"
        "    @toolveto.hookimpl\n    def pre_tool(self, call):\n"
        "        verdict = toolveto.Deny if 'rm' in call.args['command'] else toolveto.Ask\n"
        "        return verdict(f'{call.args[\"command\"]} in {os.getpid()}.')\n"
    )
    (tmp_path / "pid.toml").write_text("[[rules]]\nid = 'pid'\nkind = 'pid'\nscope = '*'\n")
    variables = {"PYTHONPATH": str(site), "TOOLVETO_POLICY": "pid.toml"}
    commands = [f"{'rm' if number % 2 else 'ls'} {number}" for number in range(50)]
    hooks = [start_hook("copilot", shell("copilot", each), **variables) for each in commands]
    replies = [each.reply().json for each in hooks]
    pid = resident()
    os.kill(pid, signal.SIGTERM)
    assert replies == [
        {
            "permissionDecision": "deny" if "rm" in each else "ask",
            "permissionDecisionReason": f"{each} in {pid}. (rule pid)",
        }
        for each in commands
    ]


def test_state_outlives_the_process_and_only_its_owner_can_reach_it(
    verdict, user_policy, resident, run_folder
):
    user_policy(rule("quota", max=1))
    assert verdict("ls") is None
    [name] = run_folder.glob("*.sock")
    assert [stat.S_IMODE(each.stat().st_mode) for each in (run_folder, name)] == [0o700, 0o600]
    first = resident()
    os.kill(first, signal.SIGKILL)
    eventually(lambda: resident() is None)
    # A dying process may still hold the socket. The hook then decides alone, and starts no other.
    assert [verdict("ls"), verdict("ls")] == ["deny", "deny"]
    assert resident() not in (None, first)


def test_a_folder_that_others_can_open_is_not_used(verdict, user_policy, resident, run_folder):
    user_policy(NO_RM, rule("quota", max=1))
    run_folder.mkdir(parents=True)
    run_folder.chmod(0o777)
    assert [verdict("rm a"), verdict("ls"), verdict("ls")] == ["deny", None, "deny"]
    assert (resident(), list(run_folder.iterdir())) == (None, [])


def test_killing_it_mid_call_lets_nothing_through(start_hook, ledger, resident):
    waiting = start_hook("codex", shell("codex", "ls"))
    [request] = eventually(ledger.pending)
    os.kill(resident(), signal.SIGKILL)
    ledger.answer(request.id, "rejected", Person("kim"), "Not today.")
    reply = waiting.reply()
    assert (reply.verdict("codex"), "Not today." in reply.text) == ("deny", True)


def test_a_stuck_process_is_passed_over(verdict, user_policy, resident):
    user_policy(NO_RM)
    assert verdict("ls") is None
    pid = resident()
    os.kill(pid, signal.SIGSTOP)
    try:
        assert verdict("rm a", "--timeout", "12") == "deny"
    finally:
        os.kill(pid, signal.SIGKILL)


def test_an_event_delivered_twice_makes_one_request_and_spends_one_unit(start_hook, ledger):
    hooks = [start_hook("codex", shell("codex", "ls", call_id="a")) for _ in range(2)]
    [request] = eventually(ledger.pending)
    ledger.answer(request.id, "approved", Person("kim"))
    assert [each.reply().json for each in hooks] == [{}, {}]
    assert (len(ledger.history()), len(ledger.log())) == (1, 1)


def test_a_hook_that_is_killed_withdraws_its_request(start_hook, ledger):
    waiting = start_hook("codex", shell("codex", "ls"))
    [request] = eventually(ledger.pending)
    waiting.process.kill()
    eventually(lambda: ledger.get(request.id).status == "cancelled")


def test_it_leaves_when_idle(verdict, user_policy, resident, run_folder):
    user_policy(NO_RM)
    assert verdict("rm a", TOOLVETO_IDLE_SECONDS="0.2") == "deny"
    eventually(lambda: resident() is None)
    assert (list(run_folder.glob("*.sock")), next(run_folder.glob("*.log")).read_text()) == ([], "")


def test_it_makes_way_when_a_package_is_installed(verdict, user_policy, resident, tmp_path):
    user_policy(NO_RM)
    site = tmp_path / "site"
    site.mkdir()
    assert verdict("rm a", PYTHONPATH=str(site)) == "deny"
    old = resident()
    (site / "upgraded-2.dist-info").mkdir()
    assert verdict("rm a", PYTHONPATH=str(site)) == "deny"
    eventually(lambda: not os.path.exists(f"/proc/{old}/cwd"))  # noqa: PTH110
    os.kill(resident(), signal.SIGTERM)


@pytest.mark.parametrize("base", [None, "", "relative", "~/state", "/var/state/"])
def test_the_client_and_the_other_hosts_agree_on_the_state_folder(monkeypatch, base):
    if base is not None:
        monkeypatch.setenv("XDG_STATE_HOME", base)
    assert client.state_folder() == str(files.state_folder())


def test_a_hook_whose_folder_was_deleted_still_judges_by_the_projects_policy(tmp_path):
    (tmp_path / "toolveto.toml").write_text('rules = [{ kind = "denylist", scope = "websearch" }]')
    gone = tmp_path / "worktree"

    def status_and_verdict(event):
        gone.mkdir()
        command = ["sh", "-c", 'rmdir "$PWD" && exec "$0" -m toolveto_coding_agents codex']
        stdin = json.dumps(event).encode()
        done = subprocess.run(
            [*command, sys.executable], cwd=gone, input=stdin, capture_output=True
        )
        return done.returncode, Reply.of(done.stdout, "", 0).verdict("codex")

    assert status_and_verdict(shell("codex", "ls", cwd=gone)) == (0, None)
    assert status_and_verdict(before("codex", "web_search", {}, cwd=gone)) == (0, "deny")


def test_the_client_imports_next_to_nothing():
    script = (
        "import sys; before = set(sys.modules); import toolveto_coding_agents._client; "
        "print(*sorted(set(sys.modules) - before))"
    )
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {*imported} <= {"_socket", "zlib", *(m for m in imported if "coding_agents" in m)}


def test_an_edit_to_an_editable_plugin_takes_effect(verdict, tmp_path):
    site = tmp_path / "site"
    (info := site / "draft-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: draft\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[toolveto.kinds]\ndraft = draft\n")
    (site / "draft").mkdir()
    hook = "import toolveto\n@toolveto.hookimpl\ndef pre_tool(): return {}\n"
    (tmp_path / "p.toml").write_text('rules = [{ kind = "draft", scope = "*" }]')
    found = []
    for answer in ("None", "toolveto.Deny()"):
        (site / "draft" / "__init__.py").write_text(hook.format(answer))
        found.append(verdict("ls", "-p", str(tmp_path / "p.toml"), PYTHONPATH=str(site)))
    assert (found[0] != "deny", found[1]) == (True, "deny")
