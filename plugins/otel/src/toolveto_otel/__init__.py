"""OpenTelemetry spans and metrics for toolveto."""

__all__: list[str] = []
