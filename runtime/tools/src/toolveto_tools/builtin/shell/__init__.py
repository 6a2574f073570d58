"""The `bash` tool, and the sandbox that it can run in."""

from toolveto_tools.builtin.shell._bash import BUBBLEWRAP, bash_tool

__all__ = ["BUBBLEWRAP", "bash_tool"]
