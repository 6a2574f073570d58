"""The class that holds all that toolveto knows of one coding agent.

A subclass joins through the entry point group `toolveto.coding_agents`. Its module must import
nothing but this one and the standard library, so that a call is refused even without the kernel.
"""

import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from toolveto_coding_agents._command_line import HookCommand
from toolveto_coding_agents._events import (
    UNKNOWN_SERVER,
    BadEvent,
    Event,
    FilterKey,
    HookProcess,
    Json,
    Pass,
    Phase,
    Replacement,
    error_text,
    readings,
    table,
    text,
)
from toolveto_coding_agents._named_files import open_named, read_named
from toolveto_coding_agents._setup import (
    Addition,
    Entry,
    Finding,
    Inspection,
    Limit,
    Managed,
    SandboxNeeds,
    Settings,
    Site,
    untrusted_folder,
)
from toolveto_coding_agents._touched_files import files_matching
from toolveto_coding_agents._uses import (
    Spellings,
    ToolUse,
    own_input,
    texts,
    unclear,
    use_of,
    uses_as,
    uses_of_patch,
)

if TYPE_CHECKING:
    from toolveto_coding_agents.transcripts import TranscriptReader
    from toolveto_common.converting.reader import PermissionReader

__all__ = [
    "UNKNOWN_SERVER",
    "Addition",
    "BadEvent",
    "CodingAgent",
    "Entry",
    "Event",
    "FilterKey",
    "Finding",
    "HookCommand",
    "HookProcess",
    "Inspection",
    "Json",
    "Limit",
    "Managed",
    "OutputFilter",
    "Pass",
    "Phase",
    "Replacement",
    "SandboxNeeds",
    "Settings",
    "Site",
    "ToolUse",
    "error_text",
    "files_matching",
    "open_named",
    "read_named",
    "readings",
    "table",
    "text",
    "texts",
    "unclear",
    "untrusted_folder",
    "use_of",
]


class OutputFilter(ABC):
    """How an agent's calls meet the filter, which its `additions` put before their programs."""

    #: How long the agent takes to obey new `local_additions`. 0 if only a new session does.
    reload_seconds: ClassVar[float] = 0

    @abstractmethod
    def is_set_up(self, environ: Mapping[str, str]) -> bool:
        """Whether the agent that started a hook with these variables also starts the filter."""

    @abstractmethod
    def key(self, event: Event, environ: Mapping[str, str]) -> FilterKey | None:
        """The key of a call whose output passes the filter, or None."""

    def local_additions(self, project: Path, environ: Mapping[str, str]) -> Iterable[Addition]:
        """What a project's committed hooks need on each machine, in order to have the filter."""
        return ()

    def command_in(self, line: str) -> str:
        """The command in a line that the agent gives to a shell. Raises BadEvent."""
        return line

    def recorded_status(self, event: Event) -> int | None:
        """The exit status of an unconfirmed command, from the agent's records. This may block."""
        return None


class CodingAgent(ABC):
    """One coding agent: its hook protocol, its tools, its settings and its limits.

    There is one instance of each, for all sessions, so it keeps no state.
    """

    #: The name of its entry point, which users give to `toolveto install`.
    name: ClassVar[str]
    #: What each event is. The first is assumed when a payload that names none has to be refused.
    phases: ClassVar[Mapping[str, Phase]]
    #: The variable in which it gives the project's folder.
    root_variable: ClassVar[str] = ""
    #: Variables that it sets for its commands, and that no terminal of the user's has.
    command_variables: ClassVar[Sequence[str]] = ()
    #: The arguments with which it answers one prompt and exits, and so has no input box.
    print_mode: ClassVar[Sequence[str]] = ()

    #: The portable name of each of its tools. "patch" is for one that takes an `apply_patch` text.
    tools: ClassVar[Mapping[str, str]]
    #: The shells that may run its commands on Windows. A command must pass in each of them.
    windows_shells: ClassVar[tuple[str, ...]] = ("powershell", "bash")
    #: For each portable argument, the keys under which its tools may send it.
    arguments: ClassVar[Spellings] = {
        "command": ("command", "cmd"),
        "path": ("file_path", "notebook_path", "absolute_path", "dir_path", "path", "paths"),
        "content": ("content", "contents", "file_text"),
        "old_string": ("old_string", "old_str"),
        "new_string": ("new_string", "new_str", "new_source"),
        "url": ("url",),
        "prompt": ("prompt", "message"),
        "patch": ("command", "cmd", "patch", "input"),
        # These two must be exact: a key that a tool ignores would move where its call is judged.
        "workdir": (),
        "searched": ("path",),
    }
    #: The arguments of its own tools that a model words anew when it retries the same call.
    #: None of them may bear on what the call does.
    incidental: ClassVar[frozenset[str]] = frozenset()
    #: Its tools that wait for the user's consent, besides those whose portable name is `ask_user`.
    consent_tools: ClassVar[frozenset[str]] = frozenset()

    settings: ClassVar[Settings]
    limits: ClassVar[Sequence[Limit]] = ()

    # Reading an event

    def sender(self, payload: Json) -> str:
        """The name of the agent that sent a payload. Some agents run another's hooks."""
        return self.name

    def read(self, payload: Json, named: str | None = None) -> Event:
        """The event in a payload. `named` is from the hook's command line. Raises BadEvent."""
        name = self.event_name(payload, named)
        event = self.outline(payload, named)
        if name is None:
            raise BadEvent("the event has no hook_event_name. Send the host's whole payload.")
        if name.lower() != event.name.lower():
            known = ", ".join(self.phases)
            raise BadEvent(f"the event {name!r} is not one of {known}. Remove the hook from it.")
        event = self.with_details(event, payload)
        if event.phase in ("pre", "post") and not event.tool:
            raise BadEvent("the event names no tool. Send the host's whole payload.")
        return event._replace(prompt=self.typed(payload)) if event.phase == "prompt" else event

    def outline(self, payload: Json, named: str | None = None) -> Event:
        """Enough of an event to refuse it. Never raises."""
        wanted = (self.event_name(payload, named) or "").lower()
        name = next((n for n in self.phases if n.lower() == wanted), next(iter(self.phases)))
        event = Event(name, self.phases[name], tool=str(payload.get("tool_name") or ""))
        return self.with_result(event, payload) if event.phase == "post" else event

    def event_name(self, payload: Json, named: str | None) -> str | None:
        name = payload.get("hook_event_name")
        return name if isinstance(name, str) else named

    def with_details(self, event: Event, payload: Json) -> Event:
        """The event with its other fields, under Claude Code's names, which most agents use."""
        tool = text(payload, "tool_name") or ""
        return event._replace(
            session=text(payload, "session_id"),
            transcript=text(payload, "transcript_path"),
            call_id=text(payload, "tool_use_id"),
            agent=text(payload, "agent_type", "agent_id"),
            cwd=text(payload, "cwd"),
            tool=tool,
            mcp_names=readings(tool[5:], "__") if tool.startswith("mcp__") else (),
            input=table(payload, "tool_input"),
        )

    def with_result(self, event: Event, payload: Json) -> Event:
        """The event with the tool's response and error. Never raises."""
        error = payload.get("error") or payload.get("error_message")
        if error is None and event.name.endswith("Failure"):
            error = "The tool failed."
        return event._replace(response=payload.get("tool_response"), error=error_text(error))

    def with_process(self, event: Event, process: HookProcess) -> Event:
        """The event with what only the hook's own process tells, such as the session's project."""
        root = event.root or process.environ.get(self.root_variable)
        cwd = event.cwd or root or process.folder
        return event._replace(root=root, cwd=cwd, hook_parent=process.parent_id)

    # The user's words

    def typed(self, payload: Json) -> str:
        """The part of a prompt that a person may have typed, as far as its payload tells."""
        return "" if payload.get("agent_id") else text(payload, "prompt") or ""

    def input_history(self, event: Event, environ: Mapping[str, str]) -> list[str] | None:
        """What it recorded from its input box, if a prompt needs that to count as typed."""
        return None

    def is_hooks(self, environ: Mapping[str, str]) -> bool:
        """Whether these are the variables that it gives to a hook, and not to a command."""
        if self.root_variable:
            return self.root_variable in environ
        return environ.keys().isdisjoint(self.command_variables)

    # Its tools

    def spell_mcp(self, name: str) -> str:
        """An MCP server's or tool's name as its events have it, if it replaces some characters."""
        return name

    def on_server(self, event: Event, servers: Iterable[str]) -> Event:
        """An MCP event under its server's real name, if that is one of `servers`."""
        real = {self.spell_mcp(server): server for server in servers}
        splits = (name.partition(":") for name in event.mcp_names)
        known = [f"{real[server]}:{tool}" for server, _, tool in splits if server in real]
        return event._replace(mcp_names=tuple(dict.fromkeys([*known, *event.mcp_names])))

    def uses(self, event: Event) -> list[ToolUse]:
        """The portable calls in an event. Raises BadEvent if a known tool's target is unclear."""
        if event.mcp_names:
            name, *others = event.mcp_names
            return [ToolUse(name, event.input, event.cwd or event.root, (event.tool, *others))]
        return self.uses_as(event, self.tools.get(event.tool, event.tool))

    def uses_as(self, event: Event, tool: str) -> list[ToolUse]:
        """The portable calls in an event whose tool does what the portable `tool` does."""
        if tool == "patch":
            return uses_of_patch(event, self.arguments)
        return uses_as(event, tool, self.arguments)

    def shells(self, event: Event) -> tuple[str, ...]:
        """The shells that may run an event's command: `bash`, `powershell` or `cmd`."""
        if event.tool.lower() == "powershell":
            return ("powershell",)
        return self.windows_shells if sys.platform == "win32" else ("bash",)

    def own_input(self, event: Event, use: ToolUse, rewritten: Mapping[str, Any]) -> Json:
        """The input with which its tool would do what a rule's rewritten arguments say."""
        return own_input(event, use, rewritten, self.arguments)

    # Replying

    def can_ask(self, event: Event) -> bool:
        """Whether it prompts the user if the reply to this event asks it to."""
        return not event.is_headless

    def asks_later(self, event: Event) -> bool:
        """Whether another event follows for the same call, at which it can ask."""
        return False

    def can_rewrite(self, event: Event) -> bool:
        return True

    @abstractmethod
    def let_pass(self, event: Event, passing: Pass) -> Json:
        """The reply for a call that may run, or that the user is to be asked about."""

    @abstractmethod
    def deny(self, event: Event, reason: str) -> Json:
        """The reply for a call that must not run."""

    @abstractmethod
    def replace(self, event: Event, replacement: Replacement) -> Json:
        """The reply that gives the model a changed result. Empty where that cannot be done."""

    def keep_going(self, reason: str) -> Json:
        """The reply that refuses a stop."""
        return {"decision": "block", "reason": reason}

    def answer_prompt(self, refusal: str | None) -> Json:
        """The reply that lets a prompt through and adds nothing to it, or that refuses it."""
        return {"decision": "block", "reason": refusal} if refusal else {}

    # Its history

    def transcript_reader(self) -> "type[TranscriptReader] | None":
        """The class that finds and reads its transcripts, if any. Import it in here."""
        return None

    # Output that no hook can replace

    def output_filter(self) -> OutputFilter | None:
        """How its calls meet the filter, if it has one. Import the class in here."""
        return None

    # Its own permission rules, for `toolveto convert`

    def permission_reader(self) -> "PermissionReader[CodingAgent] | None":
        """What finds and translates them, if anything does. Import its class in here."""
        return None

    # Inside `toolveto run`

    def sandbox_needs(self, environ: Mapping[str, str]) -> SandboxNeeds:
        """What it cannot work without. Only the agent that is being run is given these."""
        return SandboxNeeds(state=[self.settings.user_folder(environ)])

    def logins(self, environ: Mapping[str, str]) -> Sequence[Path]:
        """The files that hold its login. They are open to it, and hidden from any other program."""
        return ()

    # Installing

    def standing_reply(self, event: Event, reply: Json, reason: str) -> Json:
        """A refusal that the shell gives for a dead hook, and so without having read the event."""
        return reply

    def additions(self, site: Site) -> Iterable[Addition]:
        """What `install` writes beside the hooks."""
        return ()

    def check(self, inspection: Inspection) -> Iterable[Finding]:
        """The doctor's findings about settings of its own that keep the hooks from running."""
        return ()

    def sample(self, event: str, session: str, cwd: str) -> Json:
        """A payload of that event for a command that does nothing, with which `doctor` tests."""
        payload: Json = {"session_id": session, "cwd": cwd, "hook_event_name": event}
        if self.phases[event] in ("pre", "post"):
            shell = next(own for own, name in self.tools.items() if name == "bash")
            payload |= {"tool_name": shell, "tool_input": json.dumps({"command": "true"})}
        return payload
