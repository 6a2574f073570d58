"""toolveto in Python agent frameworks."""

__all__: list[str] = []
