"""The filter, which stands between a coding agent and its commands and MCP servers.

It redacts the output that no hook can replace. `answering` is the policy's side of it. The other
modules start with every command, so they import only what the interpreter has already loaded.
"""
