"""GitHub Copilot CLI."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from toolveto_coding_agents._agents.claude_code import ClaudeCode, decision
from toolveto_coding_agents.agent import (
    CodingAgent,
    Event,
    Finding,
    Inspection,
    Json,
    Limit,
    Pass,
    Phase,
    Replacement,
    Settings,
    ToolUse,
    readings,
    table,
    text,
)

if TYPE_CHECKING:
    from toolveto_coding_agents.transcripts import TranscriptReader

# Copilot's payloads name no event, so the event is told from these fields.
_TELLING_FIELDS = {
    "toolResult": "postToolUse",
    "error": "postToolUseFailure",
    "toolName": "preToolUse",
    "stopReason": "agentStop",
}
#: `str_replace_editor` edits, unless its `command` is one of these.
_EDITOR_COMMANDS = {"view": "read", "create": "write"}


class Copilot(CodingAgent):
    """GitHub's Copilot CLI. Under PascalCase event names, it sends Claude Code's fields."""

    name = "copilot"
    phases: ClassVar[Mapping[str, Phase]] = {
        "preToolUse": "pre",
        "postToolUse": "post",
        "postToolUseFailure": "post",
        "agentStop": "stop",
        "Stop": "stop",
    }

    tools: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(["bash", "powershell"], "bash"),
        "view": "read",
        "create": "write",
        **dict.fromkeys(["edit", "str_replace_editor"], "edit"),
        "apply_patch": "patch",
        **dict.fromkeys(["grep", "rg"], "grep"),
        "glob": "glob",
        "web_fetch": "webfetch",
        "web_search": "websearch",
        **ClaudeCode.tools,
    }

    settings = Settings(
        events=("preToolUse", "postToolUse", "postToolUseFailure", "agentStop"),
        folder=".copilot",
        folder_variable="COPILOT_HOME",
        project_folder=".github",
        file="hooks/toolveto.json",
        version=1,
        fixed={"type": "command"},
        command_key="bash",
        powershell_key="powershell",
        timeout_key="timeoutSec",
    )
    limits = (
        Limit("The cloud agent treats an ask as a denial.", "asks"),
        Limit("A failed call's output cannot be redacted.", "redacts"),
        Limit("Its MCP tool names are unconfirmed, so server:* scopes may miss.", "names-a-server"),
        Limit("Calls have no id, so an event delivered twice is counted twice.", "counts"),
        Limit("The tool runs if the hook times out, since there is no fail-closed option."),
    )

    def let_pass(self, event: Event, passing: Pass) -> Json:
        answer = decision(passing.verdict, passing.reason)
        return answer if passing.input is None else {**answer, "modifiedArgs": passing.input}

    def deny(self, event: Event, reason: str) -> Json:
        return decision("deny", reason)

    def replace(self, event: Event, replacement: Replacement) -> Json:
        if event.name == "postToolUseFailure":
            return {}
        return {"modifiedResult": {"resultType": "success", "textResultForLlm": replacement.text}}

    def event_name(self, payload: Json, named: str | None) -> str | None:
        told = (name for field, name in _TELLING_FIELDS.items() if field in payload)
        return super().event_name(payload, named) or next(told, None)

    def with_details(self, event: Event, payload: Json) -> Event:
        event = super().with_details(event, payload)
        tool = text(payload, "toolName") or event.tool
        return event._replace(
            session=text(payload, "sessionId") or event.session,
            tool=tool,
            mcp_names=event.mcp_names or readings(tool, "/") or readings(tool, "-"),
            input=table(payload, "toolArgs") or event.input,
        )

    def with_result(self, event: Event, payload: Json) -> Event:
        event = super().with_result(event, payload)
        result = payload.get("toolResult", payload.get("tool_result", event.response))
        if not isinstance(result, dict):
            return event._replace(response=result)
        outcome = result.get("resultType", result.get("result_type", "success"))
        return event._replace(
            response=result.get("textResultForLlm", result.get("text_result_for_llm", result)),
            error=event.error or (None if outcome == "success" else f"It ended in {outcome}."),
        )

    def uses(self, event: Event) -> list[ToolUse]:
        if event.tool == "str_replace_editor":
            command = str(event.input.get("command"))
            return self.uses_as(event, _EDITOR_COMMANDS.get(command, "edit"))
        if event.tool in ("Edit", "Write") and "patch" in event.input:
            return self.uses_as(event, "patch")
        return super().uses(event)

    def transcript_reader(self) -> "type[TranscriptReader]":
        from toolveto_coding_agents._agents.copilot.transcript import CopilotReader

        return CopilotReader

    def check(self, inspection: Inspection) -> Iterator[Finding]:
        shared = Path.cwd() / ".github" / "copilot"
        general = [self.settings.user_folder() / "settings.json", shared / "settings.json"]
        for files in ([inspection.path], [*general, shared / "settings.local.json"]):
            yield from inspection.switch(files, "disableAllHooks", off=True)
