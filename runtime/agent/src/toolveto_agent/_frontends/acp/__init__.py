"""The agent for editors, by the Agent Client Protocol."""

from toolveto_agent._frontends.acp.network import acp_app, serve_network
from toolveto_agent._frontends.acp.stdio import serve_stdio

__all__ = ["acp_app", "serve_network", "serve_stdio"]
