"""Gemini CLI."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from toolveto_coding_agents._agents.claude_code import specific
from toolveto_coding_agents._agents.gemini import paths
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
    error_text,
    files_matching,
    read_named,
    readings,
    table,
    text,
    texts,
    unclear,
    untrusted_folder,
    use_of,
)

if TYPE_CHECKING:
    from toolveto_coding_agents.transcripts import TranscriptReader
    from toolveto_common.converting.reader import PermissionReader

_HOOK_NAME = "toolveto"
_URL = re.compile(r"[a-z][a-z0-9+.-]{0,31}://\S+", re.I)
_TRACKER_TOOLS = ("create_task", "update_task", "get_task", "list_tasks", "add_dependency")
_FENCED = re.compile(r"<untrusted_context[^>\n]*>\n(.*)\n</untrusted_context>", re.S)
#: The lines that Gemini puts after the output of a command that has ended.
_FOOTER = re.compile(
    r"(?:\nExit Code: (?P<status>-?\d{1,9}))?(?:\nSignal: (?P<signal>\d{1,9}))?"
    r"(?:\nBackground PIDs: [\d, ]+)?(?:\nProcess Group PGID: \d+)?\Z"
)
ATTACHED = "\n--- Content from referenced files ---"
_FOOTER_REACH = 2000
_ON_ONE_FILE = ("read", "write", "edit")
_HOSTS = [
    f"{name}.googleapis.com"
    for name in ("generativelanguage", "cloudcode-pa", "aiplatform", "oauth2", "www")
]
_URL_VARIABLES = ("GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL", "CODE_ASSIST_ENDPOINT")
#: The folders of its own that hold programs, or texts that run or allow commands.
_CODE = ("agents", "commands", "extensions", "hooks", "policies", "skills")
_SESSION_VARIABLE = "GEMINI_SESSION_ID"
_EDITOR_VARIABLE = "GEMINI_CLI_IDE_SERVER_PORT"


class Gemini(CodingAgent):
    """Google's Gemini CLI."""

    name = "gemini"
    windows_shells = ("powershell",)
    phases: ClassVar[Mapping[str, Phase]] = {
        "BeforeTool": "pre",
        "AfterTool": "post",
        "AfterAgent": "stop",
        "BeforeAgent": "prompt",
        "SessionStart": "start",
    }
    root_variable = "GEMINI_PROJECT_DIR"

    tools: ClassVar[Mapping[str, str]] = {
        "run_shell_command": "bash",
        **dict.fromkeys(["read_file", "read_many_files"], "read"),
        "write_file": "write",
        "replace": "edit",
        "list_directory": "list_dir",
        **dict.fromkeys(["grep_search", "search_file_content"], "grep"),
        "glob": "glob",
        "web_fetch": "webfetch",
        "google_web_search": "websearch",
        "invoke_agent": "agent",
        "activate_skill": "skill",
        **dict.fromkeys(["write_todos", "update_topic", "complete_task"], "todo"),
        **{f"tracker_{name}": "todo" for name in _TRACKER_TOOLS},
        "ask_user": "ask_user",
        **dict.fromkeys(["get_internal_docs", "list_mcp_resources"], "tool_search"),
        **dict.fromkeys(["list_background_processes", "read_background_output"], "task_output"),
    }
    arguments: ClassVar[Mapping[str, tuple[str, ...]]] = {
        **CodingAgent.arguments,
        "workdir": ("dir_path",),
        "searched": ("dir_path",),
    }
    command_variables = ("GEMINI_CLI",)
    # Not `instruction`, from which a model repairs an edit that does not apply.
    incidental = frozenset({"description", "delay_ms"})
    consent_tools = frozenset({"exit_plan_mode"})

    settings = Settings(
        events=("BeforeTool", "AfterTool", "AfterAgent", "BeforeAgent", "SessionStart"),
        programs=("gemini",),
        packages=("@google/gemini-cli",),
        folder=".gemini",
        folder_variable="GEMINI_CLI_HOME",
        below_variable=".gemini",
        file="settings.json",
        must_be_files=(".gemini/settings.json",),
        managed=Managed(
            "/etc/gemini-cli/settings.json",
            "/Library/Application Support/GeminiCli/settings.json",
            "C:/ProgramData/gemini-cli/settings.json",
            variable="GEMINI_CLI_SYSTEM_SETTINGS_PATH",
        ),
        allows_comments=True,
        matcher=".*",
        fixed={"type": "command", "name": _HOOK_NAME},
        ticks_per_second=1000,
    )
    limits = (
        Limit("An ask turns a denial of Gemini's own into a prompt.", "asks"),
        Limit("It may prompt for a call that a rule allows."),
        Limit("A redacted result reaches the model as an error.", "redacts"),
        Limit("Calls have no id, so an event delivered twice is counted twice.", "counts"),
        Limit("The tool runs if the hook is frozen, and so can neither answer nor end in time."),
    )

    def with_details(self, event: Event, payload: Json) -> Event:
        event = super().with_details(event, payload)
        context = table(payload, "mcp_context")
        if server := text(context, "server_name"):
            tool = text(context, "tool_name") or event.tool.removeprefix(f"mcp_{server}_")
            return event._replace(mcp_names=(f"{server}:{tool}",))
        if event.tool.startswith("mcp_"):
            return event._replace(mcp_names=readings(event.tool[4:], "_"))
        return event

    def with_result(self, event: Event, payload: Json) -> Event:
        response = payload.get("tool_response")
        if not isinstance(response, dict) or "llmContent" not in response:
            return event._replace(response=response)
        # `returnDisplay` is shown to the user only.
        content = response["llmContent"]
        if isinstance(content, list) and all(isinstance(part, str) for part in content):
            content = "\n".join(content)
        elif isinstance(content, list) and "mcp_context" in payload:
            content = [_unfenced(part) for part in content]
        event = event._replace(response=content, error=error_text(response.get("error")))
        if event.tool != "run_shell_command" or not isinstance(content, str):
            return event
        return _with_output(event, content)

    def with_process(self, event: Event, process: HookProcess) -> Event:
        event = super().with_process(event, process)
        if _EDITOR_VARIABLE in process.environ and self.tools.get(event.tool) in _ON_ONE_FILE:
            folders = (str(event.cwd), *paths.workspace_folders(event.transcript))
            event = event._replace(other_cwds=paths.editor_folders(folders, event.session)[1:])
        if event.phase == "pre" and _SESSION_VARIABLE in process.environ:
            from toolveto_coding_agents._agents.gemini.terminal import can_prompt

            event = event._replace(is_headless=not can_prompt(process.agent(_SESSION_VARIABLE)))
        return event

    def typed(self, payload: Json) -> str:
        return (text(payload, "prompt") or "").partition(ATTACHED)[0]

    def input_history(self, event: Event, environ: Mapping[str, str]) -> list[str]:
        # A command's template and any hook's refusal of a stop look just like a typed prompt.
        return typed_in(Path(event.transcript or ""), event.session)[-1:]

    def uses(self, event: Event) -> list[ToolUse]:
        given = event.input
        if event.tool == "read_many_files":
            return [use_of(event, "read", {**given, "path": _many_files(event)})]
        if event.tool == "web_fetch" and not given.get("url"):
            urls = _urls_in(str(given.get("prompt", ""))) or unclear(event, "url")
            return [use_of(event, "webfetch", {**given, "url": urls if urls[1:] else urls[0]})]
        return [_in_every_form(event, use) for use in super().uses(event)]

    def let_pass(self, event: Event, passing: Pass) -> Json:
        answer = {} if passing.input is None else specific(event, {"tool_input": passing.input})
        if passing.verdict == "ask":
            return {"decision": "ask", "systemMessage": passing.reason, **answer}
        return {"decision": "allow", **answer} if passing.verdict else answer

    def deny(self, event: Event, reason: str) -> Json:
        return _denial(reason)

    def replace(self, event: Event, replacement: Replacement) -> Json:
        is_outside_text = event.mcp_names or event.tool == "run_shell_command"
        if replacement.is_withheld or not is_outside_text:
            return _denial(replacement.text)
        return _denial(_fenced(replacement.text + event.footer))

    def keep_going(self, reason: str) -> Json:
        return _denial(reason)

    def answer_prompt(self, refusal: str | None) -> Json:
        return _denial(refusal) if refusal else {}

    def transcript_reader(self) -> "type[TranscriptReader]":
        from toolveto_coding_agents._agents.gemini.transcript import GeminiReader

        return GeminiReader

    def permission_reader(self) -> "PermissionReader[CodingAgent]":
        from toolveto_coding_agents._agents.gemini.permissions import GeminiPermissions

        return GeminiPermissions(self)

    def sandbox_needs(self, environ: Mapping[str, str]) -> SandboxNeeds:
        folder, region = self.settings.user_folder(environ), environ.get("GOOGLE_CLOUD_LOCATION")
        regional = [f"{region}-aiplatform.googleapis.com"] if region else []
        return SandboxNeeds(
            state=[folder],
            read_only=[folder / name for name in _CODE],
            key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_CLOUD_ACCESS_TOKEN"),
            hosts=[*_HOSTS, *regional, *(environ.get(name, "") for name in _URL_VARIABLES)],
        )

    def logins(self, environ: Mapping[str, str]) -> Sequence[Path]:
        names = ("oauth_creds.json", "gemini-credentials.json", "mcp-oauth-tokens.json", ".env")
        return [self.settings.user_folder(environ) / name for name in names]

    def additions(self, site: Site) -> Iterator[Addition]:
        if site.level == "managed":
            from toolveto_coding_agents.additions import Pin

            yield Pin(
                site.path, ("hooksConfig", "enabled"), True, "the setting that keeps hooks on"
            )

    def check(self, inspection: Inspection) -> Iterator[Finding]:
        own, managed = self.settings.files("user"), self.settings.files("managed")
        files = [*self.settings.all_files(), *managed]
        if not _trusts_this_folder(inspection, [*own, *managed]):
            # It skips the user's hooks too, but the doctor may be run from any folder.
            yield untrusted_folder(
                self.name, "broken" if inspection.level == "project" else "warning"
            )
        if inspection.level == "managed":
            ways = "hooksConfig.disabled, an untrusted folder or GEMINI_CLI_SYSTEM_SETTINGS_PATH"
            yield Finding("warning", f"Gemini lets a user skip even these hooks, through {ways}.")
        yield from inspection.switch(files, "hooksConfig.enabled", off=False)
        for path in dict.fromkeys(files):
            keys = "tools", "shell", "backgroundCompletionBehavior"
            if inspection.setting(path, *keys) == "inject":
                fault = "gives the model a background command's output with no hook"
                yield Finding("warning", f'{path}: {".".join(keys)} {fault}. Make it "silent".')
            disabled = inspection.setting(path, "hooksConfig", "disabled")
            if isinstance(disabled, list) and _HOOK_NAME in disabled:
                yield Finding(
                    "broken", f"{path}: hooksConfig.disabled lists toolveto. Take it out."
                )


def typed_in(chat: Path, session: str | None) -> list[str]:
    """A session's entries in the history that Gemini keeps of its input box, beside its chats."""
    try:
        entries = json.loads(read_named(chat.parent.parent / "logs.json"))
        return [str(each["message"]) for each in entries if each["sessionId"] == session]
    except (OSError, ValueError, LookupError, TypeError):
        return []


def _in_every_form(event: Event, use: ToolUse) -> ToolUse:
    """A use whose `path` also has each file that Gemini may take it for."""
    given = [] if event.mcp_names else texts(use.args, ["path"])
    forms = list(dict.fromkeys(form for path in given for form in paths.forms_of(path)))
    if event.tool == "replace" and event.input.get("old_string") != "":
        forms += paths.found_elsewhere(forms, use.cwd or "", event.transcript)
    return use if forms == given else use._replace(args={**use.args, "path": forms})


def _with_output(event: Event, account: str) -> Event:
    """The event with a command's own output and status, from Gemini's account of it."""
    if fenced := _FENCED.fullmatch(account):
        account = fenced[1]
    if not account.startswith("Output: "):  # It was cancelled, or is still running.
        return event._replace(response=account, is_unconfirmed=True)
    footer = next(_FOOTER.finditer(account, max(0, len(account) - _FOOTER_REACH)))
    status = 128 + int(footer["signal"]) if footer["signal"] else int(footer["status"] or 0)
    output = account[: footer.start()].removeprefix("Output: ")
    output = "" if output == "(empty)" else output
    return event._replace(response=output, footer=footer[0], exit_status=status)


def _unfenced(part: object) -> object:
    """A part of an MCP result as the server sent it, so that rules can read its JSON."""
    if isinstance(part, dict) and (fenced := _FENCED.fullmatch(str(part.get("text")))):
        return {**part, "text": fenced[1]}
    return part


def _fenced(content: str) -> str:
    escaped = content.replace("</untrusted_context>", "&lt;/untrusted_context&gt;")
    return f"<untrusted_context>\n{escaped}\n</untrusted_context>"


def _trusts_this_folder(inspection: Inspection, files: list[Path]) -> bool:
    """Whether Gemini runs hooks here. `files` are the user's settings, then the system's."""
    if (forced := os.environ.get("GEMINI_CLI_TRUST_WORKSPACE")) in ("true", "false"):
        return forced == "true"
    if any(inspection.switch(files, "security.folderTrust.enabled", off=False)):
        return True
    moved = os.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH")
    rules = inspection.setting(Path(moved or files[0].with_name("trustedFolders.json")))
    paths = sorted(rules, key=len, reverse=True) if isinstance(rules, dict) else []
    for path in paths:  # The longest that covers the folder decides.
        folder = Path(path).parent if rules[path] == "TRUST_PARENT" else Path(path)
        if Path.cwd().is_relative_to(folder.resolve()):
            return rules[path] in ("TRUST_FOLDER", "TRUST_PARENT")
    return False


def _denial(reason: str) -> Json:
    """Gemini's one reply for refusing a call, a result or a stop."""
    return {"decision": "deny", "reason": reason}


def _urls_in(prompt: str) -> list[str]:
    """The URLs in a prompt, each with and without the punctuation that follows it."""
    urls = _URL.findall(prompt)
    return list(dict.fromkeys(form for url in urls for form in (url.rstrip(".,;:!?)]>\"'"), url)))


def _many_files(event: Event) -> list[str]:
    given = event.input
    patterns = texts(given, ("include", "paths")) or unclear(event, "include")
    is_usual = given.get("useDefaultExcludes", True) and "file_filtering_options" not in given
    return files_matching(patterns, event.cwd or event.root, skips_ignored=is_usual)
