"""Large calls: refused early, kept off the event loop, and not held without a bound."""

import asyncio
import contextlib
import gc
import threading
import weakref

import pytest

from support import guard_of, rule
from toolveto import Call, Deny, Guard, MemoryStore, PolicyError, Result
from toolveto._policy import collector

MIB = 1024 * 1024


class Counted(list):
    """A list that counts the items that are read from it."""

    reads = 0

    def __iter__(self):
        for item in super().__iter__():
            self.reads += 1
            yield item


@pytest.mark.parametrize(("item", "count"), [(1, 9_000_000), (0.12345678901234567, 3_000_000)])
def test_a_flood_of_numbers_is_refused_before_all_of_it_is_read(item, count):
    numbers = Counted([item] * count)
    assert guard_of().check(Call("t", {"numbers": numbers})).rule == "limit"
    assert numbers.reads < count / 2


def test_only_large_calls_and_results_leave_the_event_loop():
    guard, threads = guard_of(), []
    for hook in ("pre_tool", "post_tool"):
        guard.add(hook, "where", lambda: threads.append(threading.current_thread()))

    async def on_the_loop(args, data):
        threads.clear()
        await guard.afinish(await guard.aadmit(Call("t", args)), Result(data))
        return [each is threading.current_thread() for each in threads]

    assert asyncio.run(on_the_loop({"a": "ls"}, {"rows": [1, "x"]})) == [True, True]
    assert asyncio.run(on_the_loop({"a": "ls; " * 1000}, "x")) == [False, False]
    for data in ("x" * MIB, list(range(50_000)), object()):
        assert asyncio.run(on_the_loop({}, data)) == [True, False]


def test_deliveries_hold_no_more_than_their_cap():
    guard, judged, held = guard_of(), [], weakref.WeakSet()
    guard.add("pre_tool", "no", lambda: judged.append(True) or Deny())

    def is_judged(number):
        judged.clear()
        held.add(call := Call("t", {"a": str(number) * 5 * MIB}, id=str(number)))
        guard.admit(call, delivery_key=str(number))
        return bool(judged)

    assert all(map(is_judged, range(10, 30)))
    gc.collect()
    assert len(held) == 6  # Of 10 MiB each.
    assert (is_judged(29), is_judged(10)) == (False, True)


def test_paused_calls_in_memory_are_bounded_in_bytes():
    guard = Guard.from_dict({"rules": [rule("ask")]}, store=MemoryStore(max_bytes=5 * MIB))

    def pause():
        return guard.admit(Call("t", {"a": "x" * MIB}, session="s"), wait=False)

    first, _, refused = pause(), pause(), pause()
    assert (refused.verdict, "raise max_bytes" in refused.reason) == ("deny", True)
    guard.resume(first.request_id, Deny())
    assert pause().verdict == "ask"
    guard.forget_session("s")
    assert (pause().verdict, pause().verdict) == ("ask", "ask")


@pytest.mark.parametrize("is_enabled", [True, False])
@pytest.mark.parametrize("last_kind", ["denylist", "misspelt"])
def test_a_large_policy_leaves_the_garbage_collector_as_it_was(monkeypatch, is_enabled, last_kind):
    monkeypatch.setattr(collector, "_FEWEST_RULES", 2)
    rules = [{"kind": kind, "scope": "tool"} for kind in ("denylist", last_kind)]
    gc.enable() if is_enabled else gc.disable()
    try:
        with pytest.raises(PolicyError) if last_kind == "misspelt" else contextlib.nullcontext():
            Guard.from_dict({"rules": rules})
        assert gc.isenabled() is is_enabled
    finally:
        gc.enable()
