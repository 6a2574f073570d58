import asyncio

import pytest

from support import Clock, guard_of, in_threads, rule, watch
from toolveto import Allow, Call, Deny, Guard, MemoryStore, Result

CALL = Call("tool", session="s")


def admitted(guard, times, call=CALL):
    return [guard.admit(call).verdict for _ in range(times)].count("allow")


def with_state(guard, work, session="s"):
    """What `work(state)` returns, run as a claim."""
    returned = []
    undo = guard.add("claim", "probe", lambda ctx: returned.append(work(ctx.state)))
    decision = guard.admit(Call("tool", session=session))
    undo()
    return returned[0] if decision.verdict == "allow" else decision


def test_values_sets_counters_and_expiry():
    clock = Clock()
    guard = Guard(clock=clock)

    def write(state):
        state.set("kept", {"a": [1]})
        state.set("brief", 1, ttl=10)
        state.set("gone", 1)
        state.delete("gone")
        state.increment("count", 2, ttl=10)
        for member, ttl in [("x", None), ("y", 10), ("z", None)]:
            state.add("kept", member, ttl)
        state.discard("kept", "z")
        return read(state)

    def read(state):
        values = [state.get(name) for name in ("kept", "brief", "gone", "count")]
        return values, state.members("kept"), state.contains("kept", "y")

    fresh = [{"a": [1]}, 1, None, 2], {"x", "y"}, True
    assert with_state(guard, write) == with_state(guard, read) == fresh
    clock.now += 10
    assert with_state(guard, read) == ([{"a": [1]}, None, None, None], {"x"}, False)


def test_state_is_per_session_until_it_is_forgotten(two_per_session):
    guard = guard_of(two_per_session)
    assert [admitted(guard, 3), admitted(guard, 3, Call("tool", session="other"))] == [2, 2]
    guard.forget_session("s")
    assert [admitted(guard, 3), admitted(guard, 3, Call("tool", session="other"))] == [2, 0]


def test_a_rule_that_needs_state_denies_a_call_without_a_session(two_per_session):
    decision = guard_of(two_per_session).admit(Call("tool"))
    assert (decision.verdict, decision.rule, decision.failed) == ("deny", "two", False)
    assert "no session" in decision.reason


@pytest.mark.parametrize("hook", ["rewrite", "pre_tool"])
def test_state_is_read_only_while_judging(hook):
    guard = Guard()
    guard.add(hook, "writer", lambda ctx: ctx.state.set("k", 1))
    assert "read-only" in guard.admit(CALL).reason


@pytest.mark.parametrize(
    "obstacle", [("claim", lambda call: Deny()), ("observe", lambda event: 1 / 0)]
)
def test_claims_are_undone_if_the_call_does_not_run(two_per_session, obstacle):
    guard = guard_of(two_per_session)
    undo = guard.add(obstacle[0], "obstacle", obstacle[1])
    assert admitted(guard, 3) == 0
    undo()
    assert admitted(guard, 3) == 2


def test_an_undo_keeps_what_another_call_claimed_meanwhile(two_per_session):
    guard = guard_of(two_per_session)

    def fail_after_another_call(event):
        if event.call.tool == "slow" and event.outcome == "admitted":
            guard.admit(CALL)
            raise OSError

    guard.add("observe", "log", fail_after_another_call)
    assert guard.admit(Call("slow", session="s")).verdict == "deny"
    assert admitted(guard, 3) == 1


def test_check_spends_nothing_and_a_tools_error_refunds_nothing(two_per_session):
    guard = guard_of(two_per_session)
    assert {guard.check(CALL).verdict for _ in range(5)} == {"allow"}
    guard.finish(guard.admit(CALL), Result(error="it broke"))
    assert admitted(guard, 3) == 1


def test_a_fork_shares_its_parents_state_but_cannot_reach_into_it(two_per_session):
    root = guard_of(two_per_session)
    assert [admitted(root.fork({"rules": [two_per_session]}), 1), admitted(root, 3)] == [1, 1]


def test_claims_are_exact_when_threads_race(make_kind):
    def claim(self, ctx):
        used = ctx.state.get("used", 0)
        ctx.state.set("used", used + 1)
        return Deny() if used >= 100 else None

    make_kind("hundred", claim=claim)
    guard = guard_of(rule("hundred"))
    assert sum(in_threads(16, lambda _: admitted(guard, 20))) == 100


def test_claims_are_exact_when_async_hooks_interleave(make_kind):
    async def claim(self, ctx):
        seats = ctx.state.members("seats")
        await asyncio.sleep(0)
        ctx.state.add("seats", str(len(seats)))
        return Deny() if len(seats) >= 5 else Allow()

    async def race():
        return await asyncio.gather(*(guard.aadmit(CALL) for _ in range(20)))

    make_kind("seats", claim=claim)
    guard = guard_of(rule("seats"))
    assert [each.verdict for each in asyncio.run(race())].count("allow") == 5


def test_a_full_store_denies_rather_than_forgets():
    clock = Clock()
    guard = Guard(store=MemoryStore(max_entries=2), clock=clock)
    with_state(guard, lambda state: state.set("k", "first"), "a")
    with_state(guard, lambda state: state.set("k", 1, ttl=5), "b")
    refused = with_state(guard, lambda state: state.set("k", 1), "c")
    assert (refused.failed, "store is full" in refused.reason) == (True, True)
    clock.now += 5
    assert with_state(guard, lambda state: state.increment("k"), "c") == 1
    assert with_state(guard, lambda state: state.get("k"), "a") == "first"


class Touchy(MemoryStore):
    def __init__(self, touch):
        super().__init__()
        self.touch = touch


def test_a_store_hears_of_each_admission_that_has_a_session():
    touched = []
    guard = Guard(store=Touchy(touched.append))
    guard.check(CALL)
    guard.admit(Call("tool"))
    assert (guard.admit(CALL).verdict, touched) == ("allow", ["s"])


def test_a_store_that_cannot_keep_a_session_alive_denies_on_the_record():
    guard = Guard(store=Touchy(lambda session: 1 / 0))
    events = watch(guard)
    decision = guard.admit(CALL)
    assert (decision.verdict, decision.rule, decision.failed) == ("deny", "guard", True)
    assert "ZeroDivisionError" in decision.reason
    assert [event.outcome for event in events] == ["denied"]


def test_shared_state_is_apart_for_each_session_and_name_and_needs_a_session():
    guard, counts = guard_of(), []

    def count(call, ctx):
        counts.append(ctx.shared_state(call.tool).increment("n"))

    guard.add("claim", "count", count)
    for name, session in ["as", "as", "bs", "at"]:
        guard.admit(Call(name, session=session))
    assert (counts, guard.admit(Call("a")).verdict) == ([1, 2, 1, 1], "deny")


def test_a_forks_function_cannot_reach_the_state_of_its_parents_namesake():
    parent = guard_of()
    fork = parent.fork()
    parent.add("claim", "count", lambda ctx: Deny() if ctx.state.increment("n") > 1 else None)
    fork.add("claim", "count", lambda ctx: ctx.state.set("n", 0))
    assert admitted(fork, 3) == 1
