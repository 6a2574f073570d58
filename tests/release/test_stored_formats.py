"""What earlier versions stored must open whole. Never edit a sample: add one for a new version."""

import asyncio
import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from framework_drivers import need
from toolveto import Allow, Call, Guard
from toolveto_approvals.requests import Person
from toolveto_audit import Log
from toolveto_cli import main
from toolveto_cli.trust_list import is_trusted

SAMPLES = Path(__file__).with_name("samples")
#: When the samples were written, so that nothing in them has expired.
THEN = 1_800_000_000.0


@pytest.fixture(params=sorted(SAMPLES.iterdir()), ids=lambda folder: folder.name)
def sample(request, tmp_path, monkeypatch):
    folder = shutil.copytree(request.param, tmp_path / "sample")
    with contextlib.closing(sqlite3.connect(folder / "state.db")) as database:
        database.executescript((folder / "state.sql").read_text("utf-8"))
    monkeypatch.setenv("SAMPLE_KEY", "sample" * 6)
    return folder


@pytest.fixture
def guard(sample):
    with Guard.from_file(sample / "policy.toml", clock=lambda: THEN) as guard:
        yield guard


def test_the_policy_passes_its_tests(sample):
    assert main(["test", str(sample / "policy.toml")]) == 0


def test_the_audit_log_verifies_and_can_be_carried_on(sample, guard):
    before = [each["outcome"] for each in Log.of_files(sample / "audit.jsonl").records()]
    assert before[:5] == ["admitted", "ok", "admitted", "ok", "paused"]
    guard.admit(Call("ls"))
    log = Log.of_files(sample / "audit.jsonl")
    assert (log.verify().broken, len(list(log.records()))) == (None, len(before) + 1)


def test_a_quota_and_a_token_are_remembered(sample, guard):
    assert guard.admit(Call("refund", {"amount": 1}, session="s1")).rule == "one-refund"
    token = json.loads((sample / "expected.json").read_text("utf-8"))["token"]
    sent = guard.admit(Call("mail", {"to": token}, session="s1"))
    assert sent.call.args == {"to": "pat@example.org"}


def test_a_request_can_be_answered_and_its_call_resumed(guard):
    ledger = guard.approver.ledger
    [request] = [each for each in ledger.pending() if each.session == "s1"]
    ledger.answer(request.id, "approved", Person("kim"))
    decision = guard.resume(request.id, Allow())
    assert (decision.verdict, decision.call.args) == ("allow", {"to": "staging"})


def test_a_parked_agent_finishes(guard):
    need("toolveto_agent")
    from scripted_openai import ScriptedOpenAI, say
    from toolveto_agent import Agent
    from toolveto_tools import Toolbox, tool

    @tool
    def deploy(to: str):
        return f"deployed to {to}"

    async def finish(server):
        box = Toolbox(guard)
        box.register(deploy)
        agent = Agent(server.model(), box)
        snapshot = await agent.load("s2")
        assert [todo.text for todo in snapshot.plan] == ["Deploy"]
        return [event async for event in agent.resume("s2", {snapshot.interrupts[0].id: True})]

    with ScriptedOpenAI(say("Done.")) as server:
        assert asyncio.run(finish(server))[-1].outcome == "done"
    texts = [each["content"] for each in server.requests[0]["messages"]]
    assert (texts[-1], any("Ship it." in (text or "") for text in texts)) == (
        "deployed to live",
        True,
    )


def test_the_trust_list_is_read(sample, home):
    (home / ".config/toolveto").mkdir(parents=True)
    shutil.copy(sample / "trusted.json", home / ".config/toolveto")
    assert [is_trusted(Path(f"/srv/{name}/toolveto.toml")) for name in ("shop", "x")] == [
        True,
        False,
    ]
