"""Gemini CLI."""

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar

from toolveto_coding_agents._agents.claude_code import specific
from toolveto_coding_agents._touched_files import files_matching
from toolveto_coding_agents._uses import texts, unclear
from toolveto_coding_agents.agent import (
    CodingAgent,
    Event,
    Finding,
    Inspection,
    Json,
    Limit,
    Pass,
    Phase,
    Replacement,
    Settings,
    ToolUse,
    error_text,
    readings,
    table,
    text,
    use_of,
)

if TYPE_CHECKING:
    from toolveto_coding_agents.transcripts import TranscriptReader

_HOOK_NAME = "toolveto"
_URL = re.compile(r"[a-z][a-z0-9+.-]{0,31}://\S+", re.I)


class Gemini(CodingAgent):
    """Google's Gemini CLI."""

    name = "gemini"
    phases: ClassVar[Mapping[str, Phase]] = {
        "BeforeTool": "pre",
        "AfterTool": "post",
        "AfterAgent": "stop",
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
    }

    settings = Settings(
        events=("BeforeTool", "AfterTool", "AfterAgent"),
        folder=".gemini",
        folder_variable="GEMINI_CLI_HOME",
        below_variable=".gemini",
        file="settings.json",
        allows_comments=True,
        matcher=".*",
        fixed={"type": "command", "name": _HOOK_NAME},
        ticks_per_second=1000,
    )
    limits = (
        Limit("Asking is undocumented, and turns a denial of Gemini's own into a prompt.", "asks"),
        Limit("A redacted result reaches the model as an error.", "redacts"),
        Limit("Calls have no id, so an event delivered twice is counted twice.", "counts"),
        Limit("The tool runs if the hook is killed, since there is no fail-closed option."),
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
        return event._replace(response=content, error=error_text(response.get("error")))

    def uses(self, event: Event) -> list[ToolUse]:
        given = event.input
        if event.tool == "read_many_files":
            return [use_of(event, "read", {**given, "path": _many_files(event)})]
        if event.tool == "web_fetch" and not given.get("url"):
            urls = _urls_in(str(given.get("prompt", ""))) or unclear(event, "url")
            return [use_of(event, "webfetch", {**given, "url": urls if urls[1:] else urls[0]})]
        return super().uses(event)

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

    def transcript_reader(self) -> "type[TranscriptReader]":
        from toolveto_coding_agents._agents.gemini.transcript import GeminiReader

        return GeminiReader

    def check(self, inspection: Inspection) -> Iterator[Finding]:
        files = self.settings.all_files()
        yield from inspection.switch(files, "hooksConfig.enabled", off=False)
        for path in dict.fromkeys(files):
            disabled = inspection.setting(path, "hooksConfig", "disabled")
            if isinstance(disabled, list) and _HOOK_NAME in disabled:
                yield Finding(
                    "broken", f"{path}: hooksConfig.disabled lists toolveto. Take it out."
                )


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
