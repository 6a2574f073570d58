"""Spans for turns and model requests, by the GenAI conventions. They carry no content."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import attrs

from toolveto import Guard
from toolveto_otel import tracer_for

if TYPE_CHECKING:
    from opentelemetry.trace import Span

    from toolveto_agent.models.interface import Usage

_LONGEST_NAME = 200


@attrs.frozen
class Recorder:
    """The place to note how a turn or a request went. Without a span, it does nothing."""

    _span: Span | None = None

    def record(
        self, *, outcome: str | None = None, usage: Usage | None = None, error: str | None = None
    ) -> None:
        """Set the span's attributes. `error` is a code, since a message could hold content."""
        if self._span is None:
            return
        if outcome:
            self._span.set_attribute("toolveto.outcome", _code(outcome))
        if usage and (usage.input_tokens or usage.output_tokens):
            self._span.set_attribute("gen_ai.usage.input_tokens", usage.input_tokens)
            self._span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)
        if error:
            from opentelemetry.trace import StatusCode

            self._span.set_attribute("error.type", _code(error))
            self._span.set_status(StatusCode.ERROR)


def turn_span(
    agent_name: str, session: str, guard: Guard
) -> contextlib.AbstractContextManager[Recorder]:
    """Make an `invoke_agent` span current, if the guard has an `otel` rule."""
    names = {"gen_ai.agent.name": agent_name, "gen_ai.conversation.id": session}
    return _span(guard, "invoke_agent", agent_name, "INTERNAL", names)


def model_span(
    name: str, provider: str, guard: Guard
) -> contextlib.AbstractContextManager[Recorder]:
    """Make a `chat` span current, if the guard has an `otel` rule."""
    names = {"gen_ai.request.model": name, "gen_ai.provider.name": provider}
    return _span(guard, "chat", name, "CLIENT", names)


@contextlib.contextmanager
def _span(
    guard: Guard, operation: str, subject: str, kind: str, names: dict[str, str]
) -> Iterator[Recorder]:
    tracer = tracer_for(guard)
    if tracer is None:
        yield Recorder()
        return
    from opentelemetry.trace import SpanKind

    names = {"gen_ai.operation.name": operation, **names}
    with tracer.start_as_current_span(
        f"{operation} {_sendable(subject)}",
        kind=SpanKind[kind],
        attributes={key: _sendable(name) for key, name in names.items()},
        # Either would attach the exception's message.
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        recorder = Recorder(span)
        try:
            yield recorder
        except Exception as error:
            recorder.record(error=type(error).__name__)
            raise
        except BaseException:
            recorder.record(outcome="cancelled")
            raise


def _code(text: str) -> str:
    return _sendable(text) if text.isidentifier() else "_OTHER"


def _sendable(name: str) -> str:
    """A short name with no lone surrogate, which would lose the exporter's whole batch."""
    return name[:_LONGEST_NAME].encode(errors="replace").decode()
