import collections
import dataclasses
import json

import pydantic
import pytest

from support import guard_of, refusal, rule, watch, where
from toolveto import Call, Result, ToolError
from toolveto_common.results import Blocks, Parts, text_block

MINE, THEIRS = {"id": "A1", "customer": "kim"}, {"id": "B2", "customer": "pat"}
BOTH = [THEIRS, MINE]
WITHHELD = "withheld"


def own(path="customer", **keys):
    test = {"result_path": path, "op": "equals", "value_from": "user"}
    return rule("withhold", scope="orders", unless=test, **keys)


def not_pats(path="customer", **keys):
    return rule("withhold", {"result_path": path, "op": "equals", "value": "pat"}, **keys)


either_way = pytest.mark.parametrize("written", [own, not_pats])


def finish(guard, result, user="kim", **args):
    decision = guard.admit(Call("orders", args, session="s", user=user))
    return guard.finish(decision, result if isinstance(result, Result) else Result(result))


def shown(table, result, **keys):
    final = finish(guard_of(table), result, **keys)
    assert "B2" not in repr(final)
    return WITHHELD if final.error and "withheld" in final.error.message else final.data


@either_way
@pytest.mark.parametrize("spell", [lambda data: data, json.dumps], ids=["data", "text"])
@pytest.mark.parametrize(
    ("rows", "data", "expected"),
    [
        (None, MINE, MINE),
        (None, THEIRS, WITHHELD),
        (None, [MINE], [MINE]),
        (None, [], []),
        (None, BOTH, WITHHELD),
        ("*", BOTH, [MINE]),
        ("*", [THEIRS], []),
        ("*", MINE, MINE),
        ("*", THEIRS, WITHHELD),
        ("*", {"result": BOTH}, {"result": [MINE]}),
        ("*", {"A1": MINE, "B2": THEIRS}, {"A1": MINE}),
        ("*", [BOTH, [THEIRS]], [[MINE], []]),
        ("orders", {"orders": BOTH, "page": 1}, {"orders": [MINE], "page": 1}),
        ("orders.*", {"orders": BOTH}, {"orders": [MINE]}),
        ("orders", {"orders": None}, {"orders": None}),
        ("orders", {"orders": THEIRS}, WITHHELD),
        ("orders", {"orders": json.dumps(BOTH)}, {"orders": json.dumps([MINE])}),
        ("orders", THEIRS, WITHHELD),
        ("orders", {**THEIRS, "orders": []}, WITHHELD),
        ("orders", {"orders": [MINE], "latest": THEIRS}, WITHHELD),
        ("orders", {**MINE, "orders": BOTH}, {**MINE, "orders": [MINE]}),
        ("orders", BOTH, [MINE]),
        ("*", {"orders": BOTH, "count": 2}, WITHHELD),
        ("*", {**MINE, "orders": BOTH}, WITHHELD),
        ("*", {"data": {"orders": BOTH, "count": 2}}, {}),
        ("orders", {"data": {"orders": BOTH}, "ok": 1}, WITHHELD),
        ("pages.*.orders", {"pages": [{"orders": BOTH}]}, {"pages": [{"orders": [MINE]}]}),
    ],
)
def test_another_customers_order_is_never_shown(written, spell, rows, data, expected):
    found = shown(written(**{"rows": rows} if rows else {}), spell(data))
    assert found == (expected if expected is WITHHELD else spell(expected))


@either_way
@pytest.mark.parametrize(
    ("rows", "path"),
    [("orders", "orders.*.customer"), ("orders", "orders.customer"), ("*", "*.customer")],
)
def test_a_path_may_start_from_the_whole_result(written, rows, path):
    wrap = (lambda data: data) if rows == "*" else (lambda data: {rows: data})
    assert shown(written(path, rows=rows), wrap(BOTH)) == wrap([MINE])


def test_both_spellings_and_tests_of_the_call_mix_in_one_rule():
    choices = [
        {"call_path": "user", "op": "equals", "value": "admin"},
        {"result_path": "orders.*.customer", "op": "equals", "value_from": "user"},
        {"result_path": "public", "op": "equals", "value": True},
    ]
    table, data = (
        rule("withhold", rows="orders", unless={"any": choices}),
        [*BOTH, {"public": True}],
    )
    assert shown(table, {"orders": data}) == {"orders": data[1:]}
    assert finish(guard_of(table), {"orders": data}, user="admin").data == {"orders": data}


@pytest.mark.parametrize("row", [{"id": "B2"}, {"id": "B2", "customer": None}, "B2", object()])
def test_a_row_that_lacks_the_field_is_not_the_users(row):
    assert shown(own(rows="*"), [row, MINE]) == [MINE]
    assert shown(own(), row) == WITHHELD


@either_way
@pytest.mark.parametrize(
    "text",
    ['[{"id": "B2", "customer": "pat"', '{"id": "B2", "customer": "pat", "customer": "kim"}'],
)
def test_json_that_cannot_be_read_is_withheld(written, text):
    assert shown(written(rows="*"), text) == WITHHELD


@either_way
def test_json_lines_and_bytes(written):
    lines = "\n".join(map(json.dumps, BOTH))
    assert shown(written(rows="*"), lines.encode()) == json.dumps(MINE).encode()


def test_a_call_with_no_user_is_told_so():
    for table in (own(), own(rows="*")):
        final = finish(guard_of(table), BOTH, user=None)
        assert (final.data, "The call has no user" in final.error.message) == (None, True)


class Order(pydantic.BaseModel):
    id: str
    customer: str


class Page(pydantic.BaseModel, frozen=True):
    orders: list[Order]


class Loose(pydantic.BaseModel, extra="allow"): ...


@dataclasses.dataclass(frozen=True, slots=True)
class Plain:
    orders: list


@either_way
@pytest.mark.parametrize("cls", [Page, Loose, Plain, collections.namedtuple("Named", "orders")])
def test_records_keep_their_type_and_the_original_is_untouched(written, cls):
    page = cls(orders=[Order(**each) for each in BOTH])
    assert shown(written(rows="orders"), page) == cls(orders=[Order(**MINE)])
    assert len(page.orders) == 2
    assert shown(written(), Order(**THEIRS)) == WITHHELD
    root = pydantic.RootModel[list[Order]]
    assert shown(written(rows="*"), root(BOTH)) == root([MINE])


@either_way
@pytest.mark.parametrize(
    ("texts", "structured"),
    [
        ([json.dumps({"orders": BOTH})], {"orders": BOTH}),
        ([json.dumps(each, indent=2) for each in BOTH], {"result": BOTH}),
        ([json.dumps(each, indent=2) for each in BOTH], None),
        ([json.dumps(BOTH)], {"result": json.dumps(BOTH)}),
        (["Found B2 and A1."], {"orders": BOTH}),
        ([json.dumps(BOTH)], {"orders": [MINE]}),
    ],
)
def test_the_text_beside_structured_content_loses_the_row_too(written, texts, structured):
    response = {"content": list(map(text_block, texts))}
    parts = Parts(response, Blocks("content"), structured=structured)
    final = finish(guard_of(written(rows="orders")), parts.result())
    for seen in map(json.dumps, (final.data, parts.rebuilt(final))):
        assert ("A1" in seen, "B2" in seen) == (True, False)


@either_way
@pytest.mark.parametrize(
    ("result", "is_shown"),
    [
        (Result(error="No such order."), True),
        (Result(error="[Errno 2] No such file"), True),
        (Result({"error": "not found"}, '{"error": "not found"}'), True),
        (Result(MINE, "Already shipped."), True),
        (Result(THEIRS, "Already shipped."), False),
        (Result(error=f"Conflict [409]: {json.dumps(THEIRS)}. Try again."), False),
        (Result(error=f"field {{x}} in {json.dumps(THEIRS)}"), False),
        (Result(error=f"field {{x}} in {json.dumps(MINE)}"), True),
        (Result(error=f"{json.dumps(MINE)} clashes with {json.dumps(THEIRS)}"), False),
        (Result(error="{x} " * 200 + json.dumps(THEIRS)), False),
        (Result(error=f"Conflict: {THEIRS!r}"), False),
        (Result(error=f"Conflict: {Order(**THEIRS)!r}"), False),
        (Result(error="No orders for customer=kim. The 'customer' is unknown."), True),
        (Result(error=ToolError(details={"body": {"orders": BOTH}})), False),
    ],
)
def test_an_error_is_shown_unless_it_holds_such_a_row(written, result, is_shown):
    final = finish(guard_of(written(rows="orders")), result)
    assert (final == result, "B2" in repr(final)) == (is_shown, False)


def test_rows_are_judged_before_redaction():
    guard = guard_of(rule("dlp", detect="pii"), own(rows="*"))
    rows = [{"customer": f"{name}@acme.io", "n": at} for at, name in enumerate(["pat", "kim"])]
    (row,) = finish(guard, rows, user="kim@acme.io").data
    assert (row["n"], "kim@" in row["customer"]) == (1, False)


def test_a_gate_does_not_trust_a_dropped_row_and_a_flow_rule_still_sees_it():
    gate = {"stmt_param": "id", "source_tool": "orders", "result_path": "*.id"}
    pats = {"scope": "orders", "matcher": not_pats("*.customer")["matcher"]}
    guard = guard_of(
        rule("gated-allowlist", scope="refund", **gate),
        rule("flow", scope="mail", after=pats),
        own(rows="*"),
    )
    events = watch(guard)
    finish(guard, BOTH)
    calls = [("refund", {"id": "A1"}), ("refund", {"id": "B2"}), ("mail", {})]
    found = [guard.check(Call(*each, session="s")).verdict for each in calls]
    assert found == ["allow", "deny", "deny"]
    assert events[1].redactions == {"withheld_row": 1}


def test_a_shadow_rule_and_one_whose_call_tests_fail_change_nothing():
    narrow = own(rows="*", matcher=where("all", "equals", True))
    for table in (own(rows="*", mode="shadow"), narrow):
        assert finish(guard_of(table), BOTH).data is BOTH
    assert shown(narrow, BOTH, all=True) == [MINE]


def test_a_misspelt_kind_is_the_only_fault_reported():
    assert "no result yet" not in refusal(own() | {"kind": "withold"})


def test_rows_must_lead_to_a_list():
    assert "path of a list" in refusal(own(rows="**"))


@pytest.mark.parametrize(
    ("keys", "data", "words"),
    [
        ({}, "No orders found", "It has no field customer to check."),
        ({}, {"order": MINE}, "It has no field customer to check."),
        ({"rows": "order"}, {"orders": [MINE]}, "customer to check, and no list at order."),
        ({}, THEIRS, "may not see"),
    ],
)
def test_the_message_names_a_missing_field(keys, data, words):
    assert words in finish(guard_of(own(**keys)), data).error.message
