"""The hook's reply when no decision was reached.

It needs only the standard library, so that it works when the kernel cannot be imported.
"""

import contextlib
import json
import re
from typing import Any

from toolveto_coding_agents._agents import sender_of
from toolveto_coding_agents._client import Reply, status_of_failure
from toolveto_coding_agents._command_line import HookCommand
from toolveto_coding_agents._events import BadEvent, Event
from toolveto_coding_agents._shapes import withheld
from toolveto_coding_agents.agent import CodingAgent

#: How a hook that works starts its refusal of a probe.
ALL_IS_WELL = "toolveto answers:"

_EVENT_NAME = re.compile(rb'"hook_event_name"\s*:\s*"(\w+)"')


def failure(argv: list[str], stdin: bytes, cause: str) -> Reply:
    return refusal(argv, stdin, f"toolveto could not check this: {cause}")


def refusal(argv: list[str], stdin: bytes, message: str) -> Reply:
    """The host's form of deny, for as much of the event as can be made out."""
    command, payload = HookCommand.from_arguments(argv), _salvage(stdin)
    try:
        agent = sender_of(payload, command.host)
    except BadEvent:
        return "", f"{message}\n", status_of_failure(argv)
    event = agent.outline(payload, command.event)
    answer = refuse(agent, event, message)
    return json.dumps(answer) + "\n", f"{message}\n", 2 if event.phase == "pre" else 0


def refuse(agent: CodingAgent, event: Event, message: str) -> dict[str, Any]:
    if event.phase == "pre":
        return agent.deny(event, message)
    if event.phase == "post":
        return agent.replace(event, withheld(event, message))
    if event.phase == "prompt":  # No call can run, so the user may as well talk to the agent.
        return agent.answer_prompt(None)
    return {}  # Sending the agent back to work would repair nothing, and never end.


def _salvage(stdin: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        payload = json.loads(stdin.decode("utf-8-sig", "replace"))
        if isinstance(payload, dict):
            return payload
    found = _EVENT_NAME.search(stdin)
    return {"hook_event_name": found[1].decode()} if found else {}
