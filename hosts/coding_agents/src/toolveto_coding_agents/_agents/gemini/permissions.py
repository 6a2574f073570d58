"""Gemini CLI's policy files and settings, in a policy's terms.

In Gemini the rule with the highest priority wins. In a policy the strictest does, so a looser rule
above a stricter one becomes an exception in that one's `unless`.
"""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs

from toolveto import STRICTNESS, Call, Scope
from toolveto_coding_agents._agents.gemini import patterns
from toolveto_coding_agents._settings_file import SettingsFile
from toolveto_coding_agents.agent import CodingAgent
from toolveto_common.converting.commands import SHELL, CommandPattern, convert_command
from toolveto_common.converting.conversion import Change, Conversion, Entry, Test, Verdict
from toolveto_common.converting.reader import PermissionReader
from toolveto_common.converting.secrets import may_give_secret
from toolveto_common.converting.settings import Setting, each_set, last_set

_DECISIONS: dict[str, Verdict] = {"allow": "allow", "ask_user": "ask", "deny": "deny"}
_MODES = frozenset({"default", "autoEdit", "yolo", "plan"})
_BUT_PLAN = _MODES - {"plan"}
#: What a hook is not told about a call.
_UNSEEN = ("subagent", "interactive", "toolAnnotations")
_SETTINGS_KEYS = {"tools", "mcp", "mcpServers", "general", "excludeTools", "coreTools"}

# The priorities that Gemini gives its settings, on the scale of a user's policy files.
_ABSOLUTE, _CONFIRMED, _ALLOWED, _CORE, _TRUSTED, _LISTED = math.inf, 350, 300, 250, 200, 100
_BELOW, _WORKSPACE = 10, -1000

#: An entry, and what its rule surely selects, as in `_Rule.surely`.
_Part = tuple[Entry, Test | bool | None]

_MATCHABLE = re.compile(r"[^*]+(:\*)?|\*(:\*)?")
_SHELL_TOOL = "run_shell_command"
_SAME_TOOLS = {"ShellTool": _SHELL_TOOL, "search_file_content": "grep_search"}
#: Settings may turn a tool off by the name of its class.
_CLASSES = {
    "ReadFileTool": "read_file", "ReadManyFilesTool": "read_many_files", "EditTool": "replace",
    "WriteFileTool": "write_file", "LSTool": "list_directory", "GlobTool": "glob",
    "GrepTool": "grep_search", "RipGrepTool": "grep_search", "WebFetchTool": "web_fetch",
    "WebSearchTool": "google_web_search", "MemoryTool": "save_memory",
}  # fmt: skip
#: Gemini asks before it writes to these, whatever is allowed.
_BUILD_FILES = (
    "BUILD", "WORKSPACE", "*.bazel", "*.bzl", "*.bzlmod", ".bazelrc", ".blazerc", "[Mm]akefile",
    "GNUmakefile", "*.mk", "CMakeLists.txt", "*.cmake", "package.json", "package-lock.json",
    "pnpm-lock.yaml", "yarn.lock", "bun.lockb", "setup.py", "setup.cfg", "pyproject.toml", "go.mod",
    "go.sum", "Cargo.toml", "Cargo.lock", "pom.xml", "build.gradle*", "settings.gradle*",
    "Dockerfile*", "Containerfile*",
)  # fmt: skip


class GeminiPermissions(PermissionReader[CodingAgent]):
    """The reader of Gemini CLI's own rules."""

    def files(self) -> list[Path]:
        files = self.agent.settings.all_files()
        policies = (sorted(file.parent.glob("policies/*.toml")) for file in files)
        return [*files, *(policy for found in policies for policy in found)]

    def recognises(self, file: Path) -> bool:
        if file.suffix.lower() == ".toml":
            rules = Setting.from_toml(file).at("rule").value
            return isinstance(rules, list) and any(
                "decision" in r for r in rules if isinstance(r, dict)
            )
        if file.suffix.lower() != ".json":
            return False
        in_own_folder = file.absolute().parent.name == ".gemini"
        return in_own_folder or not _SETTINGS_KEYS.isdisjoint(_read_json(file).members())

    def read(self, files: Sequence[Path]) -> Conversion:
        """The rules of these files. Of two settings files, the later takes precedence."""
        tools = {own: name for own, name in self.agent.tools.items() if own not in _SAME_TOOLS}
        conversion = Conversion("Gemini CLI", tools)
        reader = _Reader(conversion)
        for file in (file for file in files if file.suffix.lower() == ".toml"):
            folder = file.absolute().parent
            is_users = folder.parent == self.agent.settings.user_folder()
            is_workspace = folder.match(".gemini/policies") and not is_users
            reader.add_policy(Setting.from_toml(file), is_workspace=is_workspace)
        reader.add_settings([_read_json(file) for file in files if file.suffix.lower() != ".toml"])
        for rule in reader.rules:
            if rule.entry.verdict == "allow":
                conversion.add(*_as_permission(conversion, rule.entry))
            else:
                conversion.add(*_with_exceptions(conversion, rule, reader.rules))
        return conversion


def _read_json(file: Path) -> Setting:
    return Setting(file, SettingsFile.read(file).parse(allows_comments=True).value)


@attrs.frozen
class _Rule:
    """An entry for one tool or one wildcard, with Gemini's own ranking."""

    entry: Entry
    priority: float
    modes: frozenset[str] = _MODES
    #: A test that passes no call beyond the rule's. False if none does, and None for every call.
    surely: Test | bool | None = None

    @property
    def tool(self) -> str:
        return self.entry.scope[0]


@attrs.frozen
class _Reader:
    """A collector of the rules that policy files and settings make."""

    conversion: Conversion
    rules: list[_Rule] = attrs.Factory(list)

    def add_policy(self, file: Setting, *, is_workspace: bool) -> None:
        for rule in file.at("rule").items():
            self._add_policy_rule(rule, is_workspace)
        for key, other in file.members().items():
            if key != "rule":
                self.conversion.note(
                    "left to the agent", other.place, "A policy has no such setting."
                )

    def _add_policy_rule(self, rule: Setting, is_workspace: bool) -> None:
        note, place = self.conversion.note, rule.place
        decision, priority = rule.at("decision").choice(*_DECISIONS), rule.at("priority").value
        if not decision or type(priority) is not int or not 0 <= priority <= 999:
            rule.refuse("needs a decision, and a priority from 0 to 999. Correct it.")
        verdict = _DECISIONS[decision]
        modes = frozenset(rule.at("modes").texts()) or _MODES
        unseen = [key for key in _UNSEEN if rule.at(key).is_set]
        unseen += ["modes"] * (
            "default" not in modes if verdict == "allow" else not modes >= _BUT_PLAN
        )
        if is_workspace and verdict == "allow":
            note("dropped", place, "Gemini ignores the policy files of a project.")
            return
        if unseen:
            cause = f"A hook is not told what it needs to test {' and '.join(unseen)}."
            note("dropped" if verdict == "allow" else "widened", place, cause)
            if verdict == "allow":
                return
        reason = (rule.at("denyMessage").text() or rule.at("deny_message").text()).strip()
        for tool in self._tools_of(rule, verdict):
            entry = Entry(verdict, (tool,), place, reason=reason if verdict == "deny" else "")
            for each, surely in self._narrowed(entry, rule):
                # A widened question must not lift a denial from the calls that it gained.
                ranked = _Rule(
                    each, priority + _WORKSPACE * is_workspace, modes, not unseen and surely
                )
                self.rules.append(ranked)

    def _tools_of(self, rule: Setting, verdict: Verdict) -> list[str]:
        server, names = rule.at("mcpName").text(), rule.at("toolName").texts()
        if not names:
            is_command = rule.at("commandPrefix").is_set or rule.at("commandRegex").is_set
            change: Change = "dropped" if verdict == "allow" else "widened"
            self.conversion.note(change, rule.place, "It has no toolName, which Gemini requires.")
            names = [] if verdict == "allow" else [_SHELL_TOOL if is_command else "*"]
        if server:
            scopes = [f"{server}:{name}" for name in names]
        else:
            scopes = [scope for name in names for scope in self._scopes(name, verdict)]
        return self._matchable(scopes, verdict, rule.place)

    def _matchable(self, scopes: list[str], verdict: Verdict, place: str) -> list[str]:
        """The scopes, less those of an allowing rule that match nothing in Gemini."""
        usable = [each for each in scopes if verdict != "allow" or _MATCHABLE.fullmatch(each)]
        if usable != scopes:
            self.conversion.note("dropped", place, "In Gemini, such a wildcard matches no tool.")
        return usable

    def _scopes(self, name: str, verdict: Verdict) -> list[str]:
        name = _SAME_TOOLS.get(name, name)
        if verdict != "allow":
            name = _CLASSES.get(name, name)
        if name == "mcp_*":
            return ["*:*"]
        if name.startswith("mcp_") and name.endswith("_*"):
            return [f"{name[4:-2]}:*"]
        if name.startswith("mcp_"):
            # If the server's name may have an underscore, only the whole name is sure to match.
            is_unsure = name.count("_") > 2 and verdict != "allow"
            return [name[4:].replace("_", ":", 1), *[name] * is_unsure]
        return [self.conversion.scope_of(name)]

    def _narrowed(self, entry: Entry, rule: Setting) -> list[_Part]:
        """The entry as the rule's pattern narrows it, and what it then surely selects."""
        prefixes, regex = rule.at("commandPrefix").texts(), rule.at("commandRegex").text()
        args_pattern = rule.at("argsPattern").text()
        if any(prefixes):
            return [pair for prefix in prefixes for pair in self._for_prefix(entry, prefix)]
        if not (regex or args_pattern):
            return [(entry, None)]
        argument = (
            patterns.ArgumentRegex("command", regex)
            if regex
            else patterns.argument_of(args_pattern)
        )
        if argument and argument.name == "command" and _includes(entry.scope[0], "bash"):
            return self._for_command_regex(entry, argument.body)
        if argument and (value := patterns.of_argument(argument.body)):
            return self._for_argument(entry, argument, value)
        value = patterns.of_any_value(args_pattern)
        return self._inexact(entry, value and Test("**", "regex", (value,)), args_pattern)

    def _for_argument(
        self, entry: Entry, argument: patterns.ArgumentRegex, regex: str
    ) -> list[_Part]:
        is_path = argument.name == "file_path" and entry.scope[0] in ("read", "write", "edit")
        test = Test("path" if is_path else argument.name, "regex", (regex,))
        found: list[_Part] = [(attrs.evolve(entry, test=test), test)]
        # Arguments are sorted by name, and no text follows the path of a read or a write.
        is_last = is_path and entry.scope[0] != "edit"
        if (
            entry.verdict != "allow"
            and not is_last
            and (tail := patterns.of_overrun(argument.body))
        ):
            cause = "In Gemini its `.*` runs on into other arguments, so it is looked for in all."
            self.conversion.note("widened", entry.place, cause)
            found.append((attrs.evolve(entry, test=Test("**", "regex", (tail,))), False))
        return found

    def _for_prefix(self, entry: Entry, prefix: str) -> list[_Part]:
        if prefix != prefix.strip() and entry.verdict == "allow":
            cause = "Gemini adds a space to a prefix, so one with its own matches next to nothing."
            self.conversion.note("dropped", entry.place, cause)
            return []
        return self._for_command(entry, CommandPattern(prefix.strip(), is_prefix=True))

    def _for_command_regex(self, entry: Entry, body: str) -> list[_Part]:
        is_allow = entry.verdict == "allow"
        meant = re.sub(r"(?<!\\)\$$", '"', body.removeprefix("^"))
        if meant != body:
            cause = "In Gemini, ^ and $ are the ends of the JSON text, so it never matches."
            self.conversion.note("dropped" if is_allow else "widened", entry.place, cause)
            if is_allow:
                return []
        commands = patterns.commands_of(meant, permitting=is_allow)
        if commands is not None:
            return [pair for command in commands for pair in self._for_command(entry, command)]
        value = patterns.of_line(meant)
        return self._inexact(entry, value and Test("command", "regex", (value,)), body)

    def _for_command(self, entry: Entry, command: CommandPattern) -> list[_Part]:
        if not _includes(entry.scope[0], "bash"):
            return self._inexact(entry, None, "")
        entries = convert_command(
            self.conversion, entry.verdict, command, entry.place, entry.reason
        )
        as_allowed = convert_command(attrs.evolve(self.conversion, notes=[]), "allow", command, "")
        surely = as_allowed[0].test if as_allowed else False
        found = [(each, surely) for each in entries]
        if entry.scope != SHELL and entry.verdict != "allow":
            # An MCP tool may also have an argument named `command`.
            found += [(attrs.evolve(each, scope=entry.scope), False) for each in entries]
        return found

    def _inexact(self, entry: Entry, wider: Test | str | None, pattern: str) -> list[_Part]:
        note = self.conversion.note
        if entry.verdict == "allow":
            note("dropped", entry.place, "No test permits only what its pattern matches.")
            return []
        if isinstance(wider, Test) and not may_give_secret(pattern):
            note("widened", entry.place, "Its regex is looked for anywhere in the text.")
            return [(attrs.evolve(entry, test=wider), False)]
        note("widened", entry.place, "No test reads its pattern, so it covers the whole tool.")
        return [(entry, False)]

    def add_settings(self, files: Sequence[Setting]) -> None:
        for setting in each_set(files, "tools", "exclude") + each_set(files, "excludeTools"):
            self._add_list(setting, "deny", _ABSOLUTE)
        for setting in each_set(files, "tools", "confirmationRequired"):
            self._add_list(setting, "ask", _CONFIRMED)
        allowed = last_set(files, "tools", "allowed")
        self._add_list(allowed, "allow", _ALLOWED)
        self._deny_other_commands(allowed, _ALLOWED)
        self._add_list(core := last_set(files, "tools", "core"), "allow", _CORE, _BUT_PLAN)
        self._deny_other_commands(core, _CORE)
        for setting in each_set(files, "tools", "core") + each_set(files, "coreTools"):
            names = [_split(item)[0] for item in setting.items()]
            listed = [scope for name in names for scope in self._scopes(name, "deny")]
            spared = _one_of(self.conversion, [*listed, "*:*"])
            self._add(Entry("deny", ("*",), setting.place, unless=spared))
            self._add(Entry("deny", ("*:*",), setting.place), _CORE - _BELOW, _BUT_PLAN)
            for tool in _with_namesakes(self.conversion, listed):
                if tool not in listed:
                    self._add(Entry("deny", (tool,), setting.place))
        self._add_servers(files)
        keys = [("general", "defaultApprovalMode"), ("tools", "sandbox"), ("allowedTools",)]
        keys += [("policyPaths",), ("adminPolicyPaths",), ("security", "disableYoloMode")]
        for setting in (each for key in keys for each in each_set(files, *key)):
            self.conversion.note(
                "left to the agent", setting.place, "A policy has no such setting."
            )

    def _add(
        self, entry: Entry, priority: float = _ABSOLUTE, modes: frozenset[str] = _MODES
    ) -> None:
        self.rules.append(_Rule(entry, priority, modes))

    def _add_list(
        self, setting: Setting, verdict: Verdict, priority: float, modes: frozenset[str] = _MODES
    ) -> None:
        for item in setting.items():
            name, prefix = _split(item)
            for scope in self._matchable(self._scopes(name, verdict), verdict, item.place):
                entry = Entry(verdict, (scope,), item.place)
                found = (
                    self._for_prefix(entry, prefix)
                    if prefix and scope == "bash"
                    else [(entry, None)]
                )
                self.rules.extend(_Rule(each, priority, modes, surely) for each, surely in found)

    def _deny_other_commands(self, setting: Setting, priority: float) -> None:
        """A list that allows some commands makes Gemini deny the others."""
        pairs = map(_split, setting.items())
        if any(prefix and _SAME_TOOLS.get(name, name) == _SHELL_TOOL for name, prefix in pairs):
            modes = _BUT_PLAN if priority == _CORE else _MODES
            self._add(Entry("deny", SHELL, setting.place), priority - _BELOW, modes)

    def _add_servers(self, files: Sequence[Setting]) -> None:
        for setting in each_set(files, "mcp", "excluded") + each_set(files, "excludeMCPServers"):
            for server in setting.items():
                self._add(Entry("deny", (f"{server.text()}:*",), server.place))
        for setting in each_set(files, "mcp", "allowed") + each_set(files, "allowMCPServers"):
            if servers := [f"{name}:*" for name in setting.texts()]:
                self._add(Entry("deny", ("*:*",), setting.place, unless=Test.of_tool(servers)))
        for server in last_set(files, "mcp", "allowed").items():
            self._add(Entry("allow", (f"{server.text()}:*",), server.place), _LISTED, _BUT_PLAN)
        tables = [table.members() for table in each_set(files, "mcpServers")]
        for name, server in (pair for table in tables for pair in table.items()):
            for tool in server.at("excludeTools").items():
                self._add(Entry("deny", (f"{name}:{tool.text()}",), tool.place))
            if (included := server.at("includeTools")).is_set:
                tools = [f"{name}:{_split(tool)[0]}" for tool in included.items()]
                unless = Test.of_tool(tools) if tools else None
                self._add(Entry("deny", (f"{name}:*",), included.place, unless=unless))
        for name, server in {
            name: each for table in tables for name, each in table.items()
        }.items():
            if server.at("trust").flag():
                self._add(
                    Entry("allow", (f"{name}:*",), server.at("trust").place), _TRUSTED, _BUT_PLAN
                )


def _split(item: Setting) -> tuple[str, str]:
    """The tool and the prefix in `run_shell_command(git)`."""
    name, _, prefix = item.text().partition("(")
    return name, prefix.removesuffix(")")


def _includes(wide: str, narrow: str) -> bool:
    return not re.search(r"^\s|\s$|^$|[|,]", wide) and Scope(wide).includes(Call(narrow))


def _as_permission(conversion: Conversion, entry: Entry) -> Iterator[Entry]:
    """An allowing entry, less the calls that Gemini would ask about even so."""
    tool = entry.scope[0]
    name = tool.rpartition(":")[2].lower()
    if tool == "*" or (tool == "bash" and not entry.test):
        cause = "Gemini would still ask about the commands that it thinks dangerous."
        conversion.note("left to the agent", entry.place, cause)
    elif ":" not in tool and tool not in {*conversion.tools, *conversion.tools.values()}:
        conversion.note("dropped", entry.place, "It could also allow an MCP tool of that name.")
    elif re.search(r"write|edit|replace|patch|update|create|append|save|\*", name):
        yield attrs.evolve(entry, unless=Test("*" if ":" in tool else "path", "path", _BUILD_FILES))
    else:
        yield entry


def _with_exceptions(
    conversion: Conversion, rule: _Rule, rules: Sequence[_Rule]
) -> Iterator[Entry]:
    """A restricting rule's entries, which spare what a looser rule above it decides."""
    entry = rule.entry
    above = []
    for other in rules:
        is_looser = STRICTNESS[other.entry.verdict] < STRICTNESS[entry.verdict]
        if not (is_looser and other.priority >= rule.priority and _may_overlap(rule, other)):
            continue
        if (
            other.priority > rule.priority
            and other.modes >= rule.modes
            and other.surely is not False
        ):
            above.append(other)
        else:
            _note_lost(conversion, entry, other)
    named = list(dict.fromkeys(o.tool for o in above if not _includes(o.tool, rule.tool)))
    # A tool inside the rule's wildcard gets an entry of its own, with its own exceptions.
    inner = _with_namesakes(conversion, [tool for tool in named if _includes(rule.tool, tool)])
    for tool in [rule.tool, *inner]:
        spared = [other for other in above if _includes(other.tool, tool)]
        if any(_decides_all(other, entry) for other in spared):
            if tool == rule.tool:
                conversion.note("dropped", entry.place, "A looser rule always outranks it.")
            continue
        inside = [each for each in inner if each != tool and _includes(tool, each)]
        unless = _one_of(conversion, inside) if inside else entry.unless
        tests = [(other, other.surely) for other in spared if isinstance(other.surely, Test)]
        if tests and not unless:
            shape = tests[0][1].with_values()
            alike = (test for _, test in tests if test.with_values() == shape)
            unless = shape.with_values(value for test in alike for value in test.values)
        for other, test in tests:
            if not unless or test.with_values() != unless.with_values():
                _note_lost(conversion, entry, other)
        yield from _also_as_agent(conversion, attrs.evolve(entry, scope=(tool,), unless=unless))


def _one_of(conversion: Conversion, scopes: Sequence[str]) -> Test:
    """A test for these tools. It reads the portable name, so it passes their namesakes too."""
    return Test.of_tool(conversion.tools.get(scope, scope) for scope in scopes)


def _with_namesakes(conversion: Conversion, scopes: Sequence[str]) -> list[str]:
    """These tools, and the others that have the same portable names."""
    names = {conversion.tools.get(scope, scope) for scope in scopes}
    others = (conversion.scope_of(own) for own, name in conversion.tools.items() if name in names)
    return list(dict.fromkeys([*scopes, *others]))


def _also_as_agent(conversion: Conversion, entry: Entry) -> Iterator[Entry]:
    """The entry, and one for the sub-agent that a name of no known tool may be."""
    yield entry
    name = entry.scope[0]
    if re.fullmatch(r"(?!mcp_)[\w-]+", name) and name not in {
        *conversion.tools,
        *conversion.tools.values(),
    }:
        test = Test("agent_name", "equals", (name,))
        yield Entry(entry.verdict, ("agent",), entry.place, test, reason=entry.reason)


def _note_lost(conversion: Conversion, entry: Entry, other: _Rule) -> None:
    cause = f"It also covers what it shares with a looser rule: {other.entry.place}."
    conversion.note("widened", entry.place, cause)


def _may_overlap(one: _Rule, other: _Rule) -> bool:
    has_wildcards = (
        "*" in one.tool
        and "*" in other.tool
        and one.tool.startswith("*") != other.tool.startswith("*")
    )
    if not (has_wildcards or _includes(one.tool, other.tool) or _includes(other.tool, one.tool)):
        return False
    first, second = _command_of(one.entry.test), _command_of(other.entry.test)
    if not first or not second or "*" in first + second:
        return True
    return first.startswith(second) or second.startswith(first)


def _decides_all(looser: _Rule, entry: Entry) -> bool:
    """Whether a looser rule, whose tools include the entry's, selects all that the entry does."""
    if not isinstance(looser.surely, Test):
        return True
    wide, narrow = _command_of(looser.surely), _command_of(entry.test)
    if wide and narrow:
        return narrow.startswith(wide) and "exact" not in dict(looser.surely.options)
    return looser.surely == entry.test


def _command_of(test: Test | None) -> str:
    """A `shell` test's words, each followed by a space."""
    return f"{test.values[0]} " if test and test.op == "shell" else ""
