"""An event in no host's words, and what a dialect must be able to say about one."""

import json
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal, NamedTuple

Json = dict[str, Any]
Phase = Literal["pre", "post", "stop"]

#: The name for an MCP tool's server when the host does not say.
UNKNOWN_SERVER = "mcp"


class BadEvent(ValueError):
    """The event cannot be judged. The message has the cause and the fix."""


class McpFacts(NamedTuple):
    """What is known of an MCP tool besides its name. No agent's own events have any of it."""

    annotations: Json | None = None
    #: Where its server may start a relative path.
    folders: tuple[str, ...] = ()


class Event(NamedTuple):
    """One hook event, in the same terms for every coding agent."""

    name: str
    phase: Phase
    session: str | None = None
    call_id: str | None = None
    agent: str | None = None
    cwd: str | None = None
    root: str | None = None
    #: The host's own name for the tool.
    tool: str = ""
    #: For an MCP tool, each `server:tool` that the name may stand for.
    mcp_names: tuple[str, ...] = ()
    mcp_facts: McpFacts = McpFacts()
    input: Json = {}  # noqa: RUF012 (nothing changes an event)
    response: Any = None
    #: Where the host saves an output that is too large to give to the model.
    output_folder: str | None = None
    #: The host's account of how the tool failed.
    error: str | None = None
    #: At a stop: the user or a fault ended the run, so it cannot be sent back to work.
    is_aborted: bool = False


class Pass(NamedTuple):
    """A call that toolveto does not stop. With no verdict, the host's own prompts apply."""

    verdict: Literal["allow", "ask"] | None = None
    reason: str = ""
    #: The whole input, if it was rewritten.
    input: Json | None = None


class Replacement(NamedTuple):
    """A changed result, both in the shape of the original and as plain text."""

    response: Any
    text: str
    is_withheld: bool = False


class Dialect(ABC):
    """How one coding agent spells its events and the replies to them."""

    name: ClassVar[str]
    #: The first is assumed when a payload that names no event has to be refused.
    phases: ClassVar[dict[str, Phase]]
    #: The variable in which the host gives the project's folder.
    root_variable: ClassVar[str] = ""

    def read(self, payload: Json, named: str | None = None) -> Event:
        """The event in a payload. Raises BadEvent."""
        name = self._event_name(payload, named)
        event = self.outline(payload, named)
        if name is None:
            raise BadEvent("the event has no hook_event_name. Send the host's whole payload.")
        if name.lower() != event.name.lower():
            known = ", ".join(self.phases)
            raise BadEvent(f"the event {name!r} is not one of {known}. Remove the hook from it.")
        event = self._with_details(event, payload)
        if event.phase != "stop" and not event.tool:
            raise BadEvent("the event names no tool. Send the host's whole payload.")
        return event

    def outline(self, payload: Json, named: str | None = None) -> Event:
        """Enough of an event to refuse it. Never raises."""
        wanted = (self._event_name(payload, named) or "").lower()
        name = next((n for n in self.phases if n.lower() == wanted), next(iter(self.phases)))
        event = Event(name, self.phases[name], tool=str(payload.get("tool_name") or ""))
        return self._with_result(event, payload) if event.phase == "post" else event

    def can_ask(self, event: Event) -> bool:
        return True

    def asks_later(self, event: Event) -> bool:
        """Whether another event follows for the same call, at which the host can ask."""
        return False

    def can_rewrite(self, event: Event) -> bool:
        return True

    @abstractmethod
    def let_pass(self, event: Event, passing: Pass) -> Json: ...

    @abstractmethod
    def deny(self, event: Event, reason: str) -> Json: ...

    @abstractmethod
    def replace(self, event: Event, replacement: Replacement) -> Json: ...

    def keep_going(self, reason: str) -> Json:
        return {"decision": "block", "reason": reason}

    def _event_name(self, payload: Json, named: str | None) -> str | None:
        name = payload.get("hook_event_name")
        return name if isinstance(name, str) else named

    def _with_details(self, event: Event, payload: Json) -> Event:
        """The event with its other fields, under Claude Code's names, which most agents use."""
        tool = text(payload, "tool_name") or ""
        return event._replace(
            session=text(payload, "session_id"),
            call_id=text(payload, "tool_use_id"),
            agent=text(payload, "agent_type", "agent_id"),
            cwd=text(payload, "cwd"),
            tool=tool,
            mcp_names=readings(tool[5:], "__") if tool.startswith("mcp__") else (),
            input=table(payload, "tool_input"),
        )

    def _with_result(self, event: Event, payload: Json) -> Event:
        error = payload.get("error") or payload.get("error_message")
        if error is None and event.name.endswith("Failure"):
            error = "The tool failed."
        return event._replace(response=payload.get("tool_response"), error=error_text(error))


def text(payload: Json, *keys: str) -> str | None:
    """The first of these fields that is set."""
    for key in keys:
        value = payload.get(key)
        if value is not None and not isinstance(value, str):
            raise BadEvent(f"the event's {key} is not text. Send the host's own payload.")
        if value:
            return value
    return None


def table(payload: Json, key: str) -> Json:
    """A tool's input, which hosts send as an object or as JSON text, and a patch as it stands."""
    value = payload.get(key)
    if isinstance(value, str) and not _is_patch(value):
        value = parse(value or "{}", f"the event's {key}")
    if _is_patch(value):
        return {"patch": value}
    if value is not None and not isinstance(value, dict):
        raise BadEvent(f"the event's {key} is not an object. Send the host's own payload.")
    return value or {}


def _is_patch(value: object) -> bool:
    return isinstance(value, str) and value.lstrip().startswith("*** Begin Patch")


def parse(source: str, what: str) -> Any:
    # json_text imports the kernel, and a refusal must be possible without the kernel.
    from toolveto_common import json_text

    try:
        return json_text.parse(source)
    except json_text.JsonError as error:
        raise BadEvent(f"{what} {error}") from None


def readings(name: str, separator: str) -> tuple[str, ...]:
    """Each `server:tool` that a name may stand for. A server's name may hold the separator."""
    parts = name.split(separator)
    return tuple(
        f"{separator.join(parts[:at])}:{separator.join(parts[at:])}" for at in range(1, len(parts))
    )


def error_text(error: object) -> str | None:
    if isinstance(error, dict):
        return str(error.get("message") or json.dumps(error))
    return str(error) if error else None
