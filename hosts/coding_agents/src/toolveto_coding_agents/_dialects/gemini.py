"""Gemini CLI."""

from typing import ClassVar

from toolveto_coding_agents._dialects.base import (
    Dialect,
    Event,
    Json,
    Pass,
    Phase,
    Replacement,
    error_text,
    readings,
    table,
    text,
)
from toolveto_coding_agents._dialects.claude_code import specific


class Gemini(Dialect):
    """Gemini's dialect."""

    name = "gemini"
    phases: ClassVar[dict[str, Phase]] = {
        "BeforeTool": "pre",
        "AfterTool": "post",
        "AfterAgent": "stop",
    }
    root_variable = "GEMINI_PROJECT_DIR"

    def let_pass(self, event: Event, passing: Pass) -> Json:
        answer = {} if passing.input is None else specific(event, {"tool_input": passing.input})
        if passing.verdict == "ask":
            return {"decision": "ask", "systemMessage": passing.reason, **answer}
        return {"decision": "allow", **answer} if passing.verdict else answer

    def deny(self, event: Event, reason: str) -> Json:
        return _denial(reason)

    def replace(self, event: Event, replacement: Replacement) -> Json:
        return _denial(replacement.text)

    def keep_going(self, reason: str) -> Json:
        return _denial(reason)

    def _with_details(self, event: Event, payload: Json) -> Event:
        event = super()._with_details(event, payload)
        context = table(payload, "mcp_context")
        if server := text(context, "server_name"):
            tool = text(context, "tool_name") or event.tool.removeprefix(f"mcp_{server}_")
            return event._replace(mcp_names=(f"{server}:{tool}",))
        if event.tool.startswith("mcp_"):
            return event._replace(mcp_names=readings(event.tool[4:], "_"))
        return event

    def _with_result(self, event: Event, payload: Json) -> Event:
        response = payload.get("tool_response")
        if not isinstance(response, dict) or "llmContent" not in response:
            return event._replace(response=response)
        # `returnDisplay` is shown to the user only.
        content = response["llmContent"]
        if isinstance(content, list) and all(isinstance(part, str) for part in content):
            content = "\n".join(content)
        return event._replace(response=content, error=error_text(response.get("error")))


def _denial(reason: str) -> Json:
    """Gemini's one reply for refusing a call, a result or a stop."""
    return {"decision": "deny", "reason": reason}
