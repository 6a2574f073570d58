"""Moving a client's servers into the gateway's private file, and back."""

import itertools
import json
import os
import re
import secrets
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from toolveto_coding_agents._mcp_clients.clients import ServerFile
from toolveto_coding_agents._settings_file import JsonText, SettingsFile
from toolveto_common.errors import InputError
from toolveto_common.files import is_present, replace_file
from toolveto_common.mcp.config import options_of
from toolveto_common.mcp.gateway_names import check_server_name

VARIABLE = re.compile(r"\$\{([^}]*)\}")
_LEGACY_URL = re.compile(r"/sse/?(\?|$)")
_VERSION = 1
_FOLDER = "~/.local/share/toolveto/gateways"
# Servers do not inherit names with this start, so none sees another's secret.
_PASSED = "TOOLVETO_VALUE_"
# A desktop program lacks a shell's variables, and these decide which policy and state are used.
_KEPT_VARIABLES = ("XDG_CONFIG_HOME", "XDG_STATE_HOME")
_JOINED_OPTION = re.compile(r"(--config|--cwd|--policy)=(.*)|(-p)(.+)")
#: Keys with which VS Code notes where it got a server.
_NOTES = ("gallery", "version")


@attrs.frozen(kw_only=True)
class Moved:
    """The gateway's file: the servers that it runs, and what is needed to put them back."""

    path: Path
    #: The entries as the gateway reads them. The user may edit these.
    servers: dict[str, Any] = attrs.field(repr=False)
    client_file: str
    #: The gateway's entry in the client's file.
    entry: dict[str, Any]
    #: Each server's entry as it was written there.
    sources: dict[str, str] = attrs.field(repr=False)
    #: The client's file with the servers in it, and with the gateway in their place.
    before: str = attrs.field(repr=False)
    after: str = attrs.field(repr=False)

    @staticmethod
    def read(path: Path) -> "Moved":
        stored = SettingsFile.read(path).parse(allows_comments=False).value
        if stored.get("version") != _VERSION:
            raise InputError(f"{path}: is not of version {_VERSION}. Upgrade toolveto.")
        try:
            return Moved(path=path, servers=dict(stored["mcpServers"]), **stored["installed"])
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f'{path}: its "mcpServers" or "installed" is damaged. Undo the last edit to it.'
            ) from None

    def write(self) -> None:
        installed = attrs.asdict(self, filter=attrs.filters.exclude("path", "servers"))
        stored = {"version": _VERSION, "mcpServers": self.servers, "installed": installed}
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(self.path.with_name(".gitignore"), "*\n")  # Some homes are repositories.
        replace_file(self.path, json.dumps(stored, indent=2) + "\n", mode=0o600)

    def as_written(self, name: str) -> Any:
        """A server's present entry, with the client's variables in it again."""
        passed = {k: v for k, v in self.entry["env"].items() if k.startswith(_PASSED)}
        return substituted(self.servers[name], lambda found: passed.get(found[1], found[0]))


class Move(NamedTuple):
    """What `install` would do to one file."""

    #: None if no server can go behind the gateway.
    moved: Moved | None
    #: Why each server that stays in the client's file does.
    left: dict[str, str]


def values_of(entry: Any, *options: str) -> list[str]:
    """What an entry's arguments give for any of some options."""
    args = entry.get("args") if isinstance(entry, dict) else None
    words = args if isinstance(args, list) else []
    return [str(value) for word, value in itertools.pairwise(words) if word in options]


def moved_from(file: ServerFile, text: JsonText) -> Moved | None:
    """What was moved out of a client's file, if anything was. Raises InputError if it is lost."""
    folder = Path(_FOLDER).expanduser()
    named = map(Path, values_of(file.servers(text).get(file.entry_name), "--config"))
    path = next((each for each in named if each.parent.parts[-2:] == folder.parts[-2:]), None)
    if path is None:
        return None
    advice = f'Restore that file, or replace the entry "{file.entry_name}" with your servers.'
    if path.parent != folder or not is_present(path):
        raise InputError(f"{file.path}: the gateway's servers were in {path}, now gone. {advice}")
    moved = Moved.read(path)
    # A project that was renamed keeps its servers. A copy must not get another file's secrets.
    origin = Path(moved.client_file)
    is_another = origin.exists() and not origin.samefile(file.path)
    if is_another and path.name in SettingsFile.read(origin).text:
        raise InputError(
            f"{file.path}: names the gateway of {moved.client_file}. "
            f'Uninstall there, and copy the servers in place of the entry "{file.entry_name}".'
        )
    return moved


def orphans_of(file: ServerFile) -> Iterator[str]:
    """A warning for each gateway's file that came from this path, and that it no longer names.

    Another project may have had the path then, so such a file is never merged or deleted.
    """
    for path in sorted(Path(_FOLDER).expanduser().glob(f"{file.client.name}-*.json")):
        try:
            is_from_here = Moved.read(path).client_file == str(file.path)
            is_orphan = is_from_here and path.name not in SettingsFile.read(file.path).text
        except (InputError, OSError):
            continue
        if is_orphan:
            yield (
                f"{path} has servers that were once in {file.path}, which no longer names it. "
                "If that project has moved, install again there. "
                "Otherwise copy back the servers that you want, and delete it."
            )


def added_variables(file: ServerFile, text: JsonText, moved: Moved) -> list[str]:
    """The variables that the user set in the gateway's entry, and that servers may rely on."""
    env = file.servers(text)[file.entry_name].get("env")
    return [
        name
        for name, value in (env.items() if isinstance(env, dict) else ())
        if name not in _KEPT_VARIABLES
        and not (name.startswith(_PASSED) and moved.entry["env"].get(name) == value)
    ]


def options_in(entry: Any) -> tuple[dict[str, list[str]], list[str]]:
    """A gateway entry's values for the options that `install` writes, and its other arguments."""
    args = [str(each) for each in entry["args"]] if entry else []
    words = iter(args[args.index("mcp") + 1 :] if "mcp" in args else args)
    values: dict[str, list[str]] = {"--config": [], "--cwd": [], "-p": []}
    values["--policy"] = values["-p"]
    others = []
    for word in words:
        if joined := _JOINED_OPTION.fullmatch(word):
            values[joined[1] or joined[3]].append(joined[2] or joined[4] or "")
        elif word in values:
            values[word] += itertools.islice(words, 1)
        else:
            others.append(word)
    return values, others


def restored(file: ServerFile, text: JsonText, moved: Moved) -> JsonText:
    """The client's file with its servers back, and with every edit to either file."""
    sources = {name: attrs.evolve(text, text=each) for name, each in moved.sources.items()}
    unedited = {
        name
        for name in sources.keys() & moved.servers.keys()
        if _without_notes(sources[name].value) == moved.as_written(name)
    }
    if text.text == moved.after and unedited == sources.keys() == moved.servers.keys():
        return attrs.evolve(text, text=moved.before)
    key = file.client.key
    if key not in text.value:
        text = text.without_trailing_comma(()).add((), {}, key)
    text = text.without_trailing_comma((key,))
    for name in moved.servers:
        entry = moved.as_written(name)
        if name not in file.servers(text):
            text = text.add((key,), entry, name)
            if name in unedited:
                text = text.with_source((key, name), moved.sources[name])
        elif _without_notes(file.servers(text)[name]) != entry:
            raise InputError(
                f'{file.path}: has a server "{name}", and {moved.path} has a different one. '
                "Rename or delete one of them."
            )
    if values_of(file.servers(text).get(file.entry_name), "--config") == [str(moved.path)]:
        text = text.remove((key, file.entry_name))
    return text


def move(
    file: ServerFile,
    text: JsonText,
    earlier: Moved | None,
    policy: Sequence[str],
    *,
    sandbox: bool = False,
) -> Move:
    """The move of every server that the gateway can run, with those that were moved earlier."""
    old_entry = file.servers(text).get(file.entry_name) if earlier else None
    before = restored(file, text, earlier) if earlier else text
    key, servers = file.client.key, file.servers(before)
    if file.entry_name in servers:
        raise InputError(f'{file.path}: has a server named "{file.entry_name}". Rename it.')
    new = [name for name in servers if not (earlier and name in earlier.servers)]
    left = {name: why for name in new if (why := obstacle(name, servers[name]))}
    names = [name for name in servers if name not in left]
    if not names:
        return Move(None, left)
    passed: dict[str, str] = {}
    served = {name: _served(servers[name], passed) for name in names}
    # A random name cannot be guessed by a repository, or recur when a project's path is reused.
    fresh = Path(_FOLDER, f"{file.client.name}-{secrets.token_hex(8)}.json").expanduser()
    path = earlier.path if earlier else fresh
    entry = _gateway_entry(file, path, policy, passed, old_entry or {})
    if sandbox and "--sandbox" not in entry["args"]:
        entry["args"].append("--sandbox")
    after = before.without_trailing_comma((key,)).add((key,), entry, file.entry_name)
    for name in names:
        after = after.with_source((key, name), "null").remove((key, name))
    moved = Moved(
        path=path,
        servers=served,
        client_file=str(file.path),
        entry=entry,
        sources={name: before.source((key, name)) for name in names},
        before=before.text,
        after=text.text if after.value == text.value else after.text,
    )
    return Move(moved, left)


def obstacle(name: str, entry: Any) -> str | None:
    """Why a server stays outside the gateway, as the end of a sentence about it."""
    if isinstance(entry, dict):
        words = json.dumps([entry.get("command"), entry.get("args")])
        if re.search(r'toolveto(_cli|\.exe)?", .*"mcp"', words):
            return "has a toolveto proxy of its own, so it shares no session with the others."
        url = str(entry.get("url", "http://"))
        # An editor tries the legacy transport at an address like this, whatever the entry's type.
        if not url.lower().startswith(("http://", "https://", "${")) or _LEGACY_URL.search(url):
            return "is unguarded, since its url is not that of a Streamable HTTP server."
        if "command" in entry and isinstance(entry.get("envFile"), str):
            entry = {k: v for k, v in entry.items() if k != "envFile"}  # It is read at each start.
    passed: dict[str, str] = {}
    served = _served(entry, passed)
    try:
        check_server_name(name, name)
        options_of(name, served, dict.fromkeys(passed.values(), "value"))
    except InputError as error:
        return f"is unguarded, since the gateway cannot run it: {error}"
    return None


def _gateway_entry(
    file: ServerFile,
    path: Path,
    policy: Sequence[str],
    passed: Mapping[str, str],
    old: Mapping[str, Any],
) -> dict[str, Any]:
    """The entry that starts the gateway, with the keys, options and variables of the old one."""
    values, others = options_in(old)
    # With -P, a module in the project's folder cannot stand in for one of ours.
    args = ["-P", "-m", "toolveto_cli", "mcp", "--config", str(path)]
    if values["--cwd"] and not file.project:  # A project may have moved.
        args += ["--cwd", values["--cwd"][-1]]
    elif folder := file.project or file.client.user_folder:
        args += ["--cwd", str(Path(folder).expanduser())]
    args += [word for each in policy or values["-p"] for word in ("-p", each)] + others
    env = {k: v for k, v in dict(old.get("env") or {}).items() if not k.startswith(_PASSED)}
    env |= {name: os.environ[name] for name in _KEPT_VARIABLES if os.environ.get(name)}
    env |= {name: variable for variable, name in passed.items()}
    kind = {"type": "stdio"} if file.client.is_editor else {}
    return {**old, **kind, "command": sys.executable, "args": args, "env": env}


def _served(entry: Any, passed: dict[str, str]) -> Any:
    """An entry for the gateway, whose variables are noted in `passed` for the client to fill in.

    A client that expands nothing passes `${NAME}` on as it is, which some servers expand.
    """

    def name_for(found: re.Match[str]) -> str:
        return f"${{{passed.setdefault(found[0], f'{_PASSED}{len(passed) + 1}')}}}"

    return substituted(_without_notes(entry), name_for)


def _without_notes(entry: Any) -> Any:
    return {k: v for k, v in entry.items() if k not in _NOTES} if isinstance(entry, dict) else entry


def substituted(value: Any, replace: Callable[[re.Match[str]], str]) -> Any:
    if isinstance(value, dict):
        return {key: substituted(each, replace) for key, each in value.items()}
    if isinstance(value, list):
        return [substituted(each, replace) for each in value]
    return VARIABLE.sub(replace, value) if isinstance(value, str) else value
