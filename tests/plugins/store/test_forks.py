"""A guard that was in use before its process forked."""

import contextlib
import os
import sqlite3
import subprocess
import sys

import pytest

from support import rule
from toolveto import Call, Guard

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")

QUOTA = rule("quota", max=100, per="global", id="q")

PRELUDE = """
import ctypes, gc, multiprocessing, os, subprocess, sys, threading
from toolveto import Call, Guard

guard = Guard.from_file(sys.argv[1])

def call(times, through=None):
    for _ in range(times):
        decision = (through or guard).admit(Call("t", session="s"))
        os.write(1, f"{decision.reason if decision.failed else decision.verdict}\\n".encode())

def wait_for_the_parent_to_exit():
    os.close(parent_lives)
    os.read(parent_exits, 1)

def call_from_a_new_process(times):
    program = '''
import sys, toolveto
with toolveto.Guard.from_file(sys.argv[1]) as guard:
    for _ in range(int(sys.argv[2])):
        print(guard.admit(toolveto.Call("t")).verdict)
'''
    subprocess.run([sys.executable, "-c", program, sys.argv[1], str(times)], check=True)

parent_exits, parent_lives = os.pipe()
call(5)
"""

WORKERS_OUTLIVE_THE_PARENT = """
for worker in range(3):
    if not os.fork():
        call(5)
        wait_for_the_parent_to_exit()
        call(10)
        if worker == 0:
            call_from_a_new_process(20)
        call(20)
        os._exit(0)
guard.close()
"""

DAEMON = """
if os.fork():
    guard.close()
    sys.exit()
os.setsid()
if os.fork():
    os._exit(0)
call(20)
wait_for_the_parent_to_exit()
call_from_a_new_process(20)
call(70)
"""

THREADS_ARE_IN_TRANSACTIONS = """
threads = [threading.Thread(target=call, args=(20,)) for _ in range(3)]
for thread in threads:
    thread.start()
for _ in range(10):
    if not os.fork():
        gc.collect()
        call(6)
        os._exit(0)
"""

POOL = """
with multiprocessing.get_context("fork").Pool(3, maxtasksperchild=2) as pool:
    pool.map(call, [10] * 11, chunksize=1)
call(5)
"""

SEVERAL_GUARDS = """
other = Guard.from_file(sys.argv[1])
call(5, other)
call(5, Guard.from_file(sys.argv[1]))  # This one is dropped without being closed.
if os.fork():
    guard.close()
    other.close()
    del guard, other
    gc.collect()
    sys.exit()
call(20)
wait_for_the_parent_to_exit()
call(20, other)
call_from_a_new_process(20)
other.close()
call(40)
"""


def run(script, policy):
    """The verdicts of the script and all its descendants, which hold its output open."""
    command = [sys.executable, "-W", "ignore", "-c", PRELUDE + script, policy]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


@pytest.mark.parametrize(
    "script",
    [WORKERS_OUTLIVE_THE_PARENT, DAEMON, THREADS_ARE_IN_TRANSACTIONS, POOL, SEVERAL_GUARDS],
    ids=["workers", "daemon", "threads", "pool", "guards"],
)
def test_a_quota_of_100_admits_100(script, database_url, write_policy, tmp_path):
    policy = write_policy(database_url, QUOTA, state={"timeout_seconds": 30, "idle_seconds": 600})
    verdicts = run(script, policy)
    assert (verdicts.count("allow"), set(verdicts)) == (100, {"allow", "deny"})
    with Guard.from_file(policy) as guard:
        assert guard.admit(Call("t")).rule == "q"
    if database_url.startswith("sqlite"):
        with contextlib.closing(sqlite3.connect(tmp_path / "state.db")) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_child_that_closes_its_guard_leaves_the_parents_connection_open(postgres, write_policy):
    script = """
import psycopg
def connections():
    with psycopg.connect(url) as own:
        others = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> %s"
        return set(own.execute(others, [own.info.backend_pid]))
before = connections()
if not os.fork():
    guard.close()
    sys.exit()
os.wait()
call(1)
assert before and before <= connections()
"""
    url = postgres.new_database()
    assert run(f"url = {url!r}{script}", write_policy(url, QUOTA)) == ["allow"] * 6


# As uWSGI forks by default: from C, without running Python's hooks.
UNANNOUNCED = """
if not ctypes.PyDLL(None).fork():
    call(1)
    os._exit(0)
os.wait()
call(1)
"""


def test_a_fork_behind_pythons_back_never_uses_an_inherited_connection(database_url, write_policy):
    *_, in_child, in_parent = run(UNANNOUNCED, write_policy(database_url, QUOTA))
    assert ("lazy-apps" if database_url.startswith("sqlite") else "allow") in in_child
    assert in_parent == "allow"


def test_such_a_fork_works_if_the_parent_has_only_loaded_the_policy(write_policy):
    script = f"guard.close()\nguard = Guard.from_file(sys.argv[1]){UNANNOUNCED}"
    assert run(script, write_policy("sqlite:///state.db", QUOTA)) == ["allow"] * 7
