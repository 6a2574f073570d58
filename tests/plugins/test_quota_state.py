"""Where a quota keeps its count, and what that count survives."""

import hashlib
import json
import subprocess
import sys

import pytest

from support import Clock, guard_of, rule
from toolveto import Call, Changes, Entry, Guard, MemoryStore, Policy, PolicyError, catalog

DAY = 86400
GLOBAL_QUOTA = '[[rules]]\nkind = "quota"\nscope = "t"\nmax = 5\nper = "global"\n'
FORKING = """
import json, os, sys
from toolveto import Call, Guard
guard = Guard.from_file(sys.argv[1])
for worker in range(4):
    if os.fork() == 0:
        decisions = [guard.admit(Call("t")) for _ in range(10)]
        os.write(1, (json.dumps([[d.verdict, d.reason] for d in decisions]) + "\\n").encode())
        os._exit(0)
    os.wait()
"""


def allowed(guard, tool, times=5, **fields):
    call = Call(tool, **{"session": "s", "user": "u", **fields})
    return [guard.admit(call).verdict for _ in range(times)].count("allow")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def store():
    return MemoryStore()


@pytest.fixture
def limit(clock, store):
    """A guard on the one store, whose quota has the one id."""

    def make(scope, most, window=None, **keys):
        window = {"window_seconds": window} if window else {}
        table = rule("quota", id="cap", scope=scope, max=most, **{"per": "user", **window, **keys})
        return Guard.from_dict({"rules": [table]}, store=store, clock=clock)

    return make


@pytest.mark.parametrize("per", ["user", "global", "session"])
@pytest.mark.parametrize("window", [DAY, None])
def test_two_policies_that_share_an_id_keep_their_own_counts(limit, clock, per, window):
    refunds, mails = limit("refund", 3, window, per=per), limit("mail", 2, 1, per=per)
    assert (allowed(refunds, "refund"), allowed(mails, "mail")) == (3, 2)
    clock.advance(5)
    assert (allowed(refunds, "refund"), allowed(mails, "mail")) == (0, 2)
    clock.advance(DAY)
    assert allowed(refunds, "refund") == (3 if window else 0)


def test_a_shorter_window_on_the_same_tool_does_not_reset_a_longer_one(limit, clock):
    daily, by_the_second = limit("refund", 3, DAY), limit("refund", 100, 1)
    assert allowed(daily, "refund") == 3
    clock.advance(5)
    assert allowed(by_the_second, "refund", 1) == 1
    clock.advance(5)
    assert allowed(daily, "refund") == 0


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (("refund", 3, DAY), ("refund", 4, DAY)),
        (("refund", 3, DAY), ("refund", 4, 2 * DAY)),
        (("refund", 3, DAY), ("refund", 4, 600)),
        (("refund", 3, DAY), ("refund", 4, None)),
        (("refund", 3, None), ("refund", 4, DAY)),
        (("refund", 3, DAY), (["refund", "credit"], 4, DAY)),
        (("refund", 3, DAY), ("*refund", 4, DAY)),
        (("*", 3, None), ("refund", 4, None)),
    ],
)
def test_an_edit_keeps_the_count(limit, clock, before, after):
    assert allowed(limit(*before), "refund") == 3
    clock.advance(60)
    assert allowed(limit(*after), "refund") == 1


@pytest.mark.parametrize("window", [DAY, None])
def test_a_count_of_version_1_is_carried_on(limit, clock, store, window):
    space, owner = ("", "root/live/rule/cap"), hashlib.sha256(b"u").hexdigest()
    name, value = (f"{owner}/window", [[clock(), 10**9]] * 2) if window else (owner, 2 * 10**9)
    store.commit(Changes(writes={(space, name): Entry(value)}), clock())
    guard = limit("refund", 3, window)
    assert allowed(guard, "refund") == 1
    clock.advance(DAY + 1)
    assert allowed(guard, "refund") == (3 if window else 0)


def test_a_window_opens_again_after_the_clock_jumps_and_is_put_right(limit, clock):
    guard = limit("t", 2, 60)
    clock.advance(DAY)
    assert allowed(guard, "t") == 2
    clock.now -= DAY - 600
    assert (allowed(guard, "t"), allowed(guard, "t")) == (2, 0)
    clock.advance(DAY - 600)
    assert allowed(guard, "t") == 2


def test_a_clock_that_is_a_little_ahead_still_counts(limit, clock):
    guard = limit("t", 2, 1)
    assert allowed(guard, "t") == 2
    clock.now -= 20
    assert allowed(guard, "t") == 0


@pytest.mark.parametrize("window", [DAY, None])
@pytest.mark.parametrize("later_calls", [0, 3, 600])
def test_a_withdrawn_call_is_refunded_whatever_was_spent_since(limit, clock, window, later_calls):
    guard = limit("t", later_calls + 1, window)
    first = guard.admit(Call("t", user="u"))
    for _ in range(later_calls):
        clock.advance(1)
        assert allowed(guard, "t", 1) == 1
    assert allowed(guard, "t") == 0
    assert guard.withdraw(first).verdict == "deny"
    guard.withdraw(first)
    assert allowed(guard, "t") == 1


def test_an_amount_that_is_padded_past_a_limit_is_denied():
    guard = guard_of(rule("quota", max=10, sum_param="order.amount"), on_opaque="ignore")
    order = '{"amount": 99, "pad": ' + "[" * 200 + "]" * 200 + "}"
    assert guard.check(Call("t", {"order": order}, session="s")).verdict == "deny"


@pytest.mark.parametrize("per", ["global", "user", "agent", "customer", "context.tenant"])
def test_a_file_keeps_a_quota_that_spans_sessions_over_a_restart(per, tmp_path):
    (tmp_path / "team").mkdir()
    (tmp_path / "team/limits.toml").write_text(GLOBAL_QUOTA.replace("global", per))
    (tmp_path / "policy.toml").write_text('include = ["team/limits.toml"]')
    fields = {"args": {"customer": 7}, "agent": "a", "context": {"tenant": "x"}}
    for expected in (3, 2, 0):
        with Guard.from_file(tmp_path / "policy.toml") as guard:
            assert allowed(guard, "t", 3, **fields) == expected
    assert (tmp_path / ".toolveto/state.db").exists()


def test_nothing_is_written_for_a_session_a_dict_a_dry_run_or_a_fork(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "global.toml").write_text(GLOBAL_QUOTA)
    (tmp_path / "session.toml").write_text(GLOBAL_QUOTA.replace("global", "session"))
    for guard in (
        Guard.from_file("session.toml"),
        Guard.from_file("global.toml", dry_run=True),
        Guard.from_file("global.toml", store=MemoryStore()),
        Guard(Policy.from_file("global.toml", trusted=False)),
        guard_of(rule("quota", max=5, per="global")),
        Guard().fork("global.toml"),
    ):
        assert allowed(guard, "t", 7) == 5
    assert not (tmp_path / ".toolveto").exists()


def test_without_the_sqlite_store_the_file_is_refused_with_the_fix(tmp_path, monkeypatch):
    monkeypatch.setattr(catalog.stores, "_registered", {})
    monkeypatch.setattr(catalog.stores, "_installed", dict)
    (tmp_path / "policy.toml").write_text(GLOBAL_QUOTA)
    with pytest.raises(PolicyError, match=r"policy.toml:1: rule .* unless \[state\] names another"):
        Policy.from_file(tmp_path / "policy.toml")


def in_four_forked_workers(policy, folder):
    (folder / "policy.toml").write_text(policy)
    command = [sys.executable, "-c", FORKING, folder / "policy.toml"]
    lines = subprocess.check_output(command, text=True, timeout=120).splitlines()
    return [decision for line in lines for decision in json.loads(line)]


def test_four_forked_workers_share_a_global_quota(tmp_path):
    verdicts = [verdict for verdict, _ in in_four_forked_workers(GLOBAL_QUOTA, tmp_path)]
    assert (verdicts.count("allow"), len(verdicts)) == (5, 40)


def test_memory_refuses_a_global_quota_after_a_fork(tmp_path):
    decisions = in_four_forked_workers(f'[state]\nurl = "memory://"\n{GLOBAL_QUOTA}', tmp_path)
    [(verdict, reason)] = set(map(tuple, decisions))
    assert (verdict, "after a fork" in reason, "[state]" in reason) == ("deny", True, True)
