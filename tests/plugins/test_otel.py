"""Kind `otel`, as an OTLP receiver on loopback sees it."""

import asyncio
import importlib.util
import json
import os
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import Clock, guard_of, in_threads, refusal, rule, watch, where
from toolveto import Allow, Call, Decision, Deny, Guard, Policy, PolicyError, Result
from toolveto_audit import Log

if os.environ.get("CI") != "true":
    pytest.importorskip("opentelemetry.sdk", reason="needs the otel dependency group")

from opentelemetry import metrics, trace
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider

OTEL = {"kind": "otel", "flush_seconds": 30}
ASK = rule("ask", scope="refund", id="refunds")
NO_RM = rule("denylist", where("command", "contains", "rm"), id="no-rm")
LS = Call("bash", {"command": "ls"}, session="s1", user="kim", agent="coder", id="c1")
RM = Call("bash", {"command": "rm payroll"}, session="s1")
REFUND = Call("refund", {"order": "A7"}, session="s1")
TOKEN = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6"
ERROR = 2


def plain(value):
    found = getattr(value, value.WhichOneof("value"))
    return [plain(each) for each in found.values] if value.HasField("array_value") else found


def attributes(message):
    return {pair.key: plain(pair.value) for pair in message.attributes}


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.spans, self.metrics, self.resources, self.bytes = [], {}, [], b""
        self.logs, self.status = [], 200
        #: The latest total of decisions from each instance of the service.
        self.decisions = {}

    def said(self, *keys):
        """Those attributes of each span."""
        return [tuple(attributes(span).get(key) for key in keys) for span in self.spans]

    def points(self, name):
        metric = self.metrics[f"toolveto.{name}"]
        return getattr(metric, metric.WhichOneof("data")).data_points

    def counts(self, name, *keys):
        return {tuple(map(attributes(p).get, keys)): p.as_int for p in self.points(name)}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.bytes += body
        if self.path == "/v1/traces":
            for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
                self.server.resources.append(attributes(batch.resource))
                self.server.spans += [span for scope in batch.scope_spans for span in scope.spans]
        elif self.path == "/v1/logs" and self.server.status == 200:
            for batch in ExportLogsServiceRequest.FromString(body).resource_logs:
                self.server.logs += [log for scope in batch.scope_logs for log in scope.log_records]
        elif self.path == "/v1/metrics":
            for batch in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                self.server.metrics |= {m.name: m for s in batch.scope_metrics for m in s.metrics}
                if found := [
                    point.as_int
                    for scope in batch.scope_metrics
                    for metric in scope.metrics
                    if metric.name == "toolveto.decisions"
                    for point in metric.sum.data_points
                ]:
                    instance = attributes(batch.resource)["service.instance.id"]
                    self.server.decisions[instance] = sum(found)
        self.send_response(self.server.status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def receiver(monkeypatch):
    for name in list(os.environ):
        if name.startswith("OTEL_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with Receiver() as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def caller():
    return TracerProvider(shutdown_on_exit=False).get_tracer("agent")


def is_under(span, parent):
    ids = parent.get_span_context()
    found = int.from_bytes(span.trace_id), int.from_bytes(span.parent_span_id)
    return found == (ids.trace_id, ids.span_id)


def run_program(text):
    start = "from toolveto import *\n"
    done = subprocess.run(
        [sys.executable, "-c", start + text], capture_output=True, text=True, timeout=25
    )
    assert done.returncode == 0, done.stderr
    return done


def test_a_call_is_one_span_by_the_conventions(receiver, caller):
    before = trace.get_tracer_provider(), metrics.get_meter_provider()
    with guard_of(OTEL) as guard, caller.start_as_current_span("turn") as turn:
        guard.run(LS, lambda command: time.sleep(0.02))
    [span] = receiver.spans
    said = attributes(span)
    assert said.pop("toolveto.decision.id")
    assert said == {
        "toolveto.policy.name": "<dict>",
        "toolveto.policy.digest": guard.policies[0].digest,
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "bash",
        "gen_ai.tool.call.id": "c1",
        "gen_ai.conversation.id": "s1",
        "gen_ai.agent.name": "coder",
        "toolveto.verdict": "allow",
        "toolveto.outcome": "ok",
        "toolveto.approval.wait": 0,
    }
    assert (span.name, span.status.code) == ("execute_tool bash", 0)
    assert span.kind == span.SPAN_KIND_INTERNAL
    assert is_under(span, turn)
    assert span.end_time_unix_nano - span.start_time_unix_nano >= 20e6
    assert receiver.resources[0]["service.name"] == "toolveto"
    assert receiver.points("tool.duration")[0].sum >= 0.02
    assert (trace.get_tracer_provider(), metrics.get_meter_provider()) == before


def test_denials_errors_and_withheld_results_are_errors(receiver):
    with guard_of(OTEL, NO_RM, rule("dlp", results="withhold", id="dlp")) as guard:
        guard.run(RM, lambda command: "")
        guard.run(LS, lambda command: 1 / 0)
        guard.run(LS, lambda command: TOKEN)
    assert receiver.said("toolveto.outcome", "toolveto.rule", "error.type") == [
        ("denied", "no-rm", "permission_denied"),
        ("error", None, "tool_error"),
        ("withheld", "dlp", "permission_denied"),
    ]
    assert {span.status.code for span in receiver.spans} == {ERROR}
    counts = receiver.counts("decisions", "gen_ai.tool.name", "toolveto.verdict", "toolveto.rule")
    assert counts == {("bash", "deny", "no-rm"): 1, ("bash", "allow", None): 2}


@pytest.mark.parametrize("blocking", [False, True])
def test_each_task_keeps_its_own_trace(receiver, caller, blocking):
    async def turn(guard, name):
        with caller.start_as_current_span(name) as span:
            await guard.arun(Call(name), lambda: None)
        return f"execute_tool {name}", span

    async def turns(guard):
        return dict(await asyncio.gather(*(turn(guard, f"t{n}") for n in range(8))))

    with guard_of(OTEL) as guard:
        guard.add("pre_tool", "other", lambda call: None, blocking=blocking)
        parents = asyncio.run(turns(guard))
    assert len(receiver.spans) == 8
    assert all(is_under(span, parents[span.name]) for span in receiver.spans)


def test_threads_that_make_the_same_call_get_a_span_each(receiver):
    with guard_of(OTEL) as guard:
        in_threads(8, lambda _: [guard.run(LS, lambda command: "") for _ in range(10)])
    assert receiver.said("toolveto.outcome") == [("ok",)] * 80


def test_a_remote_caller_names_its_trace_in_the_context(receiver):
    with guard_of(OTEL) as guard:
        for parent in (f"00-{'ab' * 16}-{'cd' * 8}-01", "nonsense", 7):
            guard.run(Call("t", context={"traceparent": parent}), lambda: "")
    assert [span.parent_span_id.hex() for span in receiver.spans] == ["cd" * 8, "", ""]


def test_a_persons_time_is_kept_apart_from_the_guards(receiver):
    with guard_of(OTEL, ASK, approver=lambda _: time.sleep(0.05) or Allow()) as guard:
        events = watch(guard)
        guard.run(REFUND, lambda order: "")
    [(waited, asks)] = receiver.said("toolveto.approval.wait", "toolveto.asks")
    assert (waited, asks) == (events[0].waited, ["refunds"])
    assert receiver.points("approval.duration")[0].sum == waited >= 0.05
    assert receiver.points("decision.duration")[0].sum == events[0].duration - waited


@pytest.mark.parametrize(("answer", "outcome"), [(Allow(), "ok"), (Deny(), "denied")])
def test_a_paused_call_is_one_span_in_the_trace_that_paused_it(receiver, caller, answer, outcome):
    clock = Clock()
    with Guard.from_dict({"rules": [OTEL, ASK]}, clock=clock) as guard:
        with caller.start_as_current_span("turn") as turn:
            paused = guard.admit(REFUND, wait=False)
        clock.now += 90
        with caller.start_as_current_span("answer"):
            guard.finish(asyncio.run(guard.aresume(paused.request_id, answer)), Result(""))
        guard.resume(paused.request_id, answer)
    waited = pytest.approx(90, abs=5)
    assert receiver.said("toolveto.outcome", "toolveto.approval.wait") == [(outcome, waited)]
    assert is_under(receiver.spans[0], turn)
    assert [(p.count, p.sum) for p in receiver.points("approval.duration")] == [(1, waited)]


def test_asking_an_inbox_again_continues_the_span(receiver):
    clock = Clock()
    policy = {"rules": [OTEL, ASK], "approvals": {"via": "inbox"}, "state": {"url": "memory://"}}
    with Guard.from_dict(policy, clock=clock) as guard:
        for _ in range(3):
            paused = guard.admit(REFUND, wait=False)
            clock.now += 20
        guard.approver.relay(paused.request_id, Allow(by="kim"))
        guard.finish(guard.admit(REFUND, wait=False), Result(""))
    waited = pytest.approx(60, abs=5)
    assert receiver.said("toolveto.outcome", "toolveto.approval.wait") == [("ok", waited)]
    assert receiver.counts("decisions", "toolveto.verdict") == {("ask",): 1, ("allow",): 1}


def test_a_host_that_keeps_no_decision_still_gets_one_span(receiver):
    with guard_of(OTEL) as guard:
        guard.admit(LS)
        guard.finish(Decision("allow", LS), Result(""))
    assert receiver.said("toolveto.outcome") == [("ok",)]


def test_calls_that_never_finish_are_given_up(receiver, monkeypatch):
    monkeypatch.setattr("toolveto_otel._signals._MAX_OPEN", 2)
    clock = Clock()
    with Guard.from_dict({"rules": [OTEL, ASK, NO_RM]}, clock=clock) as guard:
        guard.admit(REFUND, wait=False)
        for name in ("crowded-out", "old", "old"):
            guard.admit(Call(name))
        guard.admit(RM)
        clock.now += 3601
        guard.admit(RM)
        guard.admit(RM)
    assert receiver.said("gen_ai.tool.name", "toolveto.outcome") == [
        ("crowded-out", "admitted"),
        *[("bash", "denied")] * 2,
        *[("old", "admitted")] * 2,
        ("bash", "denied"),
        ("refund", "paused"),
    ]


def test_a_result_that_another_observer_loses_is_a_child_span(receiver):
    with guard_of(OTEL) as guard:
        guard.add("observe", "log", lambda event: event.kind == "result" and 1 / 0)
        guard.run(LS, lambda command: "")
    call, withheld = receiver.spans
    assert (withheld.name, withheld.parent_span_id) == ("withhold_result", call.span_id)
    assert receiver.counts("hook.failures", "toolveto.event") == {("result",): 1}


def test_no_content_is_sent_unless_asked_for(receiver):
    with guard_of(OTEL, NO_RM, ASK, approver=lambda _: Allow(by="payroll")) as guard:
        assert "payroll" in guard.admit(RM).message
        guard.run(Call("refund", {"a": "payroll"}, user="payroll"), lambda a: "payroll")
        guard.finish(guard.admit(LS), Result(error="payroll"))
    assert len(receiver.spans) == 3
    assert b"payroll" not in receiver.bytes


def test_content_is_masked_and_then_cut(receiver):
    content = ["arguments", "results", "reasons", "people"]
    otel = OTEL | {"content": content, "max_content_chars": 70}
    with guard_of(otel, NO_RM, rule("dlp", results="log")) as guard:
        guard.run(Call("t", {"key": TOKEN}, user="kim"), lambda key: f"{'x' * 50} {key}")
        guard.admit(RM)
    ran, denied = map(attributes, receiver.spans)
    assert json.loads(ran["gen_ai.tool.call.arguments"]) == {"key": "[REDACTED:github_token]"}
    assert ran["gen_ai.tool.call.result"] == "x" * 50 + " [REDACTED:github_t…"
    assert ran["user.id"] == "kim"
    assert "no-rm" in denied["toolveto.reason"]
    assert b"ghp_" not in receiver.bytes


def test_odd_values_lose_no_span(receiver):
    with guard_of(OTEL | {"content": ["arguments", "results"]}) as guard:
        guard.run(Call("\ud800" + "t" * 9999, {"a": "\udfff"}), lambda a: [object(), b"\xff"])
    [(name, result)] = receiver.said("gen_ai.tool.name", "gen_ai.tool.call.result")
    assert (len(name), result) == (200, '["<object>", "<bytes>"]')


@pytest.mark.parametrize("results", ["redact", "tokenize"])
def test_redactions_are_counted_and_the_result_says_nothing_of_it(receiver, results):
    rules = rule("dlp", results=results), rule("dlp", detect="email", args="redact", id="pii")
    with guard_of(OTEL, *rules) as guard:
        call = Call("t", {"to": "pat@acme.io"}, session="s")
        assert guard.run(call, lambda to: [TOKEN, TOKEN, "kim@acme.io"]).metadata == {}
    assert receiver.counts("redactions", "toolveto.detector") == {
        ("github_token",): 2,
        ("email",): 1,
    }
    assert receiver.said("toolveto.redactions") == [(3,)]
    assert receiver.counts("rewrites", "toolveto.rule")["pii",] == 1


def test_failures_shadows_and_stops_are_counted_once(receiver):
    with guard_of(OTEL, NO_RM | {"mode": "shadow"}) as guard:
        guard.run(RM, lambda command: "")
        guard.add("pre_tool", "broken", lambda call: 1 / 0)
        guard.admit(LS)
        guard.stop("s1")
    assert receiver.said("toolveto.shadow", "toolveto.failed") == [
        (["no-rm:deny"], None),
        (None, True),
    ]
    assert receiver.counts("shadow.opinions", "toolveto.rule") == {("no-rm",): 1}
    assert receiver.counts("hook.failures", "toolveto.rule") == {("broken",): 1}
    assert receiver.counts("stops", "toolveto.verdict") == {("allow",): 1}


def test_made_up_tool_names_make_only_so_many_series(receiver):
    with guard_of(OTEL, default="deny") as guard:
        for number in range(250):
            guard.admit(Call(f"tool{number}", session=f"s{number}"))
    counts = receiver.counts("decisions", "gen_ai.tool.name")
    assert (len(receiver.points("decisions")), counts["_OTHER",]) == (201, 50)


def test_a_fault_in_telemetry_fails_no_call(caplog):
    with guard_of(OTEL | {"content": "results"}) as guard:
        guard.add("mask", "broken", lambda value: 1 / 0 if value == "data" else value)
        assert guard.run(LS, lambda command: "data") == Result("data")
    assert "failed in observe" in caplog.text


def test_a_dry_run_sends_nothing(receiver):
    with Guard.from_dict({"rules": [OTEL]}, dry_run=True) as guard:
        assert guard.run(LS, lambda command: "ran").data == "ran"
    assert receiver.bytes == b""


def test_an_untrusted_project_cannot_use_it(tmp_path):
    (tmp_path / "toolveto.toml").write_text('[[rules]]\nkind = "otel"')
    with pytest.raises(PolicyError, match="toolveto trust"):
        Policy.from_file(tmp_path / "toolveto.toml", trusted=False)


def test_without_opentelemetry_the_policy_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    assert importlib.util.find_spec("opentelemetry") is None
    assert "toolveto[otel]" in refusal(OTEL)


@pytest.mark.parametrize(
    ("name", "value", "spans", "has_metrics", "warning"),
    [
        ("SDK_DISABLED", "true", 0, False, ""),
        ("TRACES_EXPORTER", "none", 0, True, ""),
        ("TRACES_SAMPLER", "always_off", 0, True, ""),
        ("METRICS_EXPORTER", "statsd", 1, False, "Use otlp, console or none"),
        ("EXPORTER_OTLP_PROTOCOL", "http/json", 0, False, "Use http/protobuf or grpc"),
        ("BSP_MAX_QUEUE_SIZE", "-1", 0, False, "otel sends nothing"),
    ],
)
def test_standard_settings(receiver, monkeypatch, caplog, name, value, spans, has_metrics, warning):
    monkeypatch.setenv(f"OTEL_{name}", value)
    with guard_of(OTEL) as guard:
        assert guard.run(LS, lambda command: "ran").data == "ran"
    assert (len(receiver.spans), bool(receiver.metrics)) == (spans, has_metrics)
    assert warning in caplog.text


def test_the_console_exporter_keeps_off_stdout(monkeypatch, capsys):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "billing")
    with guard_of(OTEL) as guard:
        guard.admit(LS)
    out, err = capsys.readouterr()
    assert (out, json.loads(err)["resource"]["attributes"]["service.name"]) == ("", "billing")


def test_the_applications_providers_are_used_even_if_set_later(receiver):
    done = run_program("""
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider, export as m
from opentelemetry.sdk.trace import TracerProvider, export as t
guard = Guard.from_dict({"rules": [{"kind": "otel", "flush_seconds": 20}]})
tracing, reader = TracerProvider(), m.InMemoryMetricReader()
tracing.add_span_processor(t.BatchSpanProcessor(t.ConsoleSpanExporter()))
trace.set_tracer_provider(tracing)
metrics.set_meter_provider(MeterProvider([reader]))
guard.run(Call("bash"), lambda: "")
guard.close()
tracing.get_tracer("app").start_span("still works").end()
print(reader.get_metrics_data())
""")
    for text in ("execute_tool bash", "still works", "toolveto.decisions"):
        assert text in done.stdout
    assert receiver.bytes == b""


@pytest.mark.parametrize("ending", ["", "guard.close(); import os; os._exit(0)"])
def test_everything_is_sent_before_the_process_ends(receiver, ending):
    run_program(f"guard = Guard.from_dict({{'rules': [{OTEL}]}}); guard.admit(Call('t'))\n{ending}")
    assert receiver.said("toolveto.outcome") == [("admitted",)]
    assert receiver.counts("decisions") == {(): 1}


def test_a_collector_that_never_answers_does_not_hold_the_process(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")
        rules = [OTEL | {"flush_seconds": 0.1}]
        done = run_program(f"print(Guard.from_dict({{'rules': {rules}}}).admit(Call('t')).verdict)")
    assert done.stdout == "allow\n"


def test_an_envelope_and_an_artifact_are_never_sent(receiver):
    content = ["arguments", "results", "reasons", "people"]
    with guard_of({**OTEL, "content": content}) as guard:
        metadata = {"envelope": {"text": "heron"}, "artifact": ["heron"]}
        guard.finish(guard.admit(LS), Result("notes.txt", metadata=metadata))
    assert (b"notes.txt" in receiver.bytes, b"heron" in receiver.bytes) == (True, False)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_forked_processes_send_their_own_calls_and_not_their_parents(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_METRIC_EXPORT_INTERVAL", "50")
    run_program(f"""
import multiprocessing, os, sys, time
guard = Guard.from_dict({{"rules": [{OTEL}]}})
def call(tool):
    guard.run(Call(tool), lambda: time.sleep(0.2))
call("finished")
running = guard.admit(Call("running"))
if not os.fork():
    call("child")
    sys.exit()
worker = multiprocessing.get_context("fork").Process(target=call, args=["worker"])
worker.start()
worker.join()
os.wait()
guard.finish(running, Result("done"))
""")
    tools = sorted(tool for (tool,) in receiver.said("gen_ai.tool.name"))
    assert tools == ["child", "finished", "running", "worker"]
    assert sorted(receiver.decisions.values()) == [1, 1, 2]


def test_spans_and_totals_outlast_a_reload(receiver):
    def release(revision, **settings):
        rules = [OTEL | settings, ASK]
        return Policy.from_dict({"name": "shop", "revision": revision, "rules": rules})

    first, second = release("1"), release("2", content=["arguments"])
    with Guard(first) as guard:
        running, paused = guard.admit(LS), guard.admit(REFUND, wait=False)
        guard.reload(second)
        guard.finish(running, Result("done"))
        del running
        guard.reload(second)  # This closes the first policy's rule.
        guard.finish(guard.resume(paused.request_id, Allow()), Result("done"))
        guard.fork().run(RM, lambda command: None)
    keys = [f"toolveto.{key}" for key in ("outcome", "policy.name", "policy.revision")]
    assert receiver.said("gen_ai.tool.name", *keys, "gen_ai.tool.call.arguments") == [
        ("bash", "ok", "shop", "1", None),
        ("refund", "ok", "shop", "2", None),
        ("bash", "ok", "shop", "2", '{"command": "rm payroll"}'),
    ]
    assert list(receiver.decisions.values()) == [4]
    by_digest = receiver.counts("policy.decisions", "toolveto.policy.digest", "toolveto.verdict")
    assert by_digest == {
        (first.digest, "allow"): 1,
        (first.digest, "ask"): 1,
        (second.digest, "allow"): 2,
    }


def test_a_rule_in_each_layer_makes_one_span(receiver, tmp_path):
    base = tmp_path / "org.json"
    base.write_text(json.dumps({"name": "org", "revision": "7", "rules": [OTEL]}))
    with guard_of(OTEL, extends=[str(base)]) as guard:
        guard.run(LS, lambda command: None)
    assert receiver.said("toolveto.policy.bases") == [([f"org 7 {guard.policies[0].digest}"],)]
    assert list(receiver.decisions.values()) == [1]


def test_audit_records_arrive_as_logs_and_calls_are_denied_while_they_do_not(
    receiver, tmp_path, monkeypatch
):
    with guard_of(NO_RM, rule("audit", to="otel")) as guard:
        assert (guard.outages(), receiver.logs) == ([], [])
        guard.run(LS, lambda command: "a")
        receiver.status = 401
        assert "did not accept" in guard.admit(LS).reason
        assert "did not accept" in guard.outages()[0].cause
        receiver.status = 200
        guard.admit(RM)
    assert [(log.event_name, log.severity_text) for log in receiver.logs] == [
        ("toolveto.audit.decision", "INFO"),
        ("toolveto.audit.result", "INFO"),
        ("toolveto.audit.decision", "WARN"),
    ]
    assert attributes(receiver.logs[2])["toolveto.rule"] == "no-rm"
    (tmp_path / "copy").write_text("\n".join(plain(log.body) for log in receiver.logs))
    found = Log.of_files(tmp_path / "copy").verify()
    assert (found.broken, found.records) == (None, 3)
    address = f"{os.environ['OTEL_EXPORTER_OTLP_ENDPOINT']}/v1/logs"
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"{address}/elsewhere")
    with guard_of(rule("audit", to="otel", address=address)) as guard:
        assert (guard.admit(LS).verdict, len(receiver.logs)) == ("allow", 4)
        monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
        assert "OTEL_SDK_DISABLED" in guard.admit(LS).reason
