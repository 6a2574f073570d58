"""The file tools: `read`, `write`, `edit`, `list_dir`, `grep` and `glob`, confined to a root."""

from toolveto_tools.builtin.files._tools import file_tools

__all__ = ["file_tools"]
