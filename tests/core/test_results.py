"""What happens after the tool: post_tool, masks, observers and stop."""

import json

import pytest

from support import guard_of, rule, watch, where
from toolveto import Allow, Call, Deny, Guard, MemoryStore, Result, ToolError, ToolvetoError

CALL = Call("tool", session="s")


def hide_secret(value):
    return json.loads(json.dumps(value).replace("hunter2", "***"))


def test_stages_run_in_order_across_forks_and_record_sees_the_raw_result(make_kind):
    recorded = []
    make_kind("cut", {"stage": "truncate"}, post_tool=lambda self, result: Result(result.data[:4]))
    make_kind("hide", post_tool=lambda self, result: Result("#" + result.data))
    make_kind("keep", {"stage": "record"}, post_tool=lambda s, result: recorded.append(result.data))
    guard = guard_of(rule("cut"), rule("hide")).fork({"rules": [rule("hide"), rule("keep")]})
    assert (guard.run(CALL, lambda: "abcdef").data, recorded) == ("##ab", ["abcdef"])


def leak(call, result):
    raise ValueError(result.data)


@pytest.mark.parametrize(
    ("obstacle", "failed"),
    [
        (("post_tool", lambda call, result: Deny("no")), False),
        (("post_tool", lambda call, result: result.data), True),
        (("post_tool", leak), True),
        (("observe", lambda event: event.kind == "result" and 1 / 0), True),
    ],
)
def test_a_withheld_result_shows_nothing_and_records_nothing(make_kind, obstacle, failed):
    make_kind(
        "gate",
        {"stage": "record"},
        post_tool=lambda self, ctx: ctx.state.set("seen", True),
        pre_tool=lambda self, ctx: Deny() if ctx.state.get("seen") else None,
    )
    guard = guard_of(rule("gate"))
    events = watch(guard)
    guard.add(obstacle[0], "obstacle", obstacle[1])
    result = guard.run(CALL, lambda: "private")
    assert (result.data, "private" in repr(result)) == (None, False)
    assert result.error.details == {"rule": "obstacle", "failed": failed, "withheld": True}
    assert (events[-1].outcome, guard.check(CALL).verdict) == ("withheld", "allow")


def test_an_exception_becomes_an_error_result_that_passes_post_tool():
    guard = Guard()
    guard.add("post_tool", "shout", lambda result: Result(error=result.error.message.upper()))
    assert guard.run(CALL, lambda: {}["key"]).error == ToolError("tool_error", "KEYERROR: 'KEY'")


def test_a_result_past_a_limit_is_withheld():
    cycle = []
    cycle.append(cycle)
    for data, limit in [(cycle, "100 levels"), (["x" * 2**20] * 257, "256 MiB")]:
        assert limit in Guard().run(CALL, lambda data=data: data).error.message


def test_a_result_that_is_still_to_come_is_refused():
    assert "whole result" in Guard().run(CALL, lambda: iter(["later"])).error.message


def test_no_veto_skips_an_observer():
    guard = guard_of(rule("denylist", scope="a", id="r"), floor=[{"scope": ["a", "b"]}])
    guard.add("observe", "broken", lambda event: 1 / 0)
    events = watch(guard)
    for tool in "abc":
        assert guard.admit(Call(tool)).verdict == "deny"
    found = [(event.outcome, event.decision.rule) for event in events]
    assert found == [("denied", "r"), ("admitted", None), ("denied", "broken"), ("denied", "floor")]


def test_an_observer_that_may_fail_does_not_deny(make_kind, caplog):
    make_kind("flaky", observe=lambda self: 1 / 0)
    assert guard_of(rule("flaky", on_error="continue")).run(CALL, lambda: 7).data == 7
    assert "ZeroDivisionError" in caplog.text


def test_logs_people_and_reasons_see_masked_text_but_the_tool_does_not():
    shown = []
    guard = guard_of(
        rule("ask", where("password", "contains", "hunter")),
        approver=lambda decision: shown.append(decision) or Allow(),
    )
    guard.add("mask", "hide", hide_secret)
    events = watch(guard)
    # The secret straddles the point where a long match is cut.
    call = Call("tool", {"password": "x" * 455 + "hunter2"}, context={"also": "hunter2"})
    result = guard.run(call, lambda password: int(password[-7:]))
    assert "hunter2" in result.error.message
    assert (len(shown), len(events)) == (1, 2)
    assert "xhun" not in repr([shown, events, guard.check(call).message])
    assert "hunter2" not in repr([shown, events])


@pytest.mark.parametrize("mask", [lambda value: 1 / 0, lambda value: 7])
def test_a_broken_mask_denies_and_the_log_holds_no_data(mask):
    guard = Guard()
    guard.add("mask", "broken", mask)
    events = watch(guard)
    decision = guard.admit(Call("tool", {"password": "hunter2"}))
    assert (decision.verdict, decision.failed) == ("deny", True)
    assert [(event.outcome, event.call.args) for event in events] == [("denied", {})]


def test_an_application_can_mask_its_own_text():
    guard = Guard()
    guard.add("mask", "hide", hide_secret)
    assert guard.mask(["a hunter2"]) == ["a ***"]
    with pytest.raises(ToolvetoError):
        guard.mask(object())


def test_a_run_is_sent_back_only_so_often(make_kind):
    make_kind("more", stop=lambda self, run: Deny(f"again {run.vetoes}"))
    guard = guard_of(rule("more", scope="some-tool"))
    events = watch(guard)
    decisions = [guard.stop(session="s") for _ in range(5)]
    assert [each.verdict for each in decisions] == ["deny", "deny", "deny", "allow", "deny"]
    assert (decisions[2].reason, guard.stop(session="other").reason) == ("again 2", "again 0")
    assert [event.outcome for event in events[2:4]] == ["continued", "stopped"]


def test_a_broken_stop_hook_is_capped_too_even_without_a_session():
    guard = guard_of(max_stop_vetoes=1)
    assert guard.stop().verdict == "allow"
    guard.add("stop", "broken", lambda run: 1 / 0)
    assert [(each.verdict, each.failed) for each in (guard.stop(), guard.stop())] == [
        ("deny", True),
        ("allow", False),
    ]


def test_a_stop_rule_can_excuse_an_agent(make_kind):
    make_kind("more", {"needs_scope": False}, stop=lambda self: Deny())
    guard = guard_of(
        {"kind": "more", "unless": {"call_path": "agent", "op": "glob", "value": "a*"}}
    )
    assert [guard.stop("s", agent=agent).verdict for agent in "ab"] == ["allow", "deny"]


def test_each_agent_of_a_session_has_its_own_count_of_vetoes():
    guard, runs = guard_of(max_stop_vetoes=1), []
    guard.add("stop", "more", lambda run: runs.append(run) or Deny())
    stops = [guard.stop("s", agent=agent, context={"n": 1}) for agent in "aba"]
    assert [each.rule for each in stops] == ["more", "more", "limit"]
    assert [run.context for run in runs] == [{"n": 1}] * 2


def test_a_run_is_sent_back_if_its_vetoes_cannot_be_counted(monkeypatch):
    guard = guard_of()
    guard.add("stop", "quiet", lambda: None)
    monkeypatch.setattr(MemoryStore, "get", lambda *_: 1 / 0)
    decision = guard.stop("s")
    assert (decision.verdict, decision.rule, decision.failed) == ("deny", "guard", True)
