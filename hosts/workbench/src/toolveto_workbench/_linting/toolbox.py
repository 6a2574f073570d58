"""Checks that need to know which tools there are."""

import difflib
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from toolveto import Scope, Selector, ValuePath
from toolveto_common import portable
from toolveto_common.profiles import call_paths_in_settings, selectors_in_settings
from toolveto_common.schemas import argument_paths
from toolveto_common.text import clip
from toolveto_workbench._linting.model import Entry, Finding, Layer, is_pack
from toolveto_workbench._linting.names import contains, is_built_in, names_matching
from toolveto_workbench._linting.schemas import Tool
from toolveto_workbench._sources import Source, sources_of

CORRECT_THE_SOURCE = "Compare it with a real result. The items of a list are under `*`."

_BUILT_IN_ARGUMENTS = {name for table in portable.ARGUMENTS.values() for name in table}
_MOST_SUGGESTIONS = 200
_LONGEST_LIST = 200


class Toolbox:
    """The tools that exist, against which the names and paths in rules are checked."""

    def __init__(self, tools: Sequence[Tool], layers: Sequence[Layer]) -> None:
        self._tools = tools
        self._layers = layers
        self._servers = {tool.server for tool in tools}
        self._by_name: dict[str, list[Tool]] = {}
        for tool in tools:
            for name in _names_of(tool):
                self._by_name.setdefault(name, []).append(tool)
        rules = [entry for layer in layers for entry in layer.rules]
        self._added = {name for entry in rules for name in entry.profile.adds}
        self._suggestions_left = _MOST_SUGGESTIONS
        self._matching = functools.cache(self._find)
        self._has = functools.cache(Tool.may_have)
        self._is_pack = functools.cache(is_pack)

    def check(self, entry: Entry) -> Iterator[Finding]:
        if self._is_pack(entry.file):  # A pack is written for many sets of tools.
            return
        inner = list(selectors_in_settings(entry.rule)) if entry.rule else []
        sources = sources_of(entry.rule) if entry.rule else []
        scopes = [each.scope for each in (entry.selector, *inner)] + [s.scope for s in sources]
        for pattern in dict.fromkeys(each for scope in scopes for each in scope.patterns):
            # A redacting rule sees the user's message as a result of this name.
            is_message = pattern == "message" and entry.profile.marks
            if not is_message and (fix := self._fix_for(pattern)):
                yield entry.finding("unknown-tool", f"{pattern} matches none of the tools.", fix)
        permitted = entry.selector.scope if entry.permits else entry.profile.allows
        yield from self._bare_names(entry, permitted)
        for selector in (entry.selector, *inner):
            paths = argument_paths(_readings(selector))
            paths += _own_paths(entry, inner) if selector is entry.selector else []
            for steps in dict.fromkeys(paths):
                yield from self._check_path(entry, selector.scope, steps)
        for source in filter(self._is_ruled_out, sources):
            cause = f"Its source {source} can never match: no output schema has that path."
            yield entry.finding("unmatched-source", cause, CORRECT_THE_SOURCE)

    def ungoverned(self) -> Iterator[Finding]:
        if any(layer.default != "allow" for layer in self._layers):
            return
        left = {tool: sign for tool in self._tools if (sign := tool.sign_of_change())}
        for layer in self._layers:
            for entry in filter(_judges_calls, layer.rules):
                for tool in list(self._met_by(entry, left)):
                    left.pop(tool, None)
            for floor in layer.floors:
                waved_through = {tool for entry in floor for tool in self._waved_through(entry)}
                left = {tool: sign for tool, sign in left.items() if tool in waved_through}
        for tool, sign in left.items():
            yield Finding(
                "ungoverned-tool",
                self._layers[-1].policy.source,
                None,
                None,
                f"It changes things, to judge by {sign}, and no rule meets it, so it always runs.",
                'Give it a rule, or set default = "ask".',
                tool.full_name,
            )

    def _is_ruled_out(self, source: Source) -> bool:
        patterns = source.scope.patterns
        if not source.path or any(self._is_elsewhere(p) or is_built_in(p) for p in patterns):
            return False
        tools = [tool for pattern in patterns for tool in self._matching(pattern)]
        return bool(tools) and not any(t.may_return(ValuePath(source.path).steps) for t in tools)

    def _fix_for(self, pattern: str) -> str | None:
        """The fix for a pattern that matches no tool. None if it matches one, listed or not."""
        if self._matching(pattern) or is_built_in(pattern):
            return None
        if not self._is_elsewhere(pattern):
            choices = [*self._by_name, *sorted(portable.TOOLS)]
            return self._suggest(pattern, choices) or "Correct it, or give its tool's list."
        # Servers often have like names, so only the same letters in another order or case count.
        written, _, name = pattern.rpartition(":")
        for server in sorted(filter(None, self._servers)):
            meant = f"{server}:{name}"
            is_slip = server != written and sorted(server.lower()) == sorted(written.lower())
            if is_slip and self._matching(meant):
                return f"Did you mean {meant}?"
        return None

    def _bare_names(self, entry: Entry, scope: Scope) -> Iterator[Finding]:
        """The findings for MCP tools permitted by a bare name, which any server can choose."""
        for pattern in scope.patterns:
            if ":" in pattern or pattern in portable.TOOLS:
                continue
            for tool in self._matching(pattern):
                if tool.server is not None and not _has_with_server(scope, tool):
                    yield entry.finding(
                        "bare-tool-name",
                        f"{pattern} names no server, so it permits any server's tool of that name.",
                        f"Write {tool.server or 'SERVER'}:{pattern}.",
                    )
                    break

    def _met_by(self, entry: Entry, among: Iterable[Tool]) -> Iterator[Tool]:
        ways = [argument_paths(t.reading for t in way.matcher) for way in entry.selector.ways]
        in_scope = {tool for pattern in entry.patterns for tool in self._matching(pattern)}
        for tool in in_scope.intersection(among):
            # A rule that names the tool meets it. If its path is wrong, that is its own finding.
            is_named = not {tool.name, tool.full_name}.isdisjoint(entry.patterns)
            if is_named or any(all(self._may_have(tool, steps) for steps in way) for way in ways):
                yield tool

    def _waved_through(self, entry: Entry) -> list[Tool]:
        """The tools that a floor entry covers without naming or testing them."""
        patterns = () if entry.matcher or entry.unless else entry.patterns
        return [tool for pattern in patterns if "*" in pattern for tool in self._matching(pattern)]

    def _check_path(self, entry: Entry, scope: Scope, steps: tuple[str, ...]) -> Iterator[Finding]:
        tools = [tool for pattern in scope.patterns for tool in self._matching(pattern)]
        if self._may_be_added(steps) or any(self._has(tool, steps) for tool in tools):
            return
        if not tools:
            fix = _misspelt_portable_argument(scope, steps[0])
        elif any(self._may_be_unlisted(pattern, steps[0]) for pattern in scope.patterns):
            return
        else:
            fix = self._fix_for_argument(steps[0], tools)
        if fix:
            cause = f"No tool in {scope} has the argument {'.'.join(steps)}."
            yield entry.finding("unknown-path", cause, fix)

    def _may_be_unlisted(self, pattern: str, argument: str) -> bool:
        """Whether a tool that is in no list may match the pattern and have the argument."""
        is_usual = argument in _BUILT_IN_ARGUMENTS or not self._matching(pattern)
        return self._is_elsewhere(pattern) or (is_usual and is_built_in(pattern))

    def _fix_for_argument(self, argument: str, tools: Sequence[Tool]) -> str:
        tables = (tool.schema.get("properties") for tool in tools if isinstance(tool.schema, dict))
        names = dict.fromkeys(name for table in tables if isinstance(table, dict) for name in table)
        if argument in names:
            return "Correct it. The items of a list are under `*`."
        listed = f"Use one of: {clip(', '.join(names), _LONGEST_LIST)}." if names else "Remove it."
        return self._suggest(argument, names) or listed

    def _may_be_added(self, steps: tuple[str, ...]) -> bool:
        return "*" in self._added or steps[0] in self._added

    def _may_have(self, tool: Tool, steps: tuple[str, ...]) -> bool:
        return self._may_be_added(steps) or self._has(tool, steps)

    def _find(self, pattern: str) -> list[Tool]:
        found = self._named(pattern)
        if ":" in pattern and (tail := pattern.rpartition(":")[2]):
            found += [tool for tool in self._named(tail) if tool.server == ""]
        return found

    def _named(self, pattern: str) -> list[Tool]:
        names = names_matching(pattern, self._by_name)
        return [tool for name in names for tool in self._by_name[name]]

    def _is_elsewhere(self, pattern: str) -> bool:
        """Whether it is about another server, or about a server's resources or prompts."""
        server, _, name = pattern.rpartition(":")
        if not server or "/" in name:
            return "/" in name or (pattern.startswith("mcp_") and not self._matching(pattern))
        return not self._servers & {server, None, ""}

    def _suggest(self, word: str, choices: Iterable[str]) -> str | None:
        self._suggestions_left -= 1
        if self._suggestions_left < 0:
            return None
        nearest = difflib.get_close_matches(word, list(choices), n=1)
        return f"Did you mean {nearest[0]}?" if nearest and nearest != [word] else None


def _misspelt_portable_argument(scope: Scope, argument: str) -> str | None:
    """The fix for a near miss of a portable argument. Any other may be an agent's own."""
    if not all(pattern in portable.ARGUMENTS for pattern in scope.patterns):
        return None
    tables = [portable.ARGUMENTS[pattern] for pattern in scope.patterns]
    if argument in portable.own_arguments():
        return None
    names = [name for table in tables for name in table]
    nearest = difflib.get_close_matches(argument, names, n=1, cutoff=0.8)
    return f"Did you mean {nearest[0]}?" if nearest else None


def _names_of(tool: Tool) -> list[str]:
    in_a_hook = [f"mcp__{tool.server}__{tool.name}"] if tool.server else []
    return list(dict.fromkeys([tool.full_name, tool.name, *in_a_hook]))


def _has_with_server(scope: Scope, tool: Tool) -> bool:
    written = [each.partition(":")[0] for each in scope.patterns if ":" in each]
    servers = [tool.server] if tool.server else ["server", *written]
    names = [name for s in servers for name in (f"{s}:{tool.name}", f"mcp__{s}__{tool.name}")]
    return any(contains(pattern, name) for pattern in scope.patterns for name in names)


def _readings(selector: Selector) -> list[Any]:
    return [test.reading for test in selector.leaves]


def _own_paths(entry: Entry, inner: Sequence[Selector]) -> list[tuple[str, ...]]:
    """The paths that a rule's kind reads in the arguments of the calls that it judges."""
    rule = entry.rule
    # If a rule names other calls too, only its profile says which of them a path is for.
    named = call_paths_in_settings(rule) if rule and not inner else []
    paths = (ValuePath(each).steps for each in (*entry.profile.reads, *named))
    own = [steps[1:] for steps in paths if steps[0] == "args" and steps[1:2] not in ((), ("**",))]
    later: list[Any] = [test.op for each in inner for test in each.leaves if test.looks_ahead]
    own += argument_paths((op.reading for op in later), "this_call")
    return own + argument_paths(_readings(rule.on_result) if rule and rule.on_result else ())


def _judges_calls(entry: Entry) -> bool:
    assert entry.rule
    if entry.rule.shadow or entry.profile.blanket:
        return False
    return bool(entry.profile.verdicts) or "rewrite" in entry.rule.hooks
