"""Kind `otel`: an OpenTelemetry span for every call, and metrics."""

import threading
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import attrs
from attrs.validators import gt, le

import toolveto
from toolveto import Context, Event, Guard
from toolveto_otel._attributes import Content, Describer

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

__all__ = ["tracer_for"]

#: The open rules, oldest first, with the `shared` of each one's guard.
_open: dict["Otel", toolveto.Shared] = {}
_opening = threading.Lock()


@toolveto.kind("otel", effect="inspect", needs_scope=False, on_error="continue")
@attrs.define(eq=False)
class Otel:
    """A rule that sends an OpenTelemetry span for each call, and metrics. It fails no call."""

    #: What spans may carry besides names, verdicts and times. It is masked first.
    content: tuple[Content, ...] = ()
    #: Each piece of content is cut to this many characters.
    max_content_chars: int = attrs.field(default=16_384, validator=gt(0))
    #: The longest that closing the guard, or exiting, waits for the collector.
    flush_seconds: float = attrs.field(default=2.0, validator=[gt(0), le(600)])
    #: The sender of spans and metrics, or None in a dry run. A guard's rules share one, so that
    #: open spans and totals outlast a reload.
    _telemetry: Any = attrs.field(default=None, init=False, repr=False)
    _describer: Describer = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        if not (find_spec("opentelemetry") and find_spec("opentelemetry.sdk")):
            raise ValueError(
                "it needs OpenTelemetry, which is not installed. "
                "Install toolveto with its extra, as toolveto[otel], or remove the rule."
            )

    def open(self, ctx: Context) -> None:
        if not ctx.dry_run:
            from toolveto_otel._telemetry import Telemetry

            self._describer = Describer(frozenset(self.content), self.max_content_chars)
            with _opening:
                self._telemetry = _telemetry_of(ctx.shared) or Telemetry(self.flush_seconds)
                self._telemetry.flush_seconds = self.flush_seconds
                _open[self] = ctx.shared

    def close(self) -> None:
        with _opening:
            shared = _open.pop(self, None)
            is_last = shared is not None and not _telemetry_of(shared)
        if is_last:
            self._telemetry.close()

    @toolveto.hookimpl
    def observe(self, event: Event, ctx: Context) -> None:
        if self._telemetry:
            self._telemetry.sender.record(event, self._describer, ctx.mask)


def tracer_for(guard: Guard) -> "Tracer | None":
    """The tracer of a guard's `otel` rule, for a host's own spans. None if it has no open one."""
    if not _open or all(rule.kind != "otel" for policy in guard.policies for rule in policy.rules):
        return None
    telemetry = _telemetry_of(guard.shared)
    return telemetry.sender.tracer if telemetry else None


def _telemetry_of(shared: toolveto.Shared) -> Any:
    # A guard opens copies of its policy's rules, and only its store tells whose they are.
    return next((rule._telemetry for rule, its in _open.copy().items() if its is shared), None)
