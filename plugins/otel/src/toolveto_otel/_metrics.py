"""The instruments, and the limit on how many series they make."""

import threading

from opentelemetry.metrics import Meter

from toolveto import Event
from toolveto_otel._attributes import error_type, sendable
from toolveto_otel._spans import EventDelta

_MAX_VALUES = 200
_OTHER = "_OTHER"

_DECIDING = (1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 0.01, 0.05, 0.25, 1, 10)
_RUNNING = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600)
_WAITING = (1, 2.5, 5, 10, 30, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)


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
