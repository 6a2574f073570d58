"""One guard's telemetry, from when it opens until it closes or the process exits.

It uses the application's providers, or else private ones built from the standard OTEL_* settings.
"""

import atexit
import importlib
import logging
import multiprocessing.util
import os
import sys
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

import toolveto
from toolveto import Event
from toolveto_otel._attributes import Describer, Mask
from toolveto_otel._signals import EventDelta, Metrics, Spans

_SCOPE = "toolveto", toolveto.__version__

_OTLP_PACKAGES = {"http/protobuf": "http", "grpc": "grpc"}
_OTLP_EXPORTERS = {
    "TRACES": ("trace_exporter", "OTLPSpanExporter"),
    "METRICS": ("metric_exporter", "OTLPMetricExporter"),
    "LOGS": ("log_exporter", "OTLPLogExporter"),
}


class _Signal:
    """Traces or metrics: the provider to use now, and what has been made from it."""

    def __init__(
        self, applications: Callable[[], Any], private: Any, make: Callable[[Any], Any]
    ) -> None:
        self._applications = applications
        self._private = private
        self._make = make
        self._made = private, make(private)
        self._closing = threading.Event()
        # The flusher starts now, because Python 3.12 starts no thread once it is exiting.
        self._flusher = threading.Thread(
            target=self._flush_on_close, name="toolveto-otel", daemon=True
        )
        self._flusher.start()

    def current(self) -> Any:
        """The tracer or metrics to use now. An application may set its provider at any time."""
        provider = self._applications() or self._private
        if provider is not self._made[0]:
            self._made = provider, self._make(provider)
        return self._made[1]

    def flush(self) -> threading.Thread:
        """Begin to send what is left. The SDK's own time limits do not bound its retries."""
        self._closing.set()
        return self._flusher

    def _flush_on_close(self) -> None:
        self._closing.wait()
        used = self._made[0]
        try:
            if used is not self._private and hasattr(used, "force_flush"):
                used.force_flush()
            if self._private:
                self._private.shutdown()
        except Exception as error:
            logging.getLogger("toolveto").warning("otel could not flush: %s", error)


class Telemetry:
    """A sender for each process. A child with its parent's would send the same data again."""

    def __init__(self, flush_seconds: float) -> None:
        self.flush_seconds = flush_seconds
        self._by_process = {os.getpid(): Sender(self)}

    def close(self) -> None:
        if sender := self._by_process.get(os.getpid()):
            sender.close()

    @property
    def sender(self) -> "Sender":
        process = os.getpid()
        if process not in self._by_process:
            new = Sender(self)
            if self._by_process.setdefault(process, new) is not new:  # Another thread was first.
                new.close()
        return self._by_process[process]


class Sender:
    """One process's spans and metrics."""

    def __init__(self, telemetry: Telemetry) -> None:
        tracing, metering = private_providers()
        self._tracer = _Signal(applications_tracing, tracing, _tracer)
        self._metrics = _Signal(applications_metering, metering, _metrics)
        self._spans = Spans()
        self._telemetry = telemetry
        self._thread = threading.local()
        self._is_closed = False
        self._process = os.getpid()
        atexit.register(self.close)
        # A multiprocessing worker runs finalizers as it ends, and no atexit handler.
        self._finalizer = multiprocessing.util.Finalize(None, self.close, exitpriority=0)

    @property
    def tracer(self) -> trace.Tracer:
        tracer: trace.Tracer = self._tracer.current()
        return tracer

    def record(self, event: Event, describer: Describer, mask: Mask) -> None:
        """Record an event, unless another of the guard's rules just has."""
        if (last := getattr(self._thread, "last", None)) and last() is event:
            return
        self._thread.last = weakref.ref(event)
        delta = EventDelta()
        if event.call.tool:
            delta = self._spans.record(self.tracer, event, describer, mask)
        if not delta.is_repeat:
            self._metrics.current().record(event, delta)

    def close(self) -> None:
        if self._is_closed or self._process != os.getpid():
            return
        self._is_closed = True
        atexit.unregister(self.close)
        self._finalizer.cancel()
        deadline = time.monotonic() + self._telemetry.flush_seconds
        self._spans.close()
        for flusher in (self._tracer.flush(), self._metrics.flush()):
            flusher.join(max(0.0, deadline - time.monotonic()))


def _tracer(provider: trace.TracerProvider | None) -> trace.Tracer:
    return provider.get_tracer(*_SCOPE) if provider else trace.NoOpTracer()


def _metrics(provider: metrics.MeterProvider | None) -> Metrics:
    return Metrics((provider or metrics.NoOpMeterProvider()).get_meter(*_SCOPE))


class _OwnProcessReader(PeriodicExportingMetricReader):
    """A metric reader that is silent after a fork, where it would repeat the parent's totals."""

    def __init__(self, exporter: Any) -> None:
        self._process = os.getpid()
        super().__init__(exporter)

    def _receive_metrics(self, *args: Any, **kwargs: Any) -> None:
        if self._process == os.getpid():
            super()._receive_metrics(*args, **kwargs)


def applications_tracing() -> trace.TracerProvider | None:
    """The tracer provider that the application has set, if any."""
    provider = trace.get_tracer_provider()
    return None if isinstance(provider, trace.ProxyTracerProvider) else provider


def applications_metering() -> metrics.MeterProvider | None:
    """The meter provider that the application has set, if any."""
    provider = metrics.get_meter_provider()
    # The API does not export the class of its placeholder.
    return None if type(provider).__name__ == "_ProxyMeterProvider" else provider


def private_providers() -> tuple[TracerProvider | None, MeterProvider | None]:
    """A provider for each signal that the application has none for, and that is to be sent."""
    try:
        return (None, None) if _setting("SDK_DISABLED") == "true" else _build()
    except Exception as error:
        # The settings may be meant for another program, so a bad one is no reason to deny calls.
        logging.getLogger("toolveto").warning("otel sends nothing. Check OTEL_*: %s", error)
        return None, None


def _build() -> tuple[TracerProvider | None, MeterProvider | None]:
    tracing = metering = None
    resource = own_resource()
    if not applications_tracing() and (exporters := list(_exporters("TRACES"))):
        tracing = TracerProvider(resource=resource, shutdown_on_exit=False)
        for exporter in exporters:
            tracing.add_span_processor(BatchSpanProcessor(exporter))
    if not applications_metering() and (exporters := list(_exporters("METRICS"))):
        readers = [_OwnProcessReader(exporter) for exporter in exporters]
        metering = MeterProvider(readers, resource, shutdown_on_exit=False)
    return tracing, metering


def own_resource() -> Resource:
    resource, defaults = Resource.create(), {}
    # Two guards that shared an instance id would overwrite each other's totals.
    if "service.instance.id" not in _setting("RESOURCE_ATTRIBUTES"):
        defaults["service.instance.id"] = str(uuid.uuid4())
    if str(resource.attributes.get("service.name")).startswith("unknown_service"):
        defaults["service.name"] = "toolveto"
    return resource.merge(Resource(defaults))


def _exporters(signal: str) -> Iterator[Any]:
    has_endpoint = _otlp_setting(signal, "ENDPOINT")
    # An application that set up only one signal has not asked for the other on the default port.
    is_unwanted = (applications_tracing() or applications_metering()) and not has_endpoint
    names = _setting(f"{signal}_EXPORTER") or ("none" if is_unwanted else "otlp")
    for name in sorted({name.strip() for name in names.split(",")} - {"none", ""}):
        try:
            yield _exporter(signal, name)
        except Exception as error:
            logging.getLogger("toolveto").warning("otel sends no %s: %s", signal.lower(), error)


def _exporter(signal: str, name: str) -> Any:
    if name == "console":
        console = ConsoleSpanExporter if signal == "TRACES" else ConsoleMetricExporter
        return console(out=sys.stderr)  # A hook or a proxy speaks its protocol on stdout.
    if name != "otlp":
        raise ValueError(f"OTEL_{signal}_EXPORTER names {name!r}. Use otlp, console or none.")
    return otlp_exporter(signal)


def otlp_exporter(signal: str, **options: Any) -> Any:
    """An exporter for the protocol that the environment names. Raises ValueError."""
    module, class_name = _OTLP_EXPORTERS[signal]
    protocol = _otlp_setting(signal, "PROTOCOL") or "http/protobuf"
    if protocol not in _OTLP_PACKAGES:
        raise ValueError(f"the OTLP protocol is {protocol!r}. Use http/protobuf or grpc.")
    package = _OTLP_PACKAGES[protocol]
    try:
        found = importlib.import_module(f"opentelemetry.exporter.otlp.proto.{package}.{module}")
    except ImportError:
        raise ValueError(f"install opentelemetry-exporter-otlp-proto-{package}.") from None
    return getattr(found, class_name)(**options)


def _otlp_setting(signal: str, name: str) -> str:
    return _setting(f"EXPORTER_OTLP_{signal}_{name}") or _setting(f"EXPORTER_OTLP_{name}")


def _setting(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()
