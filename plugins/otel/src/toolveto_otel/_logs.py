"""The audit destination `otel`: each record as an OpenTelemetry log record, sent at once."""

import json
import os
import threading
from datetime import datetime
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

import attrs

import toolveto

# The exporter retries until then. It is under the guard's limit for a hook, so the cause is told.
_TIMEOUT_SECONDS = 3.0
_ATTRIBUTES = ("seq", "event", "outcome", "session", "user", "agent", "tool", "verdict", "rule")


@attrs.define(eq=False)
class OtelLogs:
    """A sender that waits for the collector's answer, since a batch would hide a lost record."""

    name: str
    #: The URL for logs. By default, the OTEL_EXPORTER_OTLP_* variables give it.
    address: str | None = None
    #: Each process has its own, since a child must not share its parent's connection.
    _pipelines: dict[int, "_Pipeline"] = attrs.field(init=False, factory=dict)

    def __attrs_post_init__(self) -> None:
        if not (find_spec("opentelemetry") and find_spec("opentelemetry.sdk")):
            raise ValueError(
                "it needs OpenTelemetry, which is not installed. "
                "Install toolveto with its extra, as toolveto[otel], or log somewhere else."
            )
        if self.address is not None and urlsplit(self.address).scheme not in ("http", "https"):
            raise ValueError("its address is not a URL such as http://localhost:4318/v1/logs.")

    def send(self, line: str) -> None:
        self._pipeline().send(line)

    def check_ready(self) -> None:
        self._pipeline().export([])

    def close(self) -> None:
        if pipeline := self._pipelines.pop(os.getpid(), None):
            pipeline.close()

    def _pipeline(self) -> "_Pipeline":
        process = os.getpid()
        return self._pipelines.get(process) or self._pipelines.setdefault(
            process, _Pipeline(self.name, self.address)
        )


class _Pipeline:
    """The SDK's logger and exporter, with nothing between them that could hide a failure."""

    def __init__(self, name: str, address: str | None) -> None:
        from opentelemetry.sdk.logs import LoggerProvider
        from opentelemetry.sdk.logs.export import (
            InMemoryLogRecordExporter,
            SimpleLogRecordProcessor,
        )

        from toolveto_otel._telemetry import otlp_exporter, own_resource

        self._name = f"toolveto.{name}"
        self._exporter = otlp_exporter("LOGS", endpoint=address, timeout=_TIMEOUT_SECONDS)
        self._exporting = threading.Lock()
        self._emitted = InMemoryLogRecordExporter()
        provider = LoggerProvider(own_resource(), shutdown_on_exit=False)
        provider.add_log_record_processor(SimpleLogRecordProcessor(self._emitted))
        self._logger = provider.get_logger(self._name, toolveto.__version__)

    def send(self, line: str) -> None:
        from opentelemetry.logs import SeverityNumber

        record = json.loads(line)
        is_refusal = record["outcome"] in ("denied", "withheld")
        severity = SeverityNumber.WARN if is_refusal else SeverityNumber.INFO
        self._emitted.clear()
        self._logger.emit(
            timestamp=round(datetime.fromisoformat(record["time"]).timestamp() * 1e6) * 1000,
            severity_number=severity,
            severity_text=severity.name,
            event_name=f"{self._name}.{record['event']}",
            body=line,
            attributes={f"toolveto.{key}": record[key] for key in _ATTRIBUTES if record.get(key)},
        )
        self.export(self._emitted.get_finished_logs())

    def export(self, batch: Any) -> None:
        if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
            raise OSError("OTEL_SDK_DISABLED would lose the audit log's records. Unset it.")
        with self._exporting:
            result = self._exporter.export(batch)
        if result.name != "SUCCESS":
            raise OSError(
                "the OpenTelemetry collector did not accept the audit log. Start it, "
                "or check the rule's address and the OTEL_EXPORTER_OTLP_* variables."
            )

    def close(self) -> None:
        self._exporter.shutdown()
