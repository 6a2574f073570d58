"""Claude Code, whose protocol the Claude Agent SDK speaks too."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from toolveto_coding_agents.agent import (
    Addition,
    CodingAgent,
    Event,
    Finding,
    HookProcess,
    Inspection,
    Json,
    Limit,
    Managed,
    OutputFilter,
    Pass,
    Phase,
    Replacement,
    SandboxNeeds,
    Settings,
    Site,
    ToolUse,
    use_of,
)

if TYPE_CHECKING:
    from toolveto_coding_agents.transcripts import TranscriptReader
    from toolveto_common.converting.reader import PermissionReader

#: Fields of a command's response that say that it is still running, or failed in an expected way.
_NO_STATUS_OF_ZERO = ("backgroundTaskId", "returnCodeInterpretation")
_SCHEDULERS = ("CronCreate", "ScheduleWakeup")
#: Claude Code expands some scheduled prompts to a text of its own, or to the project's loop.md.
_LOOP_HEADING = re.compile(r"^# (?:/loop|Autonomous loop)", re.M)
_KEYS = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_CUSTOM_HEADERS",
    "ANTHROPIC_FOUNDRY_API_KEY",
    "AWS_BEARER_TOKEN_BEDROCK",
    "CLAUDE_CODE_OAUTH_TOKEN",
)
_HOSTS = ("api.anthropic.com", "claude.ai", "platform.claude.com", "console.anthropic.com")
_URL_VARIABLES = [f"ANTHROPIC_{each}BASE_URL" for each in ("", "BEDROCK_", "VERTEX_", "FOUNDRY_")]
#: The folders of its own that hold programs, or texts that can define hooks and run commands.
_CODE = ("agents", "commands", "hooks", "local", "plugins", "skills")
_DROP_IN = "managed-settings.d/toolveto.json"


class ClaudeCode(CodingAgent):
    """Anthropic's Claude Code."""

    name = "claude-code"
    windows_shells = ("bash",)
    phases: ClassVar[Mapping[str, Phase]] = {
        "PreToolUse": "pre",
        "PostToolUse": "post",
        "PostToolUseFailure": "post",
        "Stop": "stop",
        "SubagentStop": "stop",
        "UserPromptSubmit": "prompt",
        "SessionStart": "start",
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
        **dict.fromkeys(["Agent", "Task", "Workflow"], "agent"),
        "Skill": "skill",
        **dict.fromkeys(["TodoWrite", "TaskCreate", "TaskUpdate", "TaskGet", "TaskList"], "todo"),
        **dict.fromkeys(["EnterPlanMode", "ReportFindings", "StructuredOutput"], "todo"),
        "Sleep": "clock",
        "ToolSearch": "tool_search",
        **dict.fromkeys(["TaskOutput", "BashOutput", "ListAgents"], "task_output"),
        "AskUserQuestion": "ask_user",
    }
    # Not CLAUDECODE, which an editor's extension may also set in the user's own terminals.
    command_variables = ("CLAUDE_CODE_SESSION_ID", "CLAUDE_CODE_CHILD_SESSION")
    print_mode = ("-p", "--print")
    incidental = frozenset({"description", "timeout", "timeout_ms"})
    consent_tools = frozenset({"ExitPlanMode"})

    settings = Settings(
        events=(
            "PreToolUse",
            "PostToolUse",
            "PostToolUseFailure",
            "Stop",
            "UserPromptSubmit",
            "SessionStart",
        ),
        programs=("claude",),
        packages=("@anthropic-ai/claude-code",),
        folder=".claude",
        folder_variable="CLAUDE_CONFIG_DIR",
        file="settings.json",
        local_file="settings.local.json",
        also_protected=("toolveto",),
        managed=Managed(
            f"/etc/claude-code/{_DROP_IN}",
            f"/Library/Application Support/ClaudeCode/{_DROP_IN}",
            f"C:/Program Files/ClaudeCode/{_DROP_IN}",
        ),
        matcher="*",
        fixed={"type": "command"},
        brings_bash=True,
        fail_closed={"onFailure": "block"},
    )
    limits = (
        Limit(
            "A failed call's output cannot be redacted, except a command's or a stdio MCP server's."
            if os.name == "posix"
            else "The output of a failed call, of Monitor or of a skill cannot be redacted.",
            "redacts",
        ),
        Limit("Files attached with @ fire no hook."),
        Limit("A command that you start with ! or /skill is redacted, but not judged."),
        Limit("Before version 2.1.295, the tool runs if the hook is frozen."),
    )

    def sender(self, payload: Json) -> str:
        if "cursor_version" in payload:
            return "cursor"
        if "timestamp" in payload and payload.keys().isdisjoint(("tool_use_id", "permission_mode")):
            return "copilot"
        return self.name

    def with_details(self, event: Event, payload: Json) -> Event:
        event = super().with_details(event, payload)
        event = event._replace(is_headless=payload.get("permission_mode") == "dontAsk")
        tasks = [event.input] if event.tool in _SCHEDULERS else payload.get("session_crons") or ()
        event = event._replace(scheduled=tuple(str(task.get("prompt", "")) for task in tasks))
        if event.transcript:
            folder = Path(event.transcript.removesuffix(".jsonl"), "tool-results")
            event = event._replace(output_folder=str(folder))
        if isinstance(server := payload.get("mcp_server"), dict):  # It says how the name splits.
            event = self.on_server(event, [str(server.get("name"))])
        return event

    def with_result(self, event: Event, payload: Json) -> Event:
        event = super().with_result(event, payload)
        fields = event.response if isinstance(event.response, dict) else {}
        is_unconfirmed = any(map(fields.get, _NO_STATUS_OF_ZERO))
        return event._replace(is_unconfirmed=is_unconfirmed)

    def with_process(self, event: Event, process: HookProcess) -> Event:
        event = super().with_process(event, process)
        is_program = process.environ.get("CLAUDE_CODE_ENTRYPOINT", "").startswith("sdk-")
        if event.phase == "pre" and is_program and not event.is_headless:
            # As in `claude -p`, unless the program that started it answers its prompts.
            options = process.agent_options(self.root_variable)
            is_answered = not options or "--permission-prompt-tool" in options
            event = event._replace(is_headless=not is_answered)
        return event

    def typed(self, payload: Json) -> str:
        # Not every version says where a prompt came from.
        prompt = super().typed(payload) if payload.get("source") in (None, "user", "sdk") else ""
        return "" if _LOOP_HEADING.search(prompt) else prompt

    def spell_mcp(self, name: str) -> str:
        return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)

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

    def permission_reader(self) -> "PermissionReader[CodingAgent]":
        from toolveto_coding_agents._agents.claude_code.permissions import ClaudeCodePermissions

        return ClaudeCodePermissions(self)

    def output_filter(self) -> OutputFilter:
        from toolveto_coding_agents._agents.claude_code.shell import PrefixFilter

        return PrefixFilter(self.settings)

    def sandbox_needs(self, environ: Mapping[str, str]) -> SandboxNeeds:
        folder = self.settings.user_folder(environ)
        is_moved = environ.get("CLAUDE_CONFIG_DIR")
        return SandboxNeeds(
            state=[folder],
            state_files={} if is_moved else {Path.home() / ".claude.json": "{}\n"},
            read_only=[folder / name for name in _CODE],
            key_variables=_KEYS,
            hosts=[*_HOSTS, *(environ.get(name, "") for name in _URL_VARIABLES)],
        )

    def logins(self, environ: Mapping[str, str]) -> Sequence[Path]:
        return [self.settings.user_folder(environ) / ".credentials.json"]

    def additions(self, site: Site) -> Iterable[Addition]:
        from toolveto_coding_agents._agents.claude_code.shell import additions

        # The filter's settings hold whole paths, so a project's are among its local additions.
        return additions(site) if os.name == "posix" and site.level != "project" else []

    def standing_reply(self, event: Event, reply: Json, reason: str) -> Json:
        # Not every result can be replaced unseen, so the turn ends before the model reads it.
        ending = {"continue": False, "stopReason": reason}
        return reply | ending if event.name == "PostToolUse" else reply

    def check(self, inspection: Inspection) -> Iterator[Finding]:
        from toolveto_coding_agents._agents.claude_code.shell import check_prefix

        [drop_in] = self.settings.files("managed")
        managed = [drop_in.parent.with_suffix(".json"), *sorted(drop_in.parent.glob("*.json"))]
        files = [*self.settings.all_files(), *managed]
        yield from check_prefix(inspection, files)
        if inspection.level == "managed":
            yield from inspection.switch(managed, "disableAllHooks", off=True)
        else:
            yield from inspection.switch(files, "disableAllHooks", off=True)
            yield from inspection.switch(managed, "allowManagedHooksOnly", off=True)


def decision(verdict: str | None, reason: str) -> Json:
    """The fields of a verdict, which Codex and Copilot spell as Claude Code does."""
    return {"permissionDecision": verdict, "permissionDecisionReason": reason} if verdict else {}


def specific(event: Event, fields: Json) -> Json:
    """A reply that holds an event's own fields, which Codex and Gemini spell likewise."""
    return {"hookSpecificOutput": {"hookEventName": event.name, **fields}}
