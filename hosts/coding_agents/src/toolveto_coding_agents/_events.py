"""A hook event in no agent's words, the answers to one, and readers of a payload's fields."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    import psutil

Json = dict[str, Any]
Phase = Literal["pre", "post", "stop", "prompt", "start"]

#: The name for an MCP tool's server when the host does not say.
UNKNOWN_SERVER = "mcp"


class BadEvent(ValueError):
    """The event cannot be judged. The message has the cause and the fix."""


class McpFacts(NamedTuple):
    """What is known of an MCP tool besides its name. No agent's own events have any of it."""

    annotations: Json | None = None
    #: Where its server may start a relative path.
    folders: tuple[str, ...] = ()


class Streamed(NamedTuple):
    """A command's whole output, before and after the filter."""

    printed: str
    shown: str


class FilterKey(NamedTuple):
    """How the filter at an agent's shell finds the call that it is running."""

    #: The call's id if the filter is told it, and otherwise the session's.
    group: str
    #: A text that the shell's line holds, to tell the calls of one group apart.
    line_contains: str = ""
    #: The call runs commands that fire no hook, so the filter has to judge them.
    judges_commands: bool = False
    #: The model can type into the command with no hook, so if that is a shell the filter judges it.
    judges_typed_lines: bool = False
    #: The hook is not told the command's exit status.
    needs_status: bool = False
    #: Its command may start after the agent has reported its result.
    outlives_call: bool = False
    #: The variables that the filter's settings displace, and that the command is given back.
    displaced: tuple[str, ...] = ()


class Event(NamedTuple):
    """One hook event, in the same terms for every coding agent."""

    name: str
    phase: Phase
    session: str | None = None
    #: The session that started this one, if the host gives each sub-agent a session of its own.
    parent_session: str | None = None
    #: The file in which the host records the session.
    transcript: str | None = None
    call_id: str | None = None
    agent: str | None = None
    cwd: str | None = None
    #: The folders besides `cwd` from which the host may start a relative path.
    other_cwds: tuple[str, ...] = ()
    #: The session's project, which the model cannot change. It decides which policy applies.
    root: str | None = None
    #: The id of the process that started the hook, or 0 if there is none.
    hook_parent: int = 0
    #: Nobody is there to answer a prompt.
    is_headless: bool = False
    #: The filter made it, for a command that fired no hook. Nothing can prompt or rewrite there.
    is_unhooked: bool = False
    #: Some other process sent it in the agent's name, so its result and prompt are not recorded.
    is_hearsay: bool = False
    #: The host's own name for the tool.
    tool: str = ""
    #: For an MCP tool, each `server:tool` that the name may stand for.
    mcp_names: tuple[str, ...] = ()
    #: The host has cut the tool's name short, so `mcp_names` has only its start.
    is_name_cut: bool = False
    mcp_facts: McpFacts = McpFacts()
    input: Json = {}  # noqa: RUF012 (nothing changes an event)
    response: Any = None
    #: Where the host saves an output that is too large to give to the model.
    output_folder: str | None = None
    #: The file that holds the whole output, if the host itself names it. It is redacted too.
    saved_output: str | None = None
    #: The host's account of how the tool failed.
    error: str | None = None
    #: What the host wrote after a command's output. Rules do not see it, but the model does.
    footer: str = ""
    #: A command's exit status, if the host gives it outside the response.
    exit_status: int | None = None
    #: The host does not say whether the tool succeeded, so no rule may take it for a success.
    is_unconfirmed: bool = False
    #: Set if the filter changed the output that the response holds.
    streamed: Streamed | None = None
    #: At a stop: the user or a fault ended the run, so it cannot be sent back to work.
    is_aborted: bool = False
    #: At a prompt: the part that a person may have typed.
    prompt: str = ""
    #: Prompts that the model has scheduled, which the host will send as if they were typed.
    scheduled: tuple[str, ...] = ()


class HookProcess(NamedTuple):
    """The process that an agent started for one event."""

    folder: str
    environ: Mapping[str, str]
    parent_id: int = 0

    def agent(self, variable: str) -> "psutil.Process | None":
        """The agent's own process, if it can be seen.

        `variable` is one that the agent sets for its hooks, and does not have itself.
        """
        if variable not in self.environ:
            return None
        import psutil

        from toolveto_common.origins import lineage

        mark, above = (variable, self.environ[variable]), lineage(self.parent_id)
        try:
            return next((each for each in above if mark not in each.environ().items()), None)
        except psutil.Error:
            return None

    def agent_options(self, variable: str) -> set[str]:
        """The words of the agent's command line, each up to any `=`. Empty if it cannot be seen."""
        process = self.agent(variable)
        words = process.as_dict(["cmdline"])["cmdline"] if process else None
        return {word.partition("=")[0] for word in words or ()}


class Pass(NamedTuple):
    """A call that toolveto does not stop. With no verdict, the host's own prompts apply."""

    verdict: Literal["allow", "ask"] | None = None
    reason: str = ""
    #: The whole input, if it was rewritten.
    input: Json | None = None


class Outcome(NamedTuple):
    """The reply to an event and, before a call, either why it is denied or how it passes."""

    reply: Json
    denial: str | None = None
    passing: Pass | None = None


class Replacement(NamedTuple):
    """A changed result, both in the shape of the original and as plain text."""

    response: Any
    text: str
    is_withheld: bool = False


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
