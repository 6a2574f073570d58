"""An agent loop in which every tool call and every stop goes through a guard."""

from typing import TYPE_CHECKING

from toolveto_common.lazy import lazy_names

if TYPE_CHECKING:
    from toolveto_agent import events
    from toolveto_agent._agent import Agent, Snapshot
    from toolveto_agent._errors import BadAnswer, SessionBusy, UnknownSession
    from toolveto_agent._turn.crew import Worker
    from toolveto_agent._turn.runtime import Runtime
    from toolveto_agent._turn.state import HandOff
    from toolveto_agent._turn.stream import Turn
    from toolveto_agent.models.openai import OpenAIModel
    from toolveto_agent.skills.provider import Skills

__all__ = [
    "Agent",
    "BadAnswer",
    "HandOff",
    "OpenAIModel",
    "Runtime",
    "SessionBusy",
    "Skills",
    "Snapshot",
    "Turn",
    "UnknownSession",
    "Worker",
    "events",
]

if not TYPE_CHECKING:
    __getattr__ = lazy_names(
        __name__,
        {
            "events": ["events"],
            "_agent": ["Agent", "Snapshot"],
            "_errors": ["BadAnswer", "SessionBusy", "UnknownSession"],
            "models.openai": ["OpenAIModel"],
            "skills.provider": ["Skills"],
            "_turn.crew": ["Worker"],
            "_turn.runtime": ["Runtime"],
            "_turn.state": ["HandOff"],
            "_turn.stream": ["Turn"],
        },
    )
