"""Codex's `.rules` files, and what its `config.toml` says of tools, in a policy's terms."""

import itertools
import math
import shlex
from collections.abc import Sequence
from pathlib import Path

import attrs

from toolveto import STRICTNESS
from toolveto_coding_agents._agents.codex.starlark import RuleCall, calls_in
from toolveto_coding_agents.agent import CodingAgent
from toolveto_common.converting.commands import CommandPattern, convert_command
from toolveto_common.converting.conversion import Conversion, Entry, Example, Test, Verdict
from toolveto_common.converting.paths import restrict_files
from toolveto_common.converting.reader import PermissionReader
from toolveto_common.converting.settings import Setting, each_set, last_set, short_name
from toolveto_common.errors import InputError

_MOST_ALTERNATIVES = 4096
_PARAMETERS = {
    "prefix_rule": ("pattern", "decision", "match", "not_match", "justification"),
    "network_rule": ("host", "protocol", "decision", "justification"),
    "host_executable": ("name", "paths"),
}
_DECISIONS: dict[str, Verdict] = {"allow": "allow", "prompt": "ask", "forbidden": "deny"}
_APPROVAL_MODES = ("auto", "prompt", "writes", "approve")
#: The settings that turn a tool off when they are false, and that tool.
_SWITCHES = {
    ("features", "shell_tool"): "bash",
    ("features", "multi_agent"): "agent",
    ("features", "web_search_request"): "websearch",
    ("tools", "web_search"): "websearch",
    ("tools", "view_image"): "view_image",
}
_SANDBOX = ("sandbox_mode", "sandbox_workspace_write", "default_permissions", "permissions")
_OWN_BUSINESS = ("apps", "plugins", "profiles", "rules")
_KEYS = {*_SANDBOX, "approval_policy", "mcp_servers", "web_search", "features", "model"}


class CodexPermissions(PermissionReader[CodingAgent]):
    """The reader of Codex's own rules."""

    def files(self) -> list[Path]:
        folders = [file.parent for file in self.agent.settings.all_files()]
        rules = [file for folder in folders for file in sorted(folder.glob("rules/*.rules"))]
        return [*(folder / "config.toml" for folder in folders), *rules]

    def recognises(self, file: Path) -> bool:
        if file.suffix.lower() != ".toml":
            return file.suffix.lower() == ".rules"
        in_own_folder = file.absolute().parent.name == ".codex"
        return in_own_folder or not _KEYS.isdisjoint(Setting.from_toml(file).members())

    def read(self, files: Sequence[Path]) -> Conversion:
        """The rules of these files. Of two configs, the later takes precedence."""
        conversion = Conversion("Codex", self.agent.tools)
        configs = [Setting.from_toml(file) for file in files if file.suffix.lower() == ".toml"]
        if profile := last_set(configs, "profile").text():
            configs += each_set(configs, "profiles", profile)
        never_asks = _read_approval_policy(conversion, configs)
        prefixes: list[_Prefix] = []
        examples: list[tuple[list[str], str]] = []
        for file in (file for file in files if file.suffix.lower() != ".toml"):
            for call in calls_in(file):
                rule = _arguments(file, call)
                place = f"{short_name(file)}:{call.line}"
                if call.function == "prefix_rule":
                    prefixes += _add_prefix_rule(conversion, rule, place, never_asks=never_asks)
                    given = rule.at("match").items() + rule.at("not_match").items()
                    examples += [(_words(example), place) for example in given]
                elif call.function == "network_rule":
                    _add_network_rule(conversion, rule, place)
        for words, place in examples:
            verdicts = [
                each.verdict for each in prefixes if tuple(words[: len(each.words)]) == each.words
            ]
            verdict = max(verdicts, key=STRICTNESS.__getitem__, default=None)
            conversion.examples.append(Example(shlex.join(words), verdict, place))
        _add_servers(conversion, configs)
        _add_denied_files(conversion, configs)
        _add_other_settings(conversion, configs)
        return conversion


@attrs.frozen
class _Prefix:
    """One choice among a rule's alternatives."""

    words: tuple[str, ...]
    verdict: Verdict


def _arguments(file: Path, call: RuleCall) -> Setting:
    names = _PARAMETERS.get(call.function, ())
    if not names or len(call.positional) > len(names) or not set(call.named) <= set(names):
        fix = f"Use only: {', '.join(names or _PARAMETERS)}."
        what = f"an unknown argument to {call.function}" if names else "an unknown function"
        raise InputError(f"{file}:{call.line}: has {what}. {fix}")
    values = dict(zip(names, call.positional, strict=False)) | call.named
    return Setting(file, values, f"line {call.line}, {call.function}")


def _add_prefix_rule(
    conversion: Conversion, rule: Setting, place: str, *, never_asks: bool
) -> list[_Prefix]:
    verdict = _DECISIONS[rule.at("decision").choice(*_DECISIONS) or "allow"]
    if verdict == "ask" and never_asks:
        verdict = "deny"
    choices = [word.texts() for word in rule.at("pattern").items()]
    if not choices or not 0 < math.prod(map(len, choices)) <= _MOST_ALTERNATIVES:
        rule.at("pattern").refuse(f"must stand for 1 to {_MOST_ALTERNATIVES} commands. Correct it.")
    reason = rule.at("justification").text().strip()
    prefixes = [_Prefix(words, verdict) for words in itertools.product(*choices)]
    for prefix in prefixes:
        pattern = CommandPattern.of_words(prefix.words)
        conversion.add(*convert_command(conversion, verdict, pattern, place, reason))
    return prefixes


def _words(example: Setting) -> list[str]:
    try:
        words = shlex.split(example.value) if isinstance(example.value, str) else example.texts()
    except ValueError:
        words = []
    return words or example.refuse("is empty, or has an open quote. Correct it.")


def _add_network_rule(conversion: Conversion, rule: Setting, place: str) -> None:
    verdict = _DECISIONS.get(rule.at("decision").choice(*_DECISIONS, "deny"), "deny")
    cause = "A hook cannot see which hosts a command connects to."
    conversion.note("left to the agent", place, cause)
    if verdict != "allow":
        host = Test("url", "host", (rule.at("host").text(),))
        reason = rule.at("justification").text()
        conversion.add(Entry(verdict, ("webfetch",), place, host, reason=reason))


def _read_approval_policy(conversion: Conversion, configs: Sequence[Setting]) -> bool:
    """Whether Codex refuses what a rule would have asked about."""
    policy = last_set(configs, "approval_policy")
    if isinstance(policy.value, dict):
        refuses = (
            policy.at("granular", "rules").value is False or policy.at("reject", "rules").value
        )
    else:
        refuses = policy.text() == "never"
    if policy.is_set:
        cause = "It decides the calls that no rule covers."
        cause += ' Under it a "prompt" rule refuses, so such a rule denies.' if refuses else ""
        conversion.note("left to the agent", policy.place, cause)
    return bool(refuses)


def _add_servers(conversion: Conversion, configs: Sequence[Setting]) -> None:
    tables = each_set(configs, "mcp_servers")
    for name in dict.fromkeys(name for table in tables for name in table.members()):
        layers = each_set(tables, name)
        for server in layers:
            if server.at("enabled").flag() is False:
                conversion.add(Entry("deny", (f"{name}:*",), server.at("enabled").place))
            for tool in server.at("disabled_tools").items():
                conversion.add(Entry("deny", (f"{name}:{tool.text()}",), tool.place))
            if (enabled := server.at("enabled_tools")).is_set:
                conversion.add(_server_but("deny", name, enabled.texts(), enabled.place))
        _add_approval_modes(conversion, name, layers)


def _add_approval_modes(conversion: Conversion, server: str, layers: Sequence[Setting]) -> None:
    tools = dict.fromkeys(tool for layer in layers for tool in layer.at("tools").members())
    modes = {tool: each_set(layers, "tools", tool, "approval_mode") for tool in tools}
    singled_out = [tool for tool in tools if modes[tool]]
    modes["*"] = each_set(layers, "default_tools_approval_mode")
    for tool, settings in modes.items():
        for setting in settings:
            mode = setting.choice(*_APPROVAL_MODES)
            if mode == "auto" or (mode == "approve" and setting is not settings[-1]):
                continue
            if mode == "writes":
                cause = "A hook is not told which tools only read, so it asks about those too."
                conversion.note("widened", setting.place, cause)
            verdict: Verdict = "allow" if mode == "approve" else "ask"
            if tool != "*":
                conversion.add(Entry(verdict, (f"{server}:{tool}",), setting.place))
                continue
            # Under "auto", Codex may still ask, so only an approved tool escapes a question.
            exempt = [
                t for t in singled_out if verdict == "allow" or modes[t][-1].value == "approve"
            ]
            conversion.add(_server_but(verdict, server, exempt, setting.place))


def _server_but(verdict: Verdict, server: str, tools: Sequence[str], place: str) -> Entry:
    """An entry for a server's tools, except these."""
    # Codex tells a hook a server's name with `_` for each `-`.
    spellings = (server, server.replace("-", "_"))
    names = [f"{spelling}:{tool}" for tool in tools for spelling in spellings]
    unless = Test("tool", "equals", tuple(dict.fromkeys(names)), path_key="call_path")
    return Entry(verdict, (f"{server}:*",), place, unless=unless if names else None)


def _add_denied_files(conversion: Conversion, configs: Sequence[Setting]) -> None:
    """Add the paths that the permission profile in force, or one that it extends, denies."""
    seen: set[str] = set()
    name = last_set(configs, "default_permissions").text()
    while name and name not in seen:
        seen.add(name)
        for table in each_set(configs, "permissions", name, "filesystem"):
            for path, setting in _accesses(table):
                if setting.value in ("deny", "none") and not path.startswith(":"):
                    _deny_file(conversion, path, table, setting.place)
        name = last_set(configs, "permissions", name, "extends").text()


def _accesses(filesystem: Setting) -> list[tuple[str, Setting]]:
    found = []
    for key, setting in filesystem.members().items():
        root = "." if key in (":workspace_roots", ":project_roots") else key
        inner = setting.members() if isinstance(setting.value, dict) else {".": setting}
        found += [(f"{root}/{path}".removesuffix("/."), each) for path, each in inner.items()]
    return found


def _deny_file(conversion: Conversion, path: str, filesystem: Setting, place: str) -> None:
    inside = [pair for pair in _accesses(filesystem) if pair[0].startswith(f"{path}/")]
    reopened = [f"!{each}" for each, setting in inside if setting.value == "write"]
    if any(setting.value == "read" for _, setting in inside):
        conversion.note("widened", place, "It also covers the read-only paths inside it.")
    restrict_files(conversion, "deny", [path, *reopened], place, reading=True, writing=True)


def _add_other_settings(conversion: Conversion, configs: Sequence[Setting]) -> None:
    for keys, tool in _SWITCHES.items():
        off = [setting for setting in each_set(configs, *keys) if setting.value is False]
        conversion.add(*(Entry("deny", (tool,), setting.place) for setting in off))
    for setting in each_set(configs, "web_search"):
        if setting.value == "disabled":
            conversion.add(Entry("deny", ("websearch",), setting.place))
            conversion.note("left to the agent", setting.place, "Its own search fires no hook.")
    for names, cause in (
        (
            _SANDBOX,
            "A policy judges calls, and cannot confine a running command as a sandbox does.",
        ),
        (_OWN_BUSINESS, "A policy has no such setting."),
    ):
        for setting in (each for key in names for each in each_set(configs, key)):
            conversion.note("left to the agent", setting.place, cause)
