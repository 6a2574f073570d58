"""A PostgreSQL server that is stopped with its connections open.

It stays stopped until each test has its answers, so a call that waited for it would never return.
One test adds up the waits that a call asks for. `benchmarks/stalls.py` measures them by the clock.
"""

import asyncio
import collections
import contextlib
import http.client
import json
import os
import secrets
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from urllib.parse import urlsplit

import psycopg
import pytest

from support import Clock, in_threads, rule
from support.postgres import USER
from toolveto import Call, Guard

CALL = Call("tool", session="s")
FREE = Call("needs-no-state", session="s")
QUOTA = rule("quota", scope="tool", max=2, id="q")
BRIEF = {"timeout_seconds": 1}


def in_background(work):
    future = Future()

    def run():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def promptly(work):
    """What `work` returns. The limit only ends a test that would otherwise hang."""
    return in_background(work).result(timeout=20)


def once_it_works(guard, call=CALL):
    """The first decision that is not a failure of the store."""
    deadline = time.monotonic() + 30
    while (decision := guard.admit(call, wait=False)).failed:
        assert time.monotonic() < deadline, decision.reason
        time.sleep(0.01)
    return decision


def assert_denied_for_the_stall(*decisions):
    for each in decisions:
        assert (each.verdict, each.failed, "not answer" in each.reason) == ("deny", True, True)


@pytest.fixture(params=["direct", "pgbouncer"])
def url(request, postgres):
    direct = postgres.new_database()
    if request.param == "direct":
        yield direct
    else:
        with postgres.pgbouncer() as port:
            yield f"postgresql://{USER}@127.0.0.1:{port}{urlsplit(direct).path}"


def test_many_waiting_calls_are_denied_spend_nothing_and_then_work_resumes(
    postgres, url, write_policy
):
    with Guard.from_file(write_policy(url, QUOTA, state=BRIEF)) as guard:
        assert once_it_works(guard).verdict == "allow"
        with postgres.stalled():
            decisions = promptly(lambda: in_threads(40, lambda _: guard.admit(CALL)))
            assert_denied_for_the_stall(*decisions)
            assert guard.admit(FREE).verdict == "allow"
        assert [once_it_works(guard).verdict for _ in range(2)] == ["allow", "deny"]


def test_a_call_waits_once_however_often_it_needs_the_store(postgres, write_policy):
    rules = QUOTA, rule("audit", to="store")
    with Guard.from_file(write_policy(postgres.new_database(), *rules, state=BRIEF)) as guard:
        once_it_works(guard)
        with postgres.stalled():
            first, second = promptly(lambda: [guard.admit(CALL), guard.admit(FREE)])
        assert "did not answer in time" in first.reason
        assert "is still not answering" in second.reason
        assert once_it_works(guard).verdict == "allow"


@pytest.fixture
def seconds_waited(monkeypatch):
    """For each thread, the sum of its waits that ran out. A busy machine can only lower it."""
    waited = collections.Counter()
    wait_for_thread, wait_for_socket = threading.Condition.wait, psycopg.Connection.wait

    def counting_threads(self, timeout=None):
        was_woken = wait_for_thread(self, timeout)
        waited[threading.get_ident()] += 0 if was_woken else timeout
        return was_woken

    def counting_polls(steps, interval):
        ready = None
        while True:
            try:
                ready = yield steps.send(ready)
            except StopIteration as end:
                return end.value
            waited[threading.get_ident()] += 0 if ready else interval

    def counting_sockets(self, steps, interval, **options):
        return wait_for_socket(self, counting_polls(steps, interval), interval, **options)

    monkeypatch.setattr(threading.Condition, "wait", counting_threads)
    monkeypatch.setattr(psycopg.Connection, "wait", counting_sockets)
    return waited


@pytest.mark.parametrize("callers", [1, 40])
def test_no_call_waits_for_longer_than_timeout_seconds(
    postgres, write_policy, seconds_waited, callers
):
    def admit(_number):
        before = seconds_waited[threading.get_ident()]
        assert_denied_for_the_stall(guard.admit(CALL))
        return seconds_waited[threading.get_ident()] - before

    rules = QUOTA, rule("audit", to="store")
    with Guard.from_file(write_policy(postgres.new_database(), *rules, state=BRIEF)) as guard:
        once_it_works(guard)
        with postgres.stalled():
            waits = promptly(lambda: in_threads(callers, admit))
    assert 0 < max(waits) <= BRIEF["timeout_seconds"]


def test_a_guard_opens_and_closes(postgres, write_policy):
    policy = write_policy(postgres.new_database(), QUOTA, state={**BRIEF, "idle_seconds": 60})
    before = Guard.from_file(policy)
    once_it_works(before)
    with postgres.stalled():
        before.admit(Call("needs-no-state", session="new"))
        promptly(before.close)
        during = promptly(lambda: Guard.from_file(policy))
        assert_denied_for_the_stall(promptly(lambda: during.admit(CALL)))
    with during:
        assert once_it_works(during).verdict == "allow"


def test_calls_that_wait_in_the_inbox_are_denied_and_so_are_new_ones(postgres, write_policy):
    policy = write_policy(
        postgres.new_database(), rule("ask"), state=BRIEF, approvals={"via": "inbox"}
    )

    async def ask(tool):
        calls = [Call(tool, {"order": n}, session="s") for n in range(12)]
        return await asyncio.gather(*map(guard.aadmit, calls))

    with Guard.from_file(policy) as guard:
        waiting = in_background(lambda: asyncio.run(ask("early")))
        while len(guard.approver.ledger.pending()) < 12:
            assert not waiting.done()
            time.sleep(0.02)
        with postgres.stalled():
            assert_denied_for_the_stall(*promptly(lambda: asyncio.run(ask("late"))))
            assert_denied_for_the_stall(*waiting.result(timeout=20))
        assert once_it_works(guard).verdict == "ask"


def test_a_call_that_needs_no_store_does_not_wait_and_keeps_its_session(postgres, write_policy):
    clock, state = Clock(), {"idle_seconds": 60, "timeout_seconds": 600}
    policy = write_policy(postgres.new_database(), {**QUOTA, "max": 1}, state=state)
    with Guard.from_file(policy, clock=clock) as guard:
        for session in ("s", "idle", "back"):
            guard.admit(Call("tool", session=session))
        with postgres.stalled():
            for _ in range(4):
                clock.now += 50
                assert promptly(lambda: guard.admit(FREE)).verdict == "allow"
            guard.admit(Call("needs-no-state", session="back"))
        assert guard.admit(CALL).rule == "q"
    with Guard.from_file(policy, clock=clock) as other:
        verdicts = [other.admit(Call("tool", session=s)).verdict for s in ("s", "idle", "back")]
    assert verdicts == ["deny", "allow", "allow"]


def test_calls_made_during_an_outage_reach_other_processes_after_it(postgres, write_policy):
    clock, state = Clock(), {"idle_seconds": 60, **BRIEF}
    policy = write_policy(postgres.new_database(), {**QUOTA, "max": 1}, state=state)
    with (
        Guard.from_file(policy, clock=clock) as busy,
        Guard.from_file(policy, clock=clock) as other,
    ):
        once_it_works(busy)
        with postgres.stalled():
            for _ in range(2):
                clock.now += 50
                busy.admit(FREE)
                assert_denied_for_the_stall(promptly(lambda: busy.admit(CALL)))
        deadline = time.monotonic() + 30
        while other.check(CALL).rule != "q" or other.check(CALL).failed:
            assert time.monotonic() < deadline
            time.sleep(0.01)


def test_serve_obeys_sigterm(postgres, write_policy):
    policy = write_policy(postgres.new_database(), QUOTA, state={**BRIEF, "idle_seconds": 60})
    token = secrets.token_hex()
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    body = json.dumps({"tool": "tool", "session": "s", "wait": False})
    command = [sys.executable, "-m", "toolveto_cli", "serve", "-p", policy, "--port", "0"]
    environment = {**os.environ, "TOOLVETO_SERVE_TOKEN": token}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = urlsplit(server.stdout.readline().strip()).port
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, 30)) as link:
                link.request("POST", "/v1/admit", body, headers)
                assert "verdict" in json.load(link.getresponse())
                with postgres.stalled():
                    link.request("POST", "/v1/admit", body, headers)
                    time.sleep(0.2)
                    server.send_signal(signal.SIGTERM)
                    assert server.wait(timeout=20) == 0
        finally:
            server.kill()
