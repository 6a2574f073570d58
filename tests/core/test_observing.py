"""Who is told of an event, and what has been masked by then."""

import attrs
import pytest

from support import Clock, guard_of, rule, watch, where
from toolveto import Call, Deny, Guard, Result, ToolError

CALL = Call("tool", {"n": 1}, session="s")


def hide(value):
    if isinstance(value, str):
        return value.replace("private", "?")
    if isinstance(value, dict) and "private" in repr(value):
        return {key: hide(each) for key, each in value.items()}
    return value


@pytest.fixture
def told(make_kind):
    """The ids of the `watcher` rules that have been told of an event, in order."""
    ids = []
    make_kind("watcher", observe=lambda self, event, ctx: ids.append(event and ctx.rule_id))
    return ids


def test_an_observer_sees_a_results_error_and_metadata_masked():
    def failed(word):
        error = ToolError("io", f"a {word}", True, f"b {word}", {"c": word})
        return Result("private data", error, {"d": word})

    guard = guard_of()
    guard.add("mask", "hide", lambda value, ctx: hide(value))
    events = watch(guard)
    assert guard.finish(guard.admit(CALL), failed("private")) == failed("private")
    assert (events[-1].result, events[-1].call) == (failed("?"), CALL)


def test_a_value_from_the_environment_is_hidden_at_any_depth(monkeypatch):
    monkeypatch.setenv("HOST", "db.internal")
    guard = guard_of(rule("denylist", where("host", "equals", {"env": "HOST"})))
    events = watch(guard)
    guard.admit(Call("tool", {"to": [{"at": "at db.internal"}, 1], "rest": ["clean"]}))
    [[shown, number], rest] = events[0].call.args.values()
    assert (shown["at"][:3], number, rest) == ("at ", 1, ["clean"])
    assert "db.internal" not in shown["at"]


def test_with_a_broken_mask_the_refusal_is_recorded_without_data(told):
    guard = guard_of(rule("watcher", id="w"))
    events = watch(guard)
    decision = guard.admit(attrs.evolve(CALL, context={"a": 1}))
    guard.add("mask", "broken", lambda value: 1 / 0)
    assert guard.finish(decision, Result("data")).error.details["withheld"]
    [_, event] = events
    assert (event.outcome, event.result, told) == ("withheld", None, ["w", "w"])
    assert not event.call.args
    assert not event.call.context


def test_a_mask_that_changes_a_values_type_denies():
    guard = guard_of()
    guard.add("mask", "odd", lambda value: 7 if isinstance(value, dict) else value)
    watch(guard)
    decision = guard.admit(CALL)
    assert (decision.verdict, decision.rule, decision.failed) == ("deny", "guard", True)
    assert "into a int" in decision.reason


def test_a_long_reason_is_cut():
    guard = guard_of()
    guard.add("pre_tool", "wordy", lambda: Deny("x" * 5000))
    assert guard.check(CALL).reason == "x" * 2000 + "…"


def test_an_observer_is_told_of_the_calls_that_it_selects_and_of_every_stop(told):
    guard = guard_of(
        rule("watcher", id="all"),
        rule("watcher", id="other-tool", scope="other"),
        rule("watcher", where("n", "gt", 0), id="matches"),
        rule("watcher", where("n", "gt", 1), id="misses"),
        rule("watcher", id="excused", unless=where("n", "gt", 0)),
    )
    guard.admit(CALL)
    assert told == ["all", "matches"]
    told.clear()
    guard.stop("s")
    assert told == ["all", "other-tool", "matches", "misses", "excused"]


def test_an_observer_whose_matcher_fails_is_told(told, monkeypatch):
    guard = guard_of(rule("watcher", where("n", "gt", 5), id="w"))
    monkeypatch.setattr(type(guard.policies[0].rules[0].selector), "match", lambda *_: 1 / 0)
    guard.admit(CALL)
    assert told == ["w"]


def test_a_fork_tells_its_parents_observers_and_its_own_until_it_is_closed():
    parent = guard_of()
    fork = parent.fork()
    parents, forks = watch(parent), watch(fork)
    fork.admit(CALL)
    fork.stop("s")
    fork.close()
    fork.admit(CALL)
    assert [event.outcome for event in parents] == ["admitted", "stopped", "denied"]
    assert [event.outcome for event in forks] == ["admitted", "stopped"]


def test_an_observer_can_keep_state():
    guard, counts = guard_of(), []
    guard.add("observe", "count", lambda ctx: counts.append(ctx.state.increment("events")))
    assert [guard.admit(CALL).verdict for _ in range(2)] == ["allow", "allow"]
    assert counts == [1, 2]


def test_a_mask_reaches_the_context_reasons_and_what_the_approver_sees():
    asked = []
    tests = [where("word", "contains", "private")]
    guard = guard_of(
        rule("denylist", *tests, mode="shadow"),
        rule("ask", *tests, reason="Why?"),
        rule("ask", reason="It is private."),
        approver=lambda decision: asked.append(decision) or Deny("Too private."),
    )
    guard.add("mask", "no-answer", lambda value: None)
    guard.add("mask", "hide", lambda value, ctx: hide(value))
    events = watch(guard)
    decision = guard.admit(Call("tool", {"word": "private"}, context={"page": "private"}))
    assert asked[0].reason == "Why? It is ?."
    assert asked[0].call.context == events[0].call.context == {"page": "?"}
    assert decision.reason.startswith("Approval was refused: Too ?.")
    assert "denies this call" in decision.shadow[0].reason
    assert "private" not in repr([asked, events])


def test_a_context_is_masked_beside_clean_arguments():
    guard = guard_of()
    guard.add("mask", "hide", hide)
    events = watch(guard)
    guard.admit(attrs.evolve(CALL, context={"page": "private"}))
    assert events[0].call.context == {"page": "?"}


def test_a_mask_that_a_hook_asks_for_cannot_write_state():
    guard, shown = guard_of(), []

    def count(value, ctx):
        if value == "text":
            ctx.state.increment("masks")

    guard.add("mask", "count", count)
    guard.add("claim", "show", lambda ctx: shown.append(ctx.mask("other")))
    assert (guard.admit(CALL).verdict, shown) == ("allow", ["other"])
    guard.add("claim", "write", lambda ctx: shown.append(ctx.mask("text")))
    assert guard.admit(CALL).failed


def test_an_event_says_when_for_how_long_and_under_which_policy():
    clock = Clock()
    guard = Guard.from_dict({}, clock=clock)
    events = watch(guard)
    decision = guard.admit(CALL)
    clock.advance(5)
    guard.add("post_tool", "refuse", lambda: Deny())
    guard.finish(decision, Result("data"))
    stop = guard.stop("s")
    assert [event.kind for event in events] == ["decision", "result", "stop"]
    assert (events[1].time, events[1].duration) == (clock.now, 5)
    assert (events[1].decision.time, events[2].decision) == (decision.time, stop)
    assert {event.policies for event in events} == {(guard.policies[0].digest,)}


def test_a_fork_with_no_mask_of_its_own_keeps_its_parents(make_kind):
    make_kind("hide", mask=lambda self, value: hide(value))
    fork = guard_of(rule("hide")).fork()
    events = watch(fork)
    fork.admit(Call("tool", {"word": "private"}))
    assert events[0].call.args == {"word": "?"}


def test_a_policys_only_mask_applies_before_any_other_rule_is_added(make_kind):
    make_kind("hide", mask=lambda self, value: hide(value), pre_tool=lambda self: Deny("private"))
    assert guard_of(rule("hide")).check(CALL).reason == "?"


def test_a_call_that_is_denied_after_all_keeps_its_id_on_the_record():
    guard = guard_of()
    events = watch(guard)
    guard.withdraw(guard.admit(CALL))
    guard.add("observe", "broken", lambda: 1 / 0)
    guard.admit(CALL)
    assert [(each.kind, each.outcome) for each in events] == [
        ("decision", "admitted"),
        ("decision", "denied"),
    ] * 2
    ids = [event.decision.id for event in events]
    assert ids[0] == ids[1] != ids[2] == ids[3]


def test_the_warning_about_a_broken_observer_is_masked(make_kind, caplog):
    make_kind("flaky", observe=lambda self: int("private"))
    guard = guard_of(rule("flaky", on_error="continue"))
    guard.add("mask", "hide", lambda value, ctx: hide(value))
    guard.admit(CALL)
    [record] = caplog.records
    assert (record.name, "'?'" in record.getMessage()) == ("toolveto", True)
