import json
from pathlib import Path

import pytest

from toolveto import Call, Guard
from toolveto_approvals.identity import token_digest
from toolveto_approvals.requests import Person
from toolveto_audit import Log

REFUND = Call("refund", {"order": 7}, session="s", user="pat")
TOKENS = {name: {"sha256": token_digest(name), "groups": ["finance"]} for name in ("kim", "lee")}
KEY = "k" * 32


@pytest.fixture
def approvals(cli, monkeypatch):
    def approvals(*words, token=""):
        monkeypatch.setenv("TOOLVETO_TOKEN", token)
        return cli("-p", "p.json", "approvals", *words)

    return approvals


def guard_for(write, *rules):
    data = {"approvals": {"via": "inbox", "tokens": TOKENS}, "rules": list(rules)}
    return Guard.from_file(write("p.json", data))


def test_the_commands_show_who_has_approved_so_far(write, approvals):
    with guard_for(write, {"kind": "ask", "scope": "*", "approvals_needed": 2}) as guard:
        request_id = guard.admit(REFUND, wait=False).request_id
        assert "only a token" in approvals("approve", request_id).refusal
        assert "1 more approval" in approvals("approve", request_id, "-m", "Fine.", token="kim").err
        assert "1 of 2 approvals (kim)" in approvals("list").out
        assert "Fine." in approvals("show", request_id).out
        assert "you have approved" in approvals("approve", request_id, token="kim").refusal
        approvals("approve", request_id, token="lee")
        assert guard.admit(REFUND, wait=False).verdict == "allow"
    assert "approved by kim and lee" in approvals("list", "--history", "--search", "refund").out
    assert approvals("list", "--history", "--search", "deploy").out == ""
    assert "Add --history" in approvals("list", "--search", "refund").refusal


@pytest.mark.parametrize("lacks", [None, "key", "file"])
def test_a_revocation_reaches_the_log_once_whatever_the_command_lacks(
    write, approvals, monkeypatch, lacks
):
    monkeypatch.setenv("LOG_KEY", KEY)
    audit = {"kind": "audit", "scope": "*", "key": {"env": "LOG_KEY"}}
    with guard_for(write, {"kind": "ask", "scope": "*"}, audit) as guard:
        request_id = guard.admit(REFUND, wait=False).request_id
        guard.approver.ledger.answer(request_id, "approved", Person("kim"), always=True)
        if lacks == "key":
            monkeypatch.delenv("LOG_KEY")
        log = Path("audit.jsonl")
        kept = log.rename("elsewhere") if lacks == "file" else log
        said = approvals("revoke", request_id, token="lee").err
        assert ("next asks" in said, log.exists()) == (bool(lacks), lacks != "file")
        assert ('"revocation"' in kept.read_text()) == (not lacks)
        kept.rename(log)
        assert guard.admit(REFUND, wait=False).verdict == "ask"
    records = list(map(json.loads, log.read_text().splitlines()))
    assert [each["event"] for each in records] == ["decision", "revocation", "decision"]
    assert (records[1]["approver"], records[1]["request_id"]) == ("lee", request_id)
    assert Log.of_files(log).verify(key=KEY).broken is None
    assert "revoked by lee" in approvals("list", "--history").out
