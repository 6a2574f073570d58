# ruff: noqa: E402
"""What LangChain's streams and callbacks are told, and what later middleware can change."""

import asyncio
import contextlib
from unittest import mock

import pytest

from support import guard_of, rule, watch, where
from support.framework_drivers import AsyncLangChain, LangChain, need
from toolveto_frameworks import UngovernedTool

need("langchain")

import langsmith
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.callbacks import BaseCallbackHandler, dispatch_custom_event
from langchain_core.documents import Document
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import create_retriever_tool
from langchain_core.tracers import LangChainTracer
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.config import get_stream_writer

from toolveto_frameworks.langchain import Toolveto

pytestmark = pytest.mark.filterwarnings("ignore:.*(beta|experimental)")

GO = {"messages": ["go"]}
THREAD = {"configurable": {"thread_id": "t"}}
MODES = ["tools", "messages", "updates", "values", "debug", "tasks"]
sync_and_async = pytest.mark.parametrize("make", [LangChain, AsyncLangChain])


async def gathered(stream):
    return [each async for each in stream]


def traced(agent):
    tracer = RunCollectorCallbackHandler()
    agent.invoke(GO, {**THREAD, "callbacks": [tracer]})
    runs = list(tracer.traced_runs)
    for run in runs:
        runs += run.child_runs
    return [(run.outputs, run.error) for run in runs if run.run_type == "tool"]


def sent_to_langsmith(agent):
    client = mock.MagicMock(spec=langsmith.Client)
    # With metadata, LangChain gives each run a copy of the tracer.
    with langsmith.tracing_context(metadata={"team": "a"}):
        agent.invoke(GO, {**THREAD, "callbacks": [LangChainTracer(client=client)]})
    return client.mock_calls


STREAMS = {
    "tools": lambda agent: list(agent.stream(GO, THREAD, stream_mode="tools")),
    "every mode": lambda agent: list(agent.stream(GO, THREAD, stream_mode=MODES)),
    "async": lambda agent: asyncio.run(gathered(agent.astream(GO, THREAD, stream_mode=MODES))),
    "events": lambda agent: asyncio.run(gathered(agent.astream_events(GO, THREAD, version="v2"))),
    "events v3": lambda agent: list(agent.stream_events(GO, THREAD, version="v3")),
    "tracer": traced,
    "langsmith": sent_to_langsmith,
}


def agent_with(guard, function):
    loop = LangChain(guard, [function], [("read", {})])
    loop.model.disable_streaming = True
    return loop.agent


@pytest.mark.parametrize("stream", STREAMS)
def test_no_stream_has_the_raw_result(stream, secret):
    @tool(response_format="content_and_artifact", description="Reads.")
    def read(runtime: ToolRuntime):
        runtime.emit_output_delta(secret[:20])
        runtime.emit_output_delta(secret[20:])
        return f"key {secret}", {"raw": secret}

    told = repr(STREAMS[stream](agent_with(guard_of(rule("dlp")), read)))
    assert "key [REDACTED" in told
    assert secret[:20] not in told


@pytest.mark.parametrize("stream", STREAMS)
def test_no_stream_has_the_raw_result_of_an_inner_tool_or_retriever(stream, secret):
    class Notes(BaseRetriever):
        def _get_relevant_documents(self, query):
            return [Document(f"key {secret}")]

    @tool(description="Fails.")
    def broken():
        raise OSError(f"cannot use {secret}")

    search = create_retriever_tool(Notes(), "search", "Searches.")

    def read():
        dispatch_custom_event("found", {"key": secret})
        with contextlib.suppress(OSError):
            broken.invoke({})
        return search.invoke({"query": "key"})

    told = repr(STREAMS[stream](agent_with(guard_of(rule("dlp")), read)))
    assert ("key [REDACTED" in told, secret in told) == (True, False)


@pytest.mark.parametrize("holds_it", [True, False])
def test_callbacks_get_an_inner_tools_exception_only_if_all_of_it_may_be_shown(secret, holds_it):
    heard, caught = [], []

    class Listener(BaseCallbackHandler):
        def on_tool_error(self, error, **_):
            heard.append(error)

    @tool(description="Fails.")
    def broken():
        error = OSError("No.")
        error.body = secret if holds_it else "harmless"
        raise error

    def read():
        try:
            broken.invoke({})
        except OSError as error:
            caught.append(error)

    agent_with(guard_of(rule("dlp")), read).invoke(GO, {**THREAD, "callbacks": [Listener()]})
    assert (heard == caught, secret in repr(vars(heard[0]))) == (not holds_it, False)
    assert (caught[0].body == secret) == holds_it


@pytest.mark.parametrize("stream", ["every mode", "events", "tracer"])
def test_an_inner_agent_is_heard_as_often_as_with_no_guard(stream):
    def look():
        """Looks."""
        return "seen"

    def count(*middleware):
        def agent(function):
            call = {"name": function.__name__, "args": {}, "id": function.__name__}
            replies = iter([AIMessage("", tool_calls=[call]), "done"])
            model = Binding(messages=replies, disable_streaming=True)
            return create_agent(model, [function], middleware=middleware)

        def read():
            """Reads."""
            return agent(look).invoke(GO)["messages"][-1].text

        return repr(STREAMS[stream](agent(read))).count("seen")

    class Idle(Changing):
        def after_agent(self, state, runtime):
            return None

    assert count(Toolveto(guard_of(rule("dlp")))) == count(Idle(lambda request: request))


@pytest.mark.parametrize("is_async", [False, True])
def test_deltas_wait_only_for_a_rule_that_could_change_them(secret, is_async):
    def work(runtime: ToolRuntime):
        runtime.emit_output_delta("key " + secret[:20])
        runtime.emit_output_delta(secret[20:])
        return "ok"

    async def awork(runtime: ToolRuntime):
        return work(runtime)

    def deltas(*rules):
        agent = agent_with(
            guard_of(*rules), tool("read", description="-")(awork if is_async else work)
        )
        events = asyncio.run(gathered(agent.astream(GO, THREAD, stream_mode="tools")))
        assert events[-1]["event"] == "tool-finished"
        return [event["delta"] for event in events[1:-1]]

    assert deltas(rule("dlp", scope="other")) == ["key " + secret[:20], secret[20:]]
    assert deltas(rule("dlp")) == ["key [REDACTED:github_token]"]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("results", ["redact", "withhold"])
def test_what_a_tool_writes_to_the_custom_stream_is_redacted(secret, is_async, results):
    def work(runtime: ToolRuntime):
        for write in (runtime.stream_writer, get_stream_writer()):
            write({"key": secret})
            write("half done")
        return "ok"

    async def awork(runtime: ToolRuntime):
        return work(runtime)

    read = tool("read", description="-")(awork if is_async else work)
    agent = agent_with(guard_of(rule("dlp", results=results)), read)
    told = asyncio.run(gathered(agent.astream(GO, THREAD, stream_mode="custom")))
    key = [{"key": "[REDACTED:github_token]"}] if results == "redact" else []
    assert told == [*key, "half done"] * 2


def test_a_streamed_error_is_redacted(secret):
    def read():
        raise OSError(f"cannot use {secret}")

    told = []
    stream = agent_with(guard_of(rule("dlp")), read).stream(GO, THREAD, stream_mode="tools")
    with pytest.raises(Exception, match="cannot use"):
        told.extend(stream)
    assert told[-1]["event"] == "tool-error"
    assert secret not in repr(told)


class Changing(AgentMiddleware):
    def __init__(self, change):
        self.change = change

    def wrap_tool_call(self, request, handler):
        return handler(self.change(request))

    async def awrap_tool_call(self, request, handler):
        return await handler(self.change(request))


def setting(**args):
    def change(request):
        call = request.tool_call
        return request.override(tool_call={**call, "args": call["args"] | args})

    return Changing(change)


@sync_and_async
@pytest.mark.parametrize(
    ("objection", "runs"),
    [
        (rule("denylist", where("amount", "equals", 999)), False),
        (rule("ask", where("amount", "equals", 999)), False),
        (rule("rewrite", set={"amount": 5}), False),
        (rule("quota", max=5), False),
        (rule("denylist", where("amount", "equals", 7)), True),
    ],
)
def test_a_call_that_later_middleware_changes_is_judged_again(
    make, refund, refunds, objection, runs
):
    guard = guard_of(objection)
    events = watch(guard)
    make(guard, [refund], later=[setting(amount=999)]).start([("refund", {"order": "A7"})])
    assert (refunds, events[1].outcome) == (([("A7", 999)], "ok") if runs else ([], "denied"))


@sync_and_async
def test_a_tool_that_later_middleware_supplies_is_judged(make, refund, refunds):
    supplied = tool(refund, description="Refunds.")
    later = [Changing(lambda request: request.override(tool=supplied))]
    loop = make(guard_of(rule("denylist", scope="refund", reason="No.")), [], later=later)
    loop.start([("refund", {"order": "A7"}), ("harmless", {"order": "A7"})])
    assert (refunds, ["No." in each for each in loop.seen]) == ([], [True, True])


class Binding(GenericFakeChatModel):
    def bind_tools(self, tools, **settings):
        return self.bind(tools=tools)


class Searching(AgentMiddleware):
    def wrap_model_call(self, request, handler):
        return handler(request.override(tools=[{"type": "web_search"}]))


@pytest.mark.parametrize("place", ["model", "middleware"])
def test_a_providers_tool_is_found_wherever_it_is_set(place):
    def run(**options):
        model, later = Binding(messages=iter(["done"])), [Searching()]
        if place == "model":
            model, later = model.bind_tools([{"type": "web_search"}]), []
        return create_agent(model, middleware=[Toolveto(guard_of(), **options), *later]).invoke(GO)

    with pytest.raises(UngovernedTool, match="web_search"):
        run()
    assert run(ungoverned=["web_search"])["messages"][-1].text == "done"
