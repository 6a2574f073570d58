"""A governed tool runtime, with file, shell and web tools."""

from typing import TYPE_CHECKING

from toolveto_common.lazy import lazy_names

if TYPE_CHECKING:
    from toolveto_tools._admission import Admission
    from toolveto_tools._executor import Executor
    from toolveto_tools._parameters import Shape
    from toolveto_tools._providers.builtins import Builtins
    from toolveto_tools._providers.mcp import McpServer, ServerUnavailable
    from toolveto_tools._providers.plugins import Plugins
    from toolveto_tools._running import Interceptor
    from toolveto_tools._tool import Invocation, Tool, tool
    from toolveto_tools._toolbox import Provider, Toolbox, rules_of
    from toolveto_tools._values import (
        Attachment,
        DefinitionError,
        Failure,
        Output,
        ReadLog,
        Request,
        Supplied,
        Suspended,
        ToolResult,
    )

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
    "ReadLog",
    "Request",
    "ServerUnavailable",
    "Shape",
    "Supplied",
    "Suspended",
    "Tool",
    "ToolResult",
    "Toolbox",
    "rules_of",
    "tool",
]

if not TYPE_CHECKING:
    __getattr__ = lazy_names(
        __name__,
        {
            "_admission": ["Admission"],
            "_executor": ["Executor"],
            "_running": ["Interceptor"],
            "_parameters": ["Shape"],
            "_tool": ["Invocation", "Tool", "tool"],
            "_toolbox": ["Provider", "Toolbox", "rules_of"],
            "_values": [
                "Attachment",
                "DefinitionError",
                "Failure",
                "Output",
                "ReadLog",
                "Request",
                "Supplied",
                "Suspended",
                "ToolResult",
            ],
            "_providers.builtins": ["Builtins"],
            "_providers.mcp": ["McpServer", "ServerUnavailable"],
            "_providers.plugins": ["Plugins"],
        },
    )
