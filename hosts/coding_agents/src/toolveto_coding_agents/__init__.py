"""toolveto as a hook in coding agents."""

__all__: list[str] = []
