"""Several processes on one file, and what happens when they die or the disk fills."""

import json
import os
import subprocess
import sys
import time

import pytest

from support import guard_of, rule
from toolveto import Call
from toolveto_audit import Log, _file_log

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals, limits and fork")

PRELUDE = """
import itertools, json, os, resource, sys
from toolveto import Call, Guard
settings = json.loads(sys.argv[1])
guard = Guard.from_dict({"rules": [{"kind": "audit", "scope": "*", **settings}]})
"""


def start(script, log, *arguments, **settings):
    settings = json.dumps({"path": str(log), **settings})
    command = [sys.executable, "-c", PRELUDE + script, settings, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def run(script, log, *arguments, **settings):
    process = start(script, log, *arguments, **settings)
    printed, _ = process.communicate(timeout=60)
    assert process.returncode == 0
    return printed


@pytest.mark.parametrize("settings", [{}, {"max_bytes": 20_000}], ids=["one file", "rotating"])
def test_forked_processes_keep_one_chain(log, settings):
    script = """
guard.admit(Call("before the fork"))
for child in range(8):
    if not os.fork():
        verdicts = {guard.admit(Call(f"{child}-{n}")).verdict for n in range(150)}
        os._exit(verdicts != {"allow"})
assert not any(os.wait()[1] for _ in range(8))
"""
    run(script, log, **settings)
    found = Log.with_rotated(log).verify()
    assert (found.broken, found.records, found.torn) == (None, 1201, 0)
    assert len({record["tool"] for record in Log.with_rotated(log).records()}) == 1201


def test_renaming_under_busy_writers_keeps_one_chain(log):
    script = "for n in range(1500): assert guard.admit(Call('t')).verdict == 'allow'"
    writers, files = [start(script, log) for _ in range(2)], []
    while any(writer.poll() is None for writer in writers):
        if log.exists():
            files.append(log.rename(log.with_suffix(f".{len(files)}")))
        time.sleep(0.002)
    assert [writer.communicate() and writer.returncode for writer in writers] == [0, 0]
    found = Log.of_files(*files, *filter(os.path.exists, [log])).verify()
    assert (found.broken, found.records) == (None, 3000)


@pytest.mark.parametrize(("seed", "settings"), [(1, {}), (2, {"max_bytes": 300_000})])
def test_sigkill_loses_no_acknowledged_record(log, seed, settings):
    # Long records, so that a kill can land inside a write.
    script = """
import random, signal, time
chance = random.Random(int(sys.argv[2]))
def start(name):
    if pid := os.fork():
        return pid
    for n in itertools.count():
        call = Call(f"{name}-{n}", {"text": "x" * (50_000 if n % 3 else 10)})
        if guard.admit(call).verdict == "allow":
            os.write(1, f"{call.tool}\\n".encode())
writers = [start(f"first{at}") for at in range(3)]
for round in range(60):
    time.sleep(chance.uniform(0, 0.01))
    victim = writers.pop(chance.randrange(3))
    os.kill(victim, signal.SIGKILL)
    os.waitpid(victim, 0)
    writers.append(start(round))
for writer in writers:
    os.kill(writer, signal.SIGKILL)
    os.waitpid(writer, 0)
assert guard.admit(Call("last")).verdict == "allow"
"""
    acknowledged = run(script, log, seed, **settings).split()
    tools = [record["tool"] for record in Log.with_rotated(log).records()]
    assert acknowledged
    assert set(acknowledged) <= set(tools)
    found = Log.with_rotated(log).verify()
    assert (found.broken, found.records) == (None, len(set(tools)))


@pytest.mark.parametrize("room", [0, 250])
def test_a_full_disk_denies_with_the_cause_and_work_resumes(log, room):
    script = """
ran = []
def attempt(name):
    return guard.run(Call(name), lambda: ran.append(name))
attempt("before")
before = resource.getrlimit(resource.RLIMIT_FSIZE)
full = os.path.getsize(settings["path"]) + int(sys.argv[2])
resource.setrlimit(resource.RLIMIT_FSIZE, (full, before[1]))
errors = [attempt("while full").error.message for _ in range(3)]
resource.setrlimit(resource.RLIMIT_FSIZE, before)
attempt("after")
print(json.dumps([ran, errors]))
"""
    ran, errors = json.loads(run(script, log, room))
    assert ran == ["before", "after"]
    for error in errors:
        assert f"cannot write the audit log {log} (File too large). Free some disk space" in error
    found = Log.of_files(log).verify()
    assert (found.broken, found.records, found.torn) == (None, 4, bool(room))


def test_a_stuck_writer_denies_others_until_it_lets_go(log, monkeypatch):
    import fcntl

    monkeypatch.setattr(_file_log, "PATIENCE_SECONDS", 0.01)
    guard = guard_of(rule("audit", path=str(log)))
    guard.admit(Call("t"))
    with log.with_name("audit.jsonl.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another process has held" in guard.admit(Call("t")).reason
    assert guard.admit(Call("t")).verdict == "allow"


def test_writers_meet_on_a_new_lock_file_if_theirs_is_deleted(log):
    guards = [guard_of(rule("audit", path=str(log))) for _ in range(2)]
    guards[0].admit(Call("t"))
    log.with_name("audit.jsonl.lock").unlink()
    for at in (1, 0):
        guards[at].admit(Call("t"))
    old = log.rename(log.with_suffix(".1"))
    guards[1].admit(Call("t"))
    found = Log.of_files(old, log).verify()
    assert (found.broken, found.records) == (None, 4)


@pytest.mark.parametrize("fsync", [False, True])
def test_fsync_comes_before_the_tool(log, monkeypatch, fsync):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    seen = guard_of(rule("audit", path=str(log), fsync=fsync)).run(Call("t"), synced.copy).data
    assert seen == ([log.stat().st_ino, log.parent.stat().st_ino] if fsync else [])


@pytest.mark.parametrize("fork", ["os.fork()", "ctypes.PyDLL(None).fork()"])
def test_a_child_does_not_share_its_parents_hold_on_the_lock(log, fork):
    script = f"""
import ctypes
guard.admit(Call("before the fork"))
for child in range(4):
    if not {fork}:
        os._exit({{guard.admit(Call("t")).verdict for _ in range(1000)}} != {{"allow"}})
assert not any(os.wait()[1] for _ in range(4))
"""
    run(script, log)
    found = Log.of_files(log).verify()
    assert (found.broken, found.records) == (None, 4001)


def test_a_fork_while_a_thread_is_writing_keeps_one_chain(log):
    script = """
import threading
thread = threading.Thread(target=lambda: [guard.admit(Call("t")) for _ in range(3000)])
thread.start()
for child in range(20):
    if not os.fork():
        os._exit(guard.admit(Call("t")).verdict != "allow")
assert not any(os.wait()[1] for _ in range(20))
"""
    run(script, log)
    found = Log.of_files(log).verify()
    assert (found.broken, found.records) == (None, 3020)


def test_a_child_that_logs_to_logging_starts_a_chain_of_its_own(log):
    script = """
import logging
logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(message)s")
guard = Guard.from_dict({"rules": [{"kind": "audit", "scope": "*", "to": "logging"}]})
guard.admit(Call("parent"))
if not os.fork():
    guard.admit(Call("child"))
    os._exit(0)
os.wait()
guard.admit(Call("parent"))
"""
    records = map(json.loads, run(script, log).splitlines())
    assert [(r["tool"], r["seq"]) for r in records] == [("parent", 1), ("child", 1), ("parent", 2)]
