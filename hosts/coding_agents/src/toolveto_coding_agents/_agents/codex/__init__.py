"""Codex, whose protocol is Claude Code's without asks or replaced results."""

import contextlib
import os
import re
import shutil
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, ClassVar

from toolveto_coding_agents._agents.claude_code import ClaudeCode, decision, specific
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
    read_named,
)

if TYPE_CHECKING:
    from toolveto_coding_agents.transcripts import TranscriptReader
    from toolveto_common.converting.reader import PermissionReader

_AGENT_SPACES = ("", "collaboration", "multi_agent_v1")
_SENDING = ("spawn_agent", "followup_task", "send_message", "send_input", "resume_agent")
_WAITING = ("wait_agent", "list_agents")

#: Codex adds this to an MCP name that is spelt like another, or that it has cut short.
_NAME_DIGEST = re.compile(r"_[0-9a-f]{12}(?=:|$)")
_SHORTEST_CUT_NAME = 62
_WINDOWS_SHELLS = {"pwsh": "powershell", "powershell": "powershell", "cmd": "cmd"}


class Codex(CodingAgent):
    """OpenAI's Codex CLI. A reply that it does not expect fails the hook."""

    name = "codex"
    windows_shells = ("powershell",)
    phases: ClassVar[Mapping[str, Phase]] = {
        "PreToolUse": "pre",
        "PostToolUse": "post",
        "Stop": "stop",
        "SubagentStop": "stop",
        "UserPromptSubmit": "prompt",
        "SessionStart": "start",
    }

    tools: ClassVar[Mapping[str, str]] = {
        **ClaudeCode.tools,
        **dict.fromkeys(["exec_command", "shell"], "bash"),
        "apply_patch": "patch",
        "view_image": "read",
        "web_search": "websearch",
        # Codex joins a tool's namespace and its name with nothing between.
        **{f"{space}{name}": "agent" for space in _AGENT_SPACES for name in _SENDING},
        **{f"{space}{name}": "task_output" for space in _AGENT_SPACES for name in _WAITING},
        **dict.fromkeys(["update_plan", "get_goal"], "todo"),
        **dict.fromkeys(["clockcurr_time", "clocksleep"], "clock"),
        **dict.fromkeys(["request_user_input", "request_user_input_async"], "ask_user"),
        "send_message_to_user_async": "ask_user",
        **dict.fromkeys(["tool_search", "list_agent_models", "list_mcp_resources"], "tool_search"),
        "list_mcp_resource_templates": "tool_search",
    }
    arguments: ClassVar[Mapping[str, tuple[str, ...]]] = {
        **CodingAgent.arguments,
        "workdir": ("workdir", "working_directory"),
    }
    command_variables = ("CODEX_THREAD_ID", "CODEX_TOOL_CALL_ID")
    print_mode = ("exec", "e")
    incidental = frozenset(
        {
            "description",
            "justification",
            "prefix_rule",
            "max_output_tokens",
            "timeout_ms",
            "yield_time_ms",
        }
    )

    settings = Settings(
        events=("PreToolUse", "PostToolUse", "Stop", "UserPromptSubmit", "SessionStart"),
        programs=("codex",),
        packages=("@openai/codex",),
        folder=".codex",
        folder_variable="CODEX_HOME",
        file="hooks.json",
        also_protected=("toolveto",),
        must_be_files=(".codex/config.toml", ".codex/hooks.json"),
        managed=Managed(
            "/etc/codex/hooks.json",
            "/etc/codex/hooks.json",
            "C:/ProgramData/OpenAI/Codex/hooks.json",
        ),
        matcher="*",
        fixed={"type": "command"},
        fail_closed={"onFailure": "block"},
    )
    limits = (
        Limit("It cannot ask, so you answer with `toolveto approvals approve ID`.", "asks"),
        Limit(
            "A running command's output is not redacted if the model picks a shell other than "
            "bash or zsh, and no login."
            if os.name == "posix"
            else "A running command's output and an MCP tool's error cannot be redacted.",
            "redacts",
        ),
        Limit("A rewrite must be sent together with an allow.", "rewrites"),
        Limit('Hosted web search fires no hook. To turn it off, set web_search = "disabled".'),
        Limit("What is typed into a running program is judged only if that program is a shell."),
        Limit("Trust in a hook is checked as version 0.177 records it. In another, see /hooks."),
    )

    def with_details(self, event: Event, payload: Json) -> Event:
        event = super().with_details(event, payload)
        plain = [_NAME_DIGEST.sub("", name) for name in event.mcp_names]
        return event._replace(
            mcp_names=tuple(dict.fromkeys([*event.mcp_names, *plain])),
            is_name_cut=plain != list(event.mcp_names) and len(event.tool) >= _SHORTEST_CUT_NAME,
        )

    def with_result(self, event: Event, payload: Json) -> Event:
        is_command = self.tools.get(event.tool) == "bash"
        return super().with_result(event, payload)._replace(is_unconfirmed=is_command)

    def with_process(self, event: Event, process: HookProcess) -> Event:
        # The event's `cwd` is the model's choice. Codex starts a hook in the session's folder.
        event = super().with_process(event._replace(root=process.folder), process)
        return self.on_server(event, _mcp_servers(process)) if event.mcp_names else event

    def shells(self, event: Event) -> tuple[str, ...]:
        usual, named = super().shells(event), event.input.get("shell")
        if isinstance(event.input.get("command"), list):
            return ("bash",)  # A program's arguments are joined with bash's quotes.
        if not named or not isinstance(named, str):
            return usual
        shell = _WINDOWS_SHELLS.get(PureWindowsPath(named).stem.lower(), "bash")
        # Codex falls back on another shell if it cannot find the one that the model named.
        return (shell,) if shutil.which(named) else tuple(dict.fromkeys((shell, *usual)))

    def spell_mcp(self, name: str) -> str:
        return re.sub(r"\W", "_", name, flags=re.ASCII)

    def can_ask(self, event: Event) -> bool:
        return False

    def let_pass(self, event: Event, passing: Pass) -> Json:
        """The reply for a pass. Codex takes "allow" and a rewrite only together."""
        if passing.input is None:
            return {}
        return specific(event, {"permissionDecision": "allow", "updatedInput": passing.input})

    def deny(self, event: Event, reason: str) -> Json:
        return specific(event, decision("deny", reason))

    def replace(self, event: Event, replacement: Replacement) -> Json:
        return {"decision": "block", "reason": replacement.text}

    def transcript_reader(self) -> "type[TranscriptReader]":
        from toolveto_coding_agents._agents.codex.transcript import CodexReader

        return CodexReader

    def output_filter(self) -> OutputFilter:
        from toolveto_coding_agents._agents.codex.shell import StartupFilter

        return StartupFilter(self)

    def sandbox_needs(self, environ: Mapping[str, str]) -> SandboxNeeds:
        from toolveto_coding_agents._agents.codex.sandbox import needs

        return needs(self.settings.user_folder(environ), environ)

    def logins(self, environ: Mapping[str, str]) -> Sequence[Path]:
        folder = self.settings.user_folder(environ)
        return [folder / "auth.json", folder / ".credentials.json"]

    def additions(self, site: Site) -> Iterator[Addition]:
        from toolveto_coding_agents._agents.codex import shell, trust

        yield from trust.additions(self.settings, site)
        # The filter's settings hold whole paths, so a project's are among its local additions.
        if os.name == "posix" and site.level != "project":
            yield from shell.additions(site)

    def permission_reader(self) -> "PermissionReader[CodingAgent]":
        from toolveto_coding_agents._agents.codex.permissions import CodexPermissions

        return CodexPermissions(self)

    def check(self, inspection: Inspection) -> Iterator[Finding]:
        from toolveto_coding_agents._agents.codex import shell, trust

        files = [*self.settings.files("managed"), *self.settings.all_files()]
        yield from shell.check_filter(inspection, [each.with_name("config.toml") for each in files])
        yield from trust.check(self.settings, inspection)


def _mcp_servers(process: HookProcess) -> Iterator[str]:
    """The names of the MCP servers in the user's settings and the project's."""
    own = process.environ.get("CODEX_HOME") or Path.home() / ".codex"
    folders = (Path(process.folder), *Path(process.folder).parents)
    for folder in (Path(own), *(each / ".codex" for each in folders)):
        with contextlib.suppress(OSError, ValueError, TypeError):
            settings = tomllib.loads(read_named(folder / "config.toml").decode("utf-8-sig"))
            yield from map(str, settings.get("mcp_servers", ()))
