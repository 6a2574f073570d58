"""The real command on a pseudo-terminal."""

import contextlib
import os
import re
import select
import subprocess
import sys
import time

import pytest

from support.scripted_openai import ScriptedOpenAI, calls, hang, say
from toolveto_cli import main

pty = pytest.importorskip("pty", reason="there are no pseudo-terminals here")

ON_A_TERMINAL = """
import os, signal, sys, toolveto_cli
signal.signal(signal.SIGINT, signal.default_int_handler)
os.login_tty(0)
sys.exit(toolveto_cli.main())
"""
WRITE = ("write", {"path": "note", "content": "Hello."})


class Screen:
    def __init__(self, process, descriptor):
        self.process, self._descriptor = process, descriptor
        self.text, self._seen = "", 0

    def expect(self, wanted):
        deadline = time.monotonic() + 60
        while (at := self.text.find(wanted, self._seen)) < 0:
            assert time.monotonic() < deadline, self.text
            if select.select([self._descriptor], [], [], 0.1)[0]:
                try:
                    self.text += os.read(self._descriptor, 4096).decode()
                except OSError:
                    pytest.fail(f"It ended without {wanted!r}:\n{self.text}")
        self._seen = at + len(wanted)

    def type(self, keys):
        os.write(self._descriptor, keys.encode())

    @property
    def session(self):
        return re.search(r"Session: (\w+)", self.text)[1]


@pytest.fixture
def server(monkeypatch, tmp_path):
    (tmp_path / "policy.toml").write_text("[[rules]]\nkind = 'ask'\nscope = 'write'")
    monkeypatch.chdir(tmp_path)
    with ScriptedOpenAI() as scripted:
        for name, value in {**scripted.env, "TOOLVETO_POLICY": "policy.toml"}.items():
            monkeypatch.setenv(name, value)
        yield scripted


@contextlib.contextmanager
def started(*words):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-c", ON_A_TERMINAL, "agent", *words]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        try:
            yield Screen(process, ours)
        finally:
            process.kill()
            os.close(ours)


def test_it_streams_and_asks_until_the_answer_is_good(server, tmp_path):
    slow = hang(calls(WRITE, text="Let me write."), after=1)
    question = ("ask_user_choice", {"question": "Which colour?", "options": ["Red", "Blue"]})
    server.add(slow, calls(question), say("All ", "done."))
    with started("Go.") as screen:
        screen.expect("Let me write.")
        screen.type("yes\n")
        screen.expect("yes")
        slow.release()
        screen.expect("Allow it?")
        screen.type("perhaps\n")
        screen.expect("is not yes, always or no")
        screen.expect("Allow it?")
        assert not (tmp_path / "note").exists(), "What was typed ahead must not approve."
        screen.type("y\n")
        screen.expect("2. Blue")
        screen.expect("Which one?")
        screen.type("2\n")
        screen.expect("To go on:")
        assert screen.process.wait(30) == 0
    assert screen.text.count("All done.") == 1
    assert (tmp_path / "note").read_text() == "Hello."
    assert "Blue" in server.requests[-1]["messages"][-1]["content"]


def test_ctrl_c_ends_the_command_and_leaves_a_session_that_can_go_on(server, tmp_path):
    os.mkfifo("pid")
    server.add(calls(("bash", {"command": "echo $$ > pid; exec sleep 60"})), say("Hello again."))
    with started("Go.") as screen:
        screen.expect("> Run echo")
        pid = int((tmp_path / "pid").read_text())
        screen.type("\x03")
        screen.expect("Cancelled.")
        assert screen.process.wait(30) == 130
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    assert main(["agent", "--resume", screen.session, "Still there?"]) == 0
    assert not server.faults


@pytest.mark.parametrize(("key", "code", "is_waiting"), [("\x04", 3, True), ("\x03", 130, False)])
def test_at_a_question_ctrl_d_parks_and_ctrl_c_cancels(server, tmp_path, key, code, is_waiting):
    server.add(calls(WRITE), say("Written."))
    with started("Go.") as screen:
        screen.expect("Allow it?")
        screen.type(key)
        screen.expect("--resume")
        assert screen.process.wait(30) == code
    assert main(["agent", "--resume", screen.session, "--answer", "yes"]) == (
        0 if is_waiting else 2
    )
    assert (tmp_path / "note").exists() == is_waiting
