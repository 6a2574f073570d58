"""The application's providers, and private ones built from the standard OTEL_* settings."""

import importlib
import logging
import os
import sys
import uuid
from collections.abc import Iterator
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

_OTLP_PACKAGES = {"http/protobuf": "http", "grpc": "grpc"}
_EXPORTERS: dict[str, tuple[str, str, Any]] = {
    "TRACES": ("trace_exporter", "OTLPSpanExporter", ConsoleSpanExporter),
    "METRICS": ("metric_exporter", "OTLPMetricExporter", ConsoleMetricExporter),
}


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
    resource = _resource()
    if not applications_tracing() and (exporters := list(_exporters("TRACES"))):
        tracing = TracerProvider(resource=resource, shutdown_on_exit=False)
        for exporter in exporters:
            tracing.add_span_processor(BatchSpanProcessor(exporter))
    if not applications_metering() and (exporters := list(_exporters("METRICS"))):
        readers = [_OwnProcessReader(exporter) for exporter in exporters]
        metering = MeterProvider(readers, resource, shutdown_on_exit=False)
    return tracing, metering


def _resource() -> Resource:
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
    module, class_name, console = _EXPORTERS[signal]
    if name == "console":
        return console(out=sys.stderr)  # A hook or a proxy speaks its protocol on stdout.
    if name != "otlp":
        raise ValueError(f"OTEL_{signal}_EXPORTER names {name!r}. Use otlp, console or none.")
    protocol = _otlp_setting(signal, "PROTOCOL") or "http/protobuf"
    if protocol not in _OTLP_PACKAGES:
        raise ValueError(f"the OTLP protocol is {protocol!r}. Use http/protobuf or grpc.")
    package = _OTLP_PACKAGES[protocol]
    try:
        found = importlib.import_module(f"opentelemetry.exporter.otlp.proto.{package}.{module}")
    except ImportError:
        raise ValueError(f"install opentelemetry-exporter-otlp-proto-{package}.") from None
    return getattr(found, class_name)()


def _otlp_setting(signal: str, name: str) -> str:
    return _setting(f"EXPORTER_OTLP_{signal}_{name}") or _setting(f"EXPORTER_OTLP_{name}")


def _setting(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()
