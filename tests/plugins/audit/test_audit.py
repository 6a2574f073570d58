import asyncio
import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import guard_of, refusal, rule, where
from toolveto import Allow, Ask, Call, Decision, Deny, Guard, Result, ToolError

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")

CALL = Call("bash", {"command": "ls"}, session="s1", user="u1", agent="a1")
TOKEN = "ghp_" + "a1B" * 12


def audit(log, **keys):
    return rule("audit", path=str(log), **keys)


def parse(line):
    """Refuses what strict parsers do: NaN, lone surrogates and repeated keys."""

    def table(pairs):
        assert len(dict(pairs)) == len(pairs)
        return dict(pairs)

    record = json.loads(line, parse_constant=pytest.fail, object_pairs_hook=table)
    json.dumps(record, ensure_ascii=False).encode()
    return record


def records(log):
    return list(map(parse, log.read_text("ascii").splitlines()))


def column(log, name):
    return [record[name] for record in records(log)]


def test_a_call_is_recorded_before_it_runs_and_after(log):
    now = [1767225600.25]
    guard = Guard.from_dict({"rules": [audit(log)]}, clock=lambda: now[0])

    def tool(command):
        now[0] += 1.5
        return f"private output after {len(records(log))} record"

    assert guard.run(CALL, tool).data == "private output after 1 record"
    before, after = records(log)
    assert before["duration_ms"] >= 0
    assert before["decision_id"]
    assert len(before["policies"]) == 1
    assert before == {
        "seq": 1,
        "prev": "0" * 64,
        "first": True,
        "hash": after["prev"],
        "policies": before["policies"],
        "policy": {"name": "<dict>", "revision": None, "digest": before["policies"][0]},
        "bases": [],
        "version": 2,
        "time": "2026-01-01T00:00:00.250000Z",
        "event": "decision",
        "call_id": before["decision_id"],
        "decision_id": before["decision_id"],
        "request_id": None,
        "session": "s1",
        "user": "u1",
        "agent": "a1",
        "tool": "bash",
        "aliases": [],
        "cwd": None,
        "root": None,
        "args": {"command": "ls"},
        "verdict": "allow",
        "rule": None,
        "reason": guard.check(CALL).reason,
        "source": None,
        "matched": "",
        "failed": False,
        "asks": [],
        "shadow": [],
        "answer": None,
        "approver": None,
        "approvers": [],
        "duration_ms": before["duration_ms"],
        "outcome": "admitted",
    }
    shared = ("version", "call_id", "decision_id", "session", "user", "agent", "tool", "root")
    assert after == {name: before[name] for name in (*shared, "verdict", "rule")} | {
        "seq": 2,
        "prev": before["hash"],
        "hash": after["hash"],
        "time": "2026-01-01T00:00:01.750000Z",
        "event": "result",
        "duration_ms": 1500,
        "outcome": "ok",
        "error": None,
        "metadata": {},
    }


@pytest.mark.parametrize("answer", [Allow(), Deny()])
def test_a_pause_and_its_answer_have_one_request_id(log, answer):
    guard = guard_of(rule("ask"), audit(log))
    first, second = (guard.admit(CALL, wait=False).request_id for _ in range(2))
    guard.resume(first, answer)
    assert column(log, "request_id") == [first, second, first]
    assert "resumes" not in records(log)[-1]


def test_an_answer_that_leads_to_another_pause_names_both_requests(log):
    guard = guard_of(rule("ask"), audit(log))
    first = guard.admit(CALL, wait=False).request_id
    guard.add("pre_tool", "late", lambda call: Ask())
    second = guard.resume(first, Allow()).request_id
    last = records(log)[-1]
    assert (last["outcome"], last["request_id"], last["resumes"]) == ("paused", second, first)


def test_calls_that_overlap_each_have_their_own_result(log):
    guard = guard_of(audit(log))
    for decision in [guard.admit(Call("t", {"n": number})) for number in (1, 2)]:
        guard.finish(decision, Result())
    assert [each.get("args") for each in records(log)] == [{"n": 1}, {"n": 2}, None, None]
    assert column(log, "decision_id")[:2] == column(log, "decision_id")[2:]


def test_a_result_says_what_the_call_was_if_the_log_lacks_its_decision(log):
    guard = guard_of(audit(log, on_error="continue"))
    log.mkdir(parents=True)
    lost = guard.admit(CALL)
    log.rmdir()
    guard.finish(lost, Result())
    guard.finish(guard_of().admit(CALL), Result())
    guard.screen(CALL, Result())
    assert column(log, "event") == ["result"] * 3
    assert column(log, "args") == [CALL.args] * 3


def test_a_withheld_result_says_why_and_does_not_repeat_the_arguments(log):
    guard = guard_of(audit(log))
    guard.add("post_tool", "late", lambda result: Deny("Too long."))
    guard.run(CALL, lambda command: 1)
    last = records(log)[-1]
    assert (last["outcome"], last["rule"], "args" in last) == ("withheld", "late", False)
    assert "Too long." in last["reason"]


def test_a_revocation_says_who_and_when(log):
    revoked = Decision("deny", Call("t", session="s1"), request_id="r1", approver="kim", time=1.5)
    guard_of(audit(log)).report_revocation(revoked)
    [record] = records(log)
    names = ("event", "request_id", "session", "tool", "approver", "revoked_at")
    expected = ["revocation", "r1", "s1", "t", "kim", "1970-01-01T00:00:01.500000Z"]
    assert [record[name] for name in names] == expected


def test_the_async_api_records_the_hosts_call_id(log):
    asyncio.run(guard_of(audit(log)).arun(Call("t", id="call-7"), lambda: 1))
    assert column(log, "call_id") == ["call-7", "call-7"]


@pytest.mark.parametrize(
    ("rules", "top_level", "hook", "deciding", "failed"),
    [
        ([rule("denylist", id="no")], {}, None, "no", False),
        ([], {"default": "deny"}, None, None, False),
        ([], {"floor": [{"scope": "read"}]}, None, "floor", False),
        ([rule("ask", id="nobody-there")], {}, None, "nobody-there", False),
        ([], {}, lambda call: 1 / 0, "hook", True),
        ([], {}, lambda call: "yes", "hook", True),
    ],
    ids=["rule", "default", "floor", "unanswered", "hook raises", "hook talks nonsense"],
)
def test_a_denial_gives_exactly_one_record(log, rules, top_level, hook, deciding, failed):
    guard = guard_of(*rules, audit(log), **top_level)
    if hook:
        guard.add("pre_tool", "hook", hook)
    assert guard.run(CALL, pytest.fail).error.code == "permission_denied"
    (record,) = records(log)
    assert (record["verdict"], record["outcome"]) == ("deny", "denied")
    assert (record["rule"], record["failed"]) == (deciding, failed)


@pytest.mark.parametrize(("answer", "verdict"), [(Allow, "allow"), (Deny, "deny")])
def test_asks_shadows_and_the_approver_are_recorded(log, answer, verdict):
    rules = rule("ask", id="a", reason="Why?"), rule("denylist", id="b", mode="shadow"), audit(log)
    guard_of(*rules, approver=lambda decision: answer(by="kim")).admit(CALL)
    (record,) = records(log)
    assert (record["verdict"], record["approver"]) == (verdict, "kim")
    assert [(ask["rule"], ask["reason"]) for ask in record["asks"]] == [("a", "Why?")]
    assert [(each["rule"], each["verdict"]) for each in record["shadow"]] == [("b", "deny")]


def test_a_stop_is_recorded(log):
    guard_of(audit(log, scope="bash")).stop(session="s1")
    (record,) = records(log)
    assert (record["event"], record["outcome"], record["tool"]) == ("stop", "stopped", None)


def test_what_dlp_detects_is_masked(log):
    rules = rule("dlp", results="off"), rule("ask", where("key", "contains", "_")), audit(log)
    guard = guard_of(*rules, approver=lambda decision: Allow())
    error = ToolError("auth", TOKEN, suggestion=TOKEN, details={"key": TOKEN})
    decision = guard.admit(Call("t", {"key": TOKEN, "raw": TOKEN.encode()}))
    guard.finish(decision, Result(error=error, metadata={"key": TOKEN}))
    assert TOKEN[:12] not in log.read_text()
    record = records(log)[1]
    assert (record["outcome"], record["error"]["code"]) == ("error", "auth")
    assert record["metadata"] == record["error"]["details"] == {"key": "[REDACTED:github_token]"}


def test_a_withheld_result_is_recorded_as_that(log):
    guard_of(rule("dlp", results="withhold"), audit(log)).run(Call("t"), lambda: TOKEN)
    assert column(log, "outcome") == ["admitted", "withheld"]


class Unprintable:
    def __repr__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("value", "recorded"),
    [
        ([float("nan"), float("-inf"), 1.5], ["nan", "-inf", 1.5]),
        (b"\xff", "b'\\xff'"),
        (Decimal("1.10"), "Decimal('1.10')"),
        (Unprintable(), "<Unprintable>"),
        (
            {1: "a", "1": "b", None: "c", (1, 2): "d"},
            {"1#1": "a", "1": "b", "null": "c", "[1,2]": "d"},
        ),
        ({"\ud800": "é\udc00\U0001f600"}, {"\\ud800": "é\\udc00\U0001f600"}),
        ("a\nb\u2028\x1b[2J", "a\nb\u2028\x1b[2J"),
        (({1},), [[1]]),
        pytest.param(1 << 20_000, hex(1 << 20_000), id="huge"),
    ],
)
def test_any_argument_gives_strict_json(log, value, recorded):
    assert guard_of(audit(log)).admit(Call("t", {"value": value})).verdict == "allow"
    assert column(log, "args") == [{"value": recorded}]


def test_metadata_that_holds_itself_is_recorded_as_withheld(log):
    metadata = {}
    metadata["self"] = metadata
    guard = guard_of(audit(log))
    guard.finish(guard.admit(CALL), Result(metadata=metadata))
    assert (records(log)[1]["outcome"], records(log)[1]["rule"]) == ("withheld", "limit")


scalars = st.text(st.characters(), max_size=3) | st.floats() | st.integers() | st.binary(max_size=3)


@given(table=st.dictionaries(scalars, scalars | st.lists(scalars, max_size=2)))
def test_no_key_is_lost(tmp_path, table):
    log = tmp_path / "audit.jsonl"
    log.unlink(missing_ok=True)
    with guard_of(audit(log)) as guard:
        guard.admit(Call("t", {"table": table}))
    assert len(records(log)[0]["args"]["table"]) == len(table)


@pytest.mark.parametrize("path", ["a/b/log.jsonl", "~/log.jsonl", None])
def test_the_path_is_relative_to_the_policy_or_to_home(tmp_path, home, monkeypatch, path):
    policy = {"rules": [rule("audit", **({"path": path} if path else {}))]}
    (tmp_path / "policy.json").write_text(json.dumps(policy))
    monkeypatch.chdir(tmp_path)
    guard = Guard.from_file("policy.json")
    monkeypatch.chdir(home)
    guard.admit(CALL)
    assert len(records(tmp_path / (path or "audit.jsonl").replace("~", str(home)))) == 1


def test_a_path_that_names_no_file_is_refused():
    assert "does not name a file" in refusal(rule("audit", path=""))


def test_checks_dry_runs_and_other_tools_create_nothing(log):
    guard_of(audit(log)).check(CALL)
    guard_of(audit(log, scope="read")).admit(CALL)
    with Guard.from_dict({"rules": [audit(log)]}, dry_run=True) as guard:
        assert guard.run(CALL, lambda command: "ran").data == "ran"
    assert not log.parent.exists()


@posix_only
def test_the_file_is_private_even_if_it_was_not(log):
    guard_of(audit(log)).admit(CALL)
    assert stat.S_IMODE(log.stat().st_mode) == 0o600
    log.chmod(0o666)
    guard_of(audit(log)).admit(CALL)
    assert stat.S_IMODE(log.stat().st_mode) == 0o600
    assert len(records(log)) == 2


def test_an_unwritable_log_denies_until_it_is_fixed(log):
    log.mkdir(parents=True)
    guard = guard_of(audit(log, id="log"))
    decision = guard.admit(CALL)
    assert (decision.verdict, decision.rule, decision.failed) == ("deny", "log", True)
    assert f"cannot write the audit log {log}" in decision.reason
    assert guard_of(audit(log, on_error="continue")).admit(CALL).verdict == "allow"
    log.rmdir()
    assert guard.admit(CALL).verdict == "allow"
    assert column(log, "verdict") == ["allow"]


@posix_only
def test_a_pipe_denies_without_hanging(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert guard_of(audit(tmp_path / "pipe")).admit(CALL).verdict == "deny"


@posix_only
def test_a_rotated_or_deleted_log_is_opened_again(log):
    guard = guard_of(audit(log))
    guard.admit(Call("first"))
    old = log.rename(log.with_suffix(".1"))
    log.touch()
    guard.admit(Call("second"))
    assert (column(old, "tool"), column(log, "tool")) == (["first"], ["second"])
    log.unlink()
    guard.admit(Call("third"))
    assert column(log, "tool") == ["third"]


def test_threads_and_guards_share_a_file(log):
    guards = [guard_of(audit(log)) for _ in range(2)]

    def call(number):
        guards[number % 2].admit(Call("t", {"n": number, "text": "x" * 9000}))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(200)))
    assert sorted(args["n"] for args in column(log, "args")) == list(range(200))
