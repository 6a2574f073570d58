"""Coding agents' events, composed from their documentation, and what their replies mean."""

import json
from typing import Any, NamedTuple

HOSTS = ["claude-code", "codex", "gemini", "cursor", "copilot"]

_EVENTS = {
    "claude-code": ("PreToolUse", "PostToolUse", "Stop"),
    "codex": ("PreToolUse", "PostToolUse", "Stop"),
    "gemini": ("BeforeTool", "AfterTool", "AfterAgent"),
    "cursor": ("preToolUse", "postToolUse", "stop"),
}
SHELL = dict(zip(HOSTS, ["Bash", "Bash", "run_shell_command", "Shell", "bash"], strict=True))


def mcp_name(host, server, tool):
    others = {"gemini": f"mcp_{server}_{tool}", "cursor": f"MCP:{tool}"}
    return (others | {"copilot": f"{server}-{tool}"}).get(host, f"mcp__{server}__{tool}")


def _event(host, phase, cwd, session):
    if host == "copilot":
        return {"sessionId": session, "timestamp": 1798192800000, "cwd": str(cwd)}
    common = {"hook_event_name": _EVENTS[host][phase], "cwd": str(cwd), "transcript_path": None}
    if host == "cursor":
        own = {"cursor_version": "3.15.6", "workspace_roots": [str(cwd)]}
        return {**common, **own, "conversation_id": session}
    if host == "gemini":
        return {**common, "session_id": session, "timestamp": "2026-12-25T10:00:00Z"}
    return {**common, "session_id": session, "permission_mode": "default"}


def _tool_event(host, phase, tool, args, cwd, session, call_id):
    event = _event(host, phase, cwd, session)
    if host == "copilot":
        return event | {"toolName": tool, "toolArgs": json.dumps(args)}
    event |= {"tool_name": tool, "tool_input": args}
    return event if host == "gemini" or not call_id else event | {"tool_use_id": call_id}


def before(host, tool, args, *, cwd="/p", session="s", call_id=None):
    return _tool_event(host, 0, tool, args, cwd, session, call_id)


def shell(host, command, **options):
    return before(host, SHELL[host], {"command": command}, **options)


def after(host, tool, args, text, *, cwd="/p", session="s", call_id=None):
    event = _tool_event(host, 1, tool, args, cwd, session, call_id)
    if host == "copilot":
        return event | {"toolResult": {"resultType": "success", "textResultForLlm": text}}
    if host == "gemini":
        return event | {"tool_response": {"llmContent": text, "returnDisplay": text}}
    if host == "cursor":
        blocks = {"content": [{"type": "text", "text": text}]}
        output = blocks if tool.startswith("MCP:") else {"exitCode": 0, "stdout": text}
        return event | {"tool_output": json.dumps(output)}
    if host == "claude-code" and tool == "Bash":
        text = {"stdout": text, "stderr": "", "interrupted": False, "isImage": False}
    return event | {"tool_response": text}


def stop(host, *, cwd="/p", session="s"):
    own = {"copilot": {"stopReason": "end_turn"}, "cursor": {"status": "completed"}}
    return _event(host, 2, cwd, session) | own.get(host, {"stop_hook_active": False})


class Reply(NamedTuple):
    json: Any
    stderr: str
    status: int

    @classmethod
    def of(cls, stdout, stderr, status):
        return cls(json.loads(stdout) if stdout else None, stderr, status)

    def verdict(self, host):
        """What that host would make of it, from its own field alone. None is no objection."""
        fields = self.json.get("hookSpecificOutput", {})
        own = {
            "gemini": self.json.get("decision"),
            "cursor": self.json.get("permission"),
            "copilot": self.json.get("permissionDecision"),
        }
        return own.get(host, fields.get("permissionDecision"))

    def new_input(self, host):
        fields = self.json.get("hookSpecificOutput", self.json)
        own = {"gemini": "tool_input", "cursor": "updated_input", "copilot": "modifiedArgs"}
        return fields.get(own.get(host, "updatedInput"))

    @property
    def text(self):
        return json.dumps(self.json)
