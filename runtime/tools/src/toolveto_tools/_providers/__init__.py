"""Where an executor finds tools: the built-ins, MCP servers and installed plugins."""
