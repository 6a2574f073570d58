"""Several processes on one database: races, restarts and kills."""

import multiprocessing
import os
import random
import signal
import time

import pytest

from support import rule
from toolveto import Call, Guard
from toolveto_approvals.requests import CannotAnswer, Person

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it forks and kills processes")

INBOX = {"approvals": {"via": "inbox"}}


@pytest.fixture(scope="module")
def processes():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["toolveto_store", "toolveto_approvals.inbox", "psycopg"])
    return context


# Run in other processes, which cannot import a test module, so they are given as text.
WORKER = """
from toolveto import Call, Guard
from toolveto_approvals.requests import CannotAnswer, Person

start.wait()
with Guard.from_file(policy) as guard:
    start.wait()
    try:
        results.put(eval(work))
    except CannotAnswer:
        results.put(None)
"""


def race(processes, policy, work):
    """What an expression gives in each of 8 processes, which open the store at the same moment."""
    names = {
        "policy": policy,
        "work": work,
        "start": processes.Barrier(8),
        "results": processes.Queue(),
    }
    workers = [processes.Process(target=exec, args=(WORKER, names)) for _ in range(8)]
    for worker in workers:
        worker.start()
    results = [names["results"].get(timeout=60) for _ in workers]
    for worker in workers:
        worker.join()
    return results


def test_8_processes_migrate_at_once_and_get_exactly_a_quota_of_100(
    processes, database_url, write_policy
):
    policy = write_policy(database_url, rule("quota", max=100, per="global"))
    work = "[(d.verdict, d.failed) for d in map(guard.admit, [Call('t')] * 20)]"
    decisions = [each for result in race(processes, policy, work) for each in result]
    assert sorted(decisions) == [("allow", False)] * 100 + [("deny", False)] * 60


def test_8_processes_give_one_answer_and_one_run(processes, database_url, write_policy):
    policy = write_policy(database_url, rule("ask"), **INBOX)
    admit = "guard.admit(Call('refund', {'order': 7}, session='s'), wait=False)"
    [request_id] = set(race(processes, policy, f"{admit}.request_id"))
    approve = f"guard.approver.ledger.answer({request_id!r}, 'approved', Person('kim')).id"
    assert list(filter(None, race(processes, policy, approve))) == [request_id]
    assert sorted(race(processes, policy, f"{admit}.verdict")) == ["allow"] + ["ask"] * 7


AGENT = """
from toolveto import Call, Guard

guard = Guard.from_file(policy)
for order in range(10**6):
    if not (runs.exists() and str(order) in runs.read_text().split()):
        decision = guard.admit(Call("refund", {"order": order}, session="s"))
        assert decision.verdict == "allow", decision.reason
        with runs.open("a") as file:
            print(order, file=file)
"""


def wait_for_request(ledger):
    deadline = time.monotonic() + 30
    while not (pending := ledger.pending()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return pending


def test_a_restarted_agent_finds_its_request_and_runs_once(
    processes, database_url, write_policy, tmp_path
):
    policy = write_policy(database_url, rule("ask"), **INBOX)
    agent = processes.Process(
        target=exec, args=(AGENT, {"policy": policy, "runs": tmp_path / "runs"})
    )
    with Guard.from_file(policy) as guard:
        ledger, call = guard.approver.ledger, Call("refund", {"order": 0}, session="s")
        agent.start()
        [request] = wait_for_request(ledger)
        os.kill(agent.pid, signal.SIGKILL)
        agent.join()
        assert guard.admit(call, wait=False).request_id == request.id
        ledger.answer(request.id, "approved", Person("kim"))
        assert (guard.admit(call).approver, ledger.pending()) == ("kim", [])
        assert guard.admit(call, wait=False).request_id not in (None, request.id)


def test_killing_an_agent_at_random_loses_no_request_and_runs_nothing_twice(
    processes, database_url, write_policy, tmp_path
):
    policy, runs = write_policy(database_url, rule("ask"), **INBOX), tmp_path / "runs"
    pause, seen, approved = random.Random(5).uniform, set(), []
    runs.touch()
    with Guard.from_file(policy) as guard:
        ledger = guard.approver.ledger
        for _ in range(8):
            agent = processes.Process(target=exec, args=(AGENT, {"policy": policy, "runs": runs}))
            agent.start()
            for last in (False, False, True):
                [request] = wait_for_request(ledger)
                seen.add(request.id)
                time.sleep(pause(0, 0.02))
                approved.append(ledger.answer(request.id, "approved", Person("kim")).args["order"])
                time.sleep(pause(0, 0.08) * last)
            os.kill(agent.pid, signal.SIGKILL)
            agent.join()
            assert agent.exitcode == -signal.SIGKILL
        ran = list(map(int, runs.read_text().split()))
        assert ran == list(range(len(ran)))
        assert set(ran) <= set(approved)
        assert {ledger.get(each).status for each in seen} == {"approved"}
        assert len(ran) <= sum(ledger.get(each).used for each in seen)
        with pytest.raises(CannotAnswer):
            ledger.answer(seen.pop(), "rejected", Person("lee"))
