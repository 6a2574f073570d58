"""Codex, whose protocol is Claude Code's without asks or replaced results."""

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar

from toolveto_coding_agents._agents.claude_code import ClaudeCode, decision, specific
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
)

if TYPE_CHECKING:
    from toolveto_coding_agents.transcripts import TranscriptReader


class Codex(CodingAgent):
    """OpenAI's Codex CLI. A reply that it does not expect fails the hook."""

    name = "codex"
    phases: ClassVar[Mapping[str, Phase]] = {
        "PreToolUse": "pre",
        "PostToolUse": "post",
        "Stop": "stop",
        "SubagentStop": "stop",
    }

    tools: ClassVar[Mapping[str, str]] = {
        **ClaudeCode.tools,
        **dict.fromkeys(["exec_command", "shell"], "bash"),
        "apply_patch": "patch",
        "view_image": "read",
        "web_search": "websearch",
    }

    settings = Settings(
        events=("PreToolUse", "PostToolUse", "Stop"),
        folder=".codex",
        folder_variable="CODEX_HOME",
        file="hooks.json",
        matcher="*",
        fixed={"type": "command"},
        fail_closed={"onFailure": "block"},
    )
    limits = (
        Limit("It cannot ask, so you answer with `toolveto approvals approve ID`.", "asks"),
        Limit("A redacted result reaches the model as a hook's feedback.", "redacts"),
        Limit("A rewrite must be sent together with an allow.", "rewrites"),
        Limit("Hosted web search and input to a running shell fire no hook beforehand."),
        Limit("It may ignore onFailure, and run the tool if the hook cannot start or is killed."),
    )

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

    def check(self, inspection: Inspection) -> Iterator[Finding]:
        configs = [each.with_name("config.toml") for each in self.settings.all_files()]
        yield from inspection.switch(configs, "features.hooks", off=False)
        config, path, untrusted = configs[0], inspection.path, []
        for entry in inspection.entries:
            event = re.sub(r"(?<=.)(?=[A-Z])", "_", entry.event).lower()
            keys = (
                f"{p}:{event}:{entry.place[2]}:{entry.place[4]}" for p in (path, path.resolve())
            )
            records = (inspection.setting(config, "hooks", "state", key) for key in keys)
            record = next((each for each in records if isinstance(each, dict)), {})
            if record.get("enabled") is False:
                yield Finding("broken", f"{config}: {entry.event} is off. Turn it on in /hooks.")
            elif not record.get("trusted_hash"):
                untrusted.append(entry.event)
        if untrusted:
            advice = f"{config} records no trust in {', '.join(untrusted)}. Trust them in /hooks."
        else:
            advice = "Trust is on record. After any change, see in /hooks that it still holds."
        yield Finding("warning", f"Codex skips a new or changed hook until you trust it. {advice}")
