"""From a coding agent's own tools to the guard's calls, and from a rewrite back to their input."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, NoReturn

import attrs

from toolveto import Call, Guard, Scope
from toolveto_coding_agents._events import UNKNOWN_SERVER, BadEvent, Event, Json
from toolveto_coding_agents._touched_files import (
    files_in,
    files_matching,
    files_named,
    folders_of_patch,
)
from toolveto_common import mcp_tools, portable

_SEARCHES = ("list_dir", "grep", "glob")
_WORKING_FOLDER = ("dir_path", "workdir", "working_directory", "cwd")
_PATCH_KEYS = ("command", "cmd", "patch", "input")
_FILTER_KEYS = ("glob", "include", "include_pattern")
#: Copilot's `str_replace_editor` edits, unless its `command` is one of these.
_EDITOR_COMMANDS = {"view": "read", "create": "write"}
_URL = re.compile(r"[a-z][a-z0-9+.-]{0,31}://\S+", re.I)

# The names that the official filesystem server shares with Gemini. Rules usually mean the server.
_SHARED_NAMES = {"read_file", "write_file", "list_directory"}


class ToolUse(NamedTuple):
    """One portable call. An event has several if it touches several files."""

    tool: str
    args: Json
    cwd: str | None
    aliases: tuple[str, ...]


def uses_of(event: Event) -> list[ToolUse]:
    """The portable calls in an event. Raises BadEvent if a known tool's target is unclear."""
    given, cwd = event.input, event.cwd or event.root

    def use(tool: str, args: Json) -> ToolUse:
        return ToolUse(tool, args, cwd, (event.tool,) if event.tool != tool else ())

    if event.mcp_names:
        name, *others = event.mcp_names
        return [ToolUse(name, given, cwd, (event.tool, *others))]
    patch = "\n".join(_texts(given, _PATCH_KEYS))
    if event.tool == "apply_patch" or (event.tool in ("Edit", "Write") and "patch" in given):
        return [use(*file) for file in files_in(patch)] or _unclear(event, "file in its patch")
    if event.tool == "read_many_files":
        return [use("read", {**given, "path": _many_files(event, cwd)})]
    if event.tool == "Monitor" and isinstance(socket := given.get("ws"), dict):
        fetch = use("webfetch", {**given, "url": socket.get("url")})
        return [fetch, use("bash", given)] if "command" in given else [fetch]
    tool = portable.BY_OWN_NAME.get(event.tool, event.tool)
    if event.tool == "str_replace_editor":
        tool = _EDITOR_COMMANDS.get(str(given.get("command")), "edit")
    args = _portable_args(event, tool, cwd)
    if tool != "bash":
        return [use(tool, args)]
    if folder := next((given[key] for key in _WORKING_FOLDER if given.get(key)), None):
        cwd = os.path.join(cwd or "", str(folder))
    uses = [use(tool, args)]
    # Codex applies a patch that it finds in a command, and also has a program that does.
    start = cwd
    for folder in folders_of_patch(patch):
        cwd = os.path.join(start or "", folder) if folder else start
        uses += [use(*file) for file in files_in(patch)]
    return uses


def subject_of(use: ToolUse) -> tuple[str, object]:
    """What the events of one call have in common, even if they have no id."""
    key = next(iter(portable.ARGUMENTS.get(use.tool, ())), None)
    return use.tool.rpartition(":")[2], use.args if key is None else use.args[key]


def own_input(event: Event, use: ToolUse, rewritten: Mapping[str, Any]) -> Json:
    """The input with which the host's tool would do what the rewritten arguments say."""
    given = event.input
    own = {key: value for key, value in rewritten.items() if key in given or key not in use.args}
    for name, keys in portable.ARGUMENTS.get(use.tool, {}).items():
        if name in rewritten and rewritten[name] != use.args.get(name):
            own |= dict.fromkeys([key for key in keys if key in given] or [name], rewritten[name])
        elif name in own:
            own[name] = given[name]
    return own


def _portable_args(event: Event, tool: str, cwd: str | None) -> Json:
    """The host's own arguments stay, for rules that are written in its terms."""
    args = dict(event.input)
    wanted = portable.ARGUMENTS.get(tool, {})
    for name, keys in wanted.items():
        found = [event.input[key] for key in keys if event.input.get(key) not in (None, "", [])]
        if name == "command":
            found = [shlex.join(map(str, v)) if isinstance(v, list) else v for v in found]
        elif name == "url" and not found:  # Gemini fetches what its prompt mentions.
            found = _urls_in(str(args.get("prompt", "")))
        if found:  # If there are two, it is not known which one the host will use.
            args[name] = found[0] if found.count(found[0]) == len(found) else found
    subject = next(iter(wanted), None)
    if subject and tool in _SEARCHES and not args.get(subject):
        args[subject] = cwd or "."
    elif subject and args.get(subject) is None:
        _unclear(event, subject)
    if tool == "grep":
        folders, search_filter = _texts(args, ["path"]), " ".join(_texts(args, _FILTER_KEYS))
        if named := [path for each in folders for path in files_named(search_filter, each)]:
            args["path"] = [*folders, *named]
    return args


def _texts(given: Json, keys: Iterable[str]) -> list[str]:
    """The texts under any of the keys, each of which may hold one value or a list."""
    values = [given[key] for key in keys if given.get(key)]
    return [str(item) for each in values for item in (each if isinstance(each, list) else [each])]


def _urls_in(prompt: str) -> list[str]:
    """The URLs in a prompt, each with and without the punctuation that follows it."""
    urls = _URL.findall(prompt)
    return list(dict.fromkeys(form for url in urls for form in (url.rstrip(".,;:!?)]>\"'"), url)))


def _many_files(event: Event, cwd: str | None) -> list[str]:
    given = event.input
    patterns = _texts(given, ("include", "paths")) or _unclear(event, "include")
    is_usual = given.get("useDefaultExcludes", True) and "file_filtering_options" not in given
    return files_matching(patterns, cwd, skips_ignored=is_usual)


def _unclear(event: Event, what: str) -> NoReturn:
    raise BadEvent(f"the call to {event.tool} has no {what}. Give one, or upgrade toolveto.")


@attrs.frozen
class CallBuilder:
    """The maker of the guard's calls for one coding agent and its user."""

    guard: Guard
    host: str
    user: str | None

    def call(self, event: Event, use: ToolUse) -> Call:
        """The usual reading of the call."""
        return self.readings(event, use)[0]

    async def strictest(self, event: Event, use: ToolUse) -> Call:
        """The reading to admit."""
        return await mcp_tools.strictest(self.readings(event, use), self.guard.acheck)

    def readings(self, event: Event, use: ToolUse) -> list[Call]:
        """The call under each set of aliases that it may have. Only an MCP tool has several."""
        context: dict[str, object] = {"host": self.host}
        alias_readings = [use.aliases]
        if event.mcp_names:
            server, _, name = use.tool.partition(":")
            known = event.mcp_facts
            context |= mcp_tools.McpTool(server, name, known.annotations, known.folders).context
            bare = [each.partition(":")[2] for each in event.mcp_names]
            host_names = use.aliases + self._possible_names(use.tool)
            alias_readings = mcp_tools.alias_readings(bare, host_names, self._reserved_names())
        return [
            Call(
                use.tool,
                use.args,
                session=event.session,
                user=self.user,
                agent=event.agent,
                id=event.call_id,
                cwd=use.cwd,
                root=event.root or event.cwd,
                context=context,
                aliases=aliases,
            )
            for aliases in alias_readings
        ]

    def _reserved_names(self) -> frozenset[str]:
        """The names of the host's own tools, under which a server's tool gains no permission."""
        own = portable.OWN_NAMES if self.host == "gemini" else portable.OWN_NAMES - _SHARED_NAMES
        return portable.TOOLS | own

    def _possible_names(self, name: str) -> tuple[str, ...]:
        """The names that a tool of an unknown server has on each server that rules restrict."""
        server, _, tool = name.partition(":")
        if server != UNKNOWN_SERVER:
            return ()
        rules = (rule for policy in self.guard.policies for rule in policy.rules)
        scopes = (rule.selector.scope for rule in rules if rule.traits.effect != "permit")
        patterns = {pattern for scope in scopes for pattern in scope.patterns if ":" in pattern}
        names = {pattern: f"{pattern.partition(':')[0]}:{tool}" for pattern in patterns}
        return tuple(
            sorted({n for pattern, n in names.items() if Scope(pattern).includes(Call(n))})
        )
