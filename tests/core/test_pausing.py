"""Asks that outlive the call: named groups, and an approver that keeps its own requests."""

import asyncio
import dataclasses
import queue
import threading
from pathlib import PurePath

import pytest

from support import Clock, guard_of, rule, watch, where
from toolveto import Allow, Ask, Call, Deny, Guard, MemoryStore

CALL = Call("tool", {"n": 1}, session="s")


class Desk:
    """The least that the kernel takes for an inbox. An answer is used once."""

    def __init__(self, answer=None):
        self.answer, self.asked, self.relayed = answer, [], []

    def __call__(self, decision):
        return self.poll(decision)

    def poll(self, decision):
        self.asked.append(decision)
        answer, self.answer = self.answer, None
        return answer or "ticket"

    def relay(self, request_id, answer):
        self.relayed.append((request_id, answer))


def paused_at(desk, **options):
    policy = {"rules": [rule("ask", id="r")], "approvals": {"timeout_seconds": 10}}
    guard = Guard.from_dict(policy, approver=desk, **options)
    return guard, guard.admit(CALL, wait=False)


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize("amount", [500, "lots"])
def test_only_an_inbox_can_answer_for_a_group(wait, amount):
    table = rule("ask", where("n", "gt", 100), approvers=["finance"], id="r")
    call = Call("tool", {"n": amount}, session="s")
    decision = guard_of(table, approver=lambda _: Allow()).admit(call, wait=wait)
    assert (decision.verdict, decision.rule, decision.failed) == ("deny", "r", False)
    assert "named group" in decision.reason
    desk = Desk(Allow())
    decision = guard_of(table, approver=desk).admit(call, wait=wait)
    assert (decision.verdict, decision.approver) == ("allow", "Desk")
    assert desk.asked[0].asks[0].terms.approvers == ("finance",)


def test_an_inbox_has_the_last_word_on_its_request():
    desk = Desk()
    guard, paused = paused_at(desk)
    assert (paused.verdict, paused.request_id) == ("ask", "ticket")
    assert guard.resume("ticket", Allow()).verdict == "ask"
    assert desk.relayed == [("ticket", Allow())]
    desk.answer = Allow()
    assert guard.resume("ticket", Allow()).verdict == "allow"


@pytest.mark.parametrize("method", ["poll", "relay"])
def test_a_broken_inbox_denies(method):
    desk = Desk()
    guard, _ = paused_at(desk)
    setattr(desk, method, lambda *_: 1 / 0)
    decision = guard.resume("ticket", Allow())
    assert (decision.verdict, decision.failed) == ("deny", True)
    assert "The approver failed: ZeroDivisionError" in decision.reason


@pytest.mark.parametrize(("seconds", "expected"), [(19, ("allow", "r")), (21, ("deny", "guard"))])
def test_an_inboxes_answer_can_be_collected_for_twice_the_timeout(seconds, expected):
    desk, clock = Desk(), Clock()
    guard, _ = paused_at(desk, clock=clock)
    desk.answer = Allow()
    clock.advance(seconds)
    decision = guard.resume("ticket", Allow())
    assert (decision.verdict, decision.rule) == expected


@pytest.mark.parametrize(("desk", "expected"), [(None, "deny"), (Desk(), "ask")])
def test_a_request_that_cannot_be_stored_stands_only_in_an_inbox(desk, expected):
    assert paused_at(desk, store=MemoryStore(max_entries=1))[1].verdict == expected


def test_an_approver_can_tell_apart_calls_that_look_alike_when_masked():
    desk = Desk()
    guard = guard_of(rule("ask"), approver=desk)
    guard.add("mask", "hide", lambda value: {"n": "?"} if isinstance(value, dict) else value)
    for n in (1, 1, 2):
        guard.admit(Call("tool", {"n": n}, session="s"), wait=False)
    first, again, other = desk.asked
    assert first.call == other.call
    assert first.fingerprint == again.fingerprint != other.fingerprint


def test_the_record_of_a_resumed_call_names_its_request_and_who_answered():
    guard, paused = paused_at(None)
    events = watch(guard)
    decision = guard.resume(paused.request_id, Deny("Too late."))
    assert (events[0].resumes, decision.approver) == (paused.request_id, "host")
    assert decision.reason == f"Approval was refused: Too late. Asked because: {paused.message}"
    assert decision.source == paused.source


def test_only_a_rule_that_asked_is_told_that_it_was_approved(make_kind):
    told = {}
    make_kind(
        "k",
        pre_tool=lambda self, ctx: Ask() if ctx.rule_id == "asks" else None,
        claim=lambda self, ctx: told.update({ctx.rule_id: ctx.approved}),
    )
    guard_of(rule("k", id="asks"), rule("k", id="quiet"), approver=lambda _: Allow()).admit(CALL)
    assert told == {"asks": True, "quiet": False}


@pytest.mark.parametrize("wait", [True, False])
def test_nobody_is_asked_about_a_call_that_cannot_be_masked(wait):
    desk = Desk(Allow())
    guard = guard_of(rule("ask"), approver=desk)
    guard.add("mask", "broken", lambda value: 1 / 0 if isinstance(value, dict) else value)
    decision = guard.admit(CALL, wait=wait)
    assert (decision.verdict, decision.rule, desk.asked) == ("deny", "broken", [])


def test_the_record_says_how_much_of_a_decision_was_a_persons_time():
    guard = guard_of(rule("ask"), approver=lambda _: Allow())
    events = watch(guard)
    guard.admit(CALL)
    assert events[0].kind == "decision"
    assert 0 < events[0].waited <= events[0].duration


def test_a_call_that_is_cancelled_while_a_person_decides_is_recorded_as_denied():
    async def main():
        async def approver(decision):
            task.cancel()
            await asyncio.sleep(1)

        guard = guard_of(rule("ask"), approver=approver)
        events = watch(guard)
        task = asyncio.create_task(guard.aadmit(CALL))
        with pytest.raises(asyncio.CancelledError):
            await task
        return events

    [event] = asyncio.run(main())
    assert event.outcome == "denied"
    assert "cancelled before it ran" in event.decision.reason


def test_an_interrupt_after_a_denial_does_not_record_it_twice():
    guard = guard_of(rule("denylist"))
    events = watch(guard)

    def interrupt():
        raise KeyboardInterrupt

    guard.add("observe", "interrupt", interrupt)
    with pytest.raises(KeyboardInterrupt):
        guard.admit(CALL)
    assert [event.outcome for event in events] == ["denied"]


def test_a_paused_call_is_stored_as_a_secret_and_nothing_of_it_outlives_the_timeout():
    written = []

    class Noting(MemoryStore):
        def commit(self, changes, now):
            written.extend(entry for entry in changes.writes.values() if entry)
            return super().commit(changes, now)

    clock = Clock()
    paused_at(None, store=Noting(), clock=clock)
    assert {entry.expires for entry in written} == {clock.now + 10}
    assert [entry.secret for entry in written if isinstance(entry.value, dict)] == [True]


@dataclasses.dataclass
class Order:
    amount: int


@pytest.mark.parametrize(
    ("one", "other", "are_alike"),
    [
        (Order(1), Order(1), True),
        (Order(1), Order(2), False),
        (Order(1), dataclasses.make_dataclass("Refund", ["amount"])(1), False),
        (PurePath("a"), PurePath("a"), True),
        (PurePath("a"), PurePath("b"), False),
        ({"a", "b"}, {"a", "c"}, False),
        (object(), object(), False),
    ],
)
def test_objects_share_a_fingerprint_only_if_they_are_known_to_be_equal(one, other, are_alike):
    desk = Desk()
    guard = guard_of(rule("ask"), approver=desk)
    for value in (one, other):
        guard.admit(Call("tool", {"n": value}, session="s"), wait=False)
    assert (desk.asked[0].fingerprint == desk.asked[1].fingerprint) == are_alike


def test_a_fingerprint_takes_in_the_context_but_not_its_trace_or_the_order_of_keys():
    desk = Desk()
    guard = guard_of(rule("ask"), approver=desk)
    for context in [{"a": 1, "b": 2}, {"b": 2, "a": 1, "traceparent": "t"}, {"a": 2, "b": 2}]:
        guard.admit(Call("tool", context=context), wait=False)
    for _ in range(2):
        guard.admit(Call("tool", {"keys": {1: "of", "two": "types"}}), wait=False)
    first, same, *others = (each.fingerprint for each in desk.asked)
    assert first == same
    assert len({first, *others}) == 4


@pytest.mark.parametrize("waits_async", [False, True])
def test_an_inbox_gets_time_to_close_a_request_that_timed_out(waits_async):
    closed = []

    class Slow(Desk):
        async def __call__(self, decision):
            try:
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0.05)
                closed.append(decision.call.tool)

    guard = guard_of(rule("ask", timeout_seconds=0.05), approver=Slow())
    decision = asyncio.run(guard.aadmit(CALL)) if waits_async else guard.admit(CALL)
    assert "timed out" in decision.reason
    assert closed == ["tool"]


@pytest.mark.parametrize(
    ("approver", "wait", "expected"), [(None, True, False), (None, False, True), (len, True, True)]
)
def test_a_hook_knows_whether_anyone_could_answer(approver, wait, expected):
    guard, told = guard_of(approver=approver), []
    guard.add("pre_tool", "note", lambda ctx: told.append(ctx.has_approver))
    guard.admit(CALL, wait=wait)
    assert told == [expected]


def test_an_approver_that_blocks_its_loop_does_not_hold_up_the_denial():
    is_denied, came_first = threading.Event(), queue.Queue()

    async def approver(decision):
        came_first.put(is_denied.wait(10))

    decision = guard_of(rule("ask", timeout_seconds=0.05), approver=approver).admit(CALL)
    is_denied.set()
    assert "timed out" in decision.reason
    assert came_first.get(timeout=10)
