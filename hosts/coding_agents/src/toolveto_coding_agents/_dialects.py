"""How each coding agent spells events and replies. Nothing here imports the kernel."""

import contextlib
import json
from pathlib import Path
from typing import ClassVar

from toolveto_coding_agents._events import (
    UNKNOWN_SERVER,
    BadEvent,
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


class ClaudeCode(Dialect):
    """The dialect of Claude Code and the Claude Agent SDK."""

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
        fields = _decision(passing.verdict, passing.reason)
        if passing.input is not None:
            fields["updatedInput"] = passing.input
        return _specific(event, fields) if fields else {}

    def deny(self, event: Event, reason: str) -> Json:
        return _specific(event, _decision("deny", reason))

    def replace(self, event: Event, replacement: Replacement) -> Json:
        if event.name == "PostToolUseFailure":
            return {}
        response = replacement.response
        if event.response is None:  # The event was cut short. Bash's shape is the likeliest.
            response = {"stdout": response, "stderr": "", "interrupted": False, "isImage": False}
        answer = _specific(event, {"updatedToolOutput": response})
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


def _decision(verdict: str | None, reason: str) -> Json:
    return {"permissionDecision": verdict, "permissionDecisionReason": reason} if verdict else {}


def _specific(event: Event, fields: Json) -> Json:
    return {"hookSpecificOutput": {"hookEventName": event.name, **fields}}


class Codex(ClaudeCode):
    """Codex's dialect, which is Claude Code's without asks or replaced results.

    A reply that Codex does not expect fails the hook, and the call goes through.
    """

    name = "codex"
    root_variable = ""

    def can_ask(self, event: Event) -> bool:
        return False

    def let_pass(self, event: Event, passing: Pass) -> Json:
        """The reply for a pass. Codex takes "allow" and a rewrite only together."""
        if passing.input is None:
            return {}
        return _specific(event, {"permissionDecision": "allow", "updatedInput": passing.input})

    def replace(self, event: Event, replacement: Replacement) -> Json:
        return {"decision": "block", "reason": replacement.text}


class Gemini(Dialect):
    """Gemini CLI's dialect."""

    name = "gemini"
    phases: ClassVar[dict[str, Phase]] = {
        "BeforeTool": "pre",
        "AfterTool": "post",
        "AfterAgent": "stop",
    }
    root_variable = "GEMINI_PROJECT_DIR"

    def let_pass(self, event: Event, passing: Pass) -> Json:
        answer = {} if passing.input is None else _specific(event, {"tool_input": passing.input})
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


_ASKING = ("beforeShellExecution", "beforeMCPExecution")


class Cursor(Dialect):
    """Cursor's dialect. Its narrower events fire as well as `preToolUse`, and carry no call id."""

    name = "cursor"
    phases: ClassVar[dict[str, Phase]] = {
        "preToolUse": "pre",
        "beforeShellExecution": "pre",
        "beforeMCPExecution": "pre",
        "beforeReadFile": "pre",
        "postToolUse": "post",
        "postToolUseFailure": "post",
        "stop": "stop",
    }
    root_variable = "CURSOR_PROJECT_DIR"

    def can_ask(self, event: Event) -> bool:
        return event.name in _ASKING

    def asks_later(self, event: Event) -> bool:
        return event.name == "preToolUse" and (event.tool == "Shell" or bool(event.mcp_names))

    def can_rewrite(self, event: Event) -> bool:
        return event.name == "preToolUse"

    def let_pass(self, event: Event, passing: Pass) -> Json:
        """The reply for a pass. With `failClosed`, only "allow" is known to let a call run."""
        answer: Json = {"permission": "allow"}
        if passing.verdict == "ask":
            answer = _permission("ask", passing.reason)
        return answer if passing.input is None else {**answer, "updated_input": passing.input}

    def deny(self, event: Event, reason: str) -> Json:
        return _permission("deny", reason)

    def replace(self, event: Event, replacement: Replacement) -> Json:
        if event.name != "postToolUse" or not event.tool.startswith(("MCP:", "mcp__")):
            return {}
        output = replacement.response
        if not isinstance(output, dict):
            output = {"content": [{"type": "text", "text": replacement.text}]}
        return {"updated_mcp_tool_output": output}

    def keep_going(self, reason: str) -> Json:
        return {"followup_message": reason}

    def _with_details(self, event: Event, payload: Json) -> Event:
        event = super()._with_details(event, payload)
        event = event._replace(
            session=text(payload, "conversation_id", "session_id"),
            root=_root(payload.get("workspace_roots"), event),
            is_aborted=payload.get("status") in ("aborted", "error"),
        )
        if event.name == "beforeShellExecution":
            return event._replace(tool="Shell", input={"command": payload.get("command")})
        if event.name == "beforeReadFile":
            return event._replace(tool="Read", input={"file_path": payload.get("file_path")})
        if event.name == "beforeMCPExecution" or event.tool.startswith("MCP:"):
            server, _, tool = event.tool.removeprefix("MCP:").rpartition(":")
            server = text(payload, "mcp_server_name") or server or UNKNOWN_SERVER
            return event._replace(tool=tool and f"MCP:{tool}", mcp_names=(f"{server}:{tool}",))
        return event

    def _with_result(self, event: Event, payload: Json) -> Event:
        output = payload.get("tool_output")
        with contextlib.suppress(TypeError, ValueError, RecursionError):
            output = json.loads(output)  # type: ignore[arg-type]
        return super()._with_result(event, payload)._replace(response=output)


def _permission(verdict: str, reason: str) -> Json:
    return {"permission": verdict, "user_message": reason, "agent_message": reason}


def _root(roots: object, event: Event) -> str | None:
    """The folder of a workspace that the agent is working in."""
    folders = [each for each in roots if isinstance(each, str)] if isinstance(roots, list) else []
    holding = [each for each in folders if f"{event.cwd}/".startswith(f"{each.rstrip('/')}/")]
    return next(iter(holding + folders), None)


# Copilot's payloads name no event, so the event is told from these fields.
_TELLING_FIELDS = {
    "toolResult": "postToolUse",
    "error": "postToolUseFailure",
    "toolName": "preToolUse",
    "stopReason": "agentStop",
}


class Copilot(Dialect):
    """GitHub Copilot CLI's dialect. Under PascalCase event names, it sends Claude Code's fields."""

    name = "copilot"
    phases: ClassVar[dict[str, Phase]] = {
        "preToolUse": "pre",
        "postToolUse": "post",
        "postToolUseFailure": "post",
        "agentStop": "stop",
        "Stop": "stop",
    }

    def let_pass(self, event: Event, passing: Pass) -> Json:
        answer = _decision(passing.verdict, passing.reason)
        return answer if passing.input is None else {**answer, "modifiedArgs": passing.input}

    def deny(self, event: Event, reason: str) -> Json:
        return _decision("deny", reason)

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


DIALECTS: dict[str, Dialect] = {
    each.name: each for each in (ClaudeCode(), Codex(), Gemini(), Cursor(), Copilot())
}


def dialect_for(host: str, payload: Json) -> Dialect:
    """The dialect of a payload. Cursor and Copilot also run Claude Code's hooks, with their own."""
    if host not in DIALECTS:
        raise BadEvent(f"the host {host!r} is unknown. Name one of: {', '.join(DIALECTS)}.")
    if host == ClaudeCode.name:
        if "cursor_version" in payload:
            return DIALECTS[Cursor.name]
        if "timestamp" in payload and payload.keys().isdisjoint(("tool_use_id", "permission_mode")):
            return DIALECTS[Copilot.name]
    return DIALECTS[host]
