"""The web inbox."""

__all__: list[str] = []
