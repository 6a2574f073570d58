"""When a hook fires, what it is given, and what is recorded of it."""

import asyncio
import threading
from collections import Counter

import attrs
import pytest

import toolveto
from support import Clock, guard_of, rule, verdict, watch, where
from toolveto import Allow, Call, Deny, Guard, Result, ToolError

CALL = Call("tool", {"n": 1}, session="s")


def finish(guard, result, call=CALL):
    return guard.finish(guard.admit(call), result)


def nested(depth):
    return [nested(depth - 1)] if depth else "core"


@pytest.mark.parametrize(
    ("effect", "on_opaque", "expected"),
    [
        ("restrict", "ask", [9, "lots"]),
        ("restrict", "ignore", [9]),
        ("inspect", "ignore", [9, "lots"]),
        ("permit", "ask", [9]),
    ],
)
def test_the_effect_says_whether_doubt_fires_a_later_hook(make_kind, effect, on_opaque, expected):
    fired = []
    make_kind("k", {"effect": effect}, claim=lambda self, call: fired.append(call.args["n"]))
    guard = guard_of(
        rule("k", where("n", "gt", 5), on_opaque=on_opaque), approver=lambda _: Allow()
    )
    for n in (1, 9, "lots"):
        guard.admit(Call("tool", {"n": n}))
    assert fired == expected


def test_an_inspecting_rule_allows_only_a_call_that_matches_whole(make_kind):
    make_kind("k", {"effect": "inspect"}, pre_tool=lambda self: Allow())
    guard = guard_of(rule("k", where("n", "gt", 5)), default="deny")
    assert [verdict(guard, n=n) for n in (9, [9, 1], "lots")] == ["allow", "deny", "deny"]


def test_a_rule_sees_the_results_of_its_scope_and_of_what_it_watches(make_kind):
    seen = []

    @toolveto.kind("k")
    @attrs.frozen
    class Watcher:
        watches: tuple[toolveto.Selector, ...]

        @toolveto.hookimpl
        def post_tool(self, call):
            seen.append((call.tool, call.args["n"]))

    watched = {"scope": "theirs", "matcher": where("n", "gt", 5)}
    guard = guard_of(rule("k", where("n", "lt", 5), scope="own", watches=[watched]))
    for tool in ("own", "theirs", "other"):
        for n in (1, 9):
            finish(guard, Result(), Call(tool, {"n": n}))
    assert seen == [("own", 1), ("theirs", 9)]


def test_a_stop_rule_that_tests_arguments_always_fires(make_kind):
    make_kind("k", stop=lambda self: Deny())
    assert guard_of(rule("k", where("n", "gt", 5))).stop(session="s").verdict == "deny"


def test_a_hook_is_given_its_guards_context(make_kind, tmp_path):
    def claim(self, ctx):
        seen.extend([ctx.folder, ctx.clock, ctx.dry_run, ctx.on_opaque, ctx.mask("text")])
        seen.append(ctx.shared_state("calls").increment("count"))

    seen, clock = [], Clock()
    make_kind("k", claim=claim)
    make_kind("other", claim=claim)
    rules = "".join(f'[[rules]]\nkind = "{kind}"\nscope = "*"\n' for kind in ("k", "other"))
    (tmp_path / "p.toml").write_text(f'on_opaque = "deny"\n{rules}')
    guard = Guard.from_file(tmp_path / "p.toml", clock=clock, dry_run=True)
    guard.add("mask", "shout", lambda value: value.upper() if isinstance(value, str) else value)
    guard.admit(CALL)
    assert seen == [tmp_path, clock, True, "deny", "TEXT", 1] * 2


def test_a_shadow_claim_that_would_deny_spends_nothing(make_kind):
    def claim(self, call, ctx):
        return Deny() if ctx.state.increment("total", call.args["n"]) > 2 else None

    make_kind("k", claim=claim)
    guard = guard_of(rule("k", mode="shadow"))
    decisions = [guard.admit(Call("tool", {"n": n}, session="s")) for n in (1, 5, 1, 1)]
    assert [len(decision.shadow) for decision in decisions] == [0, 1, 0, 1]


@pytest.mark.parametrize("n", [1, 2])
def test_a_shadow_rule_notes_only_a_real_change(make_kind, n):
    make_kind("k", rewrite=lambda self: {"n": n}, post_tool=lambda self: Result(n))
    guard = guard_of(rule("k", mode="shadow", id="r"))
    events = watch(guard)
    assert finish(guard, Result(1)) == Result(1)
    reasons = [f"Rule r would change the {what}." for what in ("arguments", "result")]
    assert [each.reason for each in events[-1].decision.shadow] == (reasons if n == 2 else [])


def test_every_rewrite_is_recorded_and_none_gets_past_a_limit():
    guard = Guard()
    events = watch(guard)
    guard.add("rewrite", "first", lambda call: {"n": 2})
    guard.add("rewrite", "second", lambda call: {"n": call.args["n"] + 1})
    assert (guard.admit(CALL).call.args, events[0].rewrites) == ({"n": 3}, ("first", "second"))
    guard.add("rewrite", "deep", lambda call: {"n": nested(101)})
    decision = guard.check(CALL)
    assert (decision.verdict, decision.rule) == ("deny", "limit")
    assert "100 levels" in decision.reason


@pytest.mark.parametrize(
    "result",
    [
        Result(metadata={"envelope": nested(101)}),
        Result(error=ToolError("failed", "It failed.", details={"cause": nested(101)})),
    ],
)
def test_the_limit_on_a_result_covers_its_error_and_metadata(result):
    guard = Guard()
    events = watch(guard)
    assert finish(guard, result).error.details == {
        "rule": "limit",
        "failed": False,
        "withheld": True,
    }
    assert events[-1].decision.verdict == "deny"


def test_a_guard_that_closes_while_the_tool_runs_withholds_its_result():
    guard = Guard()
    assert guard.run(CALL, lambda n: guard.close() or "text").error.details["withheld"]


def test_a_denied_call_has_a_result_that_says_why():
    error = finish(guard_of(rule("denylist", reason="Not here.")), Result("text")).error
    assert error.message == f"Not here. (rule {error.details['rule']})"
    assert error.details["withheld"] is False


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (None, "ok"),
        ("It failed.", "error"),
        (ToolError("cancelled", "It was cancelled."), "cancelled"),
        (None, "withheld"),
    ],
)
def test_an_observer_sees_the_final_result_and_its_outcome(error, outcome):
    guard = Guard()
    guard.add("post_tool", "veto", lambda call, result: outcome != "withheld")
    events = watch(guard)
    result = finish(guard, Result("text", error))
    assert (events[-1].kind, events[-1].outcome, events[-1].result) == ("result", outcome, result)


def test_counts_of_redactions_reach_observers_and_not_the_model():
    def redact(call, result):
        counts = {"toolveto.redactions": Counter(email=2)}
        return Result(result.data, metadata={**result.metadata, **counts})

    guard = Guard()
    guard.add("post_tool", "first", redact)
    guard.add("post_tool", "second", redact)
    events = watch(guard)
    result = Result("text", metadata={"page": 1})
    assert (finish(guard, result), events[-1].redactions) == (result, {"email": 4})


def test_every_recording_rule_sees_the_raw_result(make_kind):
    seen = []
    make_kind(
        "k", {"stage": "record"}, post_tool=lambda self, result: seen.append(result) or Result(2)
    )
    finish(guard_of(rule("k", id="first"), rule("k", id="second")), Result(1))
    assert seen == [Result(1)] * 2


def test_installed_floors_add_up_and_are_undone_one_at_a_time():
    guard = Guard()
    undo = guard.install_floor(lambda call: call.tool != "a")
    guard.install_floor(lambda call: call.tool != "b")
    assert [verdict(guard, tool) for tool in "abc"] == ["deny", "deny", "allow"]
    undo()
    decisions = [guard.check(Call(tool)) for tool in "ab"]
    assert [(each.verdict, each.rule, each.failed) for each in decisions] == [
        ("allow", None, False),
        ("deny", "floor", False),
    ]


def test_a_floor_that_hangs_denies_as_a_failure():
    guard = guard_of(floor=[{"scope": "*"}], hook_timeout_seconds=0.01)
    guard.install_floor(lambda call: asyncio.sleep(1, True))
    decision = guard.check(CALL)
    assert (decision.verdict, decision.failed, decision.source) == ("deny", True, None)
    assert "timed out" in decision.reason


def test_an_async_floor_runs_on_the_callers_loop():
    async def covers(call):
        return threading.current_thread() is threading.main_thread()

    guard = Guard()
    guard.install_floor(covers)
    guard.install_floor(lambda call: True)
    assert asyncio.run(guard.acheck(CALL)).verdict == "allow"


def test_a_blocking_handler_leaves_the_callers_loop():
    guard = Guard()
    main = threading.current_thread()
    guard.add("pre_tool", "io", lambda _: threading.current_thread() is not main, blocking=True)
    assert asyncio.run(guard.acheck(CALL)).verdict == "allow"


def test_a_tool_is_advertisable_if_anything_might_let_it_run(make_kind):
    make_kind("k", {"effect": "inspect"}, pre_tool=lambda self: Allow())
    assert Guard().advertisable("tool")
    assert guard_of(rule("k"), default="deny").advertisable("tool")
    assert not guard_of(rule("k"), rule("denylist"), default="deny").advertisable("tool")
    make_kind("silent", {"effect": "permit", "by_name": True}, pre_tool=lambda self: None)
    assert not guard_of(rule("silent"), default="deny").advertisable("tool")
    guard = guard_of(default="deny")
    guard.add("pre_tool", "handler", lambda call: Allow())
    assert guard.advertisable("tool")


@pytest.mark.parametrize("hook", ["rewrite", "pre_tool", "claim"])
def test_a_handler_that_hangs_denies_as_a_failure(hook):
    async def hang(call):
        await asyncio.sleep(1)

    guard = guard_of(hook_timeout_seconds=0.01)
    guard.add(hook, "slow", hang)
    decision = guard.admit(CALL)
    assert (decision.verdict, decision.rule, decision.failed) == ("deny", "slow", True)


def test_what_a_rule_remembers_outlasts_a_withheld_result(make_kind):
    make_kind(
        "k",
        pre_tool=lambda self, ctx: Deny() if ctx.state.get("seen") else None,
        post_tool=lambda self, ctx: ctx.remember("seen", True) or Deny(),
    )
    guard = guard_of(rule("k"))
    assert finish(guard, Result()).error.details["withheld"]
    assert verdict(guard) == "deny"


@pytest.mark.parametrize("opens", [False, True])
def test_async_hooks_leave_the_callers_loop_only_to_join_an_async_open(make_kind, opens):
    loops = []

    async def note_loop(self):
        loops.append(asyncio.get_running_loop())

    async def open_async(self, ctx):
        await note_loop(self)

    async def main():
        await note_loop(None)
        await guard.acheck(CALL)

    methods = {"pre_tool": toolveto.hookimpl(note_loop), **({"open": open_async} if opens else {})}
    toolveto.kind("k")(attrs.frozen(type("Made", (), methods)))
    guard = guard_of(rule("k"))
    asyncio.run(main())
    assert len(loops) == 2 + opens
    assert loops[-1] is loops[0]


def test_a_shadow_rule_shares_no_state_with_a_live_one(make_kind):
    make_kind(
        "k",
        pre_tool=lambda self, ctx: Allow() if ctx.shared_state("marks").get("seen") else Deny(),
        post_tool=lambda self, ctx: ctx.shared_state("marks").set("seen", True),
    )
    guard = guard_of(rule("k", scope="tool", mode="shadow"), rule("k", scope="other"))
    finish(guard, Result())
    assert (verdict(guard, "other"), guard.check(CALL).shadow) == ("deny", ())
