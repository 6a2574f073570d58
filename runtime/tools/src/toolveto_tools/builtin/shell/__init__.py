"""The `bash` tool, and the sandbox that it can run in."""

from toolveto_tools.builtin.shell.bash import bash_tool
from toolveto_tools.builtin.shell.sandbox import BUBBLEWRAP

__all__ = ["BUBBLEWRAP", "bash_tool"]
