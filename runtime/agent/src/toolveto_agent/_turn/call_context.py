"""What the loop supplies to tools: a `Runtime` to any, and a `CallContext` only to its own."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from toolveto_agent._turn.active_agent import ActiveAgent
from toolveto_agent._turn.session import Session
from toolveto_agent._turn.state import OpenCall, Thread
from toolveto_tools import Shape, Supplied, Suspended

#: The backend of the tools that are given a CallContext.
OWN_BACKEND = "agent"


class Runtime(Supplied):
    """What the loop supplies to a tool that declares a parameter of this type.

    Its methods work in sync and async handlers alike.
    """

    def __init__(
        self,
        _state: dict[str, Any],
        _answers: list[Any],
        _report: Callable[[str], None],
        _ask: Callable[[str, str, Mapping[str, Any]], None],
    ) -> None:
        #: This tool's state in the session. It is checkpointed, so keep it to JSON's types.
        self.state = _state
        self._answers, self._report, self._ask = _answers, _report, _ask
        self._asked = 0

    def progress(self, text: str) -> None:
        """Tell the client how it is going. The model does not see it."""
        self._report(text)

    def interrupt(self, message: str, expects: Any = str, *, kind: str = "input") -> Any:
        """Ask the client for a value of a type or JSON Schema.

        The turn parks. Once there is an answer, the handler runs again from its top, and this
        returns the answer. So ask before doing anything that must not happen twice.
        """
        if kind == "approval":
            raise ValueError('the kind "approval" is kept for the policy\'s asks')
        shape, position = Shape(expects), self._asked
        self._asked += 1
        if position < len(self._answers):
            try:
                return shape.read(self._answers[position])
            except ValueError as error:  # It fits the schema, but not the type's own checks.
                del self._answers[position:]
                message = f"{message} (The last answer was refused: {error})"
        self._ask(kind, message, shape.schema)
        raise Suspended


@attrs.frozen
class CallContext(Supplied):
    """An open call with its session, agent and thread. Only the loop's own tools get one."""

    session: Session
    agent: ActiveAgent
    thread: Thread
    call: OpenCall
