"""An agent loop in which every tool call and every stop goes through a guard."""

from typing import TYPE_CHECKING

from toolveto_cli.lazy import lazy_names

if TYPE_CHECKING:
    from toolveto_agent import events
    from toolveto_agent.agent import Agent, Snapshot
    from toolveto_agent.errors import BadAnswer, SessionBusy, UnknownSession
    from toolveto_agent.models.openai import OpenAIModel
    from toolveto_agent.skills.provider import Skills
    from toolveto_agent.turn.crew import Worker
    from toolveto_agent.turn.runtime import Runtime
    from toolveto_agent.turn.state import HandOff
    from toolveto_agent.turn.stream import Turn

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
            "agent": ["Agent", "Snapshot"],
            "errors": ["BadAnswer", "SessionBusy", "UnknownSession"],
            "models.openai": ["OpenAIModel"],
            "skills.provider": ["Skills"],
            "turn.crew": ["Worker"],
            "turn.runtime": ["Runtime"],
            "turn.state": ["HandOff"],
            "turn.stream": ["Turn"],
        },
    )
