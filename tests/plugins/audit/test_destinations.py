"""Where a rule sends its records, and reading them back from there."""

import json
import logging

import pytest

from support import guard_of, in_threads, refusal, rule
from toolveto import Call, Guard, MemoryStore, Policy, Result
from toolveto_audit import Log, UnreadableLog


def newest(audit, guard):
    return Log.of_rule(audit, guard.shared).newest_records()


def opened(**keys):
    policy = Policy.from_dict({"rules": [rule("audit", **keys)]})
    return Guard(policy), policy.rules[0]


@pytest.fixture(params=["file", "rotating", "store"])
def settings(request, log):
    file = {"path": str(log)}
    return {"file": file, "rotating": file | {"max_bytes": 9000}, "store": {"to": "store"}}[
        request.param
    ]


def test_records_are_read_newest_first(settings):
    guard, audit = opened(**settings, key="k" * 16)
    assert list(newest(audit, guard)) == []
    in_threads(4, lambda _: [guard.admit(Call("t", {"x": "y" * 999})) for _ in range(30)])
    records = list(newest(audit, guard))
    assert [record["seq"] for record in records] == list(range(120, 0, -1))
    found = Log.of_rule(audit, guard.shared).verify()
    assert (found.broken, found.records, found.keyed) == (None, 120, True)


def test_follow_gives_each_new_record_once(settings):
    guard, audit = opened(**settings)
    looks = Log.of_rule(audit, guard.shared).follow(None, pause=0)
    seen = []
    for count in (0, 2, 0, 40):
        for _ in range(count):
            guard.admit(Call("t"))
        seen += [record["seq"] for record in next(looks)]
    assert seen == list(range(1, 43))


def test_reading_skips_a_torn_line(log):
    guard, audit = opened(path=str(log))
    guard.admit(Call("first", {"long": "x" * 200_000}))
    with log.open("ab") as file:
        file.write(b'{"seq":2,"pr')
    assert [record["tool"] for record in newest(audit, guard)] == ["first"]


@pytest.mark.parametrize(("seq", "damage"), [(2, "removed"), (3, "removed"), (3, "changed")])
def test_tampering_in_the_store_shows(seq, damage):
    guard, audit = opened(to="store")
    for _ in range(3):
        guard.admit(Call("t"))

    def tamper(state):
        if damage == "removed":
            state.delete(str(seq))
        else:
            state.set(str(seq), state.get(str(seq))[:200])

    guard.shared.transact("audit:audit", tamper)
    broken = Log.of_rule(audit, guard.shared).verify().broken
    assert (broken.damage, broken.seq) == (damage, seq)


def test_deleting_the_head_in_the_store_hides_and_overwrites_nothing():
    guard, audit = opened(to="store")
    for _ in range(3):
        guard.admit(Call("t"))
    guard.shared.transact("audit:audit", lambda state: state.delete("head"))
    assert "past its head" in guard.admit(Call("t")).reason
    assert Log.of_rule(audit, guard.shared).verify().records == 3


def test_a_store_that_fails_denies():
    state = {"url": "memory://", "max_entries": 2}
    guard = guard_of(rule("audit", to="store"), state=state)
    assert guard.admit(Call("t")).verdict == "allow"
    assert "the store is full" in guard.admit(Call("t")).reason


def test_logging_gets_the_same_chain(caplog, tmp_path):
    caplog.set_level(logging.INFO, "toolveto.audit")
    guard, audit = opened(to="logging")
    guard.run(Call("t", {"text": "100%s"}), lambda text: 1)
    assert [json.loads(line)["event"] for line in caplog.messages] == ["decision", "result"]
    (tmp_path / "copy").write_text("\n".join(caplog.messages))
    assert Log.of_files(tmp_path / "copy").verify().records == 2
    with pytest.raises(UnreadableLog, match="cannot be read back"):
        Log.of_rule(audit, guard.shared)


def test_logging_that_would_drop_the_record_denies(caplog, monkeypatch):
    guard, _ = opened(to="logging", name="calls")
    assert (
        "nothing handles INFO messages of the logger toolveto.calls"
        in guard.admit(Call("t")).reason
    )
    caplog.set_level(logging.INFO, "toolveto.calls")
    assert guard.admit(Call("t")).verdict == "allow"
    monkeypatch.setattr(logging.getLogger("toolveto.calls"), "propagate", False)
    assert guard.admit(Call("t")).verdict == "deny"


def test_each_record_names_the_policies_in_force(log):
    guard, audit = opened(path=str(log))
    fork = Policy.from_dict({"rules": [rule("denylist", scope="bash")]})
    guard.admit(Call("t"))
    guard.fork(fork, name="child").admit(Call("t"))
    forked, alone = (record["policies"] for record in newest(audit, guard))
    assert (len(alone), forked) == (1, [*alone, fork.digest])


@pytest.mark.parametrize("name", ["audit.jsonl.lock", "audit.jsonl.old/000000000009.jsonl"])
def test_the_pack_protects_what_lies_beside_the_log(log, name):
    guard = guard_of(rule("audit", path=str(log)), include=["toolveto:coding-agent"])

    def verdict(target):
        command = {"command": f"echo x > {target}"}
        return guard.check(Call("bash", command, cwd=str(log.parent), root=str(log.parent))).verdict

    assert (verdict("notes.txt"), verdict(name)) == ("allow", "deny")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"to": "store", "path": "a.jsonl"}, "are for a file"),
        ({"to": "logging", "fsync": True}, "are for a file"),
        ({"name": "calls"}, "Name a file with path"),
        ({"max_bytes": 0}, "above 0"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(keys, cause):
    assert cause in refusal(rule("audit", **keys))


def test_a_log_that_rotates_while_it_is_read_has_no_gap(log):
    guard, audit = opened(path=str(log), max_bytes=1)
    for _ in range(3):
        guard.admit(Call("t"))
    records = Log.of_rule(audit, guard.shared).records()
    first = next(records)
    guard.admit(Call("t"))
    assert [record["seq"] for record in (first, *records)] == [1, 2, 3]


def test_nothing_that_a_tool_returned_is_recorded(log):
    guard = guard_of(rule("audit", path=str(log)))
    metadata = {"envelope": {"text": "heron"}, "artifact": ["heron"], "exit_code": 0}
    guard.finish(guard.admit(Call("t")), Result("heron", metadata=metadata))
    assert next(Log.of_files(log).newest_records())["metadata"] == {"exit_code": 0}
    assert "heron" not in log.read_text()


def test_a_log_in_the_store_outlasts_its_guard_with_no_state_table(tmp_path):
    file = tmp_path / "policy.json"
    file.write_text(json.dumps({"rules": [rule("audit", to="store")]}))
    for expected in (1, 2):
        with Guard.from_file(file) as guard:
            guard.admit(Call("t"))
            found = Log.of_rule(guard.policies[0].rules[0], guard.shared).verify()
        assert (found.broken, found.records) == (None, expected)


@pytest.mark.parametrize("to", ["file", "store", "logging"])
def test_the_chain_is_whole_across_a_reload(to, log, caplog, tmp_path):
    caplog.set_level(logging.INFO, "toolveto.audit")
    (base := tmp_path / "org.json").write_text('{"name": "org", "rules": []}')
    audit = rule("audit", to=to, **({"path": str(log)} if to == "file" else {}))
    shop = {"name": "shop", "extends": [str(base)], "rules": [audit]}
    first, second = (Policy.from_dict(shop | {"revision": each}) for each in "12")
    with Guard(first, store=MemoryStore()) as guard:
        fork = guard.fork()
        running = fork.admit(Call("slow"))
        guard.reload(second)
        fork.run(Call("quick"), lambda: 1)
        fork.finish(running, Result(1))
        if to == "logging":
            log.parent.mkdir(exist_ok=True)
            log.write_text("".join(f"{m}\n" for m in caplog.messages if m.startswith("{")))
        written = Log.of_rule(second.rules[0], guard.shared) if to == "store" else Log.of_files(log)
        assert (written.verify().broken, written.verify().records) == (None, 4)
        records = list(written.records())
    old, new = first.label._asdict(), second.label._asdict()
    assert [each.get("policy") for each in records] == [old, new, None, None]
    assert records[0]["bases"] == [
        {"name": "org", "revision": None, "digest": first.bases[0].digest}
    ]
