"""Cursor, which is written from its documentation: it cannot be run without a login."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from toolveto_coding_agents._agents.claude_code import ClaudeCode
from toolveto_coding_agents.agent import (
    UNKNOWN_SERVER,
    CodingAgent,
    Event,
    Json,
    Limit,
    Managed,
    Pass,
    Phase,
    Replacement,
    SandboxNeeds,
    Settings,
    text,
)

_ASKING = ("beforeShellExecution", "beforeMCPExecution")


class Cursor(CodingAgent):
    """The Cursor editor. Its narrower events fire as well as `preToolUse`, and carry no call id."""

    name = "cursor"
    phases: ClassVar[Mapping[str, Phase]] = {
        "preToolUse": "pre",
        "beforeShellExecution": "pre",
        "beforeMCPExecution": "pre",
        "beforeReadFile": "pre",
        "postToolUse": "post",
        "postToolUseFailure": "post",
        "stop": "stop",
        "beforeSubmitPrompt": "prompt",
        "sessionStart": "start",
    }
    root_variable = "CURSOR_PROJECT_DIR"

    tools: ClassVar[Mapping[str, str]] = {
        "Shell": "bash",
        "Delete": "write",
        "StrReplace": "edit",
        **ClaudeCode.tools,
    }
    arguments: ClassVar[Mapping[str, tuple[str, ...]]] = {
        **CodingAgent.arguments,
        "workdir": ("working_directory", "cwd"),
    }
    command_variables = ("CURSOR_AGENT",)
    print_mode = ("-p", "--print")
    incidental = frozenset({"description", "timeout"})

    settings = Settings(
        events=tuple(phases),
        programs=("cursor", "cursor-agent"),
        folder=".cursor",
        file="hooks.json",
        managed=Managed(
            "/etc/cursor/hooks.json",
            "/Library/Application Support/Cursor/hooks.json",
            "C:/ProgramData/Cursor/hooks.json",
        ),
        version=1,
        fail_closed={"failClosed": True},
    )
    limits = (
        Limit(
            "It asks only about shell and MCP calls. You answer any other ask with"
            " `toolveto approvals approve ID`.",
            "asks-widely",
        ),
        Limit("Only MCP results can be redacted: not shell output, or a file's text.", "redacts"),
        Limit(
            "preToolUse names no MCP server, so server:* scopes may miss or overreach.",
            "names-a-server",
        ),
        Limit("No objection must be sent as allow, which may skip Cursor's own prompt."),
    )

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

    def answer_prompt(self, refusal: str | None) -> Json:
        return {"continue": False, "user_message": refusal} if refusal else {"continue": True}

    def with_details(self, event: Event, payload: Json) -> Event:
        event = super().with_details(event, payload)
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
            is_gateway = "toolveto_cli mcp --config" in (text(payload, "command") or "")
            unnamed = "toolveto" if is_gateway else UNKNOWN_SERVER
            server = text(payload, "mcp_server_name") or server or unnamed
            return event._replace(tool=tool and f"MCP:{tool}", mcp_names=(f"{server}:{tool}",))
        return event

    def with_result(self, event: Event, payload: Json) -> Event:
        output = payload.get("tool_output")
        with contextlib.suppress(TypeError, ValueError, RecursionError):
            output = json.loads(output)  # type: ignore[arg-type]
        fields = output if isinstance(output, dict) else {}
        if isinstance(status := fields.get("exitCode", fields.get("exit_code")), int):
            event = event._replace(exit_status=status)
        elif event.tool == "Shell":
            event = event._replace(is_unconfirmed=True)
        return super().with_result(event, payload)._replace(response=output)

    def sandbox_needs(self, environ: Mapping[str, str]) -> SandboxNeeds:
        folder = self.settings.user_folder(environ)
        return SandboxNeeds(
            state=[folder, self.logins(environ)[0].parent],
            read_only=[folder / name for name in ("mcp.json", "extensions", "hooks")],
            key_variables=("CURSOR_API_KEY",),
            hosts=("*.cursor.sh", "cursor.com"),
        )

    def logins(self, environ: Mapping[str, str]) -> Sequence[Path]:
        return [Path(environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "cursor/auth.json")]

    def sample(self, event: str, session: str, cwd: str) -> Json:
        narrow: dict[str, Json] = {
            "beforeShellExecution": {"command": "true"},
            "beforeMCPExecution": {"tool_name": "sample", "tool_input": "{}"},
            "beforeReadFile": {"file_path": f"{cwd}/sample.txt", "content": ""},
        }
        own = {"conversation_id": session, "workspace_roots": [cwd]}
        return super().sample(event, session, cwd) | own | narrow.get(event, {})


def _permission(verdict: str, reason: str) -> Json:
    return {"permission": verdict, "user_message": reason, "agent_message": reason}


def _root(roots: object, event: Event) -> str | None:
    """The folder of a workspace that the agent is working in."""
    folders = [each for each in roots if isinstance(each, str)] if isinstance(roots, list) else []
    holding = [each for each in folders if f"{event.cwd}/".startswith(f"{each.rstrip('/')}/")]
    return next(iter(holding + folders), None)
