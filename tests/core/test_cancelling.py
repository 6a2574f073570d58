"""What is spent equals what ran, however a call is cancelled."""

import asyncio
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from support import guard_of, rule, watch
from toolveto import Call, Guard, Result

CALL = Call("t", session="s")


def left_of(guard, most):
    """How much of the quota is left. It spends that."""
    return next(n for n in range(most + 1) if guard.admit(CALL).verdict == "deny")


@pytest.mark.parametrize("keys", [{}, {"window_seconds": 3600}], ids=["total", "window"])
@pytest.mark.parametrize("is_async", [True, False], ids=["async", "plain"])
def test_calls_under_anyio_deadlines_spend_only_if_they_run(tmp_path, keys, is_async):
    state = {"url": f"sqlite:///{tmp_path}/state.db", "timeout_seconds": 60}
    guard = Guard.from_dict({"state": state, "rules": [rule("quota", max=120, **keys)]})
    events, ran, seeded = watch(guard), [], random.Random(1)

    async def async_tool():
        ran.append(True)

    async def caller():
        for _ in range(40):
            with anyio.move_on_after(seeded.choice([0, 0.0005, 0.002, 0.01, 60])):
                await guard.arun(CALL, async_tool if is_async else lambda: ran.append(True))

    async def main():
        await asyncio.gather(caller(), caller(), caller())

    with guard:
        asyncio.run(main())
        last = {event.decision.id: event.outcome for event in events}
        assert 0 < len(ran) < 120
        assert "admitted" not in last.values()
        assert len([each for each in last.values() if each != "denied"]) == len(ran)
        assert left_of(guard, 120) == 120 - len(ran)


@pytest.mark.parametrize("hook", ["pre_tool", "claim", "observe"])
def test_a_call_that_is_cancelled_again_and_again_is_refunded_before_it_returns(hook):
    guard = guard_of(rule("quota", max=1))
    events, entered, go_on = watch(guard), threading.Event(), threading.Event()
    guard.add(hook, "slow", lambda: entered.set() or (go_on.wait(60) and None), blocking=True)

    async def main():
        task = asyncio.ensure_future(guard.aadmit(CALL))
        await asyncio.to_thread(entered.wait, 60)
        for _ in range(5):
            task.cancel()
            await asyncio.sleep(0)
        go_on.set()
        while not task.done():
            task.cancel()
            await asyncio.sleep(0.001)
        assert task.cancelled()

    asyncio.run(main())
    told = ["admitted", "denied"] if hook == "observe" else ["denied"]
    assert [event.outcome for event in events] == told
    assert left_of(guard, 1) == 1


def test_a_function_that_is_still_waiting_for_a_thread_never_runs_and_is_refunded():
    guard, ran, free = guard_of(rule("quota", max=1)), [], threading.Event()
    events = watch(guard)

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(1))
        busy = loop.run_in_executor(None, free.wait, 60)
        with anyio.move_on_after(0.01):
            await guard.arun(CALL, lambda: ran.append(True))
        free.set()
        await busy

    asyncio.run(main())
    assert (ran, events[-1].outcome, left_of(guard, 1)) == ([], "denied", 1)


def test_a_finished_call_cannot_be_refunded():
    guard = guard_of(rule("quota", max=1))
    decision = guard.admit(CALL)
    guard.finish(decision, Result("done"))
    guard.withdraw(decision)
    assert left_of(guard, 1) == 0


def test_a_withdrawn_delivery_is_judged_again():
    guard = guard_of(rule("quota", max=1))
    withdrawn = guard.withdraw(guard.admit(CALL, delivery_key="k"), "No worker was free.")
    assert (withdrawn.verdict, withdrawn.reason) == ("deny", "No worker was free.")
    assert guard.admit(CALL, delivery_key="k").id != withdrawn.id
    assert left_of(guard, 1) == 0
