# ruff: noqa: E402

import asyncio
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

from support import guard_of, rule, watch
from support.framework_drivers import OpenAIAgents, need
from toolveto import Allow, Denied, ToolvetoError
from toolveto_frameworks import UngovernedTool

need("agents")

from agents import (
    Agent,
    AgentBase,
    AgentHooks,
    FunctionTool,
    Handoff,
    ModelSettings,
    RunConfig,
    Runner,
    ToolGuardrailFunctionOutput,
    ToolOutputImage,
    ToolOutputText,
    ToolTimeoutError,
    WebSearchTool,
    function_tool,
    handoff,
    tool_input_guardrail,
)
from agents.mcp import MCPServerStdio
from agents.testing import ScriptedModel, assistant_message, function_call
from agents.tracing import (
    TracingProcessor,
    get_trace_provider,
    set_trace_processors,
    set_trace_provider,
)
from agents.tracing.provider import DefaultTraceProvider
from pydantic import BaseModel

from toolveto_frameworks.openai_agents import govern

A7 = [("refund", {"order": "A7"})]
NO_REFUNDS = rule("denylist", scope="refund", reason="No refunds.")


class Receipt(BaseModel):
    total: int


def refunder(refund):
    steps = [[function_call("refund", {"order": "A7"}, call_id="inner")], [assistant_message("ok")]]
    return Agent("refunder", model=ScriptedModel(steps), tools=[function_tool(refund)])


def test_an_error_that_the_sdk_turns_into_text_is_redacted_and_logged_as_an_error(secret):
    def fail():
        raise OSError(f"cannot use {secret} here")

    guard = guard_of(rule("dlp"))
    events = watch(guard)
    loop = OpenAIAgents(guard, [fail])
    loop.start([("fail", {})])
    assert loop.seen[0].startswith("Failed: cannot use")
    assert secret not in loop.seen[0]
    assert events[1].outcome == "error"


def test_text_beside_an_image_is_redacted(secret):
    def shoot():
        return [ToolOutputText(text=f"key {secret}"), ToolOutputImage(image_url="data:,x")]

    loop = OpenAIAgents(guard_of(rule("dlp")), [shoot])
    loop.start([("shoot", {})])
    text, image = loop.result.to_input_list()[2]["output"]
    assert text["text"].startswith("key ")
    assert secret not in text["text"]
    assert image["image_url"] == "data:,x"


def test_a_refusal_need_not_fit_the_output_schema():
    @function_tool(output_type=Receipt)
    def refund(order: str):
        return {"total": 1}

    loop = OpenAIAgents(guard_of(NO_REFUNDS), [refund])
    loop.start(A7)
    assert "No refunds." in loop.seen[0]


def test_a_hosted_tool_must_be_named():
    with pytest.raises(UngovernedTool, match=r"ungoverned=\['web_search'\]"):
        OpenAIAgents(guard_of(), [WebSearchTool()])
    assert OpenAIAgents(guard_of(), [WebSearchTool()], ungoverned=["web_search"]).start() == []
    loop = OpenAIAgents(guard_of(), [])
    loop.agent.tools.append(WebSearchTool())
    with pytest.raises(UngovernedTool):
        loop.start()


def test_a_clone_and_its_new_tools_are_governed(refund, refunds):
    loop = OpenAIAgents(guard_of(NO_REFUNDS), [])
    loop.agent = loop.agent.clone(tools=[function_tool(refund)])
    loop.start(A7)
    assert refunds == []
    with pytest.raises(ToolvetoError, match="already governed"):
        govern(loop.agent, guard_of())


@pytest.mark.parametrize("wrap", [lambda agent: agent, handoff])
def test_an_agent_that_is_handed_the_run_is_governed(refund, refunds, wrap):
    guard, other = guard_of(NO_REFUNDS), refunder(refund)
    events = watch(guard)
    loop = OpenAIAgents(guard, [])
    loop.agent.handoffs.append(wrap(other))
    loop.start([("transfer_to_refunder", {})])
    assert refunds == []
    told = [(event.call.agent, event.outcome) for event in events]
    assert told == [("refunder", "denied"), ("refunder", "stopped")]


def test_an_agent_used_as_a_tool_pauses_without_being_counted_twice(refund, refunds):
    guard = guard_of(rule("ask", scope="refund"), rule("quota", scope="delegate", max=1))
    events = watch(guard)
    loop = OpenAIAgents(guard, [refunder(refund).as_tool("delegate", "Refunds.")])
    [question] = loop.start([("delegate", {"input": "A7"})])
    assert question["tool"] == "refund"
    assert loop.resume(True) == []
    assert (refunds, loop.seen) == ([("A7", 10)], ["ok"])
    assert [e.outcome for e in events if e.call.tool == "delegate"] == ["admitted", "ok"]


def test_a_streamed_run_is_governed(refund, refunds):
    agent = govern(refunder(refund), guard_of(rule("ask")))

    async def stream(given):
        result = Runner.run_streamed(agent, given, run_config=RunConfig(tracing_disabled=True))
        async for _ in result.stream_events():
            pass
        return result.to_state()

    state = asyncio.run(stream("go"))
    assert refunds == []
    state.approve(*state.get_interruptions())
    asyncio.run(stream(state))
    assert refunds == [("A7", 10)]


def test_always_approve_does_not_answer_for_other_arguments(refund, refunds):
    guard, events = guard_of(rule("ask")), []
    guard.on_event(events.append)
    loop = OpenAIAgents(guard, [refund])
    loop.start(A7, [("refund", {"order": "B8"})])
    loop.state.approve(loop.state.get_interruptions()[0], always_approve=True)
    loop.resume(None)
    assert refunds == [("A7", 10)]
    assert "No approval is on record" in loop.seen[1]
    [denial] = [each.decision for each in events if each.outcome == "denied"]
    assert (denial.answer, denial.approver) == ("failed", None)


@pytest.mark.parametrize("rules", [[], [rule("ask")]])
def test_a_tools_own_need_for_approval_is_kept_and_shares_the_pause(refund, refunds, rules):
    loop = OpenAIAgents(guard_of(*rules), [function_tool(refund, needs_approval=True)])
    assert len(loop.start(A7)) == 1
    assert loop.resume(True) == []
    assert refunds == [("A7", 10)]


def test_a_call_that_a_guardrail_rejects_is_not_admitted(refund):
    @tool_input_guardrail
    def refuse(_data):
        return ToolGuardrailFunctionOutput.reject_content("Not now.")

    guard = guard_of()
    events = watch(guard)
    loop = OpenAIAgents(guard, [function_tool(refund, tool_input_guardrails=[refuse])])
    loop.start(A7)
    assert (loop.seen, [event.kind for event in events]) == (["Not now."], ["stop"])


def test_the_runs_context_says_who_calls(refund):
    guard = guard_of()
    events = watch(guard)
    OpenAIAgents(guard, [refund]).start(A7, context=SimpleNamespace(session_id="s", user_id="u"))
    assert (events[0].call.session, events[0].call.user) == ("s", "u")


def test_an_mcp_servers_tools_have_portable_names_and_their_errors_count(tmp_path):
    need("mcp_server_git")
    guard = guard_of(rule("denylist", scope="git:git_reset", reason="No resets."))
    events = watch(guard)
    loop = OpenAIAgents(
        guard, [], *([(tool, {"repo_path": str(tmp_path)})] for tool in ("git_reset", "git_status"))
    )

    async def run():
        command = {"command": sys.executable, "args": ["-m", "mcp_server_git"]}
        async with MCPServerStdio(command, name="git", client_session_timeout_seconds=60) as server:
            agent = loop.agent.clone(mcp_servers=[server])
            await Runner.run(agent, "go", run_config=RunConfig(tracing_disabled=True))

    asyncio.run(run())
    assert "No resets." in loop.seen[0]
    # The folder is not a repository.
    assert [event.outcome for event in events] == ["denied", "admitted", "error", "stopped"]


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (AgentBase, "get_all_tools"),
        (FunctionTool, "_agent_instance"),
        (FunctionTool, "_mcp_tool_binding"),
        (Handoff, "_agent_ref"),
    ],
)
def test_an_sdk_that_lacks_what_the_adapter_needs_is_refused(monkeypatch, owner, name):
    monkeypatch.delattr(owner, name)
    with pytest.raises(ToolvetoError, match=name):
        govern(Agent("clerk"), guard_of())


def test_a_context_without_a_session_needs_the_option_for_rules_with_state(refund, refunds):
    guard, context = guard_of(rule("quota", max=1)), SimpleNamespace(chat=7)
    loop = OpenAIAgents(guard, [refund])
    loop.start(A7, context=context)
    assert "no session" in loop.seen[0]
    OpenAIAgents(guard, [refund], session=lambda run: run.context.chat).start(A7, context=context)
    assert refunds == [("A7", 10)]


STOP_GATE = {"kind": "stop-gate", "needs": [{"scope": "refund"}]}
QUIET = RunConfig(tracing_disabled=True)


def test_a_streamed_run_is_sent_back_and_its_events_are_redacted(secret):
    @function_tool
    def refund():
        return f"key {secret}"

    class Own(AgentHooks):
        async def on_tool_end(self, context, agent, tool, result):
            heard.append(result)

    heard, call = [], function_call("refund", {}, call_id="c1")
    model = ScriptedModel([[assistant_message("early")], [call], [assistant_message("done")]])
    agent = Agent("clerk", model=model, tools=[refund], hooks=Own())
    govern(agent, guard_of(STOP_GATE, rule("dlp")))

    async def stream():
        result = Runner.run_streamed(agent, "go", run_config=QUIET)
        items = [getattr(event, "item", None) async for event in result.stream_events()]
        return result.final_output, [item.output for item in items if hasattr(item, "output")]

    assert asyncio.run(stream()) == ("done", heard)
    assert heard == ["key [REDACTED:github_token]"]


def test_a_run_that_ends_with_a_tools_result_raises_if_it_may_not_stop():
    def other():
        return "ok"

    loop = OpenAIAgents(guard_of(STOP_GATE), [other])
    loop.agent.tool_use_behavior = "stop_on_first_tool"
    with pytest.raises(Denied, match="successful call to refund"):
        loop.start([("other", {})])


def test_a_providers_tool_in_the_raw_settings_is_refused():
    settings = ModelSettings(extra_body={"web_search_options": {}})
    with pytest.raises(UngovernedTool, match="web_search"):
        govern(Agent("clerk", model_settings=settings), guard_of())


@pytest.mark.parametrize("results", ["redact", "withhold"])
def test_a_trace_does_not_have_a_tools_raw_error(secret, results):
    def fail():
        raise OSError(f"cannot use {secret}")

    loop = OpenAIAgents(guard_of(rule("dlp", results=results)), [fail], [("fail", {})])
    processor, before = mock.Mock(spec=TracingProcessor), get_trace_provider()
    set_trace_provider(DefaultTraceProvider())  # It has no exporter.
    try:
        set_trace_processors([processor])
        asyncio.run(Runner.run(loop.agent, "go"))
    finally:
        set_trace_provider(before)
    spans = repr([each.args[0].export() for each in processor.on_span_end.mock_calls])
    assert ("Error running tool" in spans, secret in spans) == (True, False)


def timed_refund(seconds, **options):
    @function_tool(timeout=0.2, **options)
    async def refund(order: str):
        await asyncio.sleep(seconds)
        return {"total": 1}

    return refund


def test_the_wait_for_a_person_does_not_count_against_a_timeout():
    async def slow_person(_request):
        await asyncio.sleep(0.4)
        return Allow()

    loop = OpenAIAgents(guard_of(rule("ask"), approver=slow_person), [timed_refund(0)])
    loop.start(A7)
    assert loop.seen == ["{'total': 1}"]


def test_a_timeout_still_stops_the_tool_and_is_logged_as_an_error():
    guard = guard_of()
    events = watch(guard)
    loop = OpenAIAgents(guard, [timed_refund(3600, output_type=Receipt)])
    loop.start(A7)
    assert loop.seen == ["Tool 'refund' timed out after 0.2 seconds."]
    assert events[1].outcome == "error"


def test_a_tools_own_words_for_a_timeout_are_redacted(secret):
    slow = timed_refund(3600, timeout_error_function=lambda _run, _error: f"Late: {secret}")
    loop = OpenAIAgents(guard_of(rule("dlp")), [slow])
    loop.start(A7)
    assert loop.seen[0].startswith("Late: [REDACTED")


def test_a_timeout_can_end_the_run():
    loop = OpenAIAgents(guard_of(), [timed_refund(3600, timeout_behavior="raise_exception")])
    with pytest.raises(ToolTimeoutError):
        loop.start(A7)


def test_an_agent_that_is_a_tool_with_a_timeout_can_pause(refund, refunds):
    inner = refunder(refund).as_tool("delegate", "Delegates.")
    inner.timeout_seconds = 60
    loop = OpenAIAgents(guard_of(rule("ask", scope="refund")), [inner])
    assert len(loop.start([("delegate", {"input": "go"})])) == 1
    loop.resume(True)
    assert (refunds, loop.seen) == ([("A7", 10)], ["ok"])
