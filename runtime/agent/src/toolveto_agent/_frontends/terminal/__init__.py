"""The agent in a terminal, or in a script."""

from toolveto_agent._frontends.terminal.conversation import converse

__all__ = ["converse"]
