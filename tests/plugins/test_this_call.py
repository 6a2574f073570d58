import contextlib
import re
import sqlite3

import pytest

from support import guard_of, rule
from toolveto import Call, Guard, MemoryStore, Result


def within_total(source="this_call.args.amount", **keys):
    tests = [
        {"result_path": "status", "op": "equals", "value": "paid"},
        {"result_path": "total", "op": "ge", "value_from": source},
    ]
    first = {"scope": "get_order", "matcher": tests}
    return rule("requires", scope="refund", **{"first": first, "same": "order"} | keys)


def look_up(guard, order, total, status="paid"):
    decision = guard.admit(Call("get_order", {"order": order}, session="s"))
    guard.finish(decision, Result({"total": total, "status": status}))


def refund(guard, order="A", **args):
    return guard.check(Call("refund", {"order": order, **args}, session="s"))


@pytest.mark.parametrize(
    ("order", "amount", "expected"),
    [
        *(("A", amount, "allow") for amount in (1, 80.5, "80.50")),
        *(("A", amount, "deny") for amount in (80.51, [1, 99], "all", None, {}, True, "nan")),
        ("B", 11, "deny"),
        (["A", "B"], 10, "allow"),
        (["A", "B"], 11, "deny"),
        *((order, 1, "deny") for order in "CDE"),
    ],
)
def test_a_refund_is_at_most_its_orders_total(order, amount, expected):
    guard = guard_of(within_total())
    for each in (("A", 80.5), ("B", "10"), ("C", 50, "open"), ("D", None)):
        look_up(guard, *each)
    assert refund(guard, order, amount=amount).verdict == expected


@pytest.mark.parametrize("action", ["deny", "ask"])
def test_the_objection_says_why_and_does_not_quote_the_result(action):
    guard = guard_of(within_total(action=action, id="cap"))
    assert "Make that first" in refund(guard, amount=99).message
    look_up(guard, "A", 77)
    decision = refund(guard, amount=99)
    assert decision.verdict == action
    assert "total is at least this call's amount" in decision.message
    assert ("99" in decision.message, "77" in decision.message) == (True, False)
    assert "gives no amount" in refund(guard).message


def test_the_latest_look_up_counts_even_if_it_is_withheld():
    hidden = {"result_path": "total", "op": "equals", "value": 5}
    guard = guard_of(within_total(), rule("withhold", hidden))
    for total, amount, expected in [(80, 80, "allow"), (20, 21, "deny"), (5, 1, "deny")]:
        look_up(guard, "A", total)
        assert refund(guard, amount=amount).verdict == expected


def test_a_pass_from_before_the_test_was_added_does_not_count():
    store = MemoryStore()
    old, new = (
        Guard.from_dict({"rules": [within_total(id="cap", **keys)]}, store=store)
        for keys in ({"first": "get_order"}, {})
    )
    look_up(old, "A", 5)
    assert [refund(each, amount=9).verdict for each in (old, new)] == ["allow", "deny"]


def test_reading_the_earlier_calls_argument_by_mistake_says_what_to_write():
    def findings(guard):
        return guard.policies[0].rules[0].declared.profile.findings

    guard = guard_of(within_total("args.amount"))
    look_up(guard, "A", 80)
    ((code, _, fix),) = findings(guard)
    assert (code, '"this_call.args.amount"' in fix) == ("earlier-argument", True)
    assert fix in refund(guard, amount=1).message
    assert not findings(guard_of(within_total())) + findings(guard_of(within_total("args.order")))


def test_notes_are_not_readable_on_disk_and_their_digest_is_salted(tmp_path):
    named = {"call_path": "prompt", "op": "contains", "value_from": "this_call.args.order"}
    table = within_total(first={"scope": "get_order", "matcher": named})
    path = tmp_path / "state.db"
    with Guard.from_dict({"state": {"url": f"sqlite:///{path}"}, "rules": [table]}) as guard:
        for session in "st":
            guard.hear("Refund A. My word is swordfish.", session=session)
            guard.run(Call("get_order", {"order": "A"}, session=session), lambda order: "found")
        assert refund(guard).verdict == "allow"
    assert not any(b"swordfish" in each.read_bytes() for each in tmp_path.glob("state.db*"))
    with contextlib.closing(sqlite3.connect(path)) as database:
        rows = [line for line in database.iterdump() if " latest" in line]
    assert len({re.findall("[0-9a-f]{64}", row)[-1] for row in rows}) == 2


def test_a_withheld_look_up_that_is_no_different_changes_nothing():
    hidden = {"result_path": "note", "op": "equals", "value": "x"}
    guard = guard_of(within_total(), rule("withhold", hidden))
    look_up(guard, "A", 80)
    again = guard.admit(Call("get_order", {"order": "A"}, session="s"))
    assert guard.finish(again, Result({"total": 80, "status": "paid", "note": "x"})).error
    assert refund(guard, amount=80).verdict == "allow"


@pytest.mark.parametrize(
    ("test", "totals", "expected"),
    [
        ({"op": "ge", "value_from": "this_call.args.amount"}, {"bob": 900}, "deny"),
        ({"op": "ge", "value_from": "this_call.args.amount"}, {"bob": 900, "kim": 80}, "allow"),
        ({"op": "ge", "value": 50}, {"bob": 900}, "deny"),
        ({"op": "ge", "value": 50}, {"bob": 1, "kim": 80}, "deny"),
    ],
)
def test_a_dropped_row_earns_nothing_and_still_takes_back(test, totals, expected):
    first = {"scope": "get_order", "matcher": {"result_path": "*.total", **test}}
    bobs = {"result_path": "customer", "op": "equals", "value": "bob"}
    guard = guard_of(within_total(first=first), rule("withhold", bobs, rows="*"))
    rows = [{"customer": name, "total": total} for name, total in totals.items()]
    guard.run(Call("get_order", {"order": "A"}, session="s"), lambda order: rows)
    assert refund(guard, amount=60).verdict == expected
