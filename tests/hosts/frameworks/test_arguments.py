"""Rules see nested arguments as the tool will, whenever its framework validates them."""

# ruff: noqa: E402

import itertools
from typing import Annotated, Any

import pytest

from framework_drivers import LangChain, OpenAIAgents, PydanticAI, need
from support import guard_of, rule, watch, where
from toolveto import thaw
from toolveto_frameworks._schema import completed

need("pydantic")

from pydantic import AfterValidator, AliasChoices, BaseModel, Field, SecretStr

in_each_framework = pytest.mark.parametrize("make", [OpenAIAgents, LangChain, PydanticAI])


class Step(BaseModel):
    force: bool = False
    target: str = "prod"
    count: int = 1
    then: "list[Step] | None" = None


def deploy_into(got):
    def deploy(name: str, step: Step) -> str:
        got.append(step)
        return "ok"

    return deploy


@in_each_framework
@pytest.mark.parametrize(
    ("test", "step"),
    [
        (where("step.target", "equals", "prod"), {}),
        (where("step.force", "equals", True), {"force": "yes"}),
        (where("step.count", "equals", 1000), {"count": "1_000"}),
    ],
)
def test_a_nested_default_or_conversion_does_not_get_past_a_rule(make, test, step):
    got = []
    loop = make(guard_of(rule("denylist", test, reason="No.")), [deploy_into(got)])
    loop.start([("deploy", {"name": "a", "step": step})])
    assert got == []
    assert "No." in loop.seen[0]


@in_each_framework
def test_defaults_in_a_list_are_judged_but_left_for_the_tool_to_fill(make):
    got, guard = [], guard_of()
    events = watch(guard)
    step = {"then": [{"force": "on"}]}
    make(guard, [deploy_into(got)]).start([("deploy", {"name": "a", "step": step})])
    [judged] = thaw(events[0].call.args)["step"]["then"]
    assert (judged["force"], judged["target"]) == (True, "prod")
    assert got[0].model_dump(exclude_unset=True) == {"then": [{"force": True}]}


@pytest.mark.parametrize(
    ("schema", "seen"),
    [
        ({"type": ["boolean", "null"]}, True),
        ({"anyOf": [{"type": "boolean"}, {"type": "string"}]}, "yes"),
        ({"$ref": "#/properties/x"}, "yes"),
        ({"$ref": "#/$defs/missing"}, "yes"),
        (True, "yes"),
    ],
)
def test_a_value_is_converted_only_where_the_schema_is_clear(schema, seen):
    root = {"properties": {"x": schema}, "anyOf": [{"required": ["x"]}]}
    assert completed({"x": "yes"}, root) == {"x": seen}


class Mail(BaseModel):
    to: str = Field(serialization_alias="recipient")
    sender: str = Field(alias="from")
    bcc: str = Field(exclude=True)
    keys: SecretStr


MAIL = {"to": "x", "from": "x", "bcc": "x", "keys": "x"}


def send_into(got):
    def send(mail: Mail, tries: int = 1) -> str:
        got.append((mail, tries))
        return "ok"

    return send


@in_each_framework
@pytest.mark.parametrize("field", MAIL)
def test_how_a_field_is_dumped_does_not_hide_it_from_rules(make, field):
    got = []
    guard = guard_of(rule("denylist", where(f"mail.{field}", "equals", "x"), reason="No."))
    loop = make(guard, [send_into(got)])
    loop.start([("send", {"mail": MAIL})])
    assert got == []
    assert "No." in loop.seen[0]


@in_each_framework
def test_a_rewrite_leaves_the_other_fields_whole(make):
    got = []
    loop = make(guard_of(rule("rewrite", set={"tries": 2})), [send_into(got)])
    loop.start([("send", {"mail": MAIL})])
    assert got == [(Mail(**MAIL), 2)]


serials = itertools.count()


class Payment(BaseModel):
    account: Annotated[str, AfterValidator(str.lower)]
    cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)] = 0
    memo: str = Field("", validation_alias=AliasChoices("memo", "note"))
    tags: list[str] = Field(default_factory=lambda: ["live"])
    serial: int = Field(default_factory=lambda: next(serials))


def pay_under(make, *rules, **payment):
    """The loop, the payments that the tool got, the guard's events and the questions put."""
    got, guard = [], guard_of(*rules)

    def pay(payment: Payment, tries: int = 1) -> str:
        got.append(payment)
        return "ok"

    loop, events = make(guard, [pay]), watch(guard)
    return loop, got, events, loop.start([("pay", {"payment": payment})])


@in_each_framework
@pytest.mark.parametrize(
    "test",
    [
        where("payment.account", "equals", "root"),
        where("payment.cents", "gt", 100),
        where("payment.memo", "equals", "x"),
        where("payment.tags", "equals", "live"),
    ],
)
def test_rules_see_what_validators_aliases_and_factories_make(make, test):
    denial = rule("denylist", test, reason="No.")
    loop, got, _, _ = pay_under(make, denial, account="ROOT", cents=2, note="x")
    assert got == []
    assert "No." in loop.seen[0]


@in_each_framework
@pytest.mark.parametrize("rules", [[], [rule("rewrite", set={"tries": 2})]])
def test_the_tool_gets_the_values_that_were_judged(make, rules):
    _, [payment], events, _ = pay_under(make, *rules, account="A", cents=2)
    assert payment.model_dump() == events[0].call.args["payment"]
    assert (payment.cents, "tags" in payment.model_fields_set) == (200, False)


@in_each_framework
def test_an_approval_covers_the_generated_value_that_was_shown(make):
    loop, got, _, [question] = pay_under(make, rule("ask"), account="A", cents=2)
    assert loop.resume(True) == []
    assert [each.model_dump() for each in got] == [question["args"]["payment"]]


@in_each_framework
@pytest.mark.parametrize(("account", "runs"), [("BOB", True), ("ROOT", False)])
def test_what_a_validator_makes_of_a_rewritten_value_is_checked(make, account, runs):
    rules = (
        rule("rewrite", where("payment.account", "equals", "a"), set={"payment.account": account}),
        rule("denylist", where("payment.account", "equals", "root"), reason="No."),
    )
    loop, got, _, _ = pay_under(make, *rules, account="a", note="kept")
    assert [(each.account, each.memo) for each in got] == [("bob", "kept")] * runs
    assert runs or "validation changes this call. No." in loop.seen[0]


@pytest.mark.parametrize("make", [OpenAIAgents, LangChain])
def test_an_object_that_a_validator_looks_up_is_judged_by_its_name(make):
    def cancel(order: Annotated[Any, AfterValidator(lambda _: object())]) -> str:
        return type(order).__name__

    guard = guard_of(rule("denylist", where("order", "equals", "A7"), reason="No."))
    loop = make(guard, [cancel])
    loop.start([("cancel", {"order": "A7"}), ("cancel", {"order": "B1"})])
    assert ("No." in loop.seen[0], loop.seen[1]) == (True, "object")


@in_each_framework
def test_a_default_in_place_of_a_removed_argument_does_not_cost_the_last_of_a_quota(make):
    got, guard = [], guard_of(rule("rewrite", remove=["tries"]), rule("quota", max=1))
    make(guard, [send_into(got)]).start([("send", {"mail": MAIL, "tries": 5})])
    assert got == [(Mail(**MAIL), 1)]
