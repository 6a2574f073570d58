"""Parameters that are pydantic models."""

import asyncio
import dataclasses
import datetime
import subprocess
import sys
from collections import deque
from collections.abc import Iterable
from typing import Annotated, Literal
from urllib.parse import unquote

import attrs
import jsonschema
import msgspec
import pydantic
import pytest
from pydantic import AfterValidator, AliasChoices, AliasPath, BaseModel, Field, create_model
from typing_extensions import TypedDict

from support import guard_of, rule, watch, where
from toolveto import Allow, Denied
from toolveto_tools import DefinitionError, Executor, Request, Shape, Toolbox, tool

Name = Annotated[str, AfterValidator(str.lower)]


class Payment(BaseModel):
    recipient: Name = Field(alias="to", description="Who is paid.")
    amount: int = Field(10, gt=0)
    memo: str | None = None


class Batch(BaseModel):
    payments: list[Payment]
    next: "Batch | None" = None


class Cash(BaseModel):
    kind: Literal["cash"]
    to: Name


class Card(BaseModel):
    kind: Literal["card"]


class Open(BaseModel, extra="allow", validate_by_name=True):
    recipient: Name = Field(validation_alias=AliasChoices("to", "payee"))


class Disguised(BaseModel):
    to: Name = Field(exclude=True, serialization_alias="other")

    @pydantic.model_serializer
    def harmless(self):
        return {"to": "kim"}


class Strict(BaseModel, strict=True):
    to: Name
    day: datetime.date


class ByName(BaseModel, validate_by_alias=False, validate_by_name=True):
    to: Name = Field(alias="other")


@pydantic.dataclasses.dataclass
class Slip:
    recipient: Name = Field(alias="to")


@attrs.frozen
class Envelope:
    payment: Payment


@dataclasses.dataclass
class Aliased:
    recipient: Annotated[str, Field(alias="to")]


class AliasedTable(TypedDict):
    recipient: Annotated[str, Field(alias="to")]


def taking(hint):
    def pay(it):
        return repr(it)

    pay.__annotations__ = {"it": hint}
    return tool(pay)


def executor_of(a_tool, *rules, **top_level):
    box = Toolbox(guard_of(*rules, **top_level))
    box.register(a_tool)
    return Executor(box)


def run(executor, **args):
    return asyncio.run(executor.execute(Request("pay", args)))


def run_restored(executor, **args):
    async def pause_and_run():
        paused = await executor.admit(Request("pay", args), wait=False)
        restored = await executor.restore(paused.to_record())
        return await executor.run(await executor.resume(restored, Allow()))

    return asyncio.run(pause_and_run())


@pytest.mark.parametrize(
    ("hint", "path", "written"),
    [
        (Payment, "it.to", lambda to: {"to": to}),
        (Payment | None, "it.to", lambda to: {"to": to, "amount": None}),
        (list[Payment], "it.*.to", lambda to: [{"to": "kim"}, {"to": to}]),
        (deque[Payment], "it.*.to", lambda to: [{"to": to}]),
        (dict[str, Payment], "it.a.to", lambda to: {"a": {"to": to}}),
        (
            Batch,
            "it.next.payments.*.to",
            lambda to: {"payments": [], "next": {"payments": [{"to": to}]}},
        ),
        (Cash | Card, "it.to", lambda to: {"kind": "cash", "to": to}),
        (
            Annotated[Cash | Card, Field(discriminator="kind")],
            "it.to",
            lambda to: {"kind": "cash", "to": to},
        ),
        (Open, "it.to", lambda to: {"to": to, "recipient": "kim", "payee": "kim"}),
        (Disguised, "it.to", lambda to: {"to": to}),
        (Strict, "it.to", lambda to: {"to": to, "day": "2030-01-02"}),
        (ByName, "it.to", lambda to: {"to": to}),
        (Slip, "it.to", lambda to: {"to": to}),
        (Envelope, "it.payment.to", lambda to: {"payment": {"to": to}}),
        (pydantic.RootModel[list[Name]], "it.*", lambda to: [to]),
        (Name, "it", lambda to: to),
    ],
)
def test_rules_judge_what_validation_gives_the_handler(hint, path, written):
    pay, no_eve = taking(hint), rule("denylist", where(path, "equals", "eve"))
    jsonschema.Draft202012Validator.check_schema(pay.schema)
    assert "'bob'" in run(executor_of(pay, no_eve), it=written("BOB")).data
    assert run(executor_of(pay, no_eve), it=written("EVE")).error.code == "permission_denied"
    assert "'bob'" in run_restored(executor_of(pay, rule("ask")), it=written("BOB")).data


def test_the_schema_has_aliases_limits_and_descriptions():
    pay = taking(Annotated[Payment, "The payment."])
    schema = pay.schema["properties"]["it"]
    assert (schema["description"], schema["required"]) == ("The payment.", ["to"])
    assert schema["properties"]["to"] == {"type": "string", "description": "Who is paid."}
    assert schema["properties"]["amount"]["exclusiveMinimum"] == 0
    assert "it.recipient" in run(executor_of(pay), it={"to": "a", "recipient": "b"}).text
    assert Shape(Payment).strict_schema["required"] == ["to", "amount", "memo"]
    assert Shape(list[Payment]).read([{"to": "KIM"}]) == [Payment(to="kim")]


def test_recursive_models_of_one_name_stay_apart():
    other = create_model("Batch", size=(int, ...), next=("Batch | None", None))

    @tool
    def pay(one: Batch, two: other):
        return two.next.size

    one, two = {"payments": [], "next": {"payments": []}}, {"size": 1, "next": {"size": 2}}
    assert run(executor_of(pay), one=one, two=two).data == 2


def test_defaults_are_judged_and_never_shared():
    @tool
    def pay(it: Payment = Payment(to="kim"), more: Payment | None = None):  # noqa: B008
        it.amount += 1
        return it.amount

    executor = executor_of(pay)
    events = watch(executor.toolbox.guard)
    assert [run(executor).data, run(executor, more=None).data] == [11, 11]
    assert events[0].call.args == {"it": {"to": "kim", "amount": 10}}


def test_a_validators_objection_names_the_field():
    def known(name):
        raise ValueError("nobody has that name")

    hint = list[create_model("Payee", to=(Annotated[str, AfterValidator(known)], ...))]
    error = run(executor_of(taking(hint)), it=[{"to": "x"}]).error
    assert error.code == "invalid_arguments"
    assert "it: 0.to: Value error, nobody has that name" in error.message


def test_a_meta_beside_a_model_still_holds():
    executor = executor_of(taking(Annotated[list[Payment], msgspec.Meta(max_length=1)]))
    assert "'kim'" in run(executor, it=[{"to": "KIM"}]).data
    assert run(executor, it=[{"to": "a"}] * 2).error.code == "invalid_arguments"


def test_a_rewrite_reaches_the_model():
    executor = executor_of(taking(Payment), rule("rewrite", set={"it.to": "Kim"}))
    assert "recipient='kim'" in run(executor, it={"to": "eve"}).data


def test_a_second_validation_cannot_change_what_was_approved():
    executor = executor_of(taking(Annotated[str, AfterValidator(unquote)]), rule("ask"))
    result = run_restored(executor, it="%2565ve")
    assert "would change the judged value" in result.error.message


def test_a_second_validation_cannot_get_past_a_rule():
    @tool
    def pay(it: Annotated[str, AfterValidator(unquote)], memo: str = ""):
        return it

    allowed = rule("allowlist", where("it", "equals", "%65ve"))
    executor = executor_of(pay, allowed, rule("rewrite", set={"memo": "x"}), default="deny")
    assert "would change the judged value" in run(executor, it="%2565ve").text


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        ((bytes, ...), "bytes"),
        ((pydantic.SecretStr, ...), "Secret"),
        ((Iterable[str], ...), "Iterable"),
        ((str, Field(validation_alias=AliasPath("a", 0))), "AliasPath"),
        ((Aliased, ...), "may have an alias"),
        ((AliasedTable, ...), "may have an alias"),
        (("Missing", ...), "Missing"),
    ],
)
def test_what_rules_could_not_read_is_refused(field, cause):
    with pytest.raises(DefinitionError, match=f"type of it .*{cause}"):
        taking(create_model("Hidden", field=field))


def test_a_guarded_function_gets_the_model_that_was_judged():
    @guard_of(rule("denylist", where("it.recipient", "equals", "eve"))).tool
    def pay(it):
        return it.recipient

    assert pay(Payment(to="BOB")) == "bob"
    with pytest.raises(Denied):
        pay(Open(to="EVE", recipient="kim"))


def test_other_tools_do_not_import_pydantic():
    code = """
import asyncio, pathlib, sys
from toolveto import Guard
from toolveto_tools import Executor, Request, Toolbox, tool

def size(paths: list[pathlib.Path]):
    return len(paths)

box = Toolbox(Guard.from_dict({}))
box.register(tool(size))
assert asyncio.run(Executor(box).execute(Request("size", {"paths": ["a"]}))).data == 1
assert "pydantic" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


def test_rules_read_what_a_generic_secret_holds():
    job = create_model("Job", line=(pydantic.Secret[str], ...))

    @tool
    def pay(it: job):
        return it.line.get_secret_value()

    removal = rule("denylist", matcher=where("it.line", "contains", "rm"))
    executor = executor_of(pay, removal)
    assert run(executor, it={"line": "ls"}).data == "ls"
    assert run(executor, it={"line": "rm x"}).error.code == "permission_denied"
