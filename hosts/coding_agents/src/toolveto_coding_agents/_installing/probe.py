"""Running a hook's command as its agent would, with a sample event that changes nothing."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from toolveto_coding_agents._installing.agents import Agent
from toolveto_coding_agents._installing.hook_command import HookCommand
from toolveto_common.text import clip

#: With this set, the hook loads its policy, records nothing, and refuses with `ALL_IS_WELL`.
PROBE_VARIABLE = "TOOLVETO_HOOK_PROBE"
ALL_IS_WELL = "toolveto answers:"
_SESSION = "toolveto-doctor"
_DEFAULT_SECONDS = 60
_FAULT_SHOWN = 500

_SHELL_TOOLS = {"gemini": "run_shell_command", "cursor": "Shell"}
#: The keys of the verdict and the reason in each agent's denial.
_DENIAL_KEYS = {"gemini": ("decision", "reason"), "cursor": ("permission", "agent_message")}


def probe(agent: Agent, event: str, text: str, command: HookCommand) -> str | None:
    """What is wrong with the answer from `text`, which spells `command`. None if nothing is."""
    seconds = command.timeout or _DEFAULT_SECONDS
    has_sh = os.name != "nt"
    try:
        done = subprocess.run(
            text if has_sh else command.words(),
            shell=has_sh,
            input=json.dumps(_sample(agent, event)),
            env=os.environ | {PROBE_VARIABLE: "1"},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        return f"gave no answer in {seconds} s"
    except (OSError, ValueError, OverflowError) as error:
        return f"could not be started ({error})"
    return _fault_in(done, agent, is_before=event in agent.before)


def _fault_in(
    done: subprocess.CompletedProcess[str], agent: Agent, *, is_before: bool
) -> str | None:
    reply = _object_in(done.stdout)
    said = done.stderr.strip()
    if done.returncode not in ((0, 2) if is_before and reply else (0,)):
        last_line = said.rpartition("\n")[2]
        return f"exited with {done.returncode}: {clip(last_line, _FAULT_SHOWN)}"
    if reply is None:
        return "did not answer with a JSON object"
    # Not every later event has room for a reason in its reply.
    reason = _denial_in(agent, reply) if is_before else said
    if reason is None:
        return f"did not answer with a denial that {agent.name} would obey"
    if reason.startswith(ALL_IS_WELL):
        return None
    return f"failed: {clip(reason or 'it gave no reason', _FAULT_SHOWN)}"


def _object_in(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _denial_in(agent: Agent, reply: Any) -> str | None:
    if agent.name in ("claude-code", "codex"):
        reply = reply.get("hookSpecificOutput")
    verdict, reason = _DENIAL_KEYS.get(
        agent.name, ("permissionDecision", "permissionDecisionReason")
    )
    is_denial = isinstance(reply, dict) and reply.get(verdict) == "deny"
    return str(reply.get(reason)) if is_denial else None


def _sample(agent: Agent, event: str) -> dict[str, Any]:
    cwd, args = str(Path.cwd()), {"command": "true"}
    if agent.name == "copilot":
        call: dict[str, Any] = {"toolName": "bash", "toolArgs": json.dumps(args)}
        result: dict[str, Any] = {"toolResult": {"resultType": "success", "textResultForLlm": ""}}
        common: dict[str, Any] = {"sessionId": _SESSION, "cwd": cwd}
    else:
        call = {"tool_name": _SHELL_TOOLS.get(agent.name, "Bash"), "tool_input": args}
        result = {"tool_response": {}}
        common = {"session_id": _SESSION, "cwd": cwd, "hook_event_name": event}
    if agent.name == "cursor":
        common |= {"conversation_id": common.pop("session_id"), "workspace_roots": [cwd]}
        result = {"tool_output": "{}"}
    if event == agent.stop:
        return common
    if event in agent.after:
        return common | call | ({"error": "A sample."} if event.endswith("Failure") else result)
    narrow: dict[str, dict[str, Any]] = {
        "beforeShellExecution": args,
        "beforeMCPExecution": {"tool_name": "sample", "tool_input": "{}"},
        "beforeReadFile": {"file_path": str(Path(cwd, "sample.txt")), "content": ""},
    }
    return common | narrow.get(event, call)
