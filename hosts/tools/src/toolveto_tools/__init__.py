"""A governed tool runtime, with file, shell and web tools."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from toolveto_tools._admission import Admission
    from toolveto_tools._executor import Executor, Interceptor, Provider
    from toolveto_tools._shape import Shape
    from toolveto_tools._tool import Invocation, Tool, tool
    from toolveto_tools._toolbox import Toolbox
    from toolveto_tools._values import (
        Attachment,
        DefinitionError,
        Failure,
        Output,
        Request,
        Supplied,
        Suspended,
        ToolResult,
    )
    from toolveto_tools.providers.builtins import Builtins
    from toolveto_tools.providers.mcp import McpServer
    from toolveto_tools.providers.plugins import Plugins

__all__ = [
    "Admission",
    "Attachment",
    "Builtins",
    "DefinitionError",
    "Executor",
    "Failure",
    "Interceptor",
    "Invocation",
    "McpServer",
    "Output",
    "Plugins",
    "Provider",
    "Request",
    "Shape",
    "Supplied",
    "Suspended",
    "Tool",
    "ToolResult",
    "Toolbox",
    "tool",
]

# `toolveto --help` imports this package for its command, and should not pay for the rest.
_HOMES = {
    "Admission": "_admission",
    **dict.fromkeys(["Executor", "Interceptor", "Provider"], "_executor"),
    **dict.fromkeys(["Invocation", "Tool", "tool"], "_tool"),
    "Shape": "_shape",
    "Toolbox": "_toolbox",
    "Builtins": "providers.builtins",
    "McpServer": "providers.mcp",
    "Plugins": "providers.plugins",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = importlib.import_module(f"{__name__}.{_HOMES.get(name, '_values')}")
        return getattr(home, name)
