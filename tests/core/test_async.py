import asyncio
import threading
import time

import attrs
import pytest

import toolveto
from support import guard_of, rule, watch
from toolveto import Allow, Call, Deny, Guard, Result

CALL = Call("tool", session="s")


def test_async_hooks_work_under_both_apis_and_on_the_callers_loop():
    loops = []

    async def shout(call, result):
        loops.append(asyncio.get_running_loop())
        return Result(result.data.upper())

    async def main():
        sync = guard.run(CALL, lambda: "a").data
        return sync, (await guard.arun(CALL, lambda: "b")).data, asyncio.get_running_loop()

    guard = Guard()
    guard.add("post_tool", "shout", shout)
    *data, loop = asyncio.run(main())
    assert (data, loops[1]) == (["A", "B"], loop)


@pytest.mark.parametrize("waiter", ["kind", "approver"])
def test_the_loop_runs_on_while_a_plugin_or_a_person_blocks(make_kind, waiter):
    entered, released = threading.Event(), threading.Event()

    def block(_):
        entered.set()
        return Allow() if released.wait(10) else Deny()

    async def main():
        admitting = asyncio.create_task(guard.aadmit(CALL))
        while not entered.is_set():
            await asyncio.sleep(0.001)
        released.set()
        return await admitting

    make_kind("slow", {"blocking": True}, pre_tool=lambda self: block(self))
    guard = guard_of(rule("slow" if waiter == "kind" else "ask"), approver=block)
    assert asyncio.run(main()).verdict == "allow"


def test_waiting_calls_need_no_threads():
    async def main():
        waiting, answered = [], asyncio.Event()

        async def approver(decision):
            waiting.append(threading.active_count())
            if len(waiting) == 500:
                answered.set()
            await answered.wait()
            return Allow()

        guard = guard_of(rule("ask"), approver=approver)
        decisions = await asyncio.gather(*(guard.aadmit(CALL) for _ in range(500)))
        return {each.verdict for each in decisions}, max(waiting)

    threads = threading.active_count()
    verdicts, most_threads = asyncio.run(main())
    assert (verdicts, most_threads <= threads) == ({"allow"}, True)


@pytest.mark.parametrize("during", ["pre_tool", "approval", "observe"])
def test_a_cancelled_call_does_not_run_or_spend_and_is_recorded(two_per_session, during):
    ran = []

    async def main():
        loop = asyncio.get_running_loop()

        async def pre_tool(call):
            if during == "pre_tool":
                task.cancel()
                await asyncio.Event().wait()

        async def approver(decision):
            if during == "approval":
                task.cancel()
            return Allow()

        def observe(event):
            if during == "observe":
                noticed = threading.Event()
                loop.call_soon_threadsafe(lambda: (task.cancel(), noticed.set()))
                noticed.wait(10)

        root = guard_of(two_per_session, approver=approver)
        guard = root.fork({"default": "ask"})
        guard.add("pre_tool", "slow", pre_tool)
        guard.add(
            "observe", "slow", lambda e: e.outcome == "admitted" and observe(e), blocking=True
        )
        events = watch(guard)
        task = asyncio.create_task(guard.arun(CALL, lambda: ran.append(True)))
        with pytest.raises(asyncio.CancelledError):
            await task
        return events[-1].outcome, [root.admit(CALL).verdict for _ in range(3)]

    assert asyncio.run(main()) == ("denied", ["allow", "allow", "deny"])
    assert ran == []


def test_a_tool_that_is_cancelled_while_it_runs_is_recorded():
    async def tool():
        asyncio.current_task().cancel()
        await asyncio.sleep(0)

    guard = Guard()
    events = watch(guard)
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(guard.arun(CALL, tool))
    assert [event.outcome for event in events] == ["admitted", "cancelled"]


def test_pause_resume_stop_and_deliveries_have_async_forms():
    async def main():
        guard = guard_of(rule("ask"))
        twice = [guard.aadmit(CALL, wait=False, delivery_key="k") for _ in range(2)]
        first, second = await asyncio.gather(*twice)
        resumed = await guard.aresume(first.request_id, Allow())
        result = await guard.afinish(resumed, Result(7))
        checked, stopped = await guard.acheck(CALL), await guard.astop("s")
        return first is second, result.data, checked.verdict, stopped.verdict

    assert asyncio.run(main()) == (True, 7, "ask", "allow")


def test_run_refuses_an_async_function():
    with pytest.raises(TypeError, match="arun"):
        Guard().run(CALL, asyncio.sleep)


def test_a_kind_with_an_async_open_stays_on_one_loop(make_kind):
    loops = set()

    async def note_loop(self, ctx=None):
        loops.add(asyncio.get_running_loop())

    async def pre_tool(self):
        await note_loop(self)

    hooks = {"open": note_loop, "close": note_loop, "pre_tool": toolveto.hookimpl(pre_tool)}
    toolveto.kind("connected")(attrs.frozen(type("Connected", (), hooks)))
    guard = guard_of(rule("connected"))
    assert guard.admit(CALL).verdict == asyncio.run(guard.aadmit(CALL)).verdict == "allow"
    asyncio.run(guard.aclose())
    assert len(loops) == 1


def test_a_cancellation_interrupts_a_hook_that_has_only_just_started(monkeypatch):
    schedule, finished = asyncio.run_coroutine_threadsafe, []

    def schedule_and_dawdle(*args):
        future = schedule(*args)
        time.sleep(0.02)
        return future

    async def main():
        async def pre_tool(call):
            task.cancel()
            await asyncio.sleep(2)
            finished.append(True)

        guard = guard_of()
        guard.add("pre_tool", "slow", pre_tool)
        task = asyncio.create_task(guard.aadmit(CALL))
        with pytest.raises(asyncio.CancelledError):
            await task

    monkeypatch.setattr(asyncio, "run_coroutine_threadsafe", schedule_and_dawdle)
    asyncio.run(main())
    assert finished == []
