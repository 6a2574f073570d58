"""`keep_days` and `keep_bytes`, in files and in the store."""

import contextlib
import gzip
import json
import os
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import filelock
import pytest

from support import refusal, rule
from support.postgres import postgres  # noqa: F401
from support.pruning import wait_for_pruning
from toolveto import Call, Guard, MemoryStore, Policy
from toolveto_audit import Log, Query, UnreadableLog, _store_pruning
from toolveto_audit._chain import Checkpoint, Sealer
from toolveto_audit._file_log import FileLog
from toolveto_audit._retention import Retention
from toolveto_audit._search.index import forget
from toolveto_audit._sources import index_folder, rotated_files, rotated_path
from toolveto_audit._store_log import StoreLog

DAY = 86_400
KEY = "k" * 16
CAP = 40_000


class Site:
    """One log, which guards with different limits write in turn."""

    def __init__(self, path, to):
        self.path, self.now, self._store = path, 1_800_000_000.0, MemoryStore()
        self._where = {"path": str(path)} if to == "file" else {"to": to}

    def open(self, **limits):
        policy = Policy.from_dict({"rules": [rule("audit", key=KEY, **self._where, **limits)]})
        self.guard = Guard(policy, store=self._store, clock=lambda: self.now)
        self.log = Log.of_rule(policy.rules[0], self.guard.shared)
        return self

    def write(self, calls, every=0):
        for _ in range(calls):
            self.now += every
            assert self.guard.admit(Call("t", {"at": self.now})).verdict == "allow"
            wait_for_pruning()
        return self

    def days_kept(self):
        return (self.now - next(r["args"]["at"] for r in self.log.records() if "args" in r)) / DAY

    def size(self):
        return sum(len(json.dumps(each, separators=(",", ":"))) for each in self.log.records())

    def is_whole(self):
        found = self.log.verify()
        return found.broken is None and found.first == found.pruned.through.seq + 1


@pytest.fixture(params=["file", "store"])
def site(request, log):
    return Site(log, request.param)


@pytest.fixture
def files(log):
    return Site(log, "file")


def test_nothing_is_pruned_unless_a_limit_is_set(site):
    found = site.open().write(30, every=100 * DAY).log.verify()
    assert (found.records, found.pruned) == (30, None)


def test_keep_days_keeps_that_many_and_little_more(site):
    site.open(keep_days=3).write(40, every=DAY / 4)
    assert 3 <= site.days_kept() <= 4.25
    assert site.is_whole()
    assert site.log.verify().pruned.why == "keep_days"


def test_keep_bytes_holds_after_every_call(site):
    site.open(keep_bytes=CAP).write(60)
    sizes = [site.write(1).size() for _ in range(40)]
    assert 0.7 * CAP < min(sizes) <= max(sizes) <= CAP
    assert site.is_whole()
    assert site.log.verify().pruned.why == "keep_bytes"


def test_a_limit_on_an_old_log_keeps_its_newest_records(site):
    site.open().write(150, every=DAY)
    assert site.open(keep_days=100).write(1).days_kept() == 100
    assert 0.7 * CAP < site.open(keep_bytes=CAP).write(1).size() <= CAP
    assert site.is_whole()


def test_a_saved_head_that_was_pruned_does_not_pass_alone(site):
    early = site.open(keep_bytes=CAP).write(2).log.verify().head
    late = site.write(80).log.verify().head
    with pytest.raises(UnreadableLog, match="record 2 cannot be checked"):
        site.log.verify(heads=[early])
    found = site.log.verify(heads=[early, late, site.log.verify().pruned.through])
    assert (found.broken, found.pruned_heads) == (None, (early,))


def test_a_cut_past_the_checkpoint_shows(files):
    first = files.open(keep_bytes=CAP).write(80).log.verify().first
    rotated_files(files.path)[0].unlink()
    broken = files.log.verify().broken
    assert (broken.seq, broken.message.endswith("not by pruning")) == (first, True)
    assert Log.of_files(files.path).verify(key=KEY).broken is None


def test_a_cut_that_takes_every_checkpoint_with_it_shows(files):
    files.open(keep_bytes=CAP).write(20)
    rotated_files(files.path)[0].unlink()
    assert files.log.verify().broken.seq == 1


@pytest.mark.parametrize("forged", [False, True])
def test_a_cut_in_the_store_needs_a_checkpoint_under_the_key(log, forged):
    site = Site(log, "store").open(keep_days=9).write(5)
    forger = StoreLog(site.guard.shared, "audit", Sealer("another key" * 2))
    if forged:
        forger.append(
            b'"version":2,' + Checkpoint(forger.head(), "0", "keep_days").fields().encode()
        )
    forger.drop_some(3)
    assert site.log.verify().broken is not None


def test_a_record_of_another_log_gets_no_checkpoint(site, tmp_path, caplog):
    other = Site(tmp_path / "other.jsonl", "file").open().write(1).path.read_text()
    site.now += 400 * DAY
    site.open().write(3)
    if site.path.exists():
        rotated_path(site.path, 1).parent.mkdir()
        rotated_path(site.path, 1).write_text(other)
    else:
        site.guard.shared.transact("audit:audit", lambda state: state.set("1", other.strip()))
    site.open(keep_days=90).write(1)
    assert {record["event"] for record in site.log.records()} == {"decision"}
    assert "does not follow it" in caplog.text


@pytest.mark.parametrize("cut", [2, 3])
def test_a_checkpoint_for_another_log_accounts_for_nothing(files, tmp_path, cut):
    foreign = Site(tmp_path / "other.jsonl", "file").open().write(3, every=1).log.verify().head
    files.open(keep_days=90).write(5)
    FileLog(files.path, Sealer(KEY), fsync=False, max_bytes=None).append(
        b'"version":2,' + Checkpoint(foreign, "0", "keep_days").fields().encode()
    )
    files.path.write_text("".join(files.path.read_text().splitlines(True)[cut:]))
    assert "record 3 of another log" in files.log.verify().broken.message


def test_a_wrong_clock_takes_no_fresh_record_with_it(files):
    now = files.open().write(5).now
    files.now = 1000.0
    full = files.write(1).path.stat().st_size
    files.now = now
    found = files.open(keep_days=90, max_bytes=full).write(2).log.verify()
    assert (len(rotated_files(files.path)), found.records, found.pruned) == (1, 8, None)


@pytest.mark.parametrize("sampled", [500, 3])
def test_a_wrong_size_in_the_store_is_measured_again(log, monkeypatch, sampled):
    monkeypatch.setattr(_store_pruning, "_SAMPLED_ROWS", sampled)
    site = Site(log, "store").open(keep_bytes=CAP).write(10)
    wrong = {"version": 1, "first": 1, "measured": 1, "size": 10**12}
    site.guard.shared.transact("audit:audit", lambda state: state.set("extent", wrong))
    assert site.write(1, every=100).log.verify().pruned is None
    assert StoreLog(site.guard.shared, "audit", Sealer(KEY)).extent().size < CAP


def test_a_link_is_refused_since_pruning_would_leave_its_target(files, tmp_path):
    files.path.parent.mkdir(exist_ok=True)
    files.path.symlink_to(tmp_path / "real.jsonl")
    files.open().write(1)
    decision = files.open(keep_days=2).guard.admit(Call("t"))
    assert (decision.verdict, "real.jsonl" in decision.reason) == ("deny", True)


def test_keep_days_works_though_the_first_record_is_unsound(files):
    files.open().write(3)
    files.path.write_text(files.path.read_text().replace('"tool":"t"', '"tool":"u"', 1))
    assert files.open(keep_days=2).write(9, every=DAY).days_kept() <= 4
    assert files.is_whole()


def test_both_limits_on_postgresql(postgres, tmp_path):  # noqa: F811
    site = Site(tmp_path, "store")
    audit = rule("audit", to="store", key=KEY, keep_days=3, keep_bytes=CAP)
    policy = Policy.from_dict({"state": {"url": postgres.new_database()}, "rules": [audit]})
    with Guard(policy, clock=lambda: site.now) as site.guard:
        site.log = Log.of_rule(policy.rules[0], site.guard.shared)
        assert 0.7 * CAP < site.write(80).size() <= CAP
        assert (site.is_whole(), site.log.verify().pruned.why) == (True, "keep_bytes")
        assert site.write(5, every=DAY).days_kept() == 3
        assert (site.is_whole(), site.log.verify().pruned.why) == (True, "keep_days")


def test_a_call_cannot_pass_for_a_checkpoint(files):
    said = json.loads(
        "{" + Checkpoint(files.open().log.verify().head, "0", "keep_days").fields() + "}"
    )
    files.guard.run(Call("t", said | {"through": 9}), lambda **_: 1)
    assert files.log.verify().pruned is None


def test_backdating_a_file_does_not_get_it_pruned(files):
    files.open(keep_days=30, max_bytes=2000).write(9)
    oldest = rotated_files(files.path)[0]
    oldest.write_text(oldest.read_text().replace('"time":"2027', '"time":"2007'))
    os.utime(oldest, (0, 0))
    assert files.write(1, every=100).log.verify().broken.damage == "changed"


def test_a_compressed_file_is_pruned_too(files):
    files.open(max_bytes=2000).write(9, every=DAY)
    for file in rotated_files(files.path):
        file.with_suffix(".jsonl.gz").write_bytes(gzip.compress(file.read_bytes()))
        file.unlink()
    assert files.open(keep_days=3).write(1).days_kept() <= 4
    assert files.is_whole()


def test_a_pruned_store_takes_no_second_chain(log):
    site = Site(log, "store").open(keep_bytes=CAP).write(80)
    site.guard.shared.transact("audit:audit", lambda state: state.delete("head"))
    assert "past its head" in site.guard.admit(Call("t")).reason
    assert "past its head" in site.guard.outages()[0].cause


def test_a_failure_after_the_checkpoint_loses_nothing_and_is_made_up_for(site, monkeypatch, caplog):
    def fail(*_, **__):
        raise OSError("it was stopped")

    with monkeypatch.context() as patched:
        patched.setattr(Path, "unlink", fail)
        patched.setattr(StoreLog, "drop_some", fail)
        found = site.open(keep_bytes=CAP).write(60).log.verify()
    assert (found.broken, found.first, bool(found.pruned)) == (None, 1, True)
    assert "was not pruned" in caplog.text
    assert site.write(1, every=100).size() <= CAP
    assert site.is_whole()


def test_calls_go_on_while_pruning_is_stuck(site, monkeypatch):
    stuck, freed, checkpoint = threading.Event(), threading.Event(), Retention.checkpoint

    def slowly(*args):
        stuck.set()
        freed.wait()
        return checkpoint(*args)

    site.open().write(80).open(keep_bytes=CAP)
    monkeypatch.setattr(Retention, "checkpoint", slowly)
    try:
        site.guard.admit(Call("t"))
        assert stuck.wait(60)
        assert {site.guard.admit(Call("t")).verdict for _ in range(20)} == {"allow"}
    finally:
        freed.set()
    wait_for_pruning()
    assert site.is_whole()


def test_a_log_that_is_pruned_while_it_is_verified_is_whole(files, monkeypatch):
    files.open(keep_bytes=CAP).write(60)
    verify_once = iter([lambda: files.write(30)])
    digest = Sealer.digest

    def interrupted(*args):
        next(verify_once, lambda: None)()
        return digest(*args)

    monkeypatch.setattr(Sealer, "digest", interrupted)
    assert files.log.verify().broken is None


WRITER = """
import sys, toolveto
guard = toolveto.Guard.from_file(sys.argv[1])
for number in range(100_000):
    assert guard.admit(toolveto.Call("t")).verdict == "allow"
    if number == 50:
        print(flush=True)
"""


@pytest.mark.parametrize("to", ["file", "store"])
def test_processes_prune_together_and_are_killed(tmp_path, to):
    policy = tmp_path / "policy.json"
    policy.write_text(json.dumps({"rules": [rule("audit", to=to, keep_bytes=CAP)]}))
    command = [sys.executable, "-c", WRITER, policy]
    writers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    said = [writer.stdout.readline() for writer in writers]
    for writer in writers:
        writer.kill()
        writer.communicate()
    assert all(said)
    with Guard.from_file(policy) as guard:
        log = Log.of_rule(guard.policies[0].rules[0], guard.shared)
        assert log.verify().broken is None
        guard.admit(Call("t"))
        wait_for_pruning()
        found = log.verify()
    assert found.broken is None
    assert 20 < found.records < 120


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"keep_days": 0}, "above 0"),
        ({"keep_bytes": 100}, "is in bytes"),
        ({"keep_bytes": CAP, "max_bytes": CAP}, "two files"),
        ({"to": "stdout", "keep_days": 1}, "cannot prune"),
    ],
)
def test_limits_that_cannot_work_are_refused(keys, cause):
    assert cause in refusal(rule("audit", **keys))


def test_the_index_forgets_what_was_pruned_without_another_search(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    site.open().write(10, every=DAY).log.index().refresh()
    [database] = [f for f in tmp_path.rglob("*") if f.is_file() and f.read_bytes()[:6] == b"SQLite"]

    def rows():
        with contextlib.closing(sqlite3.connect(database)) as connection:
            return connection.execute("SELECT count(*) FROM records").fetchone()[0]

    assert rows() == 10
    site.open(keep_days=3).write(1)
    assert rows() == 4
    assert site.log.index().counts(Query()).calls == 5


def test_a_held_index_holds_up_no_writer_and_a_later_one_prunes_it(files):
    files.open().write(10, every=DAY).log.index().refresh()
    folder = index_folder(files.path)

    def rows():
        with contextlib.closing(sqlite3.connect(folder / "index.sqlite")) as connection:
            return connection.execute("SELECT count(*) FROM records").fetchone()[0]

    with filelock.FileLock(folder / "lock"):
        assert files.open(keep_days=3).write(1).is_whole()
    assert rows() == 10
    files.open(keep_days=3).write(1)
    assert rows() == 4


def test_an_index_that_there_is_no_time_to_prune_is_deleted(files):
    files.open().write(100).log.index().refresh()
    assert forget(index_folder(files.path), 90, must_stop=lambda: True)
    assert not (index_folder(files.path) / "index.sqlite").exists()
