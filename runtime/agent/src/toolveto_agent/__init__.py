"""An agent loop in which every tool call and every stop goes through a guard."""

from typing import TYPE_CHECKING

from toolveto_common.lazy import lazy_names

if TYPE_CHECKING:
    from toolveto_agent import events
    from toolveto_agent._agent import Agent, Snapshot
    from toolveto_agent._turn.calling import BadAnswer
    from toolveto_agent._turn.context import Runtime, Worker
    from toolveto_agent._turn.session import SessionBusy, UnknownSession
    from toolveto_agent._turn.state import HandOff
    from toolveto_agent._turn.stream import Turn
    from toolveto_agent.models._openai import OpenAIModel
    from toolveto_agent.skills._provider import Skills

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
            "_turn.calling": ["BadAnswer"],
            "_turn.session": ["SessionBusy", "UnknownSession"],
            "models._openai": ["OpenAIModel"],
            "skills._provider": ["Skills"],
            "_turn.context": ["Runtime", "Worker"],
            "_turn.state": ["HandOff"],
            "_turn.stream": ["Turn"],
        },
    )
