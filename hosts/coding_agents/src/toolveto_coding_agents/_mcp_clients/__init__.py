"""Putting the servers in an MCP client's file behind `toolveto mcp --config`."""
