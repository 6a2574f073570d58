import gzip
import json
import sqlite3
import stat
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from support import guard_of, rule
from support.postgres import postgres  # noqa: F401 (a fixture)
from toolveto import Call, Deny, Guard, Policy
from toolveto_audit import BadQuery, Counts, Log, Query, parse_time, summarise
from toolveto_audit._chain import Sealer
from toolveto_audit._search import updating
from toolveto_audit._search.index import forget
from toolveto_audit._store_log import StoreLog

LOG = Path("audit.jsonl")
DATABASE = Path("audit.jsonl.index/index.sqlite")
RELEASED = Path(__file__).parents[2] / "release/samples/version-1"


def record(*sessions, **keys):
    with guard_of(rule("audit", **keys)) as guard:
        for session in sessions:
            guard.admit(Call("t", {"note": f"about {session}"}, session=session))


def sessions(index, **filters):
    return [each.record["session"] for each in index.every(index.calls, Query(**filters))]


def decision(verdict, **fields):
    asked = {"rule": "big", "asks": [{"rule": "big"}], "duration_ms": 2000}
    return (
        {"event": "decision", "time": "2026-01-01T12:00:00Z", "verdict": verdict} | asked | fields
    )


def index_of(*records):
    LOG.write_text("".join(json.dumps(each) + "\n" for each in records))
    return Log.with_rotated(LOG).index()


@pytest.mark.parametrize("version", [1, 2])
def test_rejected_and_timed_out_calls_are_denied(version):
    records = [
        *[decision("allow", approver="kim", answer="person")] * 6,
        *[decision("deny", approver="kim", answer="person")] * 4,
        decision("deny", answer="timeout", reason="Approval timed out: no answer."),
    ]
    if version == 1:
        records = [{k: v for k, v in each.items() if k != "answer"} for each in records]
    index = index_of(*records)
    assert (
        index.counts() == Counts(calls=11, allowed=6, denied=5, asked=11) == index.chart().bars[0]
    )
    for verdict, count in {"allow": 6, "deny": 5, "ask": 11, "waiting": 0}.items():
        assert len(index.calls(Query(verdicts=(verdict,))).entries) == count
    (big,) = index.rules()
    assert (big.approved, big.rejected, big.timed_out, big.median_wait) == (6, 4, 1, 2.0)
    assert big.maybe_standing == (10 if version == 1 else 0)
    assert index.summary() == summarise(records)


def test_a_paused_call_counts_once_and_a_standing_answer_is_nobodys():
    pause = decision("ask", request_id="r")
    assert index_of(pause, pause).counts() == Counts(calls=1, waiting=1, asked=1)
    later = {"time": "2026-01-01T12:01:00Z", "request_id": "r", "approver": "kim"}
    standing = decision("allow", answer="standing", approver="kim")
    revoked = {"event": "revocation", "verdict": "deny", "request_id": "r"}
    index = index_of(pause, pause, decision("allow", answer="person", **later), standing, revoked)
    assert index.counts() == Counts(calls=2, allowed=2, asked=2)
    assert [each.waited for each in index.calls().entries] == [60, None]
    assert index.summary()["approvers"] == {"kim": {"allow": 1}}
    assert not index.records(Query(verdicts=("deny", "waiting"))).entries


def test_a_version_1_call_that_collects_its_answer_ends_its_own_pause():
    mine, other = (decision("ask", request_id=f"r{n}", args={"n": n}) for n in (1, 2))
    collected = decision("allow", request_id=None, args={"n": 1}, approver="kim")
    index = index_of(mine, mine, other, collected | {"session": "another"}, collected, collected)
    assert index.counts() == Counts(calls=4, allowed=3, waiting=1, asked=4)
    assert [each.record for each in index.blocked().entries] == [other]
    assert [each.record for each in index.calls(Query(words="r2")).entries] == [other]


def test_a_query_matches_what_the_index_finds_and_needs_sqlite_only_for_words(monkeypatch):
    records = [
        decision("allow", session="s", user=5, host="codex", tool="mcp:a", root="/p/q"),
        decision("ask", session="\ud800", request_id="r", time="2026-01-02T00:00:00Z"),
        decision("deny", asks=[], rule=None, tool="ls", args={"city": "Zürich"}, root="/pq"),
        {"event": "result", "verdict": "allow", "shadow": [{"rule": "trial"}], "time": 5},
        {"event": "revocation", "verdict": "deny", "session": ["s"]},
    ]
    index, midnight = index_of(*records), parse_time("2026-01-02")
    values = {
        "sessions": ["s", "\ud800"],
        "users": ["5"],
        "hosts": ["codex"],
        "tools": ["ls", "mcp:*"],
        "projects": ["/p"],
        "events": ["result"],
        "rules": ["big", "trial", "(default)"],
        "verdicts": ["allow", "deny", "ask", "waiting"],
    }
    queries = [Query(**{name: (each,)}) for name in values for each in values[name]]
    for query in [*queries, Query(since=midnight), Query(until=midnight), Query(words="zurich")]:
        found = [each.record for each in index.records(query).entries]
        assert 0 < len(found) < len(records), query
        with monkeypatch.context() as patch:
            if not query.words:
                patch.delattr(sqlite3, "connect")
            assert list(filter(query.matches, records)) == list(query.select(records)) == found


def test_a_timeline_and_the_rules_of_a_real_guard(cli):
    rules = [
        rule("ask", scope="refund", id="big"),
        rule("denylist", scope="ls", id="trial", mode="shadow"),
        rule("audit"),
    ]
    with Guard.from_dict({"rules": rules}, approver=lambda _: Deny("No.", by="kim")) as guard:
        for tool in ("ls", "refund"):
            guard.run(Call(tool, session="s", user="ann"), lambda: "done")
    shown = cli("audit", "timeline", "s", LOG).out
    assert "Result: ok" in shown
    assert "Asked by big. Answered by kim." in shown
    (found,) = cli("audit", "rules", LOG, "--user", "ann", "--format", "json").records
    by_name = {each["rule"]: each for each in found["rules"]}
    assert (by_name["big"]["rejected"], by_name["trial"]["shadow"]) == (1, {"deny": 1})
    assert "trial (shadow: would deny 1)" in cli("audit", "rules", LOG).out
    assert len(cli("audit", "calls", LOG, "--search", "refund", "--format", "jsonl").records) == 1
    assert "has no session x" in cli("audit", "timeline", "x", LOG).refusal


def test_a_search_says_that_it_found_nothing_and_what_was_pruned(cli):
    index_of(decision("allow"))
    assert cli("audit", "calls", LOG, "--user", "ann").err == "0 calls.\n"
    times = ["2025-01-01T00:00:00Z", "2025-02-01T00:00:00Z"]
    index_of(*({"event": "checkpoint", "through_time": each} for each in times))
    assert f"up to {times[1]} were pruned" in cli("audit", "calls", LOG).err


def test_words_are_whole_and_never_syntax():
    record("run-1", "run-10", "東京タワー")
    index = Log.with_rotated(LOG).index()
    assert sessions(index, words="ABOUT run-1") == sessions(index, sessions=("run-1",)) == ["run-1"]
    assert sessions(index, words="run-1*") == ["run-1", "run-10"]
    assert sessions(index, words="東京") == ["東京タワー"]
    assert sessions(index, words='" NOT ( \0 \ud800') == []


def test_pages_are_stable_while_the_log_grows_and_the_index_is_rebuilt():
    record(*"abcde", max_bytes=2000)
    index = Log.with_rotated(LOG).index()
    first = index.calls(limit=2, newest_first=True)
    record("f", max_bytes=2000)
    DATABASE.unlink()
    rest = index.calls(cursor=first.next, newest_first=True)
    assert [each.record["session"] for each in first.entries + rest.entries] == [*"edcba"]
    assert rest.next is None
    with pytest.raises(BadQuery, match="no cursor"):
        index.calls(cursor="x")


def of_another_version():
    with closing(sqlite3.connect(DATABASE)) as connection:
        connection.executescript("DELETE FROM records; PRAGMA user_version = 99")


CHANGES = {
    "renamed": lambda: LOG.rename("elsewhere"),
    "emptied": lambda: LOG.write_text(""),
    "cut": lambda: LOG.write_text(LOG.read_text().splitlines(True)[0]),
    "edited": lambda: LOG.write_text(LOG.read_text().replace('"session":"b"', '"session":"xx"')),
    "torn": lambda: LOG.write_text(LOG.read_text() + '{"seq":4,"pr'),
    "unended": lambda: LOG.write_text(LOG.read_text().rstrip()),
    "rotated": lambda: record("d", max_bytes=1),
    "damaged": lambda: DATABASE.write_bytes(b"junk" * 999),
    "another version": of_another_version,
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_index_follows_its_log(change):
    record(*"abc")
    log = Log.with_rotated(LOG)
    index = log.index()
    for step in (index.refresh, CHANGES[change], lambda: record("z")):
        step()
        assert [each.record for each in index.records().entries] == list(log.records())


def test_a_secret_that_is_overwritten_in_a_growing_log_leaves_the_index():
    record("zebra", "b")
    index = Log.with_rotated(LOG).index()
    assert sessions(index, words="zebra") == ["zebra"]
    LOG.write_text(LOG.read_text().replace("zebra", "XXXXX"))
    record("c")
    assert sessions(index) == ["XXXXX", "b", "c"]
    assert b"zebra" not in DATABASE.read_bytes()


def test_a_temporary_index_has_no_file_to_leave_behind(monkeypatch):
    record(*"ab")
    copy, temporary = LOG.rename("copy").absolute(), Path("temporary").absolute()
    temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    index = Log.of_files(copy).index()
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(sessions, [index] * 2)) == [["a", "b"]] * 2
    copy.write_text(copy.read_text().splitlines(True)[0])
    assert sessions(index) == ["a"]
    assert [*temporary.iterdir(), *Path().rglob("index.sqlite")] == []


def test_only_new_lines_are_read(monkeypatch):
    record(*"abc")
    index = Log.with_rotated(LOG).index()
    index.refresh()
    record("d")
    taken, take = [], updating.Update._take
    monkeypatch.setattr(updating.Update, "_take", lambda *a: (taken.append(a), take(*a)))
    assert (index.counts().calls, index.counts().calls, len(taken)) == (4, 4, 1)


@pytest.mark.parametrize("by_the_pruner", [False, True])
def test_pruned_contents_leave_the_index(by_the_pruner):
    record("zebra", "b", "c")
    index = Log.with_rotated(LOG).index()
    assert sessions(index, words="zebra") == ["zebra"]
    LOG.write_text("".join(LOG.read_text().splitlines(True)[1:]))
    forget(DATABASE.parent, 1) if by_the_pruner else index.refresh()
    assert b"zebra" not in DATABASE.read_bytes()
    assert sessions(index) == ["b", "c"]


def test_readers_share_a_private_index_and_hear_of_progress():
    index_of(*[decision("allow")] * 2500)
    heard = []

    def count(_):
        index = Log.with_rotated(LOG).index()
        index.refresh(lambda done, total: heard.append(0 < done <= total))
        return index.counts().calls

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(count, range(4))) == {2500}
    assert set(heard) == {True}
    assert [stat.S_IMODE(p.stat().st_mode) for p in (DATABASE, DATABASE.parent)] == [0o600, 0o700]


def test_a_log_with_no_place_for_an_index_is_searched(spawn):
    record(*"ab")
    DATABASE.parent.write_text("in the way")
    assert Log.with_rotated(LOG).index().counts().calls == 2
    process = spawn("audit", "stats", "-", "--format", "json")
    out, _ = process.communicate(gzip.compress(LOG.read_bytes()), timeout=60)
    assert json.loads(out)["calls"] == 2


def test_a_log_in_the_store_is_searched():
    policy = Policy.from_dict({"rules": [rule("audit", to="store")]})
    for names in ("abc", "de"):  # Each guard has a new store, which the old index must not fit.
        with Guard(policy) as guard:
            log = Log.of_rule(policy.rules[0], guard.shared)
            for name in names:
                guard.admit(Call("t", session=name))
                assert sessions(log.index()) == [each["session"] for each in log.records()]


def test_a_released_log_is_searched():
    log = Log.of_files(RELEASED / "audit.jsonl")
    index = log.index()
    assert [each.record for each in index.records().entries] == list(log.records())
    first = index.calls(Query(words="refund", sessions=("s1",))).entries[0]
    assert (first.ending, first.result["outcome"]) == ("allowed", "ok")


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_pruned_store_is_searched(request, write, kind):
    is_local = kind == "sqlite"
    url = "sqlite:///s.db" if is_local else request.getfixturevalue("postgres").new_database()
    rules = [rule("audit", to="store")]
    policy = Policy.from_file(
        write("p.json", {"rules": rules, "state": {"url": url, "key": "k" * 32}})
    )
    with Guard(policy) as guard:
        index = Log.of_rule(policy.rules[0], guard.shared).index()
        for name in ("zebra", "b", "c"):
            guard.admit(Call("t", session=name))
            assert sessions(index)[-1] == name
        StoreLog(guard.shared, "audit", Sealer(None)).drop_some(1)
        assert sessions(index) == ["b", "c"]
    (database,) = Path(".toolveto").rglob("index.sqlite")
    assert b"zebra" not in database.read_bytes()
