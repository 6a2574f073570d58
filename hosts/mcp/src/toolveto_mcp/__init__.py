"""toolveto in front of an MCP server."""

__all__: list[str] = []
