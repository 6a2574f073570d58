"""The kernel: the hooks, the Registry that fires them, and how plugins are found.

It imports nothing else in toolveto. Read `hookspecs`, `registry`, `calls` and `verdicts` first.
"""
