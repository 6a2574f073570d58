"""One rule's telemetry, from when its guard opens until it closes or the process exits."""

import atexit
import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from opentelemetry import metrics, trace

import toolveto
from toolveto import Event
from toolveto_otel import _providers
from toolveto_otel._attributes import Describer, Mask
from toolveto_otel._metrics import Metrics
from toolveto_otel._spans import Spans, Step

_SCOPE = "toolveto", toolveto.__version__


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
        # Started now, because Python 3.12 starts no thread once it is exiting.
        self._flusher = self._start_flusher()

    def current(self) -> Any:
        """An application may set its provider after it has made its guard."""
        provider = self._applications() or self._private
        if provider is not self._made[0]:
            self._made = provider, self._make(provider)
        return self._made[1]

    def flush(self) -> threading.Thread:
        """Begin to send what is left. The SDK's own time limits do not bound its retries."""
        if not self._flusher.is_alive():  # The process has forked.
            self._flusher = self._start_flusher()
        self._closing.set()
        return self._flusher

    def _start_flusher(self) -> threading.Thread:
        thread = threading.Thread(target=self._flush_on_close, name="toolveto-otel", daemon=True)
        thread.start()
        return thread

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
    def __init__(self, describer: Describer, flush_seconds: float) -> None:
        tracing, metering = _providers.private_providers()
        self._tracer = _Signal(_providers.applications_tracing, tracing, _tracer)
        self._metrics = _Signal(_providers.applications_metering, metering, _metrics)
        self._spans = Spans(describer)
        self._flush_seconds = flush_seconds
        self._is_closed = False
        atexit.register(self.close)

    @property
    def tracer(self) -> trace.Tracer:
        tracer: trace.Tracer = self._tracer.current()
        return tracer

    def record(self, event: Event, mask: Mask) -> None:
        step = Step()
        if event.call.tool:
            step = self._spans.record(self.tracer, event, mask)
        if not step.is_repeat:
            self._metrics.current().record(event, step)

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        atexit.unregister(self.close)
        deadline = time.monotonic() + self._flush_seconds
        self._spans.close()
        for flusher in (self._tracer.flush(), self._metrics.flush()):
            flusher.join(max(0.0, deadline - time.monotonic()))


def _tracer(provider: trace.TracerProvider | None) -> trace.Tracer:
    return provider.get_tracer(*_SCOPE) if provider else trace.NoOpTracer()


def _metrics(provider: metrics.MeterProvider | None) -> Metrics:
    return Metrics((provider or metrics.NoOpMeterProvider()).get_meter(*_SCOPE))
