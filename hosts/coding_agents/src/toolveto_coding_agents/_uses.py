"""From the input of a coding agent's own tool to portable calls, and from a rewrite back to it."""

import os
import shlex
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, NoReturn

from toolveto_coding_agents._events import BadEvent, Event, Json
from toolveto_coding_agents._touched_files import files_in, files_named, folders_of_patch
from toolveto_common import portable

#: For each portable argument, the keys under which an agent may send it.
Spellings = Mapping[str, tuple[str, ...]]

_SEARCHES = ("list_dir", "grep", "glob")
_PATCH_KEYS = ("command", "cmd", "patch", "input")
_FILTER_KEYS = ("glob", "include", "include_pattern")


class ToolUse(NamedTuple):
    """One portable call. An event has several if it touches several files."""

    tool: str
    args: Json
    cwd: str | None
    aliases: tuple[str, ...]


def use_of(event: Event, tool: str, args: Json, cwd: str | None = None) -> ToolUse:
    """A portable call that an event makes, with the agent's name for the tool as an alias."""
    aliases = (event.tool,) if event.tool != tool else ()
    return ToolUse(tool, args, cwd or event.cwd or event.root, aliases)


def uses_as(event: Event, tool: str, spellings: Spellings) -> list[ToolUse]:
    """The calls that an event makes, if its tool is the portable `tool`. Raises BadEvent."""
    given, cwd = event.input, event.cwd or event.root
    args = _portable_args(event, tool, spellings)
    if tool != "bash":
        return [use_of(event, tool, args)]
    if folder := next((given[key] for key in spellings["workdir"] if given.get(key)), None):
        cwd = os.path.join(cwd or "", str(folder))
    uses = [use_of(event, tool, args, cwd)]
    # Codex applies a patch that it finds in a command, and also has a program that does.
    patch = "\n".join(texts(given, _PATCH_KEYS))
    for folder in folders_of_patch(patch):
        inside = os.path.join(cwd or "", folder) if folder else cwd
        uses += [use_of(event, *file, inside) for file in files_in(patch)]
    return uses


def uses_of_patch(event: Event, spellings: Spellings) -> list[ToolUse]:
    """A write or an edit for each file in the event's patch. Raises BadEvent."""
    patch = "\n".join(texts(event.input, spellings["patch"]))
    uses = [use_of(event, *file) for file in files_in(patch)]
    return uses or unclear(event, "file in its patch")


def subject_of(use: ToolUse) -> tuple[str, object]:
    """What the events of one call have in common, even if they have no id."""
    key = next(iter(portable.ARGUMENTS.get(use.tool, ())), None)
    return use.tool.rpartition(":")[2], use.args if key is None else use.args[key]


def own_input(
    event: Event, use: ToolUse, rewritten: Mapping[str, Any], spellings: Spellings
) -> Json:
    """The input with which the host's tool would do what the rewritten arguments say."""
    given = event.input
    own = {key: value for key, value in rewritten.items() if key in given or key not in use.args}
    for name in portable.ARGUMENTS.get(use.tool, ()):
        if name in rewritten and rewritten[name] != use.args.get(name):
            keys = [key for key in spellings[name] if key in given]
            own |= dict.fromkeys(keys or [name], rewritten[name])
        elif name in own:
            own[name] = given[name]
    return own


def texts(given: Json, keys: Iterable[str]) -> list[str]:
    """The texts under any of the keys, each of which may hold one value or a list."""
    values = [given[key] for key in keys if given.get(key)]
    return [str(item) for each in values for item in (each if isinstance(each, list) else [each])]


def unclear(event: Event, what: str) -> NoReturn:
    raise BadEvent(f"the call to {event.tool} has no {what}. Give one, or upgrade toolveto.")


def _portable_args(event: Event, tool: str, spellings: Spellings) -> Json:
    """The portable arguments, beside the host's own, which stay for rules written in its terms."""
    given, args = event.input, dict(event.input)
    wanted = portable.ARGUMENTS.get(tool, ())
    for name in ("prompt",) if tool == "agent" else wanted:
        found = [given[key] for key in spellings[name] if given.get(key) not in (None, "", [])]
        if name == "command":
            found = [shlex.join(map(str, v)) if isinstance(v, list) else v for v in found]
        if found:  # If there are two, it is not known which one the host will use.
            args[name] = found[0] if found.count(found[0]) == len(found) else found
    subject = next(iter(wanted), None)
    if tool in _SEARCHES and not texts(given, spellings["searched"]):
        # It searches the working folder, whatever a key that it ignores may name.
        here, named = event.cwd or event.root or ".", texts(args, ["path"])
        args["path"] = [*named, here] if named else here
    elif subject and args.get(subject) is None:
        unclear(event, subject)
    if tool == "grep":
        folders, search_filter = texts(args, ["path"]), " ".join(texts(args, _FILTER_KEYS))
        if named := [path for each in folders for path in files_named(search_filter, each)]:
            args["path"] = [*folders, *named]
    return args
