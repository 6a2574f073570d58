"""What goes into the executor and what comes out, and what a handler may return or raise."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from toolveto import ToolError, ToolFailed, ToolvetoError
from toolveto_common.results import links_for_model, text_for_model
from toolveto_common.results import text_of as text_of
from toolveto_common.text import DENIAL_PREFIX

#: The key in a call's context for the session's namespace. `namespace` there is the tool's own.
SESSION_NAMESPACE = "session_namespace"
UNLIKE = " unlike "


@attrs.frozen(slots=False)
class Request:
    """A model's request for a tool. The other fields are those of a `Call`."""

    name: str
    #: An object, or the JSON text that the model wrote.
    args: Mapping[str, Any] | str | None = None
    id: str | None = attrs.field(default=None, kw_only=True)
    session: str | None = attrs.field(default=None, kw_only=True)
    user: str | None = attrs.field(default=None, kw_only=True)
    agent: str | None = attrs.field(default=None, kw_only=True)
    cwd: str | os.PathLike[str] | None = attrs.field(default=None, kw_only=True)
    root: str | os.PathLike[str] | None = attrs.field(default=None, kw_only=True)
    context: Mapping[str, Any] | None = attrs.field(default=None, kw_only=True)
    #: Whose data the session works with. Rules see it as `context.session_namespace`.
    namespace: str | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class Attachment:
    """An image, a PDF or other bytes. Rules can withhold one, and redact one that is text."""

    media_type: str
    content: bytes = attrs.field(repr=False)
    name: str | None = None


def _as_tuple(attachments: Iterable[Attachment]) -> tuple[Attachment, ...]:
    return tuple(attachments)


@attrs.frozen
class Output:
    """What a handler returns when it has attachments."""

    data: Any = None
    attachments: tuple[Attachment, ...] = attrs.field(default=(), converter=_as_tuple)


@attrs.frozen(slots=False)
class ToolResult:
    """What the model may see of one request."""

    tool: str
    id: str | None
    #: Seconds from the request to the result.
    duration: float
    data: Any = None
    error: ToolError | None = None
    metadata: Mapping[str, Any] = attrs.field(factory=dict)
    attachments: tuple[Attachment, ...] = ()

    @property
    def text(self) -> str:
        """The data, the error and any links, as one text for a model."""
        lines = [] if self.data is None else [text_for_model(self.data, self.metadata)]
        if error := self.error:
            is_denial = error.code == "permission_denied"
            label = DENIAL_PREFIX if is_denial else f"Error ({error.code}): "
            lines += filter(None, [f"{label}{error.message}", error.suggestion])
        if links := links_for_model(self.metadata):
            lines = [*filter(None, lines), *links]
        return "\n".join(lines)


class Failure(ToolFailed):
    """An error that a handler raises for the model to act on."""

    def __init__(
        self,
        code: str,
        message: str,
        suggestion: str | None = None,
        retryable: bool = False,
        details: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(ToolError(code, message, retryable, suggestion, details or {}))


class Suspended(BaseException):
    """A handler's request to be run again later. `except Exception` does not catch it."""


class Supplied:
    """The base of parameter types that the host fills in, and the model never does."""

    __slots__ = ()


@attrs.define
class ReadLog(Supplied):
    """The sources of all the outside text that one session has read. An executor adds to it.

    Supply the same one with each of a session's calls, and keep it for as long as the session.
    """

    #: Tools' names, and the host's own words for anything else. "*" stands for what is not known.
    sources: list[str] = attrs.Factory(list)

    def add(self, *sources: str) -> None:
        self.sources += [each for each in dict.fromkeys(sources) if each not in self.sources]

    @staticmethod
    def name_in(source: str) -> str:
        """A source without the list of selectors that its call was unlike."""
        return source.partition(UNLIKE)[0]


class DefinitionError(ToolvetoError, TypeError):
    """A tool cannot be defined or registered as it stands."""
