"""Claude Code, whose protocol the Claude Agent SDK speaks too."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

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
    text,
    use_of,
)

if TYPE_CHECKING:
    from toolveto_coding_agents.transcripts import TranscriptReader


class ClaudeCode(CodingAgent):
    """Anthropic's Claude Code."""

    name = "claude-code"
    phases: ClassVar[Mapping[str, Phase]] = {
        "PreToolUse": "pre",
        "PostToolUse": "post",
        "PostToolUseFailure": "post",
        "Stop": "stop",
        "SubagentStop": "stop",
    }
    root_variable = "CLAUDE_PROJECT_DIR"

    tools: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(["Bash", "PowerShell", "Monitor"], "bash"),
        "Read": "read",
        "Write": "write",
        **dict.fromkeys(["Edit", "MultiEdit", "NotebookEdit"], "edit"),
        "LS": "list_dir",
        "Grep": "grep",
        "Glob": "glob",
        "WebFetch": "webfetch",
        "WebSearch": "websearch",
        **dict.fromkeys(["Agent", "Task"], "agent"),
        "Skill": "skill",
        **dict.fromkeys(["TodoWrite", "TaskCreate", "TaskUpdate", "TaskGet", "TaskList"], "todo"),
        "AskUserQuestion": "ask_user",
        "ToolSearch": "tool_search",
        **dict.fromkeys(["TaskOutput", "BashOutput"], "task_output"),
    }

    settings = Settings(
        events=("PreToolUse", "PostToolUse", "PostToolUseFailure", "Stop"),
        folder=".claude",
        folder_variable="CLAUDE_CONFIG_DIR",
        file="settings.json",
        local_file="settings.local.json",
        matcher="*",
        fixed={"type": "command"},
        brings_bash=True,
        fail_closed={"onFailure": "block"},
    )
    limits = (
        Limit("A failed call's output, as from a non-zero exit, cannot be redacted.", "redacts"),
        Limit("Files attached with @ fire no hook."),
        Limit("Before version 2.1.295, the tool runs if the hook cannot start or is killed."),
    )

    def sender(self, payload: Json) -> str:
        if "cursor_version" in payload:
            return "cursor"
        if "timestamp" in payload and payload.keys().isdisjoint(("tool_use_id", "permission_mode")):
            return "copilot"
        return self.name

    def with_details(self, event: Event, payload: Json) -> Event:
        event = super().with_details(event, payload)
        if transcript := text(payload, "transcript_path"):
            folder = Path(transcript.removesuffix(".jsonl"), "tool-results")
            event = event._replace(output_folder=str(folder))
        if isinstance(server := payload.get("mcp_server"), dict):  # It says how the name splits.
            start = f"{server.get('name')}:"
            names = sorted(event.mcp_names, key=lambda name: not name.startswith(start))
            event = event._replace(mcp_names=tuple(names))
        return event

    def uses(self, event: Event) -> list[ToolUse]:
        given = event.input
        if event.tool == "Monitor" and isinstance(socket := given.get("ws"), dict):
            fetch = use_of(event, "webfetch", {**given, "url": socket.get("url")})
            return [fetch, use_of(event, "bash", given)] if "command" in given else [fetch]
        return super().uses(event)

    def let_pass(self, event: Event, passing: Pass) -> Json:
        fields = decision(passing.verdict, passing.reason)
        if passing.input is not None:
            fields["updatedInput"] = passing.input
        return specific(event, fields) if fields else {}

    def deny(self, event: Event, reason: str) -> Json:
        return specific(event, decision("deny", reason))

    def replace(self, event: Event, replacement: Replacement) -> Json:
        if event.name == "PostToolUseFailure":
            return {}
        response = replacement.response
        if event.response is None:  # The event was cut short. Bash's shape is the likeliest.
            response = {"stdout": response, "stderr": "", "interrupted": False, "isImage": False}
        answer = specific(event, {"updatedToolOutput": response})
        if replacement.is_withheld:  # Not every shape has room for the explanation.
            answer |= {"decision": "block", "reason": replacement.text}
        return answer

    def transcript_reader(self) -> "type[TranscriptReader]":
        from toolveto_coding_agents._agents.claude_code.transcript import ClaudeCodeReader

        return ClaudeCodeReader

    def check(self, inspection: Inspection) -> Iterable[Finding]:
        return inspection.switch(self.settings.all_files(), "disableAllHooks", off=True)


def decision(verdict: str | None, reason: str) -> Json:
    """The fields of a verdict, which Codex and Copilot spell as Claude Code does."""
    return {"permissionDecision": verdict, "permissionDecisionReason": reason} if verdict else {}


def specific(event: Event, fields: Json) -> Json:
    """A reply that holds an event's own fields, which Codex and Gemini spell likewise."""
    return {"hookSpecificOutput": {"hookEventName": event.name, **fields}}
