"""A server's metrics, in Prometheus's format. No label holds anything that a client chose."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from toolveto import Event, Guard, Policy, ToolvetoError, __version__
from toolveto_common.monitoring import Readiness, has_failed

#: A function that gives the seconds for which each pending request has waited. It may block.
PendingAges = Callable[[], Sequence[float]]

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10)
_PARTS = ("policy", "store", "log", "rule", "stalled")
# Each reload may bring new ids, and a series is never dropped.
_MOST_RULES = 1000
_OTHER_RULES = "(other)"


class Metrics(Collector):
    """The counts of a server's events, and its state at the time of a scrape."""

    def __init__(self, guard: Guard, readiness: Readiness, ages: PendingAges | None = None) -> None:
        self._guard = guard
        self._readiness = readiness
        self._ages = ages
        self._rules: set[str] = set()
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"toolveto_{name}", meaning, labels, registry=registry)

        self._decisions = counter("decisions", "Decisions about calls.", "verdict", "rule")
        self._failures = counter("failures", "Refusals because something broke.", "rule")
        self._results = counter("results", "Results of admitted calls.", "outcome")
        self._redacted = counter("results_redacted", "Results in which values were replaced.")
        self._seconds = Histogram(
            "toolveto_decision_seconds",
            "Time taken to decide, without the wait for a person and the writing of the log.",
            buckets=_BUCKETS,
            registry=registry,
        )
        # A series that starts at 1 shows no increase, so an alert would miss the first failure.
        for rule in (
            "guard",
            *(r.id for p in guard.policies for r in p.rules if r.kind == "audit"),
        ):
            self._failures.labels(self._label(rule))
        for outcome in ("ok", "error", "cancelled", "withheld"):
            self._results.labels(outcome)

    def hear(self, event: Event) -> None:
        decision = event.decision
        if event.kind == "decision":
            self._decisions.labels(decision.verdict, self._label(decision.rule)).inc()
            self._seconds.observe(event.duration - event.waited)
        elif event.kind == "result":
            self._results.labels(event.outcome).inc()
            if event.redactions:
                self._redacted.inc()
        if has_failed(event):
            self._failures.labels(self._label(decision.rule)).inc()

    def text(self) -> bytes:
        """The answer to a scrape. It may block."""
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        failing, status = self._readiness.failing, self._guard.status
        yield InfoMetricFamily("toolveto_build", "The version.", {"version": __version__})
        yield GaugeMetricFamily("toolveto_ready", "1 while /ready succeeds.", not failing)
        outage = GaugeMetricFamily("toolveto_outage", "1 while a part is out.", labels=["part"])
        for part in _PARTS:
            outage.add_metric([part], part in failing)
        yield outage
        yield GaugeMetricFamily(
            "toolveto_policy_reload_failed",
            "1 while a newer policy cannot be loaded.",
            bool(status.fault),
        )
        if policy := policy_in_force(self._guard):
            label = {key: value or "" for key, value in public_label(policy).items()}
            yield InfoMetricFamily("toolveto_policy", "The policy in force.", label)
            yield GaugeMetricFamily(
                "toolveto_policy_loaded_timestamp_seconds", "When it was loaded.", status.loaded_at
            )
        if self._ages and not failing:
            with contextlib.suppress(ToolvetoError):  # Readiness reports a store that is down.
                ages = self._ages()
                yield GaugeMetricFamily(
                    "toolveto_pending_requests", "Requests that wait for a person.", len(ages)
                )
                yield GaugeMetricFamily(
                    "toolveto_oldest_pending_request_seconds",
                    "How long the oldest has waited.",
                    max(ages, default=0),
                )

    def _label(self, rule: str | None) -> str:
        if rule and rule not in self._rules:
            if len(self._rules) >= _MOST_RULES:
                return _OTHER_RULES
            self._rules.add(rule)
        return rule or ""


def policy_in_force(guard: Guard) -> Policy | None:
    """The top layer, or None while an empty one stands in for a bundle that has not come."""
    top = guard.policies[-1]
    return None if guard.status.fault and not top.document else top


def public_label(policy: Policy) -> dict[str, str | None]:
    """A policy's name, revision and digest, without a name that is only its path."""
    return policy.label._asdict() | ({"name": None} if policy.name == policy.source else {})
