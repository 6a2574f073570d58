"""GitHub Copilot CLI."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from toolveto_coding_agents._agents.claude_code import ClaudeCode, decision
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
    Pass,
    Phase,
    Replacement,
    SandboxNeeds,
    Settings,
    Site,
    ToolUse,
    read_named,
    readings,
    table,
    text,
    untrusted_folder,
)

if TYPE_CHECKING:
    from toolveto_coding_agents.transcripts import TranscriptReader

# Copilot's payloads name no event, so the event is told from these fields.
_TELLING_FIELDS = {
    "toolResult": "postToolUse",
    "error": "postToolUseFailure",
    "toolName": "preToolUse",
    "stopReason": "agentStop",
    "prompt": "userPromptSubmitted",
}
_HOSTS = ("api.github.com", "github.com", "*.githubcopilot.com")
_TOKENS = ("COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN")
_PROVIDER_KEYS = ("COPILOT_PROVIDER_API_KEY", "COPILOT_PROVIDER_BEARER_TOKEN")
#: What in its folder can turn the hooks off, or names programs to run.
_CODE = (
    "settings.json",
    "mcp-config.json",
    "lsp-config.json",
    "agents",
    "extensions",
    "hooks",
    "installed-plugins",
    "skills",
)
_SHELLS = ("bash", "powershell")
#: `str_replace_editor` edits, unless its `command` is one of these.
_EDITOR_COMMANDS = {"view": "read", "create": "write"}
#: The last line of a command that has ended. The second form is that of older versions.
_EXIT_LINE = re.compile(r"<(?:shellId: .* completed|exited) with exit code (-?\d{1,9})>")


class Copilot(CodingAgent):
    """GitHub's Copilot CLI. Under PascalCase event names, it sends Claude Code's fields."""

    name = "copilot"
    phases: ClassVar[Mapping[str, Phase]] = {
        "preToolUse": "pre",
        "postToolUse": "post",
        "postToolUseFailure": "post",
        "agentStop": "stop",
        "Stop": "stop",
        "userPromptSubmitted": "prompt",
        "UserPromptSubmit": "prompt",
        "sessionStart": "start",
    }
    root_variable = "COPILOT_PROJECT_DIR"

    tools: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(_SHELLS, "bash"),
        "view": "read",
        "create": "write",
        **dict.fromkeys(["edit", "str_replace_editor"], "edit"),
        "apply_patch": "patch",
        **dict.fromkeys(["grep", "rg"], "grep"),
        "glob": "glob",
        "web_fetch": "webfetch",
        "web_search": "websearch",
        **dict.fromkeys(["task", "write_agent"], "agent"),
        "skill": "skill",
        # `sql` is the session's own scratch database, in which Copilot keeps its to-do list.
        **dict.fromkeys(["update_todo", "report_intent", "task_complete", "sql"], "todo"),
        "ask_user": "ask_user",
        **dict.fromkeys(["tool_search_tool", "fetch_copilot_cli_documentation"], "tool_search"),
        **{f"{verb}_{shell}": "task_output" for verb in ("read", "list") for shell in _SHELLS},
        **dict.fromkeys(["read_agent", "list_agents"], "task_output"),
        **ClaudeCode.tools,
    }
    arguments: ClassVar[Mapping[str, tuple[str, ...]]] = {
        **CodingAgent.arguments,
        "searched": ("paths", "path"),
    }
    command_variables = ("COPILOT_CLI", "COPILOT_AGENT_SESSION_ID")
    incidental = frozenset({"description", "initial_wait"})
    consent_tools = frozenset({"exit_plan_mode"})

    settings = Settings(
        events=(
            "preToolUse",
            "postToolUse",
            "postToolUseFailure",
            "agentStop",
            "userPromptSubmitted",
            "sessionStart",
        ),
        programs=("copilot",),
        packages=("@github/copilot",),
        folder=".copilot",
        folder_variable="COPILOT_HOME",
        project_folder=".github",
        file="hooks/toolveto.json",
        also_protected=("toolveto",),
        managed=Managed(
            "/etc/github-copilot/policy.d/toolveto.json",
            "/etc/github-copilot/policy.d/toolveto.json",
            "C:/ProgramData/GitHub/Copilot/policy.d/toolveto.json",
        ),
        version=1,
        fixed={"type": "command"},
        command_key="bash",
        powershell_key="powershell",
        timeout_key="timeoutSec",
    )
    limits = (
        Limit("The cloud agent treats an ask as a denial.", "asks"),
        Limit("It reads a background command's output at its end, with no hook.", "redacts"),
        Limit(
            "A tool's error cannot be redacted, except from a stdio server in your mcp-config.json."
            if os.name == "posix"
            else "A tool's error cannot be redacted.",
            "redacts",
        ),
        Limit("Calls have no id, so an event delivered twice is counted twice.", "counts"),
        Limit("The tool runs if the hook is frozen, and so can neither answer nor end in time."),
    )

    def let_pass(self, event: Event, passing: Pass) -> Json:
        answer = decision(passing.verdict, passing.reason)
        return answer if passing.input is None else {**answer, "modifiedArgs": passing.input}

    def deny(self, event: Event, reason: str) -> Json:
        return decision("deny", reason)

    def replace(self, event: Event, replacement: Replacement) -> Json:
        if event.name == "postToolUseFailure":
            return {}
        shown = replacement.text + event.footer
        return {"modifiedResult": {"resultType": "success", "textResultForLlm": shown}}

    def event_name(self, payload: Json, named: str | None) -> str | None:
        told = (name for field, name in _TELLING_FIELDS.items() if field in payload)
        return super().event_name(payload, named) or next(told, None)

    def with_details(self, event: Event, payload: Json) -> Event:
        event = super().with_details(event, payload)
        tool = text(payload, "toolName") or event.tool
        return event._replace(
            session=text(payload, "sessionId") or event.session,
            parent_session=text(payload, "parentAgentId"),
            agent=text(payload, "agentType") or event.agent,
            tool=tool,
            mcp_names=event.mcp_names or readings(tool, "/") or readings(tool, "-"),
            input=table(payload, "toolArgs") or event.input,
        )

    def with_result(self, event: Event, payload: Json) -> Event:
        event = super().with_result(event, payload)
        result = payload.get("toolResult", payload.get("tool_result", event.response))
        if not isinstance(result, dict):
            return event._replace(response=result)
        outcome = result.get("resultType", result.get("result_type", "success"))
        event = event._replace(
            response=result.get("textResultForLlm", result.get("text_result_for_llm", result)),
            error=event.error or (None if outcome == "success" else f"It ended in {outcome}."),
        )
        if self.tools.get(str(payload.get("toolName", event.tool))) != "bash":
            return event
        output, _, last_line = str(event.response).rstrip().rpartition("\n")
        if ended := _EXIT_LINE.fullmatch(last_line):
            return event._replace(
                response=output, footer=f"\n{last_line}", exit_status=int(ended[1])
            )
        return event._replace(is_unconfirmed=True)

    def with_process(self, event: Event, process: HookProcess) -> Event:
        options = process.agent_options(self.root_variable) if event.phase == "pre" else set()
        is_headless = not options.isdisjoint(("-p", "--prompt"))
        return super().with_process(event._replace(is_headless=is_headless), process)

    def typed(self, payload: Json) -> str:
        return "" if payload.get("parentAgentId") else super().typed(payload)

    def input_history(self, event: Event, environ: Mapping[str, str]) -> list[str]:
        # Any hook's refusal of a stop looks just like a typed prompt.
        folder = Path(environ.get("COPILOT_HOME") or Path.home() / ".copilot")
        try:
            history = json.loads(read_named(folder / "command-history-state.json"))
            return list(map(str, history["commandHistory"]))
        except (OSError, ValueError, LookupError, TypeError):
            return []

    def spell_mcp(self, name: str) -> str:
        return re.sub(r"[^\w-]", "-", name, flags=re.ASCII)

    def uses(self, event: Event) -> list[ToolUse]:
        if event.tool == "str_replace_editor":
            command = str(event.input.get("command"))
            return self.uses_as(event, _EDITOR_COMMANDS.get(command, "edit"))
        if event.tool in ("Edit", "Write") and "patch" in event.input:
            return self.uses_as(event, "patch")
        return super().uses(event)

    def transcript_reader(self) -> "type[TranscriptReader]":
        from toolveto_coding_agents._agents.copilot.transcript import CopilotReader

        return CopilotReader

    def sandbox_needs(self, environ: Mapping[str, str]) -> SandboxNeeds:
        folder, provider = self.settings.user_folder(environ), "COPILOT_PROVIDER_BASE_URL"
        # It unpacks its own program into the cache.
        caches = environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        cache = Path(environ.get("COPILOT_CACHE_HOME") or Path(caches, "copilot"))
        # GH_TOKEN is also git's and gh's, so it is kept only if Copilot would log in with it.
        token = [] if environ.get(provider) else [*filter(environ.get, _TOKENS)][:1]
        return SandboxNeeds(
            state=[folder, cache],
            read_only=[folder / name for name in _CODE],
            key_variables=[*_PROVIDER_KEYS, *token],
            hosts=[environ[provider]] if environ.get(provider) else _HOSTS,
        )

    def logins(self, environ: Mapping[str, str]) -> Sequence[Path]:
        # Where there is no keychain, its token is among these settings.
        return [self.settings.user_folder(environ) / "config.json"]

    def additions(self, site: Site) -> Iterable[Addition]:
        from toolveto_coding_agents._agents.copilot.shell import additions

        config = self.settings.user_folder() / "mcp-config.json"
        return (
            additions(config, site.command) if os.name == "posix" and site.level == "user" else []
        )

    def check(self, inspection: Inspection) -> Iterator[Finding]:
        if inspection.level == "managed":  # No setting turns an administrator's hooks off.
            return
        if inspection.level == "project":
            config = self.settings.user_folder() / "config.json"
            folders = inspection.setting(config, "trustedFolders")
            trusted = {Path(str(each)) for each in folders} if isinstance(folders, list) else set()
            if trusted.isdisjoint([Path.cwd(), *Path.cwd().parents]):
                yield untrusted_folder(self.name)
        shared = Path.cwd() / ".github" / "copilot"
        general = [self.settings.user_folder() / "settings.json", shared / "settings.json"]
        for files in ([inspection.path], [*general, shared / "settings.local.json"]):
            yield from inspection.switch(files, "disableAllHooks", off=True)
