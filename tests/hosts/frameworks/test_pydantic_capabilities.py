# ruff: noqa: E402
"""Tools that Pydantic AI's other capabilities add."""

import asyncio

import pytest

from support import guard_of, rule, watch, where
from support.framework_drivers import PydanticAI, need
from toolveto_frameworks import UngovernedTool

need("pydantic_ai_harness")

from pydantic_ai import Agent, CombinedToolset, FunctionToolset, ModelRetry, Tool, ToolOutput
from pydantic_ai.capabilities import AbstractCapability, WebSearch
from pydantic_ai.exceptions import UnexpectedModelBehavior
from pydantic_ai_harness import CodeMode

from toolveto_frameworks.pydantic_ai import Toolveto

in_either_order = pytest.mark.parametrize("place", ["before", "later"])
CODE = [("run_code", {"code": "await refund(order='A7')"})]


def told(events):
    return [(event.call.tool, event.outcome) for event in events if event.kind != "stop"]


class Adding(AbstractCapability):
    def __init__(self, function, **changes):
        self.function, self.changes = function, changes

    def get_wrapper_toolset(self, toolset):
        return CombinedToolset([toolset, FunctionToolset([self.function])])

    async def before_tool_execute(self, ctx, *, call, tool_def, args):
        return args | self.changes


@in_either_order
@pytest.mark.parametrize(
    ("allowed", "expected"),
    [
        ("refund", ["run_code denied"]),
        ("run_code", ["run_code admitted", "refund denied", "run_code error"]),
        ("r*", ["run_code admitted", "refund admitted", "refund ok", "run_code ok"]),
    ],
)
def test_code_and_the_tools_that_it_calls_are_each_judged_once(
    refund, refunds, place, allowed, expected
):
    guard = guard_of(rule("allowlist", scope=allowed), default="deny")
    events = watch(guard)
    PydanticAI(guard, [refund], **{place: [CodeMode()]}).start(CODE)
    assert list(map(" ".join, told(events))) == expected
    assert bool(refunds) == (allowed == "r*")


def test_code_can_wait_for_an_approval(refund, refunds):
    loop = PydanticAI(guard_of(rule("ask", scope="run_code")), [refund], later=[CodeMode()])
    assert loop.start(CODE)[0]["tool"] == "run_code"
    assert refunds == []
    loop.resume(True)
    assert refunds == [("A7", 10)]


def test_code_that_runs_before_its_call_is_whole_is_refused():
    with pytest.raises(UngovernedTool, match="run_code"):
        PydanticAI(guard_of(), [], later=[CodeMode(eager=True)]).start()


@in_either_order
def test_an_added_tool_is_rewritten_and_a_later_change_is_judged(refund, refunds, place):
    guard = guard_of(rule("rewrite", set={"amount": 5}))
    PydanticAI(guard, [], **{place: [Adding(refund)]}).start([("refund", {"order": "A7"})])
    guard = guard_of(rule("denylist", where("amount", "equals", 999), reason="No."))
    loop = PydanticAI(guard, [], **{place: [Adding(refund, amount=999)]})
    loop.start([("refund", {"order": "A7"})])
    assert (refunds, "No." in loop.seen[0]) == ([("A7", 5)], True)


@pytest.mark.parametrize("fails", [False, True])
def test_an_added_tools_result_or_retry_is_redacted(secret, fails):
    def read():
        if fails:
            raise ModelRetry(f"key {secret}")
        return f"key {secret}"

    loop = PydanticAI(guard_of(rule("dlp")), [], later=[Adding(read)])
    loop.start([("read", {})])
    assert "key [REDACTED" in repr(loop.history)
    assert secret not in repr(loop.history)


@pytest.mark.parametrize("denies", [False, True])
def test_tool_search_needs_no_allowlist_but_can_be_denied(refund, denies):
    rules = [rule("denylist", scope="search_tools", reason="No.")] * denies
    late = Tool(refund, defer_loading=True)
    bare = {"supported_native_tools": frozenset()}
    loop = PydanticAI(guard_of(*rules, default="deny"), [late], profile=bare)
    loop.start([("search_tools", {"queries": ["refund"]})])
    assert ("No." if denies else "refund") in loop.seen[0]


def test_a_local_search_is_judged_and_a_native_one_refused():
    def search(query: str):
        return "found"

    guard = guard_of(rule("denylist", scope="search", reason="No."))
    bare = {"supported_native_tools": frozenset()}
    loop = PydanticAI(guard, [], later=[WebSearch(local=search)], profile=bare)
    loop.start([("search", {"query": "x"})])
    assert "No." in loop.seen[0]
    with pytest.raises(UngovernedTool, match="web_search"):
        PydanticAI(guard, [], later=[WebSearch(local=search)]).start()


def test_a_providers_tool_in_the_raw_settings_is_refused():
    settings = {"extra_body": {"tools": [{"type": "web_search"}]}}
    with pytest.raises(UngovernedTool, match="web_search"):
        PydanticAI(guard_of(), []).start(model_settings=settings)


def test_an_output_function_is_judged(refund, refunds):
    def run(*rules):
        veto = Toolveto(guard_of(*rules, default="deny"))
        agent = Agent("test", output_type=ToolOutput(refund), capabilities=[veto])
        return asyncio.run(agent.run("go")).output

    for rules in ([], [rule("ask")], [rule("allowlist"), rule("rewrite", set={"amount": 5})]):
        with pytest.raises(UnexpectedModelBehavior):
            run(*rules)
    assert refunds == []
    assert run(rule("allowlist", scope="refund")) == "Refunded 10"


def test_the_event_stream_has_the_redacted_result(secret):
    def read():
        return f"key {secret}"

    agent = Agent("test", tools=[read], capabilities=[Toolveto(guard_of(rule("dlp")))])

    async def stream():
        async with agent.run_stream_events("go") as events:
            return repr([event async for event in events])

    streamed = asyncio.run(stream())
    assert ("key [REDACTED" in streamed, secret in streamed) == (True, False)
