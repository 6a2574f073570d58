"""toolveto as a hook in coding agents. Every tool call imports this, so it imports nothing."""

__all__: list[str] = []
