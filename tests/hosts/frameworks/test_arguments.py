"""Rules see nested arguments as the tool will, whenever its framework validates them."""

# ruff: noqa: E402

import dataclasses
import datetime
import enum
import itertools
import json
import shlex
import uuid
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlparse

import pytest

from support import guard_of, rule, watch, where
from support.framework_drivers import LangChain, OpenAIAgents, PydanticAI, need
from toolveto import thaw
from toolveto_frameworks._arguments import completed

need("pydantic")

from pydantic import (
    AfterValidator,
    AliasChoices,
    Base64Bytes,
    BaseModel,
    BeforeValidator,
    Field,
    HttpUrl,
    SecretStr,
    TypeAdapter,
    model_validator,
)

in_each_framework = pytest.mark.parametrize("make", [OpenAIAgents, LangChain, PydanticAI])
# LangChain dumps a value whose validator has changed its type, with or without a guard.
pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")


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


@in_each_framework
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


def take_under(make, kind, value, *rules, **policy):
    """As `pay_under`, for a tool whose `x` is of that kind."""
    got, guard = [], guard_of(*rules, **policy)

    def take(x: kind, tries: int = 1) -> str:
        got.append(x)
        return "ok"

    loop, events = make(guard, [take]), watch(guard)
    return loop, got, events, loop.start([("take", {"x": value})])


def after(function, kind=str):
    return Annotated[kind, AfterValidator(function)]


@dataclasses.dataclass
class Account:
    name: str
    pin: SecretStr


class Price(BaseModel):
    cents: after(lambda n: n * 100, int) = Field(validation_alias=AliasChoices("cents", "dollars"))
    memo: str = Field("", validation_alias=AliasChoices("memo", "note"))
    serial: int = Field(default_factory=lambda: next(serials))


class Query(BaseModel):
    text: str
    dsn: SecretStr = Field(default_factory=lambda: SecretStr("own-secret"))


class Colour(enum.Enum):
    RED = "red"


class Span(BaseModel):
    start: int
    end: int | None = None

    @model_validator(mode="before")
    @classmethod
    def rename(cls, data):
        return {"start": data["from"]} if "from" in data else data

    @model_validator(mode="after")
    def close(self):
        self.end = (self.end or self.start) + 1
        return self


URL = after(urlparse)
ACCOUNT = after(lambda name: Account(name.upper(), SecretStr("own-secret")))
UNIQUE = after(lambda name: f"{name}-{next(serials)}")
ID = str(uuid.UUID(int=0xABC))

#: A kind, what the model writes, a test that matches that, and one that matches the result.
SHAPES = {
    "url parts": (
        URL,
        "https://a.test/b",
        ("x", "glob", "https://a.*"),
        ("x.netloc", "equals", "a.test"),
    ),
    "record": (ACCOUNT, "root", ("x", "equals", "root"), ("x.name", "equals", "ROOT")),
    "words": (after(shlex.split), "git push", ("x", "equals", "git push"), ("x", "equals", "push")),
    "seconds": (datetime.timedelta, 30, ("x", "equals", 30), ("x", "gt", 29)),
    "duration": (datetime.timedelta, "PT1M", ("x", "equals", "PT1M"), ("x", "gt", 59)),
    "day": (
        datetime.datetime,
        "2026-01-01",
        ("x", "equals", "2026-01-01"),
        ("x", "glob", "*T00:*"),
    ),
    "enum": (Colour | None, "red", ("x", "equals", "red"), ("x", "equals", "red")),
    "path": (Path, "/a//b/", ("x", "equals", "/a//b/"), ("x", "equals", "/a/b")),
    "url": (
        HttpUrl,
        "https://A.test",
        ("x", "contains", "A.test"),
        ("x", "equals", "https://a.test/"),
    ),
    "decimal": (after(lambda n: n * 2, Decimal), "1.10", ("x", "lt", 2), ("x", "gt", 2)),
    "uuid": (uuid.UUID, ID.upper(), ("x", "equals", ID.upper()), ("x", "equals", ID)),
    "bytes": (Base64Bytes, "aGk=", ("x", "equals", "aGk="), ("x", "equals", "hi")),
    "binary": (Base64Bytes, "/w==", ("x", "equals", "/w=="), ("x", "equals", "/w==")),
    "list": (list[after(str.lower)], ["A", "b"], ("x", "equals", "A"), ("x", "equals", "a")),
    "before": (
        Annotated[bool, BeforeValidator(lambda v: v == "y")],
        "y",
        ("x", "equals", "y"),
        ("x", "equals", True),
    ),
    "model": (list[Span], [{"from": 1}], ("x.*.from", "equals", 1), ("x.*.end", "equals", 2)),
}
for_each_shape = pytest.mark.parametrize("shape", SHAPES)


@in_each_framework
@for_each_shape
@pytest.mark.parametrize("rules", [[], [rule("ask"), rule("rewrite", set={"tries": 2})]])
def test_the_tool_gets_what_it_would_without_a_guard(make, shape, rules):
    kind, value, *_ = SHAPES[shape]
    loop, got, _, questions = take_under(make, kind, value, *rules)
    if questions:
        loop.resume(True)
    assert got == [TypeAdapter(kind).validate_python(value)]


@in_each_framework
@for_each_shape
def test_a_rule_denies_by_what_was_written_or_by_what_the_tool_would_get(make, shape):
    kind, value, *tests = SHAPES[shape]
    for test in tests:
        _, got, events, _ = take_under(make, kind, value, rule("denylist", where(*test), id="no"))
        assert (got, events[0].outcome, events[0].decision.rule) == ([], "denied", "no")


@in_each_framework
@pytest.mark.parametrize("shape", ["url parts", "day"])
def test_a_rule_that_asks_about_any_form_holds_the_call(make, shape):
    kind, value, *tests = SHAPES[shape]
    approved = 0
    for test in tests:
        loop, got, _, questions = take_under(make, kind, value, rule("ask", where(*test)))
        assert got == []
        if questions:
            approved += 1
            assert loop.resume(True) == []
            assert got == [TypeAdapter(kind).validate_python(value)]
        else:
            assert "does not cover" in loop.seen[0]
    assert approved


@in_each_framework
def test_an_ask_about_the_written_form_is_no_way_around_a_rewrite(make):
    kind = after(str.lower)
    staging = rule("rewrite", where("x", "equals", "prod"), set={"x": "staging"})
    odd = rule("ask", unless=where("x", "equals", ["prod", "staging"]))
    assert take_under(make, kind, "prod", staging, odd)[1] == ["staging"]
    _, got, _, questions = take_under(make, kind, "PROD", staging, odd)
    assert (got, questions) == ([], [])


@in_each_framework
def test_an_approval_of_one_form_does_not_answer_a_rule_about_another(make):
    kind, value, *tests = SHAPES["day"]
    rules = [rule("ask", where(*each)) for each in tests]
    loop, got, _, questions = take_under(make, kind, value, *rules)
    assert (got, questions, "does not cover" in loop.seen[0]) == ([], [], True)


@in_each_framework
@pytest.mark.parametrize(("shape", "form"), [("url parts", 2), ("url", 3), ("duration", 3)])
def test_only_one_form_has_to_be_permitted(make, shape, form):
    kind, value, *_ = SHAPES[shape]
    permit = rule("allowlist", where(*SHAPES[shape][form]))
    assert len(take_under(make, kind, value, permit, default="deny")[1]) == 1


@in_each_framework
@pytest.mark.parametrize("rules", [[], [rule("ask")], [rule("rewrite", set={"x.memo": "m"})]])
def test_an_alias_beside_a_generated_default_is_validated_once(make, rules):
    loop, got, events, questions = take_under(make, Price, {"dollars": 5}, *rules)
    if questions:
        loop.resume(True)
    assert [each.model_dump() for each in got] == [events[0].call.args["x"]]
    assert got[0].cents == 500


@in_each_framework
@pytest.mark.parametrize(
    "rules", [[rule("quota", max=1)], [rule("ask")], [rule("rewrite", set={"tries": 2})]]
)
def test_a_validator_whose_output_varies_is_applied_once(make, rules):
    loop, got, _, questions = take_under(make, UNIQUE, "report", *rules)
    if questions:
        loop.resume(True)
    assert [each.rpartition("-")[0] for each in got] == ["report"]


@in_each_framework
def test_a_name_that_resolves_otherwise_after_a_pause_runs_as_it_was_approved(make):
    names = {"latest": "v1"}
    loop, got, _, _ = take_under(make, after(lambda n: names.get(n, n)), "latest", rule("ask"))
    names["latest"] = "v2"
    loop.resume(True)
    assert got == ["v1"]


@in_each_framework
@pytest.mark.parametrize(
    ("kind", "value"),
    [(Query, {"text": "a"}), (ACCOUNT, "root"), (after(lambda _: SecretStr("own-secret")), "db")],
)
def test_a_secret_that_the_model_did_not_send_is_not_in_the_call(make, kind, value):
    loop, got, events, questions = take_under(make, kind, value, rule("ask"))
    loop.resume(True)
    assert "own-secret" not in json.dumps([questions, [each.call.args for each in events]])
    assert got == [TypeAdapter(kind).validate_python(value)]


@pytest.mark.parametrize("make", [OpenAIAgents, PydanticAI])
def test_judging_does_not_use_up_an_iterable(make):
    _, [items], _, _ = take_under(make, Iterable[str], ["a", "b"])
    assert list(items) == ["a", "b"]


@in_each_framework
def test_a_redaction_finds_its_item_in_a_list_that_validation_reorders(make, secret):
    kind = after(sorted, list[str])
    _, [items], _, _ = take_under(make, kind, ["z", secret], rule("dlp", args="redact"))
    assert "z" in items
    assert secret not in items


@in_each_framework
def test_an_alias_does_not_bring_back_what_a_rewrite_removed(make):
    removal = rule("rewrite", remove=["x.memo"])
    _, [payment], _, _ = take_under(make, Payment, {"account": "a", "note": "n"}, removal)
    assert payment.memo == ""
    loop, got, _, _ = take_under(make, Price, {"dollars": 5, "note": "n"}, removal)
    assert (got, "would not keep to that" in loop.seen[0]) == ([], True)


@in_each_framework
def test_an_ask_about_only_the_written_form_is_logged_as_denied_and_not_counted(make):
    rules = rule("ask", where("x", "equals", "PROD"), id="loud"), rule("quota", max=1, per="global")
    loop, got, events, _ = take_under(make, after(str.lower), "PROD", *rules)
    assert [(e.outcome, e.decision.rule) for e in events if e.kind != "stop"] == [
        ("denied", "loud")
    ]
    loop.start([("take", {"x": "prod"})])
    assert got == ["prod"]


@in_each_framework
@pytest.mark.parametrize("kind", ["denylist", "ask"])
def test_a_forks_rule_applies_to_a_form_that_the_default_refuses(make, kind):
    got = []

    def take(x: after(str.lower)) -> str:
        got.append(x)
        return "ok"

    root = guard_of(rule("allowlist", where("x", "regex", "^[a-z]+$")), default="deny")
    loop = make(root.fork({"rules": [rule(kind, where("x", "regex", "^PROD$"))]}), [take])
    loop.start([("take", {"x": "PROD"}), ("take", {"x": "TEST"})])
    assert got == ["test"]


class OpenPayment(BaseModel, extra="allow"):
    recipient: Annotated[str, AfterValidator(str.lower)] = Field(alias="to")


@pytest.mark.parametrize("make", [LangChain, PydanticAI])
def test_an_extra_cannot_stand_in_for_a_field(make):
    paid = []

    def pay(payment: OpenPayment, memo: str = ""):
        paid.append(payment.recipient)

    guard = guard_of(rule("denylist", where("payment.to", "equals", "eve")))
    for to in ("EVE", "BOB"):
        make(guard, [pay]).start([("pay", {"payment": {"to": to, "recipient": "kim"}})])
    assert paid == ["bob"]
