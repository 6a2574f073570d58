"""What the loop needs of a model."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any, Literal, Protocol

import attrs

from toolveto import ToolvetoError
from toolveto_tools import Attachment

__all__ = [
    "Delta",
    "Entry",
    "Model",
    "ModelCall",
    "ModelError",
    "Prompt",
    "Reply",
    "Thought",
    "Usage",
]


@attrs.frozen
class ModelCall:
    """A model's request for a tool. Its arguments are the text that it wrote, valid or not."""

    id: str
    name: str
    arguments: str


@attrs.frozen
class Thought:
    """The reasoning behind one reply, which its model wants back. The loop never reads it."""

    #: Who can read it. A model ignores the thoughts of any other source.
    source: str
    content: str = attrs.field(repr=False)


@attrs.frozen
class Entry:
    """One message of a conversation."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: tuple[ModelCall, ...] = ()
    #: For a tool's result: the call that it answers.
    call_id: str | None = None
    attachments: tuple[Attachment, ...] = ()
    is_error: bool = False
    #: Whether the loop wrote it, as a hand-off or a summary, and not the user or the model.
    is_note: bool = False
    thought: Thought | None = None


@attrs.frozen
class Usage:
    """Counts of tokens and requests."""

    input_tokens: int = 0
    output_tokens: int = 0
    requests: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.requests + other.requests,
        )


@attrs.frozen
class Prompt:
    """All that one request gives the model."""

    instructions: str
    entries: Sequence[Entry]
    #: The tools, as `Toolbox.schemas("openai")` gives them.
    tools: Sequence[Mapping[str, Any]] = ()
    #: The JSON Schema that the final answer must fit.
    output_schema: Mapping[str, Any] | None = None
    #: Whether that schema is in the form that strict providers accept.
    is_strict: bool = False


@attrs.frozen
class Delta:
    """A piece of a reply, as it streams."""

    kind: Literal["text", "reasoning"]
    text: str


@attrs.frozen
class Reply:
    """The whole answer. For a refusal, `text` is the model's explanation."""

    text: str = ""
    calls: tuple[ModelCall, ...] = ()
    finish: Literal["stop", "refusal", "length"] = "stop"
    #: Zero tokens if the provider did not say.
    usage: Usage = Usage(requests=1)
    #: Any readable text in it must also have been streamed, so that the policy's masks see it.
    thought: Thought | None = None


class ModelError(ToolvetoError):
    """The model gave no whole reply. The message has the cause and the fix, and no key."""

    def __init__(self, message: str, *, retryable: bool = False, is_too_long: bool = False) -> None:
        super().__init__(message)
        #: Whether the reply broke off, so that asking again may work.
        self.retryable = retryable
        #: Whether the prompt does not fit the model's window.
        self.is_too_long = is_too_long


class Model(Protocol):
    """A model that the loop can prompt."""

    @property
    def name(self) -> str: ...

    @property
    def context_tokens(self) -> int:
        """The size of its window."""

    def stream(self, prompt: Prompt) -> AsyncGenerator[Delta | Reply, None]:
        """Deltas as they come, and then one Reply. Raises ModelError."""
