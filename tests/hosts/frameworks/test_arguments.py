"""Rules see nested arguments as the tool will, whenever its framework validates them."""

# ruff: noqa: E402

import pytest

from framework_drivers import LangChain, OpenAIAgents, PydanticAI, need
from support import guard_of, rule, watch, where
from toolveto import thaw
from toolveto_frameworks._arguments import as_the_tool_gets

need("pydantic")

from pydantic import BaseModel, Field, SecretStr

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
    assert as_the_tool_gets({"x": "yes"}, root) == {"x": seen}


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
