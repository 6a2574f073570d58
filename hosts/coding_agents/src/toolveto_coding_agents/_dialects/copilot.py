"""GitHub Copilot CLI. Under PascalCase event names, it sends payloads like Claude Code's."""

from typing import ClassVar

from toolveto_coding_agents._dialects.base import (
    Dialect,
    Event,
    Json,
    Pass,
    Phase,
    Replacement,
    readings,
    table,
    text,
)
from toolveto_coding_agents._dialects.claude_code import permission

# Copilot's payloads name no event, so the event is told from these fields.
_TELLING_FIELDS = {
    "toolResult": "postToolUse",
    "error": "postToolUseFailure",
    "toolName": "preToolUse",
    "stopReason": "agentStop",
}


class Copilot(Dialect):
    """Copilot's dialect."""

    name = "copilot"
    phases: ClassVar[dict[str, Phase]] = {
        "preToolUse": "pre",
        "postToolUse": "post",
        "postToolUseFailure": "post",
        "agentStop": "stop",
        "Stop": "stop",
    }

    def let_pass(self, event: Event, passing: Pass) -> Json:
        answer = permission(passing.verdict, passing.reason)
        return answer if passing.input is None else {**answer, "modifiedArgs": passing.input}

    def deny(self, event: Event, reason: str) -> Json:
        return permission("deny", reason)

    def replace(self, event: Event, replacement: Replacement) -> Json:
        if event.name == "postToolUseFailure":
            return {}
        return {"modifiedResult": {"resultType": "success", "textResultForLlm": replacement.text}}

    def _event_name(self, payload: Json, named: str | None) -> str | None:
        told = (name for field, name in _TELLING_FIELDS.items() if field in payload)
        return super()._event_name(payload, named) or next(told, None)

    def _with_details(self, event: Event, payload: Json) -> Event:
        event = super()._with_details(event, payload)
        tool = text(payload, "toolName") or event.tool
        return event._replace(
            session=text(payload, "sessionId") or event.session,
            tool=tool,
            mcp_names=event.mcp_names or readings(tool, "/") or readings(tool, "-"),
            input=table(payload, "toolArgs") or event.input,
        )

    def _with_result(self, event: Event, payload: Json) -> Event:
        event = super()._with_result(event, payload)
        result = payload.get("toolResult", payload.get("tool_result", event.response))
        if not isinstance(result, dict):
            return event._replace(response=result)
        outcome = result.get("resultType", result.get("result_type", "success"))
        return event._replace(
            response=result.get("textResultForLlm", result.get("text_result_for_llm", result)),
            error=event.error or (None if outcome == "success" else f"It ended in {outcome}."),
        )
