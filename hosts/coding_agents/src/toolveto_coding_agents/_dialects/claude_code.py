"""Claude Code, and the Claude Agent SDK."""

from pathlib import Path
from typing import ClassVar

from toolveto_coding_agents._dialects.base import (
    Dialect,
    Event,
    Json,
    Pass,
    Phase,
    Replacement,
    text,
)


class ClaudeCode(Dialect):
    """Claude Code's dialect."""

    name = "claude-code"
    phases: ClassVar[dict[str, Phase]] = {
        "PreToolUse": "pre",
        "PostToolUse": "post",
        "PostToolUseFailure": "post",
        "Stop": "stop",
        "SubagentStop": "stop",
    }
    root_variable = "CLAUDE_PROJECT_DIR"

    def let_pass(self, event: Event, passing: Pass) -> Json:
        fields = permission(passing.verdict, passing.reason)
        if passing.input is not None:
            fields["updatedInput"] = passing.input
        return specific(event, fields) if fields else {}

    def deny(self, event: Event, reason: str) -> Json:
        return specific(event, permission("deny", reason))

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

    def _with_details(self, event: Event, payload: Json) -> Event:
        event = super()._with_details(event, payload)
        if transcript := text(payload, "transcript_path"):
            folder = Path(transcript.removesuffix(".jsonl"), "tool-results")
            event = event._replace(output_folder=str(folder))
        if isinstance(server := payload.get("mcp_server"), dict):  # It says how the name splits.
            start = f"{server.get('name')}:"
            names = sorted(event.mcp_names, key=lambda name: not name.startswith(start))
            event = event._replace(mcp_names=tuple(names))
        return event


def permission(verdict: str | None, reason: str) -> Json:
    return {"permissionDecision": verdict, "permissionDecisionReason": reason} if verdict else {}


def specific(event: Event, fields: Json) -> Json:
    return {"hookSpecificOutput": {"hookEventName": event.name, **fields}}
