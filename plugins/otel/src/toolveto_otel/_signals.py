"""What events become: one span for each call, and metrics with a limit on their series."""

import threading
import time
from collections import OrderedDict
from collections.abc import Hashable

import attrs
from opentelemetry import context, trace
from opentelemetry.metrics import Meter
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from toolveto import Call, Event
from toolveto_otel._attributes import Describer, Mask, error_type, policy_of, sendable

# A host need never finish a call or answer a pause, so spans are kept open only within these.
_MAX_OPEN = 10_000
_LIFETIME_SECONDS = {"admitted": 3600.0, "paused": 24 * 3600.0}
_MAX_ENDED = 1_000

_MAX_VALUES = 200
_OTHER = "_OTHER"

_DECIDING = (1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 0.01, 0.05, 0.25, 1, 10)
_RUNNING = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600)
_WAITING = (1, 2.5, 5, 10, 30, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)


@attrs.define(eq=False)
class OpenSpan:
    """A call's span, and what its events so far add up to."""

    span: trace.Span
    #: The latest event's outcome, and its time by the guard's clock and in nanoseconds.
    outcome: str = ""
    time: float = 0.0
    time_ns: int = 0
    #: Seconds that the call has waited for a person.
    waited: float = 0.0
    #: How many shadow opinions its events have carried. Each event repeats the earlier ones.
    shadows: int = 0
    keys: tuple[Hashable, ...] = ()


@attrs.frozen
class EventDelta:
    """What is new in an event, given the call's earlier ones."""

    #: Seconds spent waiting for a person, once that wait is over.
    waited: float = 0.0
    known_shadows: int = 0
    #: A paused call was delivered again, and is still paused.
    is_repeat: bool = False


class Spans:
    """The spans of calls that are paused or running."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_key: dict[Hashable, OpenSpan] = {}
        #: By outcome, oldest first.
        self._open: dict[str, OrderedDict[OpenSpan, None]] = {
            outcome: OrderedDict() for outcome in _LIFETIME_SECONDS
        }
        #: The spans of the latest results, by their decision's id.
        self._ended: OrderedDict[str, trace.SpanContext] = OrderedDict()

    def record(
        self, tracer: trace.Tracer, event: Event, describer: Describer, mask: Mask
    ) -> EventDelta:
        """Start, continue or end the span of an event's call."""
        attributes = describer.event(event, mask)
        call = self._take(event) or OpenSpan(self._start(tracer, event, describer))
        is_repeat = call.outcome == event.outcome == "paused"
        known_shadows = call.shadows if event.kind == "result" else 0
        waited = event.waited
        if call.outcome == "paused" and event.kind == "decision":
            waited += max(0.0, event.time - event.duration - call.time)
        call.waited += waited
        call.outcome, call.time, call.time_ns = event.outcome, event.time, time.time_ns()
        call.shadows = len(event.decision.shadow)
        call.span.set_attributes({**attributes, "toolveto.approval.wait": call.waited})
        if event.outcome in self._open:
            self._keep(call, event)
        else:
            self._end(call, event)
        self._abandon(event.time)
        is_answer = event.kind == "decision" and event.outcome != "paused" and waited > 0
        return EventDelta(call.waited if is_answer else 0.0, known_shadows, is_repeat)

    def close(self) -> None:
        self._abandon(float("inf"))

    def _start(self, tracer: trace.Tracer, event: Event, describer: Describer) -> trace.Span:
        with self._lock:
            ended = self._ended.get(event.decision.id or "")
        if ended and event.outcome == "withheld":
            # Another observer could not record a result whose span has already gone.
            parent = trace.set_span_in_context(trace.NonRecordingSpan(ended))
            return tracer.start_span("withhold_result", parent)
        return tracer.start_span(
            f"execute_tool {sendable(event.call.tool)}",
            _parent(event.call),
            attributes=describer.call(event),
            start_time=time.time_ns() - int(max(0.0, event.duration) * 1e9),
        )

    def _end(self, call: OpenSpan, event: Event) -> None:
        if error_type(event):
            call.span.set_status(trace.StatusCode.ERROR)
        call.span.end(call.time_ns)
        if event.kind == "result" and event.decision.id:
            with self._lock:
                self._ended[event.decision.id] = call.span.get_span_context()
                if len(self._ended) > _MAX_ENDED:
                    self._ended.popitem(last=False)

    def _keep(self, call: OpenSpan, event: Event) -> None:
        keys = [event.decision.id, event.decision.request_id, _hosts_key(event.call)]
        if event.outcome == "paused":
            keys.append(_question_key(event.call))
        call.keys = tuple(filter(None, keys))
        with self._lock:
            self._open[call.outcome][call] = None
            self._by_key.update(dict.fromkeys(call.keys, call))

    def _take(self, event: Event) -> OpenSpan | None:
        decision = event.decision
        keys: list[Hashable] = [decision.id, event.resumes, decision.request_id]
        if event.kind == "result":
            keys.append((event.call.id or not decision.id) and _hosts_key(event.call))
        elif decision.approver and not (event.resumes or event.waited) and self._open["paused"]:
            # An inbox's answer is collected by making the same call again.
            keys.append(_question_key(event.call))
        with self._lock:
            call = next((self._by_key[key] for key in keys if key in self._by_key), None)
            return call and self._forget(call)

    def _abandon(self, now: float) -> None:
        """End the spans that are too old or too many, as of the last that was heard of them."""
        abandoned = []
        with self._lock:
            for outcome, calls in self._open.items():
                while oldest := next(iter(calls), None):
                    if len(calls) <= _MAX_OPEN and now - oldest.time < _LIFETIME_SECONDS[outcome]:
                        break
                    abandoned.append(self._forget(oldest))
        for call in abandoned:
            call.span.end(call.time_ns)

    def _forget(self, call: OpenSpan) -> OpenSpan:
        del self._open[call.outcome][call]
        for key in call.keys:
            if self._by_key.get(key) is call:
                del self._by_key[key]
        return call


def _hosts_key(call: Call) -> Hashable:
    """A call's key for a host that keeps no decision between the call and its result."""
    return "call", call.session, call.tool, call.id


def _question_key(call: Call) -> Hashable:
    """The key by which a paused call is known when it is made again."""
    return "question", call.session, call.user, call.agent, call.tool, hash(repr(call.args))


def _parent(call: Call) -> context.Context | None:
    """The trace that a remote caller names in the call's context, or else the current one."""
    carrier = {
        key: value
        for key in ("traceparent", "tracestate")
        if isinstance(value := call.context.get(key), str)
    }
    if not carrier:
        return None
    return TraceContextTextMapPropagator().extract(carrier, context.get_current())


class _Label:
    """An attribute that takes only so many values. A model can make up any number of names."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._seen: set[str] = set()
        self._lock = threading.Lock()

    def __call__(self, value: str | None) -> dict[str, str]:
        if not value:
            return {}
        value = sendable(value)
        with self._lock:
            if len(self._seen) < _MAX_VALUES:
                self._seen.add(value)
        return {self._key: value if value in self._seen else _OTHER}


class Metrics:
    """The counters and histograms, and what each event adds to them."""

    def __init__(self, meter: Meter) -> None:
        counter, histogram = meter.create_counter, meter.create_histogram
        self._decisions = counter("toolveto.decisions", "{decision}", "Decisions about calls.")
        self._by_policy = counter("toolveto.policy.decisions", "{decision}", "Decisions by policy.")
        self._shadows = counter("toolveto.shadow.opinions", "{opinion}", "Shadow rules' opinions.")
        self._stops = counter("toolveto.stops", "{decision}", "Decisions about ending a run.")
        self._rewrites = counter("toolveto.rewrites", "{rewrite}", "Changes made to arguments.")
        self._redactions = counter("toolveto.redactions", "{value}", "Values replaced in results.")
        self._failures = counter("toolveto.hook.failures", "{failure}", "Hooks that broke.")
        self._deciding, self._waiting, self._running = (
            histogram(name, "s", description, explicit_bucket_boundaries_advisory=buckets)
            for name, description, buckets in (
                ("toolveto.decision.duration", "Time to decide, without a person's.", _DECIDING),
                ("toolveto.approval.duration", "Time spent waiting for a person.", _WAITING),
                ("toolveto.tool.duration", "Time from admission to the final result.", _RUNNING),
            )
        )
        self._tool = _Label("gen_ai.tool.name")
        self._rule = _Label("toolveto.rule")
        self._detector = _Label("toolveto.detector")
        self._error = _Label("error.type")

    def record(self, event: Event, delta: EventDelta) -> None:
        decision = event.decision
        tool, rule = self._tool(event.call.tool), self._rule(decision.rule)
        verdict = {"toolveto.verdict": decision.verdict}
        kind = {"toolveto.event": event.kind}
        if event.kind == "stop":
            self._stops.add(1, rule | verdict)
        elif event.kind == "decision":
            self._decisions.add(1, tool | rule | verdict)
            self._by_policy.add(1, policy_of(event.revisions[-1:]) | verdict)
            self._deciding.record(max(0.0, event.duration - event.waited), verdict)
            if delta.waited:
                self._waiting.record(delta.waited, rule | verdict)
        elif decision.time is not None:
            outcome = {"toolveto.outcome": event.outcome} | self._error(error_type(event))
            self._running.record(max(0.0, event.duration), tool | outcome)
        if decision.failed:
            self._failures.add(1, rule | kind)
        for opinion in decision.shadow[delta.known_shadows :]:
            shadow = self._rule(opinion.rule)
            self._shadows.add(1, shadow | {"toolveto.verdict": opinion.verdict})
            if opinion.failed:
                self._failures.add(1, shadow | kind)
        for rewriter in event.rewrites if event.outcome == "admitted" else ():
            self._rewrites.add(1, self._rule(rewriter))
        for detector, count in event.redactions.items():
            self._redactions.add(count, tool | self._detector(detector))
