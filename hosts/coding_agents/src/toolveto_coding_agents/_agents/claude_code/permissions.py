"""Claude Code's permission rules, such as `Bash(npm test:*)`, in a policy's terms."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

import attrs

from toolveto import Call, Scope
from toolveto_coding_agents._settings_file import SettingsFile
from toolveto_coding_agents.agent import CodingAgent
from toolveto_common.converting.commands import ANY, CommandPattern, convert_command
from toolveto_common.converting.conversion import Conversion, Entry, Test, Verdict
from toolveto_common.converting.paths import READERS, WRITERS, restrict_files
from toolveto_common.converting.reader import PermissionReader
from toolveto_common.converting.secrets import may_give_secret
from toolveto_common.converting.settings import Setting, each_set, last_set

_VERDICTS: tuple[Verdict, ...] = ("deny", "ask", "allow")
_MODES = ("default", "manual", "acceptEdits", "plan", "auto", "dontAsk", "bypassPermissions")
_READ_KEYS = {*_VERDICTS, "defaultMode", "additionalDirectories"}
_OWN_BUSINESS = ("sandbox", "allowedMcpServers", "allowManagedPermissionRulesOnly")

_RULE = re.compile(r"([\w*.:-]+)(?:\((.*)\))?", re.DOTALL)
_PARAMETER = re.compile(r"(\w+)\s*:\s*(.*)")
_SHELL_PARAMETERS = ("run_in_background", "dangerouslyDisableSandbox", "timeout", "description")
_HOST = re.compile(r"(\*\.)?[\w-]+(\.[\w-]+)*\.?")
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_FORMER_NAMES = {"Task": "Agent"}
#: For a portable name, the tool that a rule means, and another that Claude Code would not allow.
_NAMESAKES = {
    "bash": ("Bash", "PowerShell"),
    "webfetch": ("WebFetch", "Monitor"),
    "agent": ("Agent", "Workflow"),
}
#: The argument that a rule's brackets name.
_SUBJECTS = {"Agent": "subagent_type", "Skill": "skill"}
#: Claude Code consults only the paths of `Read` and `Edit`. Each other tool stands for one of them.
_FILE_TOOLS = {
    **dict.fromkeys(("Read", "Glob", "Grep", "LS"), "Read"),
    **dict.fromkeys(("Edit", "Write", "MultiEdit", "NotebookEdit"), "Edit"),
}
#: Claude Code asks before it writes to these, whatever is allowed.
_PROTECTED = (
    ".git", ".claude", ".vscode", ".idea", ".husky", ".devcontainer", ".cargo", ".yarn", ".mvn",
    "**/.config/git", ".gitconfig", ".gitmodules", ".bash*", ".z*rc", ".z*profile", ".zshenv",
    ".zlog*", ".profile", ".envrc", ".ripgreprc", ".npmrc", ".yarnrc*", ".pnp*", "*bunfig.toml",
    ".bazel*", ".pre-commit-config.yaml", "*lefthook.y*ml", "*-wrapper.properties",
    ".devcontainer.json", "pyrightconfig.json", ".mcp.json", ".claude.json",
)  # fmt: skip
#: Claude Code asks when one of these names a file outside its working folders, whatever is allowed.
_FILE_PROGRAMS = frozenset({
    "cd", "ls", "find", "mkdir", "touch", "rm", "rmdir", "mv", "cp", "ln", "cat", "head", "tail",
    "sort", "uniq", "wc", "cut", "paste", "column", "tr", "file", "stat", "diff", "awk", "strings",
    "hexdump", "od", "base64", "nl", "grep", "rg", "sed", "jq", "tee", "md5sum", "sha1sum",
    "sha256sum", "*",
})  # fmt: skip


class ClaudeCodePermissions(PermissionReader[CodingAgent]):
    """The reader of Claude Code's own rules."""

    def files(self) -> list[Path]:
        return self.agent.settings.all_files()

    def recognises(self, file: Path) -> bool:
        if file.suffix.lower() != ".json":
            return False
        return file.absolute().parent.name == ".claude" or _read(file).at("permissions").is_set

    def read(self, files: Sequence[Path]) -> Conversion:
        """The rules of these settings files, of which a later one takes precedence."""
        tools = {own: name for own, name in self.agent.tools.items() if own not in _FORMER_NAMES}
        conversion = Conversion("Claude Code", tools)
        settings = [_read(file) for file in files]
        mode = last_set(settings, "permissions", "defaultMode")
        lists = each_set(settings, "permissions", "additionalDirectories")
        folders = {_folder(item): item.place for each in lists for item in each.items()}
        never_asks = mode.choice(*_MODES) == "dontAsk"
        reader = _Reader(conversion, self.agent.settings.user_folder(), folders, never_asks)
        for verdict in _VERDICTS:
            for rules in each_set(settings, "permissions", verdict):
                for rule in rules.items():
                    reader.add_rule(verdict, rule)
        reader.add_folders(mode)
        for file in settings:
            _add_other_settings(conversion, file)
        conversion.entries[:] = map(_without_namesakes, conversion.entries)
        return conversion


def _without_namesakes(entry: Entry) -> Entry:
    """An entry that allows no tool which merely shares the portable name of the rule's."""
    if entry.verdict != "allow" or entry.scope[0] not in _NAMESAKES:
        return entry
    meant, other = _NAMESAKES[entry.scope[0]]
    if entry.unless:  # A second exception would only count together with the first.
        return attrs.evolve(entry, scope=(meant,))
    return attrs.evolve(entry, unless=Test("aliases", "equals", (other,), path_key="call_path"))


def _read(file: Path) -> Setting:
    return Setting(file, SettingsFile.read(file).parse(allows_comments=True).value)


def _folder(setting: Setting) -> str:
    """A working folder's path as a glob."""
    folder = setting.text().replace("\\", "/")
    start = "" if re.match(r"/|~|\.\.?(/|$)|\w:/", folder) else "./"
    return (start + glob.escape(folder)).rstrip("/")


def _add_other_settings(conversion: Conversion, file: Setting) -> None:
    servers = file.at("disabledMcpjsonServers").items()
    for server in servers + [each.at("serverName") for each in file.at("deniedMcpServers").items()]:
        if server.is_set:
            conversion.add(Entry("deny", (f"{server.text()}:*",), server.place))
        else:
            conversion.note("left to the agent", server.place, "A hook sees only a server's name.")
    others = [
        each for key, each in file.at("permissions").members().items() if key not in _READ_KEYS
    ]
    for setting in others + [file.at(key) for key in _OWN_BUSINESS]:
        if setting.is_set:
            conversion.note("left to the agent", setting.place, "A policy has no such setting.")


@attrs.frozen
class _Reader:
    """A translator of one rule at a time."""

    conversion: Conversion
    user_folder: Path
    #: The working folders beside the project, and where each is named.
    folders: dict[str, str]
    #: Whether Claude Code denies whatever it would have asked about.
    never_asks: bool

    def add_rule(self, verdict: Verdict, rule: Setting) -> None:
        if verdict == "ask" and self.never_asks:
            verdict = "deny"
        parsed = _RULE.fullmatch(rule.text().strip())
        if not parsed and verdict != "allow":
            rule.refuse("is not of the form Tool or Tool(pattern). Correct it, or remove it.")
        if not parsed:
            self.conversion.note("dropped", rule.place, "It is not of the form Tool(pattern).")
            return
        tool = _FORMER_NAMES.get(parsed[1], parsed[1])
        inside = re.sub(r"\\([()\\])", r"\1", parsed[2] or "").strip()
        is_plain = re.fullmatch(r"[\w ./:*~()@!-]{1,80}", parsed[0])
        shown = parsed[0] if is_plain and not may_give_secret(parsed[0]) else tool
        place = f"{rule.place} ({shown})"
        parameter = _PARAMETER.fullmatch(inside) if verdict != "allow" else None
        if inside in ("", "*") or (tool, inside) == ("WebFetch", "domain:*"):
            self._add_tool(verdict, tool, place)
        elif tool in ("Bash", "PowerShell") and not (
            parameter and parameter[1] in _SHELL_PARAMETERS
        ):
            self._add_command(verdict, tool, inside, rule.place)
        elif tool in _FILE_TOOLS:
            self._add_path(verdict, tool, inside, rule.file, place)
        elif tool == "WebFetch" and inside.startswith("domain:"):
            self._add_domain(verdict, inside.removeprefix("domain:").strip(), place)
        elif tool in _SUBJECTS or (parameter and tool != "WebFetch" and "__" not in tool):
            self._add_argument(verdict, tool, inside, parameter, place)
        elif verdict == "allow":
            self.conversion.note("dropped", place, "Claude Code has no such pattern for this tool.")
        else:
            cause = "Claude Code has no such pattern for this tool, so it covers the whole tool."
            self.conversion.note("widened", place, cause)
            self._add_tool(verdict, tool, place)

    def add_folders(self, mode: Setting) -> None:
        """Add what the working folders and the default mode allow."""
        for folder, place in self.folders.items():
            self._allow_files("Read", f"{folder}/**", place)
        if mode.value == "acceptEdits":
            for folder in (".", *self.folders):
                self._allow_files("Edit", f"{folder}/**", mode.place)
            cause = "It allows the file tools, but not commands such as `mkdir` and `mv`."
            self.conversion.note("narrowed", mode.place, cause)
        elif mode.value not in (None, "default", "manual"):
            cause = "The mode decides the calls that no rule covers."
            cause += " Under it an ask rule refuses, so such a rule denies." * self.never_asks
            self.conversion.note("left to the agent", mode.place, cause)

    def _add_tool(self, verdict: Verdict, tool: str, place: str) -> None:
        add, tools = self.conversion.add, self.conversion.tools
        server, _, name = tool.removeprefix("mcp__").partition("__")
        is_mcp = tool.startswith("mcp__")
        if verdict == "allow" and "*" in (server if is_mcp else tool):
            self.conversion.note("dropped", place, "Claude Code ignores this wildcard in `allow`.")
        elif is_mcp:
            add(Entry(verdict, (f"{server}:{name or '*'}",), place))
        elif verdict != "allow":
            alike = [self.conversion.scope_of(own) for own in tools if _fits(own, tool)]
            family = {"Read": READERS, "Edit": WRITERS}.get(tool)
            scope = family or (*alike, *[tool] * ("*" in tool or not alike))
            add(Entry(verdict, ("*",) if tool == "*" else scope, place))
        elif tool not in tools:
            self.conversion.note("dropped", place, "It could also allow an MCP tool of that name.")
        elif tool == "Bash":
            # By its own name, since the portable one would allow PowerShell too.
            protected_files = Test("command", "shell_path", _PROTECTED, (("access", ("write",)),))
            add(Entry(verdict, (tool,), place, unless=protected_files))
        else:
            scope = WRITERS if tool == "Edit" else (self.conversion.scope_of(tool),)
            protected = Test("path", "path", _PROTECTED) if tools[tool] in WRITERS else None
            add(Entry(verdict, scope, place, unless=protected))

    def _add_command(self, verdict: Verdict, tool: str, inside: str, place: str) -> None:
        stem = re.sub(r":\*$", " *", inside)
        text = ANY.join(part.replace("\\*", "*") for part in re.split(r"(?<!\\)\*+", stem))
        # A closing wildcard may stand for nothing at all, but only if it is the only one.
        is_prefix = text.endswith(f" {ANY}") and (text.count(ANY) == 1 or verdict != "allow")
        pattern = CommandPattern(text[:-1].rstrip() if is_prefix else text, is_prefix)
        if tool == "Bash":
            entries = convert_command(self.conversion, verdict, pattern, place)
            self.conversion.add(*map(self._fenced, entries))
        elif verdict == "allow":
            self.conversion.note("dropped", place, "only Bash's allowed commands convert.")
        else:
            cause = "it becomes a test of the text, which misses aliases, so keep it there too."
            self.conversion.note("left to the agent", place, cause)
            text_test = Test("command", "regex", (f"(?i){pattern.regex}",))
            self.conversion.add(
                Entry(verdict, (tool,), place, None if pattern.has_secret else text_test)
            )

    def _fenced(self, entry: Entry) -> Entry:
        """An entry for a command, which allows it only on the files that Claude Code would."""
        words = entry.test.values[0].split() if entry.test and entry.verdict == "allow" else []
        if _FILE_PROGRAMS.isdisjoint(words) and words != ["git"]:
            return entry
        inside = (f"!{folder or '/'}" for folder in (".", *self.folders))
        return attrs.evolve(
            entry, unless=Test("command", "shell_path", ("/", *inside, *_PROTECTED))
        )

    def _add_path(self, verdict: Verdict, tool: str, written: str, file: Path, place: str) -> None:
        note, kind = self.conversion.note, _FILE_TOOLS[tool]
        if verdict == "allow":
            if tool != kind:
                note("dropped", place, "Claude Code consults only the paths of Read and Edit.")
            elif written.startswith("!"):
                note("narrowed", place, "The allowed paths before this exception are dropped.")
                entries, scope = self.conversion.entries, READERS if kind == "Read" else WRITERS
                entries[:] = [e for e in entries if (e.verdict, e.scope) != (verdict, scope)]
            else:
                self._allow_files(kind, self._glob(written, file, permitting=True), place)
            return
        if written.startswith("!"):
            note("widened", place, "This exception is left out, so the rules before it cover it.")
            return
        if tool != kind:
            note("widened", place, f"Claude Code ignores this path. It is read as {kind}(...).")
        path = self._glob(written, file, permitting=False)
        meant = _expanded(re.sub(r"^\$(HOME\b|\{HOME\})", "~", path))
        if meant != [path]:
            note("widened", place, "Claude Code takes braces and $HOME as text. They are expanded.")
        # A file that may not be read may not be edited either.
        reading, writing = kind == "Read", kind == "Edit" or verdict == "deny"
        restrict_files(self.conversion, verdict, meant, place, reading=reading, writing=writing)

    def _glob(self, written: str, file: Path, *, permitting: bool) -> str:
        """A gitignore pattern with Claude Code's anchors, as a glob of the `path` op."""
        stem = written.rstrip("/") or written
        # A closing slash means a folder, and not a file of that name.
        end = "/**" if permitting and stem != written else ""
        if written.startswith("//"):
            return (stem[1:] or "/") + end
        if re.match(r"~(/|$)|\.\.(/|$)", stem):
            return stem + end
        if stem.startswith("/"):
            return self._anchor(file) + stem + end
        name = stem.removeprefix("./")
        if not permitting:
            return name if name.strip("*/.") else "./**"
        is_any_depth = "/" not in stem and stem.strip("*.")
        return f"./{'**/' if is_any_depth else ''}{name}{end}"

    def _anchor(self, file: Path) -> str:
        """Where a path with one leading slash starts."""
        folder = Path(os.path.abspath(file)).parent  # noqa: PTH100 (A link must not be followed.)
        if folder.name == ".claude" and folder != self.user_folder:
            return "."
        if folder.is_relative_to(Path.home()):
            folder = "~" / folder.relative_to(Path.home())
        return glob.escape(folder.as_posix())

    def _allow_files(self, kind: str, path: str, place: str) -> None:
        protected = Test("path", "path", _PROTECTED) if kind == "Edit" else None
        scope = READERS if kind == "Read" else WRITERS
        test = Test("path", "path", (path,))
        self.conversion.add(Entry("allow", scope, place, test, unless=protected))

    def _add_domain(self, verdict: Verdict, domain: str, place: str) -> None:
        # To the op, "private" is every private address.
        if _HOST.fullmatch(domain) and domain.lower() != "private":
            test = Test("url", "host", (domain,))
        elif verdict == "allow":
            self.conversion.note("dropped", place, "The `host` op has no such pattern.")
            return
        else:
            self.conversion.note("widened", place, "It is matched as text anywhere in the URL.")
            test = Test("url", "regex", ("(?i)" + re.escape(domain).replace(r"\*", ".*"),))
        self.conversion.add(Entry(verdict, ("webfetch",), place, test))

    def _add_argument(
        self, verdict: Verdict, tool: str, inside: str, parameter: re.Match[str] | None, place: str
    ) -> None:
        # A plugin's skill or agent also has a colon in its name, so both readings count.
        wanted = [(parameter[1], parameter[2])] if parameter else []
        if tool in _SUBJECTS:
            wanted.append((_SUBJECTS[tool], re.sub(r" \*$", "", inside)))
        if tool == "Agent" and verdict != "allow" and inside == "general-purpose":
            self.conversion.note("widened", place, "A call may name no agent, so it covers all.")
            self._add_tool(verdict, tool, place)
            return
        for name, value in wanted:
            if tool == "Skill" and verdict != "allow":
                value = value.removesuffix(":*") + "*" * value.endswith(":*")
            pattern = "*".join(map(glob.escape, value.split("*")))
            test = (
                Test(name, "glob", (pattern,)) if "*" in value else Test(name, "equals", (value,))
            )
            # Of the tools that share a portable name, only this one has such a subject.
            scope = (
                self.conversion.tools[tool] if tool in _SUBJECTS else self.conversion.scope_of(tool)
            )
            self.conversion.add(Entry(verdict, (scope,), place, test))


def _fits(name: str, pattern: str) -> bool:
    return Scope(pattern).includes(Call(name))


def _expanded(path: str) -> list[str]:
    """The globs that braces stand for. Past the second pair, each is a wildcard."""
    paths = [path]
    for _ in range(2):
        splits = (_BRACES.split(each, maxsplit=1) for each in paths)
        paths = [
            "".join([parts[0], choice, *parts[2:]])
            for parts in splits
            for choice in "".join(parts[1:2]).split(",")
        ]
    return [_BRACES.sub("*", each) for each in paths]
