"""Coding agents' events, and what their replies mean.

Each event is one that the real agent sent, with a test's own tool, input and output put in.
real_agents/capture.py captures them. Cursor cannot be run, so its events follow its documentation.
"""

import functools
import json
from pathlib import Path
from typing import Any, NamedTuple

#: Each agent's shell tool.
SHELL = {
    "claude-code": "Bash",
    "codex": "Bash",
    "gemini": "run_shell_command",
    "cursor": "Shell",
    "copilot": "bash",
    "opencode": "bash",
}
HOSTS = list(SHELL)

CAPTURED = Path(__file__).with_name("captured_payloads")
#: What every captured call printed.
OUTPUT = "THE-OUTPUT"


class _McpName(str):
    """An agent's name for an MCP tool. Some events also give the parts from which it was made."""

    server: str
    tool: str


def mcp_name(host, server, tool):
    spellings = {
        "claude-code": f"mcp__{server}__{tool}",
        "codex": f"mcp__{server}__{tool}".replace("-", "_"),
        "gemini": f"mcp_{server}_{tool}",
        "cursor": f"MCP:{tool}",
        "copilot": f"{server}-{tool}",
        "opencode": f"{server}_{tool}",
    }
    name = _McpName(spellings[host])
    name.server, name.tool = server, tool
    return name


def before(host, tool, args, **options):
    return _tool_event(host, "before", tool, args, **options)


def shell(host, command, **options):
    return before(host, SHELL[host], {"command": command}, **options)


def after(host, tool, args, output, **options):
    """A call's result. The text of a command or an MCP tool is wrapped as the agent wraps it."""
    return _tool_event(host, "after", tool, args, output, **options)


def prompt(host, text, *, cwd="/p", session="s"):
    if host == "cursor":
        return _cursor_event("beforeSubmitPrompt", cwd, session) | {"prompt": text}
    return _filled(_captured(host)["prompt"], {"/p": str(cwd), "id-1": session}) | {"prompt": text}


def stop(host, *, cwd="/p", session="s"):
    if host == "cursor":
        return _cursor_event("stop", cwd, session) | {"status": "completed"}
    return _filled(_captured(host)["stop"], {"/p": str(cwd), "id-1": session})


@functools.cache
def _captured(host):
    return json.loads((CAPTURED / f"{host}.json").read_text())


def _filled(value, whole, output=OUTPUT):
    """A copy, with the output put in and each text that is a key of `whole` replaced."""
    if isinstance(value, dict):
        return {key: _filled(each, whole, output) for key, each in value.items()}
    if isinstance(value, list):
        return [_filled(each, whole, output) for each in value]
    return whole.get(value, value.replace(OUTPUT, output)) if isinstance(value, str) else value


def _tool_event(
    host, phase, tool, args, output="", *, cwd="/p", session="s", call_id=None, sort=None
):
    """`sort` picks another captured call: `failed_shell`, `failed_mcp` or `delegated`."""
    if host == "cursor":
        return _cursor_tool_event(phase, tool, args, output, cwd, session, call_id, sort)
    whole = {"/p": str(cwd), "id-1": session}
    if isinstance(tool, _McpName):
        sort = sort or "mcp"
        whole |= {"my-srv": tool.server, "show": tool.tool, "fail": tool.tool}
    sort = sort or ("shell" if tool == SHELL[host] else "read")
    is_wrapped = sort != "read" and isinstance(output, str)
    event = _filled(_captured(host)[sort][phase], whole, output if is_wrapped else "")
    if phase == "after" and not is_wrapped:
        holder, key = {
            "gemini": (event.get("tool_response"), "llmContent"),
            "copilot": (event.get("toolResult"), "textResultForLlm"),
        }.get(host, (event, "tool_response"))
        holder[key] = output
    # A test that gives no id means a new call each time.
    if event.pop("tool_use_id", None) and call_id:
        event["tool_use_id"] = call_id
    keys = ("toolName", "toolArgs") if host == "copilot" else ("tool_name", "tool_input")
    return event | dict(zip(keys, (str(tool), args), strict=True))


def _cursor_event(name, cwd, session):
    common = {"hook_event_name": name, "cwd": str(cwd), "transcript_path": None}
    own = {"cursor_version": "3.15.6", "workspace_roots": [str(cwd)], "conversation_id": session}
    return common | own


def _cursor_tool_event(phase, tool, args, output, cwd, session, call_id, sort):
    event = _cursor_event("preToolUse" if phase == "before" else "postToolUse", cwd, session)
    event |= {"tool_name": str(tool), "tool_input": args}
    if call_id:
        event["tool_use_id"] = call_id
    if phase == "after":
        blocks = {"content": [{"type": "text", "text": output}]}
        ran = {"exitCode": 3 if sort == "failed_shell" else 0, "stdout": output}
        event["tool_output"] = json.dumps(blocks if tool.startswith("MCP:") else ran)
    return event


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
            "opencode": "deny" if "deny" in self.json else None,
        }
        return own.get(host, fields.get("permissionDecision"))

    def new_input(self, host):
        fields = self.json.get("hookSpecificOutput", self.json)
        own = {
            "gemini": "tool_input",
            "cursor": "updated_input",
            "copilot": "modifiedArgs",
            "opencode": "input",
        }
        return fields.get(own.get(host, "updatedInput"))

    @property
    def text(self):
        return json.dumps(self.json)
