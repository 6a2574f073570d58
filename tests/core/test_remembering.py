"""`ctx.remember`, which outlasts a veto, and the hooks around it."""

import attrs
import pytest

from support import guard_of, in_threads, rule
from toolveto import Call, Deny, DuplicateName, MemoryStore, Result

CALL = Call("t", session="s")
TOKEN = "ghp_" + "a1B2c3" * 6


@pytest.fixture
def counting(make_kind):
    """A guard whose rule counts in a hook, and a function that reads the rule's state."""

    def make(hook, *others, **keys):
        found = {}

        def work(self, ctx):
            ctx.remember("n", ctx.state.get("n", 0) + 1)
            if hook != "pre_tool":
                ctx.state.set("plain", True)

        def read():
            guard.stop("s")
            return found

        make_kind("k", **{hook: work}, stop=lambda self, ctx: found.update(ctx.state.items()))
        guard = guard_of(rule("k", **keys), *others)
        return guard, read

    return make


@pytest.mark.parametrize("mode", ["enforce", "shadow"])
@pytest.mark.parametrize("results", ["redact", "tokenize", "withhold"])
def test_it_counts_once_beside_a_rule_that_writes_or_withholds(counting, results, mode):
    guard, read = counting("post_tool", rule("dlp", results=results), mode=mode)
    final = guard.run(CALL, lambda: TOKEN)
    assert (TOKEN in repr(final), bool(final.error)) == (False, results == "withhold")
    assert read() == ({"n": 1} if results == "withhold" else {"n": 1, "plain": True})


def test_it_counts_exactly_when_withheld_results_race(counting):
    guard, read = counting("post_tool", rule("dlp", results="withhold"))
    in_threads(8, lambda _: [guard.run(CALL, lambda: TOKEN) for _ in range(10)])
    assert read() == {"n": 80}


def test_it_outlasts_an_undo(counting):
    guard, read = counting("claim")
    guard.withdraw(guard.admit(CALL))
    assert read() == {"n": 1}


def test_looking_at_a_call_writes_nothing(counting):
    guard, read = counting("pre_tool")
    guard.check(CALL), guard.explain(CALL), guard.advertisable("t")
    assert read() == {}
    guard.admit(CALL)
    assert read() == {"n": 1}


def test_the_changes_of_two_recording_rules_both_apply_and_each_records_once(make_kind):
    totals = []

    def tag(self, result, ctx):
        ctx.state.increment("n")
        return attrs.evolve(result, data=f"{result.data} {ctx.rule_id}")

    make_kind(
        "k",
        {"stage": "record"},
        post_tool=tag,
        stop=lambda self, ctx: totals.append(ctx.state.get("n")),
    )
    guard = guard_of(rule("k", id="one"), rule("k", id="two"))
    assert guard.finish(guard.admit(CALL), Result("raw")).data == "raw one two"
    guard.stop("s")
    assert totals == [1, 1]


@pytest.mark.parametrize("name", ["floor", "limit", "guard"])
def test_a_handler_cannot_take_a_name_of_the_kernels(name):
    with pytest.raises(DuplicateName, match="Pick another"):
        guard_of().add("pre_tool", name, lambda: Deny())


def test_a_closed_guard_fires_no_hook_and_does_not_trap_a_run():
    guard, fired = guard_of(), []
    for hook in ("rewrite", "stop"):
        guard.add(hook, "note", lambda: fired.append(True))
    guard.close()
    assert guard.admit(CALL).verdict == "deny"
    assert [guard.stop("s").verdict for _ in range(4)] == ["deny", "deny", "deny", "allow"]
    assert not fired


def test_a_store_that_is_down_does_not_trap_a_run(monkeypatch):
    guard = guard_of()
    guard.add("stop", "quiet", lambda: None)
    monkeypatch.setattr(MemoryStore, "get", lambda *_: 1 / 0)
    assert [guard.stop("s").verdict for _ in range(4)] == ["deny", "deny", "deny", "allow"]
