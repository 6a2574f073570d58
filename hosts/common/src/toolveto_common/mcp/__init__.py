"""MCP on the wire. Nothing here does I/O or knows of a policy."""
