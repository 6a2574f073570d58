"""toolveto in Python agent frameworks. Each has a module, which imports only that framework."""

from toolveto_frameworks._adapter import Options, UngovernedTool

__all__ = ["Options", "UngovernedTool"]
