"""Steps 1 to 5 under the sync API."""

import asyncio
import dataclasses
import sys
import threading
import time

import attrs
import pytest

from support import Clock, guard_of, in_threads, rule, verdict, watch, where
from toolveto import Allow, Ask, Call, Deny, Guard, InvalidHandler, InvalidPoint, Policy, Result

CALL = Call("tool", {"n": 1}, session="s")


def never(*_args, **_kwargs):
    pytest.fail("this must not run")


def summary(decision):
    return decision.verdict, decision.rule, decision.failed


async def hang():
    await asyncio.Event().wait()


@pytest.mark.parametrize("hook", ["rewrite", "pre_tool", "claim"])
@pytest.mark.parametrize(
    "body", [lambda: 1 / 0, lambda: "yes", lambda: True, sys.exit, hang], ids=range(5)
)
def test_a_broken_hook_denies_as_a_failure(make_kind, hook, body):
    make_kind("k", **{hook: lambda self: body()})
    guard = guard_of(rule("k", id="broken"), hook_timeout_seconds=0.01)
    assert summary(guard.admit(CALL)) == ("deny", "broken", True)
    assert guard.run(CALL, never).error.code == "permission_denied"


def test_a_deny_after_an_ask_wins_and_nobody_is_asked():
    asked = []
    guard = guard_of(rule("ask"), rule("denylist", id="no"), approver=asked.append)
    assert (summary(guard.admit(CALL)), asked) == (("deny", "no", False), [])


def test_the_first_deny_stops_the_fire():
    guard = guard_of(rule("denylist", id="first"), rule("denylist", id="second"))
    fired = []
    guard.add("pre_tool", "later", fired.append)
    assert (guard.check(CALL).rule, fired) == ("first", [])


def test_the_approver_is_asked_once_for_all_the_asks():
    asked = []
    guard = guard_of(
        rule("ask", id="a"),
        rule("allowlist"),
        rule("ask", id="b"),
        approver=lambda decision: asked.append(decision) or Allow(by="kim"),
    )
    assert guard.check(CALL).verdict == "ask"
    decision = guard.admit(CALL)
    assert (decision.verdict, decision.approver) == ("allow", "kim")
    assert [[ask.rule for ask in each.asks] for each in asked] == [["a", "b"]]


async def cancelled(_):
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("approver", "words", "failed"),
    [
        (None, "no approver", False),
        (lambda _: Deny("not today"), "not today", False),
        (lambda _: Ask(), "was a Ask", True),
        (lambda _: None, "NoneType", True),
        (lambda _: True, "bool", True),
        (lambda _: 1 / 0, "ZeroDivisionError", True),
        (lambda _: sys.exit(), "SystemExit", True),
        (lambda _: hang(), "timed out", False),
        (lambda _: threading.Event().wait(2) or Allow(), "timed out", False),
        (cancelled, "cancelled", False),
    ],
)
def test_only_allow_approves(approver, words, failed):
    timeout = 0.02 if words == "timed out" else 30
    guard = guard_of(rule("ask", id="r"), approver=approver, approvals={"timeout_seconds": timeout})
    for decision in (guard.admit(CALL), asyncio.run(guard.aadmit(CALL))):
        assert summary(decision) == ("deny", "r", failed)
        assert words in decision.reason


def test_a_rewrite_is_what_gets_judged_and_run():
    guard = guard_of(rule("denylist", where("path", "equals", "/etc/passwd")))
    guard.add("rewrite", "root", lambda call: {"path": "/etc/" + call.args["path"]})
    assert verdict(guard, path="passwd") == "deny"
    assert guard.run(Call("read", {"path": "motd"}), lambda path: path).data == "/etc/motd"


def test_a_rewrite_can_select_a_later_one(make_kind):
    make_kind("next", rewrite=lambda self, call: {"n": call.args["n"] + 1})
    guard = guard_of(*(rule("next", where("n", "equals", n)) for n in (3, 1, 2, 9)))
    assert guard.check(CALL).call.args == {"n": 3}


def test_nobody_can_change_a_call_by_mutating_it():
    @dataclasses.dataclass
    class Order:
        skus: list

    args = {"files": ["a"], "order": Order(["x"])}
    guard = Guard()
    decision = guard.admit(Call("t", args))
    args["files"].append("b")
    args["order"].skus.append("y")
    assert decision.call.args == {"files": ["a"], "order": Order(["x"])}
    with pytest.raises(TypeError):
        decision.call.args["files"] = []
    assert (
        guard.run(decision.call, lambda files, order: files.pop() + order.skus.pop()).data == "ax"
    )
    guard.add("pre_tool", "meddler", lambda call: call.args["files"].clear())
    assert summary(guard.check(decision.call)) == ("deny", "meddler", True)


def nested(depth):
    value = {}
    for _ in range(depth - 1):
        value = {"k": value}
    return value


def test_arguments_past_a_limit_are_denied_and_recorded():
    guard = Guard()
    events = watch(guard)
    cycle = {}
    cycle.update(one=cycle, two=cycle, three=cycle)
    for args in (nested(100), {"text": "x" * (15 * 2**20)}):
        assert guard.check(Call("t", args)).verdict == "allow"
    for args, limit in [(nested(101), "100"), (cycle, "100"), ({"t": "é" * 2**23}, "16 MiB")]:
        decision = guard.admit(Call("t", args))
        assert (decision.rule, limit in decision.reason) == ("limit", True)
    assert [event.outcome for event in events] == ["denied"] * 3


def test_no_rule_or_person_overrides_a_floor():
    floor = [{"scope": "a"}, {"scope": "b", "matcher": where("n", "lt", 5)}]
    guard = guard_of(rule("allowlist"), rule("ask", scope="c"), floor=floor, approver=never)
    found = [verdict(guard, "a"), verdict(guard, "b", n=1), verdict(guard, "b", n="?")]
    assert found == ["allow", "allow", "deny"]
    assert summary(guard.admit(Call("c"))) == ("deny", "floor", False)


@pytest.mark.parametrize("covers", [lambda _: False, lambda _: 1, lambda _: None, lambda _: 1 / 0])
def test_only_true_satisfies_an_installed_floor(covers):
    guard = Guard()
    guard.install_floor(lambda call: True)
    undo = guard.install_floor(covers)
    assert guard.check(CALL).rule == "floor"
    undo()
    assert verdict(guard) == "allow"


def test_handlers_are_added_and_undone():
    guard = guard_of(default="deny")
    guard.add("pre_tool", "open", lambda _: Allow())
    guard.add("pre_tool", "fine", lambda _: True)
    undo = guard.add("pre_tool", "office-hours", lambda anything, ctx: False)
    assert summary(guard.check(CALL)) == ("deny", "office-hours", False)
    undo()
    undo()
    assert guard.check(CALL).rule == "open"
    with pytest.raises(InvalidPoint):
        guard.add("before", "x", print)
    with pytest.raises(InvalidHandler):
        guard.add("pre_tool", "office-hours", lambda one, two: None)
    guard.add("pre_tool", "office-hours", lambda call: Ask())
    assert verdict(guard) == "ask"


def test_threads_that_add_and_check_at_once_lose_nothing():
    guard = Guard()

    def churn(number):
        for _ in range(30):
            undo = guard.add("pre_tool", str(number), lambda call: call.tool != str(number))
            assert verdict(guard, str(number)) == "deny"
            undo()
            assert verdict(guard, str(number)) == "allow"

    in_threads(8, churn)


def test_a_shadow_rule_changes_nothing(make_kind, two_per_session):
    make_kind("meddle", rewrite=lambda self: {"n": 2}, post_tool=lambda self: Result("other"))
    make_kind("crash", pre_tool=lambda self: 1 / 0)
    rules = [
        rule("meddle", id="m"),
        rule("denylist", id="d"),
        rule("crash", id="c"),
        two_per_session,
    ]
    guard = guard_of(*({**each, "mode": "shadow"} for each in rules))
    events = watch(guard)
    assert [guard.run(CALL, lambda n: n).data for _ in range(3)] == [1, 1, 1]
    would = [(each.rule, each.verdict) for each in events[-1].decision.shadow]
    assert would == [
        ("m", "change"),
        ("d", "deny"),
        ("c", "deny"),
        ("two", "deny"),
        ("m", "change"),
    ]
    assert verdict(guard_of(rule("allowlist", mode="shadow"), default="deny")) == "deny"


def test_a_fork_only_tightens():
    root = guard_of(rule("denylist", scope="a"), rule("ask", scope="b"), approver=lambda _: Allow())
    fork = root.fork({"default": "deny", "rules": [rule("allowlist", scope=["a", "b", "c"])]})
    assert [verdict(fork, tool) for tool in "abcd"] == ["deny", "ask", "allow", "deny"]
    assert (verdict(root, "d"), fork.admit(Call("b")).verdict) == ("allow", "allow")
    root.add("pre_tool", "late", lambda call: False)
    assert fork.check(Call("c")).rule == "late"


def test_a_fork_cannot_take_back_the_roots_rewrite():
    root = Guard()
    root.add("rewrite", "safe", lambda call: {**call.args, "dry_run": True})
    fork = root.fork()
    fork.add("rewrite", "live", lambda call: {"dry_run": False, "n": 2})
    assert fork.check(CALL).call.args == {"dry_run": True, "n": 2}


def test_an_untrusted_forks_allow_is_not_credited():
    project = Policy.from_dict({"rules": [rule("allowlist")]}, trusted=False)
    assert summary(Guard().fork(project).check(CALL)) == ("allow", None, False)


def test_closing_a_fork_leaves_its_parent_open():
    root = Guard()
    fork = root.fork()
    grandchild = fork.fork()
    fork.close()
    assert [verdict(each) for each in (root, fork, grandchild)] == ["allow", "deny", "deny"]


def test_a_paused_call_is_resumed_once():
    guard = guard_of(rule("ask"), approver=never)
    events = watch(guard)
    paused = guard.admit(CALL, wait=False)
    assert guard.finish(paused, Result("x")).data is None
    resumed = guard.resume(paused.request_id, Allow())
    assert (paused.verdict, resumed.verdict, resumed.call) == ("ask", "allow", CALL)
    assert guard.resume(paused.request_id, Allow()).verdict == "deny"
    assert [event.outcome for event in events] == ["paused", "admitted", "denied"]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (("pre_tool", lambda call: Deny()), "deny"),
        (("pre_tool", lambda call: Ask()), "ask"),
        (("rewrite", lambda call: {"n": True}), "ask"),
    ],
)
def test_an_answer_covers_only_the_same_arguments_and_rules(change, expected):
    guard = guard_of(rule("ask"))
    paused = guard.admit(CALL, wait=False)
    guard.add(change[0], "new", change[1])
    decision = guard.resume(paused.request_id, Allow())
    assert decision.verdict == expected
    assert decision.request_id != paused.request_id


def test_a_request_is_refused_when_late_forgotten_rejected_or_anothers():
    clock = Clock()
    root = Guard(Policy.from_dict({"approvals": {"timeout_seconds": 60}}), clock=clock)
    guard = root.fork({"default": "ask"})
    late, forgotten, rejected, anothers = (
        guard.admit(Call("t", session=session), wait=False).request_id for session in "abcd"
    )
    guard.forget_session("b")
    decisions = [guard.resume(forgotten, Allow()), guard.resume(rejected, "yes")]
    decisions.append(root.resume(anothers, Allow()))
    clock.now += 61
    decisions.append(guard.resume(late, Allow()))
    assert [each.verdict for each in decisions] == ["deny"] * 4


def test_one_event_delivered_twice_is_asked_about_and_charged_once(two_per_session):
    asked = []
    guard = guard_of(two_per_session, rule("ask"), approver=lambda d: asked.append(d) or Allow())
    decisions = in_threads(6, lambda _: guard.admit(CALL, delivery_key="k"))
    assert (len({each.id for each in decisions}), len(asked)) == (1, 1)
    guard.finish(decisions[0], Result())
    assert guard.admit(CALL, delivery_key="k").id != decisions[0].id
    assert guard.admit(attrs.evolve(CALL, args={"n": True}), delivery_key="k").rule == "two"


def test_a_delivery_that_returns_after_its_approval_is_allowed():
    guard = guard_of(rule("ask"))
    paused = guard.admit(CALL, wait=False, delivery_key="k")
    assert guard.admit(CALL, wait=False, delivery_key="k") is paused
    resumed = guard.resume(paused.request_id, Allow())
    assert guard.admit(CALL, wait=False, delivery_key="k") is resumed


def test_a_tool_that_could_never_run_is_not_advertisable():
    guard = guard_of(
        rule("denylist", scope="denied"),
        rule("denylist", where("x", "equals", 1), scope=["sometimes", "unlisted"]),
        rule("denylist", scope="shadowed", mode="shadow"),
        rule("allowlist", scope=["denied", "sometimes", "shadowed", "off_floor"]),
        rule("ask", scope="asked"),
        default="deny",
        floor=[{"scope": ["denied", "s*", "asked", "unlisted"]}],
    )
    tools = ["denied", "sometimes", "shadowed", "asked", "unlisted", "off_floor"]
    assert list(filter(guard.advertisable, tools)) == ["sometimes", "shadowed", "asked"]


def test_a_guard_that_closes_while_a_person_decides_denies():
    guard = guard_of(rule("ask", scope="tool"), approver=lambda _: guard.close() or Allow())
    other = Call("other")
    assert guard.admit(other, delivery_key="k").verdict == "allow"
    assert guard.admit(CALL).verdict == guard.admit(other, delivery_key="k").verdict == "deny"


def test_an_async_approver_can_neither_answer_late_nor_wait_for_itself():
    async def blocks(_):
        time.sleep(0.1)
        return Allow()

    async def asks_again(_):
        return Deny(guard.admit(CALL).reason)

    late = guard_of(rule("ask"), approver=blocks, approvals={"timeout_seconds": 0.01})
    assert late.admit(CALL).verdict == asyncio.run(late.aadmit(CALL)).verdict == "deny"
    guard = guard_of(rule("ask"), approver=asks_again)
    assert "would wait for itself" in guard.admit(CALL).reason


@pytest.mark.parametrize(("limit", "expected"), [(5, 5), (500, 60)])
def test_a_hosts_timeout_only_shortens_the_wait(limit, expected):
    told = []

    def approver(decision):
        told.append(decision.timeout(300))
        return Allow()

    guard_of(rule("ask", timeout_seconds=60), approver=approver).admit(Call("t"), timeout=limit)
    assert told == [expected]


def test_a_rule_that_asks_lifts_a_default_of_deny_but_its_doubt_does_not():
    guard = guard_of(rule("ask", where("n", "gt", 0)), default="deny")
    assert [verdict(guard, n=n) for n in (1, "lots", 0)] == ["ask", "deny", "deny"]


def test_rules_under_every_pattern_that_fits_the_tool_are_heard():
    scopes = ["tool", "*", "t*"]
    guard = guard_of(*(rule("ask", scope=scope, id=f"r{n}") for n, scope in enumerate(scopes)))
    assert [ask.rule for ask in guard.check(CALL).asks] == ["r0", "r1", "r2"]


def test_a_kind_that_judges_by_name_is_given_the_tool_to_advertise(make_kind):
    def pre_tool(self, call, ctx):
        return Deny() if call.tool == ctx.rule_id else None

    make_kind("k", {"by_name": True}, pre_tool=pre_tool)
    guard = guard_of(rule("k", id="hidden"))
    assert [guard.advertisable(tool) for tool in ("hidden", "shown")] == [False, True]


def test_a_forks_default_ask_adds_to_its_parents_asks():
    fork = guard_of(rule("ask", id="parent")).fork({"default": "ask"})
    assert [ask.rule for ask in fork.check(Call("tool")).asks] == ["parent", None]


@pytest.mark.parametrize("on_opaque", ["ask", "ignore"])
def test_a_value_past_an_ops_limit_is_denied_whatever_on_opaque_says(on_opaque):
    guard = guard_of(rule("denylist", where("body.a", "equals", 1), id="r", on_opaque=on_opaque))
    decision = guard.check(Call("tool", {"body": '{"a":' * 200 + "1" + "}" * 200}))
    assert (decision.verdict, decision.rule) == ("deny", "unreadable")
    assert "too big to judge" in decision.reason


def test_a_denials_hint_follows_its_reason():
    guard = Guard()
    guard.add("pre_tool", "h", lambda: Deny("No.", hint="Try later."))
    assert guard.check(Call("tool")).reason == "No. Try later."


def test_a_hook_is_told_its_rules_scope(make_kind):
    def pre_tool(self, ctx):
        told.extend(ctx.scope.includes(Call(tool)) for tool in "ab")

    told = []
    make_kind("k", pre_tool=pre_tool)
    guard_of(rule("k", scope="a")).check(Call("a"))
    assert told == [True, False]
