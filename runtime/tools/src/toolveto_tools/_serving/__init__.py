"""The built-in tools as an MCP server."""
