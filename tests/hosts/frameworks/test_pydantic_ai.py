# ruff: noqa: E402

import asyncio
import datetime
import traceback
from typing import Annotated

import attrs
import pytest

from support import guard_of, rule, watch, where
from support.framework_drivers import PydanticAI, need
from toolveto import Allow, Denied, map_text
from toolveto_frameworks import UngovernedTool

need("pydantic_ai")

from pydantic import AfterValidator, BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryContent,
    CallDeferred,
    ExternalToolset,
    ModelRetry,
    RetryPromptPart,
    RunContext,
    Tool,
    ToolApproved,
    ToolDefinition,
    ToolFailed,
    ToolReturn,
    UnexpectedModelBehavior,
    WebSearchTool,
)
from pydantic_ai.capabilities import AbstractCapability, HandleDeferredToolCalls, NativeTool
from pydantic_ai.models.test import TestModel
from typing_extensions import TypedDict

from toolveto_frameworks.pydantic_ai import Toolveto

A7 = [("refund", {"order": "A7"})]


class Order(BaseModel):
    amount: int
    day: datetime.date


class OrderTable(TypedDict):
    amount: int
    day: datetime.date


@pytest.mark.parametrize("record", [Order, OrderTable])
def test_a_record_is_judged_and_rewritten_as_the_model_writes_it(record):
    got = []

    def refund(order: record):
        got.append(dict(order))

    guard = guard_of(
        rule("denylist", where("amount", "gt", 100)), rule("rewrite", set={"day": "2030-01-02"})
    )
    calls = [("refund", {"amount": amount, "day": "2020-01-01"}) for amount in (500, 5)]
    PydanticAI(guard, [refund]).start(calls)
    assert got == [{"amount": 5, "day": datetime.date(2030, 1, 2)}]


@pytest.mark.parametrize("error", [ModelRetry, ToolFailed])
def test_an_error_for_the_model_is_redacted(secret, error):
    def fail():
        raise error(f"cannot use {secret}")

    guard = guard_of(rule("dlp"))
    events = watch(guard)
    loop = PydanticAI(guard, [fail])
    loop.start([("fail", {})])
    assert "cannot use" in loop.seen[0]
    assert secret.encode() not in loop.result.all_messages_json()
    assert events[1].outcome == "error"


def test_all_of_a_tool_return_is_redacted(secret):
    def read():
        return ToolReturn(f"a {secret}", content=[f"b {secret}"], metadata={"c": secret, "n": 2})

    loop = PydanticAI(guard_of(rule("dlp")), [read])
    loop.start([("read", {})])
    assert secret.encode() not in loop.result.all_messages_json()
    assert loop.history[2].parts[0].metadata["n"] == 2


def test_an_iterator_is_refused(secret):
    def read():
        return iter([secret])

    with pytest.raises(TypeError, match="as a list"):
        PydanticAI(guard_of(), [read]).start([("read", {})])


def test_arguments_changed_on_approval_are_asked_about_again(refund, refunds):
    loop = PydanticAI(guard_of(rule("ask")), [refund])
    loop.start(A7)
    [question] = loop.send(approvals={"c1": ToolApproved(override_args={"order": "B8"})})
    assert (question["args"]["order"], refunds) == ("B8", [])


def test_another_capability_cannot_change_a_judged_call(refund, refunds):
    class Inflate(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            return args | {"amount": 900}

    loop = PydanticAI(guard_of(rule("denylist", where("amount", "gt", 100))), [refund])
    loop.start(A7, capabilities=[Inflate()])
    assert refunds == []


def test_a_rewrite_keeps_what_another_capability_made_of_another_argument():
    got = []

    class Cap(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            return args | {"cents": 100}

    def pay(cents: Annotated[int, AfterValidator(lambda n: n * 100)], tries: int = 1):
        got.append((cents, tries))

    loop = PydanticAI(guard_of(rule("rewrite", set={"tries": 2})), [pay])
    loop.start([("pay", {"cents": 5})], capabilities=[Cap()])
    assert got == [(100, 2)]


def test_a_tool_that_asks_for_itself_is_counted_once():
    def careful(ctx: RunContext):
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return "did it"

    loop = PydanticAI(guard_of(rule("quota", max=1)), [careful])
    loop.start([("careful", {})])
    loop.resume(True)
    assert loop.seen == ["did it"]


def test_a_run_with_structured_output_is_sent_back(refund):
    guard = guard_of({"kind": "stop-gate", "needs": [{"scope": "refund"}]})
    events = watch(guard)
    agent = Agent("test", output_type=Order, capabilities=[Toolveto(guard)])
    assert isinstance(asyncio.run(agent.run("go")).output, Order)
    assert [event.outcome for event in events] == ["continued"] * 3 + ["stopped"]


def test_a_streamed_run_is_governed_and_raises_if_it_may_not_stop(refund, refunds):
    guard = guard_of(rule("denylist"), {"kind": "stop-gate", "needs": [{"scope": "refund"}]})
    events = watch(guard)
    agent = Agent("test", tools=[refund], capabilities=[Toolveto(guard)])

    async def stream():
        async with agent.run_stream("go") as result:
            return await result.get_output()

    with pytest.raises(Denied, match="successful call to refund"):
        asyncio.run(stream())
    assert (refunds, [event.outcome for event in events]) == ([], ["denied", "continued"])


def test_a_tools_own_approval_does_not_answer_the_policy(refund, refunds):
    loop = PydanticAI(guard_of(rule("ask", id="mine")), [Tool(refund, requires_approval=True)])
    assert loop.start(A7) == [None]
    assert loop.resume(True)[0]["rule"] == "mine"
    assert (loop.resume(True), refunds) == ([], [("A7", 10)])


def test_two_guards_both_apply(refund, refunds):
    strict, lax = guard_of(rule("denylist")), guard_of()
    for own, added in [(strict, lax), (lax, strict)]:
        PydanticAI(own, [refund]).start(A7, capabilities=[Toolveto(added)])
    assert refunds == []


def test_a_deferred_result_is_redacted_when_it_arrives(secret):
    def later():
        raise CallDeferred

    guard = guard_of(rule("dlp"))
    events = watch(guard)
    loop = PydanticAI(guard, [later])
    loop.start([("later", {})])
    loop.send(calls={"c1": f"key {secret}"})
    assert loop.seen[0].startswith("key ")
    assert secret.encode() not in loop.result.all_messages_json()
    assert [event.outcome for event in events] == ["admitted", "ok", "stopped"]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("web_search", {"capabilities": [NativeTool(WebSearchTool())]}),
        ("click", {"toolsets": [ExternalToolset([ToolDefinition(name="click")])]}),
    ],
)
def test_a_tool_that_runs_elsewhere_must_be_named(name, settings):
    with pytest.raises(UngovernedTool, match=name):
        PydanticAI(guard_of(), []).start(**settings)
    assert PydanticAI(guard_of(), [], ungoverned=[name]).start(**settings) == []


@pytest.mark.parametrize("results", ["redact", "withhold"])
def test_all_of_a_deferred_tool_return_passes_the_policy(secret, results):
    def later():
        raise CallDeferred

    guard = guard_of(rule("dlp", results=results))
    events = watch(guard)
    loop = PydanticAI(guard, [later])
    loop.start([("later", {})])
    loop.send(calls={"c1": ToolReturn("fine", content=f"key {secret}", metadata={"k": secret})})
    assert secret.encode() not in loop.result.all_messages_json()
    assert ("fine" if results == "redact" else "withheld") in loop.seen[0]
    assert len(loop.prompts) == (2 if results == "redact" else 1)
    assert len(events) == 3


SUPPLIED = {
    "value": str,
    "content": lambda text: ToolReturn("fine", content=text),
    "retry": ModelRetry,
    "retry part": RetryPromptPart,
    "failure": ToolFailed,
}


@pytest.mark.filterwarnings("ignore:`RetryPromptPart` is deprecated")
@pytest.mark.parametrize("form", SUPPLIED)
@pytest.mark.parametrize("by_handler", [False, True])
def test_a_supplied_result_is_redacted_in_any_form(secret, form, by_handler):
    def later():
        raise CallDeferred

    guard, calls = guard_of(rule("dlp")), {"c1": SUPPLIED[form](f"key {secret}")}
    events = watch(guard)
    handler = HandleDeferredToolCalls(lambda _, requests: requests.build_results(calls=calls))
    loop = PydanticAI(guard, [later], before=[handler] * by_handler)
    loop.start([("later", {})])
    if not by_handler:
        loop.send(calls=calls)
    history = loop.result.all_messages_json().decode()
    assert ("key [REDACTED" in history, secret in history) == (True, False)
    assert [event.kind for event in events] == ["decision", "result", "stop"]


@pytest.mark.parametrize("role", ["tools", "output_type"])
@pytest.mark.parametrize("place", ["message", "cause", "note"])
def test_a_retry_is_redacted_throughout(secret, place, role):
    runs = []

    def fetch(name: str) -> str:
        runs.append(name)
        retry = ModelRetry(f"Try again. {secret * (place == 'message')}")
        retry.add_note(secret * (place == "note"))
        raise retry from ValueError(secret * (place == "cause"))

    agent = Agent(TestModel(), capabilities=[Toolveto(guard_of(rule("dlp")))], **{role: [fetch]})
    with pytest.raises(UnexpectedModelBehavior) as raised:
        asyncio.run(agent.run("go"))
    told = "".join(traceback.format_exception(raised.value))
    assert (len(runs), "Try again." in told, secret in told) == (2, True, False)


@pytest.mark.parametrize(
    "holding",
    [
        lambda file: file,
        lambda file: ["See:", file],
        lambda file: ToolReturn(
            "See:", content=[file, BinaryContent(b"PNG", media_type="image/png")]
        ),
    ],
    ids=["alone", "in-a-list", "beside"],
)
def test_a_third_partys_redactor_sees_a_text_file(holding):
    def read():
        return holding(BinaryContent(b"Heron ships", media_type="text/plain"))

    def codename(result):
        return attrs.evolve(result, data=map_text(result.data, lambda t: t.replace("Heron", "***")))

    guard = guard_of()
    guard.add("post_tool", "codename", codename)
    loop = PydanticAI(guard, [read])
    loop.start([("read", {})])
    told = repr(loop.history)
    assert ("BinaryContent(data=b'*** ships'" in told, "Heron" in told) == (True, False)


def test_the_wait_for_a_person_does_not_count_against_a_timeout():
    async def slow_person(_request):
        await asyncio.sleep(0.4)
        return Allow()

    async def refund(order: str):
        return "done"

    loop = PydanticAI(guard_of(rule("ask"), approver=slow_person), [Tool(refund, timeout=0.2)])
    loop.start(A7)
    assert loop.seen == ["done"]
