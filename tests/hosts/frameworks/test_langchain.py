# ruff: noqa: E402

import base64
from typing import Annotated

import attrs
import pytest

from support import guard_of, rule, watch, where
from support.framework_drivers import LangChain, need
from toolveto_frameworks import UngovernedTool

need("langchain")

from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import StructuredTool, ToolException
from langgraph.errors import ParentCommand
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode
from langgraph.types import Command, interrupt
from pydantic import BaseModel, field_validator

from toolveto_frameworks.langchain import Toolveto

A7 = [("refund", {"order": "A7"})]


def test_blocks_and_the_artifact_are_redacted(secret):
    image = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}

    @tool(response_format="content_and_artifact", description="Reads.")
    def read():
        return [{"type": "text", "text": f"key {secret}"}, image], {"raw": secret, "rows": 2}

    loop = LangChain(guard_of(rule("dlp")), [read])
    loop.start([("read", {})])
    message = loop.result["messages"][2]
    assert secret not in repr(message)
    assert message.content[0]["text"].startswith("key ")
    assert (message.content[1], message.artifact["rows"]) == (image, 2)


def test_all_that_a_command_updates_is_redacted(secret):
    def read(runtime: ToolRuntime):
        reply = ToolMessage(f"key {secret}", tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [reply, ("user", f"also {secret}")]})

    loop = LangChain(guard_of(rule("dlp")), [read])
    loop.start([("read", {})])
    assert secret not in repr(loop.result)
    assert (loop.seen[0][:4], loop.prompts[1][:5]) == ("key ", "also ")


def test_a_handled_error_is_redacted_and_logged_as_an_error(secret):
    @tool(description="Fails.")
    def fail():
        raise ToolException(f"cannot use {secret}")

    fail.handle_tool_error = True
    guard = guard_of(rule("dlp"))
    events = watch(guard)
    loop = LangChain(guard, [fail])
    loop.start([("fail", {})])
    assert loop.seen[0].startswith("cannot use")
    assert secret not in loop.seen[0]
    assert (events[1].outcome, loop.result["messages"][2].status) == ("error", "error")


@pytest.mark.parametrize("answer", [False, "yes", 1, {"approved": "no"}, {"decisions": []}])
def test_only_a_clear_approval_approves(refund, refunds, answer):
    loop = LangChain(guard_of(rule("ask")), [refund])
    loop.start(A7)
    assert loop.send(Command(resume=answer)) == []
    assert refunds == []
    assert ("refused" if answer is False else "policy: The run was not resumed") in loop.seen[0]


def test_the_approver_is_logged(refund):
    guard = guard_of(rule("ask"))
    events = watch(guard)
    loop = LangChain(guard, [refund])
    loop.start(A7)
    loop.send(Command(resume={"approved": True, "by": "kim"}))
    assert (events[1].outcome, events[1].decision.approver) == ("admitted", "kim")


def test_an_answer_that_the_guard_has_no_question_for_is_asked_again(refund, refunds):
    before, after = (LangChain(guard_of(rule("ask")), [refund]) for _ in range(2))
    before.start(A7)
    after.load(before.save())
    assert after.resume(True)
    assert refunds == []
    assert after.resume(True) == []
    assert refunds == [("A7", 10)]


@pytest.mark.parametrize("asks", [False, True])
def test_a_tools_own_interrupt_gets_its_answer_and_counts_once(asks):
    def choose():
        return f"chose {interrupt('Which?')}"

    guard = guard_of(rule("quota", max=1), *[rule("ask")] * asks)
    events = watch(guard)
    loop = LangChain(guard, [choose])
    questions = loop.start([("choose", {})])
    assert (loop.resume(True) if asks else questions) == ["Which?"]
    loop.send(Command(resume="blue"))
    assert loop.seen == ["chose blue"]
    assert [event.outcome for event in events] == ["paused"] * asks + ["admitted", "ok", "stopped"]


def test_a_providers_tool_must_be_named():
    search = {"type": "web_search"}
    with pytest.raises(UngovernedTool, match="web_search"):
        LangChain(guard_of(), [search]).start()
    assert LangChain(guard_of(), [search], ungoverned=["web_search"]).start() == []


def test_a_plain_graph_is_governed_through_its_tool_node(refund, refunds):
    veto = Toolveto(guard_of(rule("quota", max=1)))
    node = ToolNode([tool(refund, description="Refunds.")], wrap_tool_call=veto.wrap_tool_call)
    graph = StateGraph(MessagesState).add_node("tools", node).set_entry_point("tools").compile()
    calls = [{"id": id, "name": "refund", "args": {"order": "A7"}} for id in "ab"]
    replies = graph.invoke({"messages": [AIMessage("", tool_calls=calls)]})["messages"][1:]
    assert sorted(reply.status for reply in replies) == ["error", "success"]
    assert len(refunds) == 1


def test_a_command_for_the_parent_graph_is_a_redacted_success(secret):
    def hand_over(runtime: ToolRuntime):
        reply = ToolMessage(f"key {secret}", tool_call_id=runtime.tool_call_id)
        raise ParentCommand(Command(graph=Command.PARENT, update={"messages": [reply]}))

    guard = guard_of(rule("dlp"))
    events = watch(guard)
    inner = LangChain(guard, [hand_over], [("hand_over", {})]).agent
    outer = StateGraph(MessagesState).add_node("inner", inner).set_entry_point("inner").compile()
    reply = outer.invoke({"messages": ["go"]})["messages"][-1]
    assert reply.content.startswith("key ")
    assert secret not in reply.content
    assert [event.outcome for event in events] == ["admitted", "ok"]


def test_a_tool_whose_schema_has_no_properties_runs():
    ping = StructuredTool(name="ping", args_schema={"type": "object"}, func=lambda: "pong")
    loop = LangChain(guard_of(), [ping])
    loop.start([("ping", {})])
    assert loop.seen == ["pong"]


def test_a_schemas_validators_are_seen_beside_injected_arguments():
    class Lock(BaseModel):
        account: str
        state: Annotated[dict, InjectedState]

        @field_validator("account")
        @classmethod
        def fold(cls, account):
            return account.lower()

    @tool(args_schema=Lock, description="Locks.")
    def lock(account, state):
        return f"{account} after {len(state['messages'])}"

    guard = guard_of(rule("denylist", where("account", "equals", "root"), reason="No."))
    loop = LangChain(guard, [lock])
    loop.start([("lock", {"account": "ROOT"}), ("lock", {"account": "BOB"})])
    assert ("No." in loop.seen[0], loop.seen[1]) == (True, "bob after 2")


@pytest.mark.parametrize(("whole_result", "kept"), [(True, "kim"), (False, "<u>kim</u>")])
def test_a_handler_for_the_whole_result_leaves_the_state_alone(whole_result, kept):
    class State(MessagesState):
        who: str

    @tool(description="Signs in.")
    def sign_in(runtime: ToolRuntime):
        reply = ToolMessage("hello", tool_call_id=runtime.tool_call_id)
        return Command(update={"who": "kim", "messages": [reply]})

    def underline(result):
        return attrs.evolve(result, data=f"<u>{result.data}</u>")

    guard = guard_of()
    guard.add("post_tool", "underline", underline, whole_result=whole_result)
    node = ToolNode([sign_in], wrap_tool_call=Toolveto(guard).wrap_tool_call)
    graph = StateGraph(State).add_node("tools", node).set_entry_point("tools").compile()
    asked = AIMessage("", tool_calls=[{"id": "a", "name": "sign_in", "args": {}}])
    state = graph.invoke({"messages": [asked]})
    assert (state["messages"][1].content, state["who"]) == ("<u>hello</u>", kept)


def test_the_text_in_a_file_block_is_redacted(secret):
    file = {"type": "file", "mime_type": "text/plain"}

    def read():
        return [file | {"base64": base64.b64encode(f"key {secret}".encode()).decode()}]

    loop = LangChain(guard_of(rule("dlp")), [read])
    loop.start([("read", {})])
    [block] = loop.result["messages"][2].content
    assert base64.b64decode(block.pop("base64")).startswith(b"key [REDACTED")
    assert block == file
