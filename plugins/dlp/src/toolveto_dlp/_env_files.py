"""The files that a rule's `files` names: finding them in each project, and following their changes.

A project is searched once. After that, a call looks at a fixed number of files and folders, and
reads a folder again only if it, or an env file in it, has changed.
"""

# This runs for every call, and `os.path` on strings is several times quicker than `pathlib`.
# ruff: noqa: PTH100, PTH112, PTH113, PTH116, PTH117, PTH118, PTH119, PTH120, PTH123, PTH206

import fnmatch
import functools
import operator
import os
import re
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from toolveto import Call, PluginError
from toolveto_dlp._encodings import as_text
from toolveto_dlp._env_values import secrets_in, variables_in
from toolveto_dlp._json_text import spellings
from toolveto_dlp._known import Index

_MOST_FOLDERS, _MOST_ENTRIES, _DEEPEST = 1000, 5000, 4
#: How many folders every call looks at, how many more in turn, and how many that it mentions.
_ALWAYS, _IN_TURN, _MENTIONED = 32, 4, 64
_PROJECTS_KEPT = 64
_MOST_BYTES = 32 << 20
#: A file's times are coarse, so one that is this fresh may change again without showing it.
_SETTLING_NS = 20_000_000
_NOT_THE_PROJECTS = re.compile(
    r"node_modules|bower_components|vendor|site-packages|__pycache__|target|dist|Pods"
    r"|\.(?:git|hg|svn|jj|tox|nox|next|nuxt|yarn|pnpm-store|gradle|terraform|direnv|\w*cache)"
)
_EXAMPLE = re.compile(r"(?:\A|[._-])(?:example|sample|template|tpl|dist|defaults|schema)(?![a-z])")
_WILDCARD = re.compile(r"[*?\[]")
_PATH_BEFORE = re.compile(r"[^\s\"'=:<>|;]*")

_Stamp = tuple[int, ...]
_MISSING: _Stamp = ()
_UNSETTLED: _Stamp = (0,)


class _Pattern(NamedTuple):
    """One item of `files`."""

    #: None stands for every folder of the project.
    folder: str | None
    name: str
    excludes: bool

    @staticmethod
    def parse(written: str) -> "_Pattern":
        path = written.removeprefix("!").removeprefix("**/")
        folder, name = os.path.split(path)
        if not name or _WILDCARD.search(folder) or "\0" in path:
            raise ValueError(
                f"{written!r} in files does not name files. Write a name, such as .env*, "
                "or a path with wildcards only in its last part, such as deploy/*.env."
            )
        return _Pattern(folder or None, name, written.startswith("!"))

    @property
    def leaves_project(self) -> bool:
        folder = os.path.normpath(self.folder or ".")
        return os.path.isabs(folder) or folder.startswith(("~", "..")) or folder[1:2] == ":"


class EnvFiles:
    """The secret values that one rule has seen in its files, in any project, as hashes."""

    def __init__(self, files: Sequence[str], *, home: str, is_trusted: bool) -> None:
        self._patterns = patterns = list(map(_Pattern.parse, files))
        if all(each.excludes for each in patterns):
            raise ValueError("files only leaves files out. Add one to read, such as .env.")
        self.leaves_project = any(each.leaves_project for each in patterns)
        self.index = Index()
        self._home, self._is_trusted = home, is_trusted
        starts = {_WILDCARD.split(each.name)[0] for each in patterns if each.folder is None}
        self._mention = re.compile(f"/(?:{'|'.join(map(re.escape, starts - {''})) or '(?!)'})")
        self._project = functools.lru_cache(_PROJECTS_KEPT)(self._open)
        self._lock = threading.Lock()
        self._latest: weakref.ref[Call] | None = None

    def before(self, call: Call) -> None:
        """Catch up once for a call, since its tool may print a file and then remove it."""
        if call.tool and not (self._latest and self._latest() is call):
            self.catch_up(call)

    def catch_up(self, call: Call, output: Any = None) -> None:
        """Learn the values that are new in the call's project."""
        root = os.path.abspath(call.root or ".")
        cwd = root if call.cwd == root else os.path.join(root, call.cwd or "")
        folders = {cwd}
        for each in islice(self._folders_in([call.args, output]), _MENTIONED):
            folders.update((os.path.join(cwd, each), os.path.join(root, each)))
        folders.discard(root)  # Every call looks at it.
        with self._lock:
            self._project(root).catch_up(folders)
            self._latest = weakref.ref(call)

    def _open(self, root: str) -> "_Project":
        return _Project(root, self._patterns, self.index, self._home, self._is_trusted)

    def _folders_in(self, values: Iterable[Any], depth: int = 3) -> Iterator[str]:
        """The folders of what may be env files, in a command or in output such as `grep -r`'s."""
        seen = set()
        for value in values:
            if isinstance(value, str):
                for found in self._mention.finditer(value):
                    before = value[max(0, found.start() - 300) : found.start()]
                    folder = _PATH_BEFORE.findall(before[::-1])[0][::-1]
                    if folder not in seen:
                        seen.add(folder)
                        yield folder
            elif depth and value is not None and isinstance(value, (list, tuple, Mapping)):
                items = value if isinstance(value, (list, tuple)) else value.values()
                yield from self._folders_in(islice(items, _MENTIONED), depth - 1)


class _Project:
    """The folders and env files of one project, each as it was when it was last read."""

    def __init__(
        self, root: str, patterns: Sequence[_Pattern], index: Index, home: str, is_trusted: bool
    ) -> None:
        self._root, self._inside = root, os.path.join(root, "")
        self._index, self._is_trusted = index, is_trusted
        self._patterns = [
            each._replace(folder=each.folder and _located(each.folder, root, home))
            for each in patterns
        ]
        # The folders below a home or a disk are not one project.
        is_project = root not in (os.path.normpath(home), os.path.dirname(root))
        self._searches = is_project and any(each.folder is None for each in patterns)
        #: The paths to watch in each folder, which are itself and its env files.
        self._folders: dict[str, dict[str, _Stamp]] = {}
        #: The folders that every call looks at: the root, and the first that have env files.
        self._always = dict.fromkeys([root, *(p.folder for p in self._patterns if p.folder)])
        #: The folders that the search has found, the next to be looked at first.
        self._turns: deque[str] = deque()
        #: The stamps of each folder's env files when they were parsed. A folder changes more often.
        self._parsed: dict[str, dict[str, _Stamp]] = {}

    def catch_up(self, folders: Iterable[str]) -> None:
        due = [*self._always]
        for folder in folders:
            due += self._up_to_the_root(os.path.normpath(folder))
        due += islice(self._turns, _IN_TURN)
        self._turns.rotate(-_IN_TURN)
        unread = deque(filter(self._has_changed, dict.fromkeys(due)))
        while unread:
            for below in self._read(unread.popleft()):
                if below not in self._folders and len(self._folders) < _MOST_FOLDERS:
                    self._folders[below] = {below: _UNSETTLED}
                    self._turns.append(below)
                    unread.append(below)

    def _up_to_the_root(self, folder: str) -> Iterator[str]:
        if self._searches and folder.startswith(self._inside):
            steps = folder[len(self._inside) :].split(os.sep)
            if not any(map(_NOT_THE_PROJECTS.fullmatch, steps)):
                for count in range(len(steps), 0, -1):
                    yield os.path.join(self._root, *steps[:count])

    def _has_changed(self, folder: str) -> bool:
        stamps = self._folders.get(folder)
        if stamps is None:
            return folder in self._always or os.path.isdir(folder)
        return any(map(operator.ne, map(_stamp, stamps), stamps.values()))

    def _read(self, folder: str) -> list[str]:
        """Learn the values in a folder's env files, and return the folders to search below it."""
        stamps = {folder: _settled_stamp(folder)}
        names, below = _listing(folder) if self._may_read(folder) else ([], [])
        is_inside = folder == self._root or folder.startswith(self._inside)
        places = (folder, None) if is_inside else (folder,)
        patterns = [each for each in self._patterns if each.folder in places]
        named = {each.name for each in patterns if not each.excludes}
        if len(names) + len(below) > _MOST_ENTRIES // 2:  # The listing may be cut short.
            names += named
        chosen: set[str] = set()
        for pattern in patterns:
            found = fnmatch.filter(names, pattern.name)
            chosen = chosen.difference(found) if pattern.excludes else chosen.union(found)
        sources = [name for name in chosen if name in named or not _EXAMPLE.search(name)]
        examples = [n for n in names if (n in chosen or "env" in n) and _EXAMPLE.search(n)]

        def text_of(name: str) -> str:
            path = os.path.join(folder, name)
            return _text_of(path) if self._may_read(path) else ""

        paths = [os.path.join(folder, name) for name in (*sources, *examples) if sources]
        files = {path: _settled_stamp(path) for path in paths}
        if files and (files != self._parsed.get(folder) or _UNSETTLED in files.values()):
            texts = map(text_of, set(examples).difference(sources))
            ordinary = {value for text in texts for _, value in variables_in(text)}
            values = [value for name in sources for value in secrets_in(text_of(name), ordinary)]
            # The index adds one layer of JSON's escapes, and JSON inside JSON has two.
            self._index.add(each for value in values for each in spellings(value))
            self._parsed[folder] = files
        self._folders[folder] = stamps | files
        if (sources or examples) and len(self._always) < _ALWAYS:
            self._always[folder] = None
        is_too_deep = folder.count(os.sep) - self._root.count(os.sep) >= _DEEPEST
        return below if self._searches and is_inside and not is_too_deep else []

    def _may_read(self, path: str) -> bool:
        """Whether a path is open to this policy. An untrusted one may not follow a link out."""
        if self._is_trusted:
            return True
        inside = os.path.join(os.path.realpath(self._root), "")
        return os.path.join(os.path.realpath(path), "").startswith(inside)


def _located(folder: str, root: str, home: str) -> str:
    is_at_home = folder == "~" or folder.startswith("~/")
    return os.path.normpath(home + folder[1:] if is_at_home else os.path.join(root, folder))


def _listing(folder: str) -> tuple[list[str], list[str]]:
    """The names of a folder's files, and the paths of its folders that are the project's own."""
    try:
        with os.scandir(folder) as listed:
            entries = list(islice(listed, _MOST_ENTRIES))
        folders = {each.name for each in entries if each.is_dir(follow_symlinks=False)}
    except (OSError, ValueError):
        return [], []
    names = [each.name for each in entries if each.name not in folders]
    if "pyvenv.cfg" in names or "CACHEDIR.TAG" in names:
        return names, []
    own = sorted(name for name in folders if not _NOT_THE_PROJECTS.fullmatch(name))
    return names, [os.path.join(folder, name) for name in own]


def _text_of(path: str) -> str:
    """A file's text. It is empty for a binary file, and for a pipe, on which a read would wait."""
    try:
        if not os.path.isfile(path):
            return ""
        with open(path, "rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError:
        return ""
    text = as_text(data) or ""
    if text and len(data) > _MOST_BYTES:
        raise PluginError(
            f"{path} is over {_MOST_BYTES >> 20} MiB, too large to read as an env file. "
            f'Ask the user to move it, or to add "!{os.path.basename(path)}" to the rule\'s files'
        )
    return text.removeprefix("\ufeff")


def _stamp(path: str) -> _Stamp:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return _MISSING
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def _settled_stamp(path: str) -> _Stamp:
    stamp = _stamp(path)
    is_fresh = stamp and abs(time.time_ns() - max(stamp[:2])) < _SETTLING_NS
    return _UNSETTLED if is_fresh else stamp
