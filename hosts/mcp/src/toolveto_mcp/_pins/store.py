"""Where pins are kept: a private file for each project, and the file that a team commits."""

import contextlib
import copy
import hashlib
import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Self

import attrs

from toolveto_common import json_text, output
from toolveto_common.errors import InputError
from toolveto_common.files import is_present, read_text, replace_file, state_folder
from toolveto_common.mcp.messages import Message, table_of
from toolveto_common.trust_list import worktree_at
from toolveto_mcp._pins.forms import digest, form_of

COMMITTED_NAME = "toolveto.pins.json"

_VERSION = 1
_MOST_MIB = 64
_LOCK_SECONDS = 10


@attrs.define
class ServerPins:
    """What is kept of one server. Each table has forms by their tools' names."""

    tools: dict[str, Message] = attrs.Factory(dict)
    #: The latest form of each tool that has changed or is new, until someone accepts it.
    pending: dict[str, Message] = attrs.Factory(dict)
    #: Whether a whole list has been seen. After that, a new tool needs approval.
    complete: bool = False
    #: The rules that each pending form would strand. `toolveto pins` lacks the proxy's policy.
    warnings: dict[str, list[str]] = attrs.Factory(dict)

    def pin(self, tool: str, form: Message) -> None:
        self.tools[tool] = form
        if digest(self.pending.get(tool)) == digest(form):
            del self.pending[tool]
            self.warnings.pop(tool, None)


Servers = dict[str, ServerPins]
#: A function that gives the warnings about a tool, from its name, its pin and its new form.
Warn = Callable[[str, Message | None, Message], list[str]]

#: The pins of this process alone, by the file that could not be made for them.
_in_memory: dict[Path, Servers] = {}
_memory_lock = threading.Lock()


@attrs.frozen
class Pins:
    """The pins of one project's servers. Its methods do I/O, and raise InputError."""

    project: Path
    #: The team's file, which may not exist.
    committed_file: Path

    @classmethod
    def around(cls, folder: str | Path) -> Self:
        """Those of the git checkout that a folder is in, or else those of the folder itself."""
        top = start = Path(os.path.realpath(folder))
        for each in (start, *start.parents):
            is_checkout = is_present(each / ".git/HEAD") or (each / ".git").is_file()
            # A home folder that is kept in git does not make one project of all that is in it.
            if is_checkout and each != Path.home().resolve():
                top = each
                break
        tree = worktree_at(top)
        return cls(tree.main_checkout if tree else top, top / COMMITTED_NAME)

    @property
    def file(self) -> Path:
        name = hashlib.sha256(os.fsencode(self.project)).hexdigest()[:32]
        return state_folder() / "pins" / f"{name}.json"

    def read(self) -> Servers:
        if self.file in _in_memory:
            return copy.deepcopy(_in_memory[self.file])
        return _read(self.file, "Repair it, or delete it to pin every tool afresh.")

    def committed(self) -> Servers:
        return _read(self.committed_file, "Restore it, or run `toolveto pins export`.")

    def export(self) -> int:
        """Write the team's file, keeping the servers that only it has. Counts the tools in it."""
        servers: Servers = {}
        with contextlib.suppress(InputError):
            servers = self.committed()
        servers |= self.read()
        tools = {name: {"tools": server.tools} for name, server in servers.items()}
        replace_file(self.committed_file, _spelt({"servers": tools}))
        return sum(len(server.tools) for server in servers.values())

    def note(
        self, server: str, forms: Mapping[str, Message], *, is_whole: bool, warn: Warn | None = None
    ) -> ServerPins:
        """Pin the tools of a server that is new, and keep any other change as pending."""
        servers = self.read()
        before = _snapshot(servers)
        known = self._note(servers, server, forms, is_whole, warn)
        if _snapshot(servers) == before:  # The usual case takes no lock.
            return known
        self._use_memory_if_needed()
        with self.editing() as servers:
            return self._note(servers, server, forms, is_whole, warn)

    def _use_memory_if_needed(self) -> None:
        file = self.file
        with contextlib.suppress(OSError):
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _memory_lock:
            if file in _in_memory or is_present(file) or os.access(file.parent, os.W_OK):
                return
            _in_memory[file] = {}
        output.say(
            f"warning: {file.parent} cannot be written, so tools are pinned only until this "
            "process ends. To keep the pins, set XDG_STATE_HOME to a writable folder."
        )

    def _note(
        self,
        servers: Servers,
        server: str,
        forms: Mapping[str, Message],
        is_whole: bool,
        warn: Warn | None,
    ) -> ServerPins:
        known = servers.setdefault(server, ServerPins())
        is_first_sight = not known.complete and not forms.keys() <= known.tools.keys()
        # Anyone may have written the team's file, so all that it can do is hold a tool back.
        team = self.committed().get(server) if is_first_sight else None
        for name, form in forms.items():
            if is_first_sight and (not team or digest(team.tools.get(name)) == digest(form)):
                known.tools.setdefault(name, form)
            known.warnings.pop(name, None)
            if digest(known.tools.get(name)) == digest(form):
                known.pending.pop(name, None)
            else:
                known.pending[name] = form
                if warn and (warnings := warn(name, known.tools.get(name), form)):
                    known.warnings[name] = warnings
        known.complete |= is_whole and bool(known.tools or known.pending)
        return known

    def accept(self, server: str, tool: str, form: Message) -> None:
        with self.editing() as servers:
            servers.setdefault(server, ServerPins()).pin(tool, form)

    @contextlib.contextmanager
    def editing(self) -> Iterator[Servers]:
        """The servers, which no other process changes until they are written back."""
        from filelock import FileLock  # Most starts only read.

        file = self.file
        if file in _in_memory:
            with _memory_lock:
                yield (servers := self.read())
                _in_memory[file] = servers
            return
        try:
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(file.with_suffix(".lock"), mode=0o600, timeout=_LOCK_SECONDS):
                yield (servers := self.read())
                content = {"project": str(self.project), "servers": _as_json(servers)}
                replace_file(file, _spelt(content), mode=0o600)
        except OSError as error:
            raise InputError(
                f"{file}: cannot be written ({error.strerror or 'another program holds its lock'})."
                " Make its folder writable, or set XDG_STATE_HOME to one that is."
            ) from None


def projects_with_pins() -> list[str]:
    """The folders for which a proxy has kept pins that can be read."""
    found = []
    for file in (state_folder() / "pins").glob("*.json"):
        with contextlib.suppress(InputError, json_text.JsonError):
            found.append(table_of(json_text.parse(read_text(file, most_mib=_MOST_MIB))))
    return sorted(str(each["project"]) for each in found if "project" in each)


def _as_json(servers: Servers) -> Message:
    return {name: attrs.asdict(server, recurse=False) for name, server in servers.items()}


def _snapshot(servers: Servers) -> str:
    return digest(_as_json(servers))


def _spelt(content: Message) -> str:
    # In ASCII, a reviewer of the file sees every character that a model would.
    return json.dumps({"version": _VERSION, **content}, indent=2, sort_keys=True) + "\n"


def _read(path: Path, fix: str) -> Servers:
    def damaged(cause: str) -> InputError:
        return InputError(f"{path}: these pins of tools cannot be used, as the file {cause} {fix}")

    def forms_in(table: object) -> dict[str, Message]:
        if not isinstance(table, dict) or not all(type(each) is dict for each in table.values()):
            raise damaged('has a server whose "tools" are not objects by their names.')
        return {name: form_of(each) for name, each in table.items()}

    if not is_present(path):
        return {}
    if not path.is_file():
        raise damaged("is not a regular one.")
    try:
        content = table_of(json_text.parse(read_text(path, most_mib=_MOST_MIB)))
        version, servers = content.get("version"), content.get("servers")
        if type(version) is int and version > _VERSION:
            raise InputError(
                f"{path}: has version {version}, and the newest known is {_VERSION}. "
                "Upgrade toolveto."
            )
        if version != _VERSION or not isinstance(servers, dict):
            raise damaged('lacks its "version" or its "servers".')
        return {
            name: ServerPins(
                forms_in(table_of(each).get("tools")),
                forms_in(each.get("pending", {})),
                each.get("complete") is not False,
                {
                    tool: [*map(str, lines)]
                    for tool, lines in table_of(each.get("warnings")).items()
                    if isinstance(lines, list)
                },
            )
            for name, each in servers.items()
        }
    except json_text.JsonError as error:
        raise damaged(str(error)) from None
    except RecursionError:
        raise damaged("is nested too deeply.") from None
