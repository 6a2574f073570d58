"""What earlier versions stored must open whole. Never edit a sample: add one for a new version."""

import asyncio
import contextlib
import errno
import json
import os
import shutil
import sqlite3
from pathlib import Path

import pytest

from support.framework_drivers import need
from toolveto import Allow, Call, Guard
from toolveto_approvals.openid import OpenId
from toolveto_approvals.requests import Person
from toolveto_audit import Log
from toolveto_cli import main
from toolveto_common.trust_list import is_listed
from toolveto_server._inbox.sign_in_accounts import Account, Sessions

SAMPLES = Path(__file__).with_name("samples")
#: When the samples were written, so that nothing in them has expired.
THEN = 1_800_000_000.0


@pytest.fixture(
    params=sorted(each.parent for each in SAMPLES.glob("*/policy.toml")),
    ids=lambda folder: folder.name,
)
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


def test_a_call_that_is_made_again_finds_its_request(guard):
    [request] = [each for each in guard.approver.ledger.pending() if each.session == "s1"]
    again = guard.admit(Call("deploy", {"to": "staging"}, session="s1"), wait=False)
    assert again.request_id == request.id


def test_a_quota_and_a_request_of_version_2_are_remembered(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMPLE_KEY", "sample" * 6)
    shutil.copy(SAMPLES / "version-1/policy.toml", tmp_path)
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.executescript((SAMPLES / "version-2/calls.sql").read_text("utf-8"))
    with Guard.from_file(tmp_path / "policy.toml", clock=lambda: THEN) as guard:
        assert guard.admit(Call("refund", {"amount": 1}, session="s1")).rule == "one-refund"
        test_a_call_that_is_made_again_finds_its_request(guard)
        test_a_request_can_be_answered_and_its_call_resumed(guard)


def test_a_request_of_an_earlier_version_takes_its_place_in_the_history(guard):
    ledger = guard.approver.ledger
    answered = [ledger.answer(each.id, "rejected", Person("kim")).id for each in ledger.pending()]
    assert answered
    assert sorted(each.id for each in ledger.history()) == sorted(answered)


def test_requests_of_version_3_keep_their_approvals_and_revocations(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.executescript((SAMPLES / "version-3/requests.sql").read_text("utf-8"))
    data = {
        "state": {"url": f"sqlite:///{tmp_path / 'state.db'}", "key": "sample" * 6},
        "approvals": {"via": "inbox"},
        "rules": [{"id": "two", "kind": "ask", "scope": "*", "approvals_needed": 2}],
    }
    with Guard.from_dict(data, clock=lambda: THEN) as guard:
        ledger, kinds = guard.approver.ledger, []
        guard.add("observe", "kinds", lambda event: kinds.append(event.kind))
        [waiting], [revoked] = ledger.pending(), ledger.history()
        ledger.answer(waiting.id, "approved", Person("lee"))
        decision = guard.admit(Call("refund", {"amount": 2}, session="s1"), wait=False)
    assert (decision.approvers, revoked.revoked_by) == (("kim", "lee"), "pat")
    assert kinds == ["revocation", "decision"]


def test_a_parked_agent_finishes(guard):
    need("toolveto_agent")
    from support.scripted_openai import ScriptedOpenAI, say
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


def test_a_parked_agent_keeps_its_reasoning(tmp_path):
    need("toolveto_agent")
    from toolveto_agent import Agent
    from toolveto_agent.models.interface import Reply, Thought
    from toolveto_tools import Toolbox

    class Model:
        name, context_tokens = "sample", 8192

        async def stream(self, prompt):
            thoughts.extend(entry.thought for entry in prompt.entries if entry.thought)
            yield Reply("Done.")

    async def finish(agent):
        [question] = (await agent.load("s")).interrupts
        return [event async for event in agent.resume("s", {question.id: "a"})][-1].outcome

    thoughts = []
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.executescript((SAMPLES / "version-1/agent-thoughts.sql").read_text("utf-8"))
    state = {"url": f"sqlite:///{tmp_path / 'state.db'}", "key": "sample" * 6}
    with Guard.from_dict({"state": state}, clock=lambda: THEN) as guard:
        assert asyncio.run(finish(Agent(Model(), Toolbox(guard)))) == "done"
    assert thoughts == [Thought("sample", "Either will do.")]


@pytest.mark.parametrize(
    "listed", sorted(SAMPLES.glob("*/trusted.json")), ids=lambda p: p.parent.name
)
def test_the_trust_list_is_read(listed, home):
    (home / ".config/toolveto").mkdir(parents=True)
    shutil.copy(listed, home / ".config/toolveto")
    assert [is_listed(Path(f"/srv/{name}/toolveto.toml")) for name in ("shop", "x")] == [
        True,
        False,
    ]


@pytest.fixture
def shop(tmp_path, home, monkeypatch):
    """Install one version's trust list, with its project moved to the test's folder."""
    folder = tmp_path.resolve()
    monkeypatch.chdir(folder)

    def shop(version):
        listed = home / ".config/toolveto/trusted.json"
        listed.parent.mkdir(parents=True)
        text = (SAMPLES / f"version-{version}/trusted.json").read_text("utf-8")
        listed.write_text(text.replace("/srv/shop/", json.dumps(f"{folder}{os.sep}")[1:-1]))
        return listed

    return shop


def statuses():
    """`check` on a call that only the default pack denies, and one that only the project does."""
    return [main(["check", "bash", "command=rm -rf ~"]), main(["check", "refund"])]


def test_a_version_1_trust_list_keeps_the_texts_that_it_finds(shop):
    listed = shop(1)
    Path("toolveto.toml").write_text('include = ["rules.toml"]')
    Path("rules.toml").write_text('rules = [{ kind = "denylist", scope = "refund" }]')
    assert statuses() == [0, 1]
    assert json.loads(listed.read_text())["version"] == 2
    Path("rules.toml").write_text("rules = []")
    assert statuses() == [0, 1]


def test_a_version_1_trust_list_that_cannot_be_upgraded_is_not_used(shop, monkeypatch, capsys):
    def read_only(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    shop(1)
    Path("toolveto.toml").write_text('default = "allow"')
    monkeypatch.setattr(os, "fsync", read_only)  # Permissions would not stop root.
    assert statuses() == [2, 2]
    assert "must be upgraded once" in capsys.readouterr().err


def test_a_version_1_entry_with_no_file_trusts_nothing_that_comes_later(shop):
    shop(1)
    assert statuses() == [1, 0]
    Path("toolveto.toml").write_text('default = "allow"')
    assert statuses() == [1, 0]


def test_the_texts_in_a_version_2_trust_list_hold(shop):
    shop(2)
    Path("toolveto.toml").write_text('default = "allow"')
    assert statuses() == [0, 1]


@pytest.mark.parametrize("version", ["version-1", "version-2"])
def test_a_quota_with_no_id_keeps_its_stored_count_through_an_edit(version, tmp_path, monkeypatch):
    """The quota in version 2 has been edited once already, so its count is under an earlier id."""
    monkeypatch.setenv("SAMPLE_KEY", "sample" * 6)
    policy = Path(shutil.copy(SAMPLES / version / "quota.toml", tmp_path))
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.executescript((SAMPLES / version / "quota.sql").read_text("utf-8"))

    def admitted():
        with Guard.from_file(policy, clock=lambda: THEN) as guard:
            return [guard.admit(Call("refund", user="kim")).verdict for _ in range(9)].count(
                "allow"
            )

    assert admitted() == 1  # The sample has spent two of three.
    policy.write_text(policy.read_text("utf-8").replace("max = 3", "max = 5"), "utf-8")
    assert admitted() == 2


def test_a_version_1_fleet_entry_is_read(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.executescript((SAMPLES / "version-1/fleet.sql").read_text("utf-8"))
    state = {"url": f"sqlite:///{(tmp_path / 'state.db').as_posix()}"}
    with Guard.from_dict({"state": state}, clock=lambda: THEN) as guard:
        [member] = guard.fleet()
    assert (member.host, member.program, member.seen_at) == ("web-1", "worker.py", THEN)
    assert [layer[:2] for layer in member.status.layers] == [("org", "7"), ("shop", "2027.1")]
    assert (member.status.watching, member.status.fault) == (True, "")


def test_what_the_user_said_is_remembered(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.executescript((SAMPLES / "version-1" / "prompt.sql").read_text("utf-8"))
    said = {"call_path": "prompt", "op": "equals", "value": "Delete the draft."}
    state = {"url": f"sqlite:///{tmp_path}/state.db", "key": "sample" * 6}
    policy = {"rules": [{"kind": "ask", "scope": "*", "unless": said}], "state": state}
    with Guard.from_dict(policy, clock=lambda: THEN) as guard:
        assert [guard.check(Call("t", session=s)).verdict for s in ("s1", "s2")] == ["allow", "ask"]


def test_version_1_notes_of_a_requires_rule_are_read(tmp_path):
    policy = shutil.copy(SAMPLES / "version-1/requires.toml", tmp_path)
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.executescript((SAMPLES / "version-1/requires.sql").read_text("utf-8"))
    calls = [Call("refund", {"order": "A", "amount": n}, session="s1") for n in (80, 81)]
    with Guard.from_file(policy, clock=lambda: THEN) as guard:
        assert [guard.check(call).verdict for call in calls] == ["allow", "deny"]


def test_where_values_came_from_is_remembered(tmp_path, monkeypatch):
    with contextlib.closing(sqlite3.connect(tmp_path / "provenance.db")) as database:
        database.executescript((SAMPLES / "version-1" / "provenance.sql").read_text("utf-8"))
    monkeypatch.setenv("SAMPLE_KEY", "sample" * 6)
    policy = shutil.copy(SAMPLES / "version-1" / "provenance.toml", tmp_path)
    trusted = {"to": ["kim@example.org", "u139@example.org", "lee@example.org"], "title": "Lunch"}
    with Guard.from_file(policy, clock=lambda: THEN) as guard:
        assert guard.check(Call("send", trusted, session="s1")).verdict == "allow"
        asked = guard.check(Call("send", {"to": "eve@evil.test"}, session="s1"))
    assert "came from web of `news.example`" in asked.reason


def test_a_sign_in_and_a_persons_former_names_are_remembered(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.executescript((SAMPLES / "version-1/sign-in.sql").read_text("utf-8"))
    state = {"url": f"sqlite:///{tmp_path}/state.db", "key": "sample" * 6}
    url = "https://example.com/"
    settings = OpenId(issuer=url, client_id="inbox", inbox_url=url, groups=("staff",))
    with Guard.from_dict({"rules": [], "state": state}, clock=lambda: THEN) as guard:
        sessions = Sessions(guard.shared)
        assert sessions.person(settings, "tvs_sample") == Person("kim", ("staff",), ("u1",))
        token = sessions.begin(settings, Account("u1", Person("kimberly", ("staff",))))
        assert sessions.person(settings, token).aliases == ("kim", "u1")


def test_a_pruned_audit_log_of_both_versions_is_read_and_carried_on(tmp_path, monkeypatch, capsys):
    """Its records 1 to 4 were written as version 1, and the first two were pruned."""
    monkeypatch.chdir(shutil.copytree(SAMPLES / "version-2/audit", tmp_path / "sample"))
    monkeypatch.setenv("SAMPLE_KEY", "sample" * 6)
    with contextlib.closing(sqlite3.connect("state.db")) as database:
        database.executescript(Path("state.sql").read_text("utf-8"))
    with Guard.from_file("policy.toml", clock=lambda: THEN) as guard:
        guard.admit(Call("ls", {"day": 1}))
        for rule in guard.policies[0].rules:
            log = Log.of_rule(rule, guard.shared)
            found = log.verify()
            assert (found.broken, found.pruned.through.seq, found.records) == (None, 2, 8)
            assert [each["version"] for each in log.records()] == [1, 1, 2, 2, 2, 2, 2, 2]
    files = ["audit.jsonl.old/000000000007.jsonl", "audit.jsonl"]
    assert main(["replay", "-p", "policy.toml", "--format=jsonl", *files]) == 0
    replayed = map(json.loads, capsys.readouterr().out.splitlines())
    assert [each["args"]["day"] for each in replayed] == [-2, -1, 0, 1]
    assert main(["diff", "policy.toml", "policy.toml", *files]) == 0
    assert main(["learn", *files]) == 0
