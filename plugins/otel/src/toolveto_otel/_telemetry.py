"""One rule's telemetry, from when its guard opens until it closes or the process exits."""

import atexit
import functools
import logging
import multiprocessing.util
import os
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
from toolveto_otel._spans import EventDelta, Spans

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

    def __init__(self, describer: Describer, flush_seconds: float) -> None:
        self._start = functools.partial(_Sender, describer, flush_seconds)
        self._by_process = {os.getpid(): self._start()}

    @property
    def tracer(self) -> trace.Tracer:
        return self._sender.tracer

    def record(self, event: Event, mask: Mask) -> None:
        self._sender.record(event, mask)

    def close(self) -> None:
        if sender := self._by_process.get(os.getpid()):
            sender.close()

    @property
    def _sender(self) -> "_Sender":
        process = os.getpid()
        if process not in self._by_process:
            new = self._start()
            if self._by_process.setdefault(process, new) is not new:  # Another thread was first.
                new.close()
        return self._by_process[process]


class _Sender:
    """One process's spans and metrics."""

    def __init__(self, describer: Describer, flush_seconds: float) -> None:
        tracing, metering = _providers.private_providers()
        self._tracer = _Signal(_providers.applications_tracing, tracing, _tracer)
        self._metrics = _Signal(_providers.applications_metering, metering, _metrics)
        self._spans = Spans(describer)
        self._flush_seconds = flush_seconds
        self._is_closed = False
        self._process = os.getpid()
        atexit.register(self.close)
        # A multiprocessing worker runs finalizers as it ends, and no atexit handler.
        self._finalizer = multiprocessing.util.Finalize(None, self.close, exitpriority=0)

    @property
    def tracer(self) -> trace.Tracer:
        tracer: trace.Tracer = self._tracer.current()
        return tracer

    def record(self, event: Event, mask: Mask) -> None:
        delta = EventDelta()
        if event.call.tool:
            delta = self._spans.record(self.tracer, event, mask)
        if not delta.is_repeat:
            self._metrics.current().record(event, delta)

    def close(self) -> None:
        if self._is_closed or self._process != os.getpid():
            return
        self._is_closed = True
        atexit.unregister(self.close)
        self._finalizer.cancel()
        deadline = time.monotonic() + self._flush_seconds
        self._spans.close()
        for flusher in (self._tracer.flush(), self._metrics.flush()):
            flusher.join(max(0.0, deadline - time.monotonic()))


def _tracer(provider: trace.TracerProvider | None) -> trace.Tracer:
    return provider.get_tracer(*_SCOPE) if provider else trace.NoOpTracer()


def _metrics(provider: metrics.MeterProvider | None) -> Metrics:
    return Metrics((provider or metrics.NoOpMeterProvider()).get_meter(*_SCOPE))
