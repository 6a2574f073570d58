"""opencode, which has plugins in place of command hooks. `plugin.js` runs the hook for it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from toolveto_coding_agents.agent import (
    Addition,
    CodingAgent,
    Event,
    Finding,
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
    text,
)

if TYPE_CHECKING:
    from toolveto_coding_agents.transcripts import TranscriptReader

_PLUGIN = Path("plugins", "toolveto.js")
_PLUGIN_START = "// toolveto's plugin for opencode."


class Opencode(CodingAgent):
    """opencode. The payloads and replies are those of `plugin.js`."""

    name = "opencode"
    phases: ClassVar[Mapping[str, Phase]] = {
        "PreToolUse": "pre",
        "PostToolUse": "post",
        "Stop": "stop",
        "UserPromptSubmit": "prompt",
        "SessionStart": "start",
    }
    root_variable = "TOOLVETO_OPENCODE_DIR"

    tools: ClassVar[Mapping[str, str]] = {
        "bash": "bash",
        **dict.fromkeys(["read", "lsp"], "read"),
        "write": "write",
        **dict.fromkeys(["edit", "multiedit"], "edit"),
        **dict.fromkeys(["apply_patch", "patch"], "patch"),
        "list": "list_dir",
        "grep": "grep",
        "glob": "glob",
        "webfetch": "webfetch",
        "websearch": "websearch",
        "task": "agent",
        "skill": "skill",
        "todowrite": "todo",
        **dict.fromkeys(["question", "plan_exit"], "ask_user"),
    }
    arguments: ClassVar[Mapping[str, tuple[str, ...]]] = {
        **CodingAgent.arguments,
        "path": ("filePath", "path"),
        "old_string": ("oldString",),
        "new_string": ("newString",),
        "patch": ("patchText",),
        "workdir": ("workdir",),
    }
    command_variables = ("OPENCODE", "OPENCODE_PID")
    print_mode = ("run",)
    incidental = frozenset({"description", "timeout"})

    settings = Settings(
        events=tuple(phases),
        programs=("opencode",),
        packages=("opencode-ai",),
        folder=".config/opencode",
        folder_variable="XDG_CONFIG_HOME",
        below_variable="opencode",
        project_folder=".opencode",
        file="toolveto.json",
        # Any plugin or custom tool runs inside opencode, and its settings can name more.
        also_protected=("plugin", "plugins", "tool", "tools", "opencode.json", "opencode.jsonc"),
        must_be_files=(
            *("opencode.json", "opencode.jsonc", ".opencode/toolveto.json"),
            *(".opencode/opencode.json", ".opencode/opencode.jsonc"),
        ),
        managed=Managed(
            "/etc/opencode/toolveto.json",
            "/Library/Application Support/opencode/toolveto.json",
            "C:/ProgramData/opencode/toolveto.json",
        ),
        version=1,
    )
    limits = (
        Limit("It cannot ask, so the user approves with `toolveto approvals approve ID`.", "asks"),
        Limit("A skill that the user starts as a command runs its inline shell unjudged."),
        Limit("A script in its code mode gets a failed MCP call's error unchecked.", "redacts"),
        Limit("`opencode --pure` loads no plugin, and so runs no hook."),
    )

    def with_details(self, event: Event, payload: Json) -> Event:
        event = super().with_details(event, payload)
        # opencode's own tools come first, or a server named `apply` would hide every patch.
        servers = [] if event.tool in self.tools else payload.get("mcp_servers", [])
        prefixes = {f"{self.spell_mcp(server)}_" for server in servers}
        names = tuple(
            f"{prefix[:-1]}:{event.tool.removeprefix(prefix)}"
            for prefix in sorted(prefixes, key=len, reverse=True)
            if event.tool.startswith(prefix)
        )
        saved = text(payload, "saved_output")
        event = event._replace(root=event.cwd, mcp_names=names, saved_output=saved)
        return self.on_server(event, servers)

    def with_result(self, event: Event, payload: Json) -> Event:
        status = payload.get("exit_status")
        is_known = isinstance(status, int)
        event = super().with_result(event, payload)
        return event._replace(
            exit_status=status if is_known else None,
            is_unconfirmed=event.tool == "bash" and not is_known,
        )

    def spell_mcp(self, name: str) -> str:
        return re.sub(r"[^a-zA-Z0-9_-]", "_", name)

    def uses(self, event: Event) -> list[ToolUse]:
        given = dict(event.input)
        if event.tool == "grep" and isinstance(path := given.get("path"), str):
            # Given anything but a folder, grep searches the whole folder that holds it.
            place = Path(event.cwd or "", path)
            if not place.is_dir():
                given["path"] = [path, str(place.resolve().parent)]
        return super().uses(event._replace(input=given))

    def can_ask(self, event: Event) -> bool:
        return False

    def let_pass(self, event: Event, passing: Pass) -> Json:
        return {} if passing.input is None else {"input": passing.input}

    def deny(self, event: Event, reason: str) -> Json:
        return {"deny": reason}

    def replace(self, event: Event, replacement: Replacement) -> Json:
        return {"response": replacement.response, "is_withheld": replacement.is_withheld}

    def keep_going(self, reason: str) -> Json:
        return {"deny": reason}

    def answer_prompt(self, refusal: str | None) -> Json:
        return {"deny": refusal} if refusal else {}

    def sandbox_needs(self, environ: Mapping[str, str]) -> SandboxNeeds:
        from toolveto_coding_agents._agents.opencode.sandbox import needs

        return needs(self.settings.user_folder(environ), environ)

    def logins(self, environ: Mapping[str, str]) -> Sequence[Path]:
        from toolveto_coding_agents._agents.opencode.sandbox import logins

        return logins(environ)

    def additions(self, site: Site) -> Iterator[Addition]:
        yield _Plugin(site.path.parent / _PLUGIN)
        if site.level == "managed":  # In this folder, opencode loads only the plugins listed.
            from toolveto_coding_agents.additions import Item

            settings = site.path.with_name("opencode.json")
            yield Item(settings, ("plugin",), f"./{_PLUGIN.as_posix()}", "the plugin's entry")

    def transcript_reader(self) -> "type[TranscriptReader]":
        from toolveto_coding_agents._agents.opencode.transcript import OpencodeReader

        return OpencodeReader

    def check(self, inspection: Inspection) -> Iterator[Finding]:
        if inspection.level == "managed":
            ways = "--pure, OPENCODE_TEST_MANAGED_CONFIG_DIR or a plugin of their own"
            yield Finding("warning", f"opencode lets a user skip even these hooks, through {ways}.")
        if os.environ.get("OPENCODE_PURE", "").lower() in ("1", "true"):
            yield Finding("broken", "OPENCODE_PURE is set, so no plugin is loaded. Unset it.")


class _Plugin(NamedTuple):
    """The copy of `plugin.js` in a folder of opencode's."""

    path: Path
    purpose: str = "this version's plugin, which runs the hook"

    def added(self, text: str) -> str:
        if self.removed(text):
            raise ValueError("is not toolveto's plugin. Rename it, then install again.")
        source = Path(__file__).with_name("plugin.js").read_text(encoding="utf-8")
        # Git may check a committed copy out with other line endings.
        return text if text.splitlines() == source.splitlines() else source

    def removed(self, text: str) -> str:
        return "" if text.startswith(_PLUGIN_START) else text
