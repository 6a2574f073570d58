"""The web inbox and the HTTP API."""

__all__: list[str] = []
