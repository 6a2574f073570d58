"""A whole task through the real command and the real OpenAI client, with a crash in the middle."""

import json
import os
import re
import signal
import subprocess
import sys
from importlib.util import find_spec

import pytest

from support.scripted_openai import ScriptedOpenAI, calls, drop, hang, say, status

pytestmark = pytest.mark.skipif(
    not find_spec("toolveto_agent") and os.environ.get("CI") != "true",
    reason="toolveto-agent is not installed",
)

TOOLVETO = [sys.executable, "-m", "toolveto_cli"]

POLICY = """
[[rules]]
id = "no-reset"
kind = "denylist"
scope = "bash"
matcher = { param_path = "command", op = "shell", value = "git reset --hard" }
reason = "That would throw work away."

[[rules]]
id = "commits"
kind = "ask"
scope = "bash"
matcher = { param_path = "command", op = "shell", value = "git commit" }
reason = "A person agrees to each commit."

[[rules]]
id = "tested"
kind = "stop-gate"
since = { scope = ["write", "edit"] }
needs = { scope = "bash", matcher = { param_path = "command", op = "shell", value = "./check" } }
reason = "Run ./check before you finish."

[[rules]]
kind = "audit"
scope = "*"
"""

CHECK = """#!/bin/sh
echo checked >> ../effects
test "$(sh add.sh 2 3)" = 5 && echo "All is well"
"""

# Done twice, each of these would show: in the file, in the history, or in ../effects.
FIX = {"path": "add.sh", "old_string": "echo $(($1 - $2))", "new_string": "echo $(($1 + $2))"}
COMMIT = "git commit --allow-empty -qam 'Add, not subtract' && echo committed >> ../effects"


def git(repository, *words):
    return subprocess.check_output(["git", *words], cwd=repository, text=True)


@pytest.fixture
def repository(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "add.sh").write_text("echo $(($1 - $2))\n")
    (folder / "check").write_text(CHECK)
    (folder / "check").chmod(0o755)
    git(folder, "init", "-q")
    git(folder, "config", "user.name", "Kim")
    git(folder, "config", "user.email", "kim@example.com")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Begin")
    (tmp_path / "policy.toml").write_text(POLICY)
    (tmp_path / "agents.toml").write_text("[agents.coder]\nplanning_lock = true\n")
    return folder


def test_a_task_survives_a_denial_a_veto_an_ask_and_a_kill(repository, tmp_path):
    after_the_commit = hang()
    script = [
        calls(("edit", FIX)),
        calls(("create_plan", {"todos": ["Fix the sum"]}), split=7),
        status(429),
        calls(("edit", '{"path": "add.sh", ', "same")),
        calls(("edit", FIX, "same")),
        drop(),
        calls(("bash", {"command": "git reset --hard"}, "same")),
        say("That should do it."),
        calls(("bash", {"command": "./check"})),
        calls(("bash", {"command": COMMIT})),
        after_the_commit,
        calls(("complete_todo", {"id": 1, "summary": "It is done."})),
        say("The sum is fixed, ", "tested and committed."),
    ]
    policy = ["-p", str(tmp_path / "policy.toml")]
    command = [*TOOLVETO, "agent", *policy, "--config", str(tmp_path / "agents.toml")]
    effects = tmp_path / "effects"
    with ScriptedOpenAI(*script) as server:
        how = {"cwd": repository, "env": os.environ | server.env, "stdin": subprocess.DEVNULL}

        def run(*words):
            return subprocess.run(words, capture_output=True, text=True, timeout=60, **how)

        parked = run(*command, "Make add.sh add.")
        assert (parked.returncode, parked.stdout) == (3, ""), parked.stderr
        assert "A person agrees to each commit." in parked.stderr
        assert effects.read_text() == "checked\n"
        assert git(repository, "log", "--format=%s") == "Begin\n"
        told = [each["messages"][-1]["content"] for each in server.requests]
        assert "That would throw work away." in told[7]
        assert "Run ./check before you finish." in told[8]
        assert "All is well" in told[9]

        resume = [*command, "--resume", re.search(r"Session: (\w+)", parked.stderr)[1]]
        with subprocess.Popen([*resume, "--answer", "yes"], **how) as doomed:
            try:
                assert after_the_commit.reached.wait(60)
                rival = run(*resume)
            finally:
                doomed.kill()
        assert doomed.returncode == -signal.SIGKILL
        assert rival.returncode == 2, rival.stderr

        finished = run(*resume)
        assert finished.returncode == 0, finished.stderr
        assert finished.stdout == "The sum is fixed, tested and committed.\n"
        assert "[x] 1. Fix the sum" in finished.stderr
        assert (list(server.steps), server.faults) == ([], [])
        verified = run(*TOOLVETO, "audit", "verify", *policy)

    assert effects.read_text() == "checked\ncommitted\n"
    assert git(repository, "log", "--format=%s") == "Add, not subtract\nBegin\n"
    assert git(repository, "show", "HEAD:add.sh") == "echo $(($1 + $2))\n"
    assert verified.returncode == 0, verified.stdout + verified.stderr
    records = [json.loads(line) for line in (tmp_path / "audit.jsonl").read_text().splitlines()]
    judged = [(each.get("tool"), each["verdict"]) for each in records if each["event"] != "result"]
    assert judged == [
        ("edit", "deny"),
        ("create_plan", "allow"),
        ("edit", "allow"),
        ("bash", "deny"),
        (None, "deny"),
        ("bash", "allow"),
        ("bash", "ask"),
        ("bash", "allow"),
        ("complete_todo", "allow"),
        (None, "allow"),
    ]
