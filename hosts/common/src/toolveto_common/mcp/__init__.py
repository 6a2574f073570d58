"""What hosts share of MCP: its messages, their framing, a client, and asking its user."""
