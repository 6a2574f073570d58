"""The coding agents that toolveto ships with, and finding any agent by its name."""

from toolveto_coding_agents._events import BadEvent, Json
from toolveto_coding_agents.agent import CodingAgent
from toolveto_common import portable


def agent_named(name: str) -> CodingAgent:
    """The agent of that entry point. Raises BadEvent."""
    try:
        agent: CodingAgent = portable.agent_named(name)
    except portable.UnknownAgent as error:
        raise BadEvent(str(error)) from error
    return agent


def sender_of(payload: Json, host: str) -> CodingAgent:
    """The agent that sent a payload to the hook that was installed for `host`."""
    return agent_named(agent_named(host).sender(payload))
