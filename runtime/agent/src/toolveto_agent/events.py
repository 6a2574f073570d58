"""What a turn tells its client. The last event is always a `Complete` or an `Error`."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import attrs
import msgspec

from toolveto_agent.models.interface import Usage

__all__ = [
    "Complete",
    "Error",
    "Event",
    "Interrupt",
    "Message",
    "Plan",
    "Progress",
    "Reasoning",
    "Todo",
    "ToolCall",
    "ToolResult",
]

Outcome = Literal["done", "interrupted", "cancelled", "refusal", "token_limit", "request_limit"]
ErrorCode = Literal["model_failed", "model_failed_after_tools", "invalid_output", "turn_failed"]


@attrs.frozen
class Event:
    """Something that happened in a turn."""

    type: ClassVar[str]
    #: The worker that it comes from, or None for the agent itself.
    worker: str | None = attrs.field(default=None, kw_only=True)

    def to_json(self) -> dict[str, Any]:
        return {"type": self.type, **msgspec.to_builtins(self, enc_hook=str)}


@attrs.frozen
class Message(Event):
    """More of the model's text. In a transcript it is a whole message, and may be the user's."""

    type = "message"
    text: str
    role: Literal["assistant", "user"] = "assistant"


@attrs.frozen
class Reasoning(Event):
    """More of the model's reasoning."""

    type = "reasoning"
    text: str


@attrs.frozen
class ToolCall(Event):
    """The model's request for a tool. Its title and arguments are masked."""

    type = "tool_call"
    #: Unique in the session, whatever id the model gave.
    id: str
    tool: str
    title: str
    #: The model's text, if that was not a JSON object.
    args: Mapping[str, Any] | str
    access: Literal["read", "write", "execute"] | None = None


@attrs.frozen
class Progress(Event):
    """A status line from a tool or, with no `id`, from the loop."""

    type = "progress"
    text: str
    id: str | None = None


@attrs.frozen
class ToolResult(Event):
    """The end of a tool call."""

    type = "tool_result"
    id: str
    #: What the model sees, masked.
    text: str
    #: The error's code, if it failed.
    error: str | None = None
    duration: float = 0.0


@attrs.frozen
class Todo:
    """One step of a plan."""

    id: int
    text: str
    is_done: bool = False


@attrs.frozen
class Plan(Event):
    """The whole plan, after a change."""

    type = "plan"
    todos: tuple[Todo, ...]


@attrs.frozen
class Interrupt(Event):
    """Something that the turn waits for. Answer it by its `id`, with JSON that fits `schema`.

    An approval takes true, false or {"approve": bool, "always": bool, "reason": str, "by": str}.
    """

    type = "interrupt"
    id: str
    #: "approval", "question", or a tool's own word.
    kind: str
    message: str
    schema: Mapping[str, Any]
    #: The call that waits.
    call: ToolCall


@attrs.frozen
class Complete(Event):
    """The last event of a turn that did not fail."""

    type = "complete"
    outcome: Outcome
    text: str = ""
    #: The structured answer, if one was asked for.
    output: Any = None
    usage: Usage = Usage()  # noqa: RUF009 (it is frozen)


@attrs.frozen
class Error(Event):
    """The last event of a failed turn. Resuming tries again, and repeats no finished call."""

    type = "error"
    code: ErrorCode
    message: str
    usage: Usage = Usage()  # noqa: RUF009 (it is frozen)
