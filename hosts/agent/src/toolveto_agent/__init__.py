"""An agent loop in which every tool call and every stop goes through a guard."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from toolveto_agent import events
    from toolveto_agent.agent import Agent, Snapshot
    from toolveto_agent.errors import BadAnswer, SessionBusy, UnknownSession
    from toolveto_agent.models.openai import OpenAIModel
    from toolveto_agent.skills import Skills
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

# `toolveto --help` imports this package for its command, and should not pay for the rest.
_HOMES = {
    **dict.fromkeys(["Agent", "Snapshot"], "agent"),
    **dict.fromkeys(["BadAnswer", "SessionBusy", "UnknownSession"], "errors"),
    "HandOff": "turn.state",
    "OpenAIModel": "models.openai",
    "Runtime": "turn.runtime",
    "Skills": "skills",
    "Turn": "turn.stream",
    "Worker": "turn.crew",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "events":
            return importlib.import_module(f"{__name__}.events")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
