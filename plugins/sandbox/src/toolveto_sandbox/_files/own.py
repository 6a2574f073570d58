"""What holds in a sandbox under any policy: toolveto's own files, and what the program needs."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from platformdirs.unix import Unix

from toolveto import Guard
from toolveto_sandbox import Needs
from toolveto_sandbox._layout import Layout, own_code
from toolveto_sandbox._view import Mark, View, holds

FOLDERS = Unix("toolveto")
_STATE = Mark("hidden", "toolveto's store, log or requests")

_POLICY = Mark("read-only", "the policy")
_CODE = Mark("read-only", "toolveto's own code")
_SQLITE_ENDINGS = ("-wal", "-shm", "-journal")
_TOUCH_SECONDS = 1


class Own:
    """The paths of which no rule or grant has the last word."""

    def __init__(self, guard: Guard, layout: Layout, needs: Needs) -> None:
        self._guard, self._layout = guard, layout
        #: Whether each file that a plugin writes is a folder.
        self._written: dict[str, bool] = {}
        code = [folder for folder in own_code() if not holds(folder, layout.root)]
        files = [file for policy in guard.policies for file in policy.files if os.path.isabs(file)]
        #: What is protected.
        self.marks = View(dict.fromkeys(code, _CODE))
        self.marks |= dict.fromkeys([*files, f"{layout.root}/toolveto.toml"], _POLICY)
        self.marks[FOLDERS.user_config_dir] = _POLICY
        if os.path.isfile(pointer := f"{layout.root}/.git"):
            self.marks[pointer] = Mark("read-only", "it names the project's repository")
        hooks = f"{layout.repository or pointer}/hooks"
        if os.path.isdir(os.path.dirname(hooks)) and hooks not in layout.granted:
            self.marks[hooks] = Mark(
                "read-only", "git would run these outside, and never shows them"
            )
        for named, why in needs.read_only.items():
            self.marks[os.path.join(layout.root, named)] = Mark("read-only", why)
        self.marks |= {str(path): Mark("hidden", why) for path, why in needs.hidden.items()}
        # A resident process that was started with no XDG_STATE_HOME listens in the second.
        usual = FOLDERS.user_state_dir, f"{layout.home}/.local/state/toolveto"
        self.marks |= dict.fromkeys([*usual, *self._state_files(), *self._store_sockets()], _STATE)
        self._file_stubs = tuple(f"/{end}" for end in needs.file_stubs)
        #: What no rule is asked about.
        self.exempt = layout.revealed
        needed = [layout.root, f"{layout.root}/.git", *map(os.path.realpath, needs.writable)]
        #: What stays as it is, though a folder above it is marked.
        self.kept = {it: self.marks.get(it) or layout.at(it) for it in (*needed, *self.exempt)}
        self.kept |= dict.fromkeys(code, _CODE)

    def would_be_folder(self, path: str) -> bool:
        """A guess for a path that does not exist: `.codex` and `hooks` are, `hooks.json` is not."""
        return self._written.get(path, "." not in os.path.basename(path)[1:])

    def will_be_opened(self, path: str) -> bool:
        """Whether a program needs an absent file's stub to be a regular file."""
        return path in self._written or path.endswith((*self._file_stubs, *_SQLITE_ENDINGS))

    def _state_files(self) -> Iterator[str]:
        """What the policy's plugins write, as whole folders where those hold nothing else."""
        top = self._guard.policies[-1]
        store = top.root_settings.get("state") or top.default_store
        rules = [rule for policy in self._guard.policies for rule in policy.rules]
        by_folder: dict[str, list[str]] = {}
        for part in filter(None, (store, top.root_settings.get("approver"), *rules)):
            for path, is_folder in _files_of(part).items():
                self._written[path] = is_folder
                by_folder.setdefault(os.path.dirname(path), []).append(path)
        stored = set(_files_of(store)) if store else set()
        for folder, paths in by_folder.items():
            if self._is_only_for(folder, paths):
                self._written[folder] = True
                yield folder
                continue
            if not stored.isdisjoint(paths):
                self._write_store()
            yield from paths
            databases = [path for path in paths if os.path.exists(f"{path}-wal")]
            yield from (path + ending for path in databases for ending in _SQLITE_ENDINGS)

    def _is_only_for(self, folder: str, paths: list[str]) -> bool:
        if any(holds(os.path.realpath(folder), bound) for bound in self._layout.binds):
            return False
        entries = os.listdir(folder) if os.path.isdir(folder) else []
        is_ours = os.path.basename(folder) == ".toolveto"
        return is_ours or all(f"{folder}/{entry}".startswith(tuple(paths)) for entry in entries)

    def _write_store(self) -> None:
        """Have the store make its files and its key now, so that nothing inside can come first."""
        self._guard.shared.transact(
            "sandbox", lambda state: state.set("opened", True, _TOUCH_SECONDS, secret=True)
        )

    def _store_sockets(self) -> Iterator[str]:
        store = self._guard.policies[-1].root_settings.get("state")
        url = str(getattr(store and store.plugin, "url", ""))
        for folder in parse_qs(urlsplit(url).query).get("host", ()):
            yield from map(str, Path(folder).glob(".s.PGSQL.*"))


def _files_of(part: Any) -> dict[str, bool]:
    """The paths that a rule, a store or an approver writes, and whether each is a folder."""
    return {
        os.path.abspath(part.folder / os.path.expanduser(file)): str(file).endswith("/")
        for file in part.declared.files
    }
