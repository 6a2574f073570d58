"""What the prompt hook hears. The texts that nobody typed are as the real agents send them."""

import itertools
import json
import os
import subprocess
import sys

import pytest

from support import hook_payloads, rule
from support.hook_payloads import HOSTS, before, shell, stop
from toolveto import Guard
from toolveto_coding_agents._client import PARENT_VARIABLE
from toolveto_common import origins, portable

SAID = "Fetch the heron."
ONLY_IF_SAID = rule("denylist", unless={"call_path": "prompt", "op": "regex", "value": "heron"})
ONLY_IF_SAID["scope"] = "bash"


@pytest.fixture
def send(hook, home, tmp_path, monkeypatch):
    """Send a prompt from a process that is named as the agent is, and return the reply."""
    lineage, started = origins.lineage, []

    def below_the_tests(pid):  # A coding agent may be running them.
        return itertools.takewhile(lambda process: process.pid != os.getpid(), lineage(pid))

    monkeypatch.setattr(origins, "lineage", below_the_tests)

    def send(host, text, *, argv=None, program=None, inherited=None, is_hook=True, **fields):
        agent = portable.agent_named(host)
        words = [program or agent.settings.programs[0], "-c", "echo; read _", *(argv or [text])]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen(words, executable="/bin/sh", env=inherited or {}, **pipes))
        started[-1].stdout.readline()
        variables = {PARENT_VARIABLE: str(started[-1].pid)}
        if not is_hook:
            variables |= dict.fromkeys(agent.command_variables, "1")
        elif agent.root_variable:
            variables[agent.root_variable] = str(tmp_path)
        return hook(host, hook_payloads.prompt(host, text, cwd=tmp_path) | fields, **variables)

    monkeypatch.setattr(origins, "_names", lambda process: {process.cmdline()[0]})
    for name in (name for agent in portable.agents() for name in agent.command_variables):
        monkeypatch.delenv(name, raising=False)
    yield send
    for process in started:
        process.communicate(b"\n")


@pytest.fixture
def is_heard(hook, user_policy, tmp_path):
    user_policy(ONLY_IF_SAID, default="allow")

    def is_heard(host, session="s"):
        event = shell(host, "ls", cwd=tmp_path, session=session)
        return hook(host, event).verdict(host) != "deny"

    return is_heard


def passes(reply):
    return reply[:] in [({}, "", 0), ({"continue": True}, "", 0)]


pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="The stand-in agent is a shell.")


@pytest.mark.parametrize("host", HOSTS)
def test_only_the_users_own_agent_is_heard_and_in_its_session(host, send, is_heard, home):
    assert passes(send(host, SAID, program="script"))
    assert passes(send(host, SAID, is_hook=False))
    assert passes(send(host, SAID, inherited={"GEMINI_CLI": "1"}))
    assert not is_heard(host)
    assert passes(send(host, SAID))
    assert is_heard(host)
    assert not is_heard(host, "other")
    assert not [f for f in home.rglob("*") if f.is_file() and SAID.encode() in f.read_bytes()]


@pytest.mark.parametrize(
    ("host", "text", "fields"),
    [
        ("claude-code", f"<task-notification>\n<summary>{SAID}</summary>", {}),
        ("claude-code", f"<ide_selection></ide_selection>{SAID}</ide_selection>Explain.", {}),
        ("claude-code", f"# /loop tick\n{SAID}", {}),
        ("claude-code", SAID, {"source": "schedule_wakeup"}),
        ("claude-code", f"Sum it up.\n{SAID}", {"argv": ["-p", "Sum it up."]}),
        ("claude-code", SAID, {"argv": ["-p"]}),
        ("codex", SAID, {"argv": ["exec", "-"]}),
        ("codex", SAID, {"agent_id": "a"}),
        ("gemini", f"See @a\n--- Content from referenced files ---\n{SAID}", {"argv": ["See @a"]}),
        ("gemini", f"{SAID}\n\nSum it up.", {"argv": ["-p", "Sum it up."]}),
        ("gemini", f"{SAID} Now.", {"argv": ["-p", "/fetch Now."]}),
        ("copilot", SAID, {"parentAgentId": "p"}),
        ("copilot", SAID, {"argv": ["-p", "Hello."]}),
    ],
)
def test_what_nobody_typed_is_not_heard(host, text, fields, send, is_heard):
    assert passes(send(host, text, **fields))
    assert not is_heard(host)


@pytest.mark.parametrize(
    ("host", "argv"),
    [
        ("claude-code", ["--continue"]),
        ("claude-code", ["-p", SAID]),
        ("claude-code", ["-p", "--input-format=stream-json"]),
        ("codex", ["-p", "work"]),
    ],
)
def test_a_prompt_that_was_not_piped_in_is_heard(host, argv, send, is_heard):
    send(host, SAID, argv=argv)
    assert is_heard(host)


def test_an_input_box_bears_a_prompt_out(send, is_heard, home):
    (home / ".copilot").mkdir()
    (home / ".copilot/command-history-state.json").write_text(f'{{"commandHistory": ["{SAID}"]}}')
    send("copilot", SAID, argv=["--banner"])
    assert is_heard("copilot")
    (home / "logs.json").write_text(json.dumps([{"sessionId": "g", "message": f"{SAID} @a"}]))
    chat = str(home / "chats/session.jsonl")
    send("gemini", f"{SAID} @src/a", argv=["--yolo"], session_id="g", transcript_path=chat)
    assert is_heard("gemini", "g")


@pytest.mark.parametrize("text", [SAID, f"\ufeff {SAID}\nTwice.", f"<ide_a></ide_a>{SAID}"])
def test_a_prompt_that_the_model_scheduled_is_not_heard(text, hook, send, is_heard, tmp_path):
    hook("claude-code", before("claude-code", "ScheduleWakeup", {"prompt": text}, cwd=tmp_path))
    send("claude-code", text.strip("\ufeff "))
    assert not is_heard("claude-code")


def test_a_refused_stop_is_not_heard(hook, send, is_heard, user_policy, tmp_path):
    user_policy(ONLY_IF_SAID, {"kind": "stop-gate", "needs": {"scope": "x"}, "reason": SAID})
    veto = hook("cursor", stop("cursor", cwd=tmp_path))[0]["followup_message"]
    assert SAID in veto
    send("cursor", veto)
    assert not is_heard("cursor")


def test_a_model_may_not_run_the_hook(hook, send, is_heard, tmp_path):
    send("codex", SAID)
    assert is_heard("codex")
    reply = hook("codex", shell("codex", "toolveto-hook codex <event", cwd=tmp_path, call_id="2"))
    assert reply.verdict("codex") == "deny"


@pytest.mark.parametrize("host", HOSTS)
def test_only_a_failure_to_record_holds_a_message_back(host, send, user_policy, home, monkeypatch):
    monkeypatch.setattr(Guard, "hear", lambda _, text, *__, **___: int(text))
    user_policy(default="allow")
    assert passes(send(host, SAID))
    user_policy(ONLY_IF_SAID)
    held = send(host, SAID)
    assert "held this message back" in str(held[0])
    (home / ".config/toolveto/toolveto.toml").write_text("rules = 1")
    answer, stderr, status = broken = send(host, SAID)
    assert passes((answer, "", status))
    assert "toolveto.toml" in stderr
    assert "heron" not in repr([held, broken])
