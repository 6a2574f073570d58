"""The filter, which stands between a coding agent and its commands and MCP servers.

`issuing`, `pipes` and `judging` are the policy's side of it, and `settings` is for `install`. The
other modules start with every command, so they import little but what the interpreter has loaded.
"""
