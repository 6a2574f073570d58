"""The agent's spans, in the providers that the otel rule builds and in an application's."""

import asyncio
import os
import subprocess
import sys

import pytest

from support import guard_of
from support.scripted_openai import ScriptedOpenAI, calls, say, status
from toolveto import Call, Guard, Policy
from toolveto_agent import Agent, Worker
from toolveto_agent._telemetry import model_span, turn_span
from toolveto_otel import tracer_for
from toolveto_tools import Toolbox, tool

if os.environ.get("CI") != "true":
    pytest.importorskip("opentelemetry.sdk", reason="needs the otel dependency group")

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

pytestmark = pytest.mark.anyio

OTEL = {"kind": "otel", "flush_seconds": 30}


@pytest.fixture(autouse=True)
def exporters(monkeypatch):
    """One for each private provider, in place of OTLP's."""
    made = []

    def make():
        made.append(InMemorySpanExporter())
        return made[-1]

    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "none")
    monkeypatch.setattr(
        "opentelemetry.exporter.otlp.proto.http.trace_exporter.OTLPSpanExporter", make
    )
    return made


def family(spans):
    names = {span.context.span_id: span.name for span in spans}
    return {(span.name, span.parent and names[span.parent.span_id]) for span in spans}


@tool(access="read")
def look(at: str) -> str:
    return "private result"


async def run(guard, *steps):
    with ScriptedOpenAI(*steps) as server:
        toolbox = Toolbox(guard)
        toolbox.register(look)
        agent = Agent(server.model(), toolbox, name="lead", workers=[Worker("scout", "Looks.")])
        events = [event async for event in agent.run("private prompt", session="s1")]
        await agent.aclose()
        return events[-1]


async def test_requests_tools_and_workers_fall_under_their_turn(exporters):
    with guard_of(OTEL) as guard:
        last = await run(
            guard,
            calls(("spawn_worker", {"worker": "scout", "task": "private task"})),
            calls(("look", {"at": "private argument"})),
            say("private report"),
            say("private answer"),
        )
    assert last.outcome == "done"
    spans = exporters[0].get_finished_spans()
    assert family(spans) == {
        ("invoke_agent lead", None),
        ("chat scripted", "invoke_agent lead"),
        ("execute_tool spawn_worker", "invoke_agent lead"),
        ("invoke_agent scout", "invoke_agent lead"),
        ("chat scripted", "invoke_agent scout"),
        ("execute_tool look", "invoke_agent scout"),
    }
    chats = [span for span in spans if span.name == "chat scripted"]
    assert {span.attributes["gen_ai.provider.name"] for span in chats} == {"openai"}
    assert dict(spans[-1].attributes) == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "lead",
        "gen_ai.conversation.id": "s1",
        "toolveto.outcome": "done",
    }
    assert spans[0].kind == trace.SpanKind.CLIENT
    assert spans[0].attributes["gen_ai.usage.input_tokens"] == 10
    assert not any("private" in span.to_json() for span in spans)


async def test_a_models_failure_is_an_error_without_its_message(exporters):
    with guard_of({**OTEL, "content": ["arguments", "results", "reasons"]}) as guard:
        await run(guard, status(400, "private complaint"))
    spans = exporters[0].get_finished_spans()
    assert [span.attributes["error.type"] for span in spans] == ["ModelError", "ModelError"]
    assert not any(span.status.is_ok or "private" in span.to_json() for span in spans)


def test_cancelling_is_no_error_and_odd_text_is_not_sent(exporters):
    with guard_of(OTEL) as guard:
        with pytest.raises(asyncio.CancelledError), turn_span("a\ud800", "s" * 999, guard):
            raise asyncio.CancelledError
        with model_span("m", "openai", guard) as span:
            span.record(error="The key is private.")
    turn, chat = exporters[0].get_finished_spans()
    assert (turn.name, turn.status.is_ok) == ("invoke_agent a?", True)
    assert turn.attributes["toolveto.outcome"] == "cancelled"
    assert len(turn.attributes["gen_ai.conversation.id"]) == 200
    assert chat.attributes["error.type"] == "_OTHER"


def test_each_guard_has_its_own_tracer_or_none(exporters):
    policy = Policy.from_dict({"rules": [OTEL]})
    with Guard(policy), Guard(policy) as second, Guard(policy, dry_run=True) as dry:
        with turn_span("a", "s", second.fork()):
            second.run(Call("ls"), lambda: "")
        assert tracer_for(dry) is tracer_for(Guard()) is None
    assert tracer_for(second) is None
    assert [len(each.get_finished_spans()) for each in exporters] == [0, 2]


def test_an_applications_provider_is_used(monkeypatch):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    own = provider.get_tracer("app").start_as_current_span("request")
    with guard_of(OTEL) as guard, own, turn_span("a", "s", guard):
        pass
    found = family(exporter.get_finished_spans())
    assert found == {("request", None), ("invoke_agent a", "request")}


def test_without_the_rule_opentelemetry_is_not_imported():
    program = (
        "import sys, toolveto; from toolveto_agent._telemetry import turn_span\n"
        "with turn_span('a', 's', toolveto.Guard()) as span: span.record(error='failed')\n"
        "print('opentelemetry' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
