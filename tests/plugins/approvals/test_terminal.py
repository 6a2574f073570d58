"""Each test runs a small agent in a process of its own, on a real pseudo-terminal."""

import json
import os
import select
import subprocess
import sys

import pytest

from support import rule, where

termios = pytest.importorskip("termios")

QUESTION = "Allow this call?"
PATIENCE_SECONDS = 60
PRELUDE = """
import asyncio, fcntl, json, os, sys, termios, threading
from toolveto import Call, Guard

if len(sys.argv) > 1:
    tty = int(sys.argv[1])
    fcntl.ioctl(tty, termios.TIOCSCTTY, 0)
guard = Guard.from_file("policy.json")

def report(decision):
    print(json.dumps([decision.verdict, decision.approver, decision.reason]), flush=True)
"""
ONE_CALL = "report(guard.admit(Call('refund', {'order': 7})))"


class Agent:
    def __init__(self, folder):
        self.folder = folder
        self.keyboard, self.tty = os.openpty()
        self.process = None
        self.unread = b""

    def start(self, script=ONE_CALL, rules=None, has_terminal=True, **approvals):
        policy = {"approvals": {"via": "terminal", **approvals}, "rules": rules or [rule("ask")]}
        (self.folder / "policy.json").write_text(json.dumps(policy))
        (self.folder / "agent.py").write_text(PRELUDE + script, "utf-8")
        self.process = subprocess.Popen(
            [sys.executable, "agent.py", *[str(self.tty)] * has_terminal],
            cwd=self.folder,
            env={**os.environ, "LOGNAME": "kim"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[self.tty],
            start_new_session=True,
            text=True,
        )

    def read_until(self, text):
        while text.encode() not in self.unread:
            assert select.select([self.keyboard], [], [], PATIENCE_SECONDS)[0], self.unread
            self.unread += os.read(self.keyboard, 65536)
        screen, _, self.unread = self.unread.partition(text.encode())
        return screen.decode().replace("\r\n", "\n")

    def type(self, text):
        os.write(self.keyboard, text.encode())

    def answer(self, text):
        screen = self.read_until(QUESTION)
        self.type(text)
        return screen

    def reports(self, stdin=""):
        output, _ = self.process.communicate(stdin, timeout=PATIENCE_SECONDS)
        assert self.process.returncode == 0
        return list(map(json.loads, output.splitlines()))

    def verdicts(self):
        return [verdict for verdict, *_ in self.reports()]


@pytest.fixture
def agent(tmp_path):
    agent = Agent(tmp_path)
    yield agent
    with agent.process:
        agent.process.kill()
    os.close(agent.keyboard)
    os.close(agent.tty)


def test_only_yes_approves(agent):
    answers = ["y", " YES ", "", "n", "yes please", "yy", "sure"]
    agent.start(f"for _ in range({len(answers)}): {ONE_CALL}")
    for answer in answers:
        agent.answer(f"{answer}\n")
    reports = [report[:2] for report in agent.reports()]
    assert reports == [["allow", "kim"]] * 2 + [["deny", "kim"]] * 5


def test_only_text_after_no_reaches_the_model(agent):
    agent.start(f"for _ in range(3): {ONE_CALL}")
    for answer in ("n Ask for the receipt", "No, too much", "not-for-this-window"):
        agent.answer(f"{answer}\n")
    first, second, third = (reason for *_, reason in agent.reports())
    assert "refused: Ask for the receipt" in first
    assert "refused: too much" in second
    assert "window" not in third


def test_the_end_of_input_denies(agent):
    agent.start()
    agent.answer("y\x04\x04")
    assert agent.verdicts() == ["deny"]


def test_every_asking_rule_and_the_whole_call_are_shown(agent):
    rules = [rule("ask", id=f"r{n}", reason=f"Reason {n}.") for n in range(5)]
    rules.append(rule("ask", where("n", "gt", 100), id="large"))
    args = "{'text': 'x' * 100_000, 'n': 250, 'to': [{'a': 1}], 'script': 'one\\nTool: two'}"
    agent.start(f"report(guard.admit(Call('refund', {args}, session='s1')))", rules)
    screen = agent.answer("y\n")
    for n in range(5):
        assert f"Reason {n}." in screen.partition(f"rule r{n} (")[2].splitlines()[1]
    assert "rule large" in screen
    assert screen.count("policy.json") == 6
    assert screen.endswith(
        f'Session: s1\nTool: refund\nArguments:\n  text = "{"x" * 100_000}"\n  n = 250\n'
        "  to = [{'a': 1}]\n  script =\n    | one\n    | Tool: two\n"
    )
    assert agent.verdicts() == ["allow"]


def test_control_and_invisible_characters_are_spelt_out(agent):
    text = "\x1b[2J\r\x08\x9b\u202e\u200b\u3164\ufe0f\U000e0041\ud800"
    call = f"Call({text!a}, {{{text!a}: {text!a}, 'list': [{text!a}]}}, user={text!a})"
    agent.start(f"report(guard.admit({call}))", [rule("ask", reason="a\x1b[8m")])
    screen = agent.answer("n\n")
    assert screen.isascii()
    assert screen.replace("\n", "").isprintable()
    assert screen.count("<U+001B>[2J<U+000D><U+0008><U+009B><U+202E><U+200B><U+3164>") == 4
    assert agent.verdicts() == ["deny"]


@pytest.mark.parametrize("ahead", ["y\n", "y"])
def test_what_was_typed_ahead_is_discarded(agent, ahead):
    agent.type(ahead)
    agent.read_until("y")
    agent.start()
    agent.answer("\n")
    assert agent.verdicts() == ["deny"]


def test_prompts_from_several_event_loops_take_turns(agent):
    agent.start("""
verdicts = {}
def sync(name): verdicts[name] = guard.admit(Call(name)).verdict
def own_loop(name): verdicts[name] = asyncio.run(guard.aadmit(Call(name))).verdict
jobs = [(sync, "good1"), (sync, "bad1"), (own_loop, "good2"), (own_loop, "bad2")]
threads = [threading.Thread(target=job, args=[name]) for job, name in jobs]
for thread in threads: thread.start()
for thread in threads: thread.join()
print(json.dumps(verdicts))
""")
    for _ in range(4):
        agent.type("y\n" if "Tool: good" in agent.read_until(QUESTION) else "n\n")
    assert agent.reports() == [{"good1": "allow", "good2": "allow", "bad1": "deny", "bad2": "deny"}]


def test_a_timeout_denies_and_gives_the_terminal_back(agent):
    agent.start(
        f"{ONE_CALL}\nsys.stdin.read()\nprint(json.dumps(os.read(tty, 99).decode()))",
        timeout_seconds=0.5,
    )
    agent.read_until("The call will not run.")
    agent.type("y\n")
    (verdict, _, reason), left_for_the_host = agent.reports()
    assert (verdict, left_for_the_host) == ("deny", "y\n")
    assert "timed out" in reason


def test_an_answer_begun_for_a_cancelled_call_does_not_approve_the_next(agent):
    agent.start("""
async def main():
    first = asyncio.ensure_future(guard.aadmit(Call("first")))
    await asyncio.to_thread(sys.stdin.readline)
    first.cancel()
    report(await guard.aadmit(Call("second")))
asyncio.run(main())
""")
    agent.answer("y")
    agent.read_until("] y")
    print(file=agent.process.stdin, flush=True)
    assert "Tool: second" in agent.answer("\n")
    assert agent.verdicts() == ["deny"]


def test_a_terminal_in_raw_mode_is_usable_and_is_left_raw(agent):
    agent.start(f"""
import tty as modes
modes.setraw(tty)
before = termios.tcgetattr(tty)
{ONE_CALL}
assert termios.tcgetattr(tty) == before
""")
    agent.answer("y\r")
    assert agent.verdicts() == ["allow"]


def test_a_background_job_denies_instead_of_being_stopped(agent):
    agent.start(f"if os.fork():\n    os.wait()\nelse:\n    os.setpgid(0, 0)\n    {ONE_CALL}")
    ((verdict, _, reason),) = agent.reports()
    assert verdict == "deny"
    assert "in the background" in reason


def test_without_a_terminal_it_denies_and_leaves_stdin_alone(agent):
    agent.start(f"{ONE_CALL}\nprint(json.dumps(sys.stdin.read()))", has_terminal=False)
    (verdict, _, reason), stdin = agent.reports("y\n")
    assert (verdict, stdin) == ("deny", "y\n")
    assert "no terminal" in reason


def test_a_child_forked_during_a_prompt_waits_its_turn_and_then_gets_one(agent):
    agent.start("""
thread = threading.Thread(target=lambda: report(guard.admit(Call("first"))))
thread.start()
sys.stdin.readline()
if not os.fork():
    report(guard.admit(Call("second")))
    os._exit(0)
os.wait()
""")
    assert "Tool: first" in agent.read_until(QUESTION)
    print(file=agent.process.stdin, flush=True)
    assert not select.select([agent.keyboard], [], [], 0.5)[0]
    agent.type("y\n")
    assert "Tool: second" in agent.answer("n\n")
    assert agent.verdicts() == ["allow", "deny"]
