"""Where skills come from: a folder, an fsspec URL, or the application."""

import asyncio
import errno
import itertools
import os
import re
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from toolveto import ToolvetoError
from toolveto_agent.skills._manifest import MANIFEST
from toolveto_common.folders import Folder

MAX_FILE_BYTES = 1 << 20
MAX_LISTED = 100

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+._-]+(://|::)")
_CREDENTIALS = re.compile(r"(?<=://)[^/]*@|\?.*")


class SkillError(ToolvetoError):
    """A source of skills cannot be used."""


@runtime_checkable
class SkillLoader(Protocol):
    """An application's own source. Paths are relative, with `/`, and no part starts with a dot."""

    async def skills(self) -> Iterable[str]:
        """The names of its skills."""

    async def files(self, skill: str) -> Iterable[str]:
        """The paths of a skill's files."""

    async def read(self, skill: str, path: str) -> bytes:
        """One file. Raises FileNotFoundError."""


Source = str | os.PathLike[str] | SkillLoader


def loader_for(source: Source) -> SkillLoader:
    if isinstance(source, str) and _URL.match(source):
        if source.startswith(("file://", "local://")):
            import fsspec  # type: ignore[import-untyped]

            return FolderLoader(fsspec.url_to_fs(source)[1])
        return FsspecLoader(source)
    if isinstance(source, (str, os.PathLike)):
        if not os.fspath(source):
            raise SkillError("a source of skills is empty. Give a folder or a URL.")
        return FolderLoader(source)
    if not isinstance(source, SkillLoader):
        raise SkillError(
            f"a {type(source).__name__} is not a source of skills. Give each folder or URL as "
            "its own argument, or an object with async skills(), files() and read()."
        )
    return source


def place_of(loader: SkillLoader, skill: str | None = None) -> str:
    """A source or one of its skills, as a person would look for it."""
    if isinstance(loader, FolderLoader):
        return str(loader.roots.get(skill or "", loader.path))
    source = loader.shown if isinstance(loader, FsspecLoader) else type(loader).__name__
    return f"{source}/{skill}" if skill else source


def is_visible(parts: Iterable[str]) -> bool:
    """Whether no part starts with a dot, as `..`, `.env` and `.git` do."""
    return all(part and not part.startswith(".") for part in parts)


def _is_manifest(name: str) -> bool:
    """Whether this is SKILL.md in any letter case, so that `skill.md` is reported, not missed."""
    return name.lower() == MANIFEST.lower()


class FolderLoader:
    """The skills in a folder, or the one skill that a folder is."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.normpath(Path(path).expanduser().absolute()))
        #: Each skill's folder, resolved once so that a link put there later leads nowhere.
        self.roots: dict[str, Path] = {}

    async def skills(self) -> Iterable[str]:
        self.roots = await asyncio.to_thread(self._find)
        return list(self.roots)

    async def files(self, skill: str) -> Iterable[str]:
        return await asyncio.to_thread(list, itertools.islice(self._walk(skill), MAX_LISTED + 2))

    async def read(self, skill: str, path: str) -> bytes:
        return await asyncio.to_thread(self._read, skill, path)

    def _find(self) -> dict[str, Path]:
        entries = list(self.path.iterdir())
        if any(entry.name == MANIFEST for entry in entries):
            return {self.path.name: self.path.resolve()}
        folders = [each for each in entries if is_visible([each.name]) and self._is_skill(each)]
        return {folder.name: Path(os.path.realpath(folder)) for folder in folders}

    @staticmethod
    def _is_skill(folder: Path) -> bool:
        try:
            return any(_is_manifest(entry.name) for entry in folder.iterdir())
        except NotADirectoryError:
            return False
        except OSError:
            return True  # Reading its manifest will say what is wrong.

    def _walk(self, skill: str) -> Iterator[str]:
        root = self.roots[skill]
        # The walk is breadth first, so that one deep folder does not fill the listing.
        pending = [root] if self._inside(root, root) else []
        for folder in pending:
            for entry in sorted(folder.iterdir()):
                if not (is_visible([entry.name]) and self._inside(root, entry)):
                    continue
                if entry.is_file():
                    yield entry.relative_to(root).as_posix()
                elif entry.is_dir() and not entry.is_symlink():
                    pending.append(entry)

    def _read(self, skill: str, path: str) -> bytes:
        root = self.roots[skill]
        real = self._inside(root, root / path)
        if real is None:
            raise PermissionError(errno.EACCES, "it is a link that leads outside the skill")
        # Opening one folder at a time follows no link that was put in since the check.
        *above, name = real.relative_to(root).parts or ["."]
        with Folder.below(str(root), above) as folder:
            mode = folder.status(name).st_mode
            if stat.S_ISDIR(mode):
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
            if not stat.S_ISREG(mode):
                raise PermissionError(errno.EACCES, "it is not an ordinary file")
            with os.fdopen(folder.open_file(name)[0], "rb") as file:
                return file.read(MAX_FILE_BYTES + 1)

    @staticmethod
    def _inside(root: Path, path: Path) -> Path | None:
        real = Path(os.path.realpath(path))
        is_inside = real.is_relative_to(root) and is_visible(real.relative_to(root).parts)
        return real if is_inside else None


class FsspecLoader:
    """The skills at a URL, on any file system that fsspec knows. No link is followed."""

    def __init__(self, url: str) -> None:
        self._url = url
        self.shown = _CREDENTIALS.sub("", url).rstrip("/")
        self._system: Any = None
        self._roots: dict[str, str] = {}

    async def skills(self) -> Iterable[str]:
        self._roots = await asyncio.to_thread(self._find)
        return list(self._roots)

    async def files(self, skill: str) -> Iterable[str]:
        return await asyncio.to_thread(list, itertools.islice(self._walk(skill), MAX_LISTED + 2))

    async def read(self, skill: str, path: str) -> bytes:
        return await asyncio.to_thread(self._read, skill, path)

    def _find(self) -> dict[str, str]:
        import fsspec

        try:
            self._system, root = fsspec.url_to_fs(self._url)
        except (ImportError, ValueError) as error:
            cause = _CREDENTIALS.sub("", str(error)).rstrip(".")
            raise SkillError(
                f"{self.shown}: fsspec cannot open it ({cause}). "
                "Check the URL, and install the package for its protocol."
            ) from None
        entries = self._entries(root)
        if MANIFEST in entries:
            return {root.rstrip("/").rpartition("/")[2]: root}
        return {
            name: entry["name"]
            for name, entry in entries.items()
            if entry["type"] == "directory" and any(map(_is_manifest, self._entries(entry["name"])))
        }

    def _walk(self, skill: str) -> Iterator[str]:
        folders = [("", self._roots[skill])]
        for prefix, folder in folders:
            for name, entry in sorted(self._entries(folder).items()):
                if entry["type"] == "directory":
                    folders.append((f"{prefix}{name}/", entry["name"]))
                else:
                    yield prefix + name

    def _read(self, skill: str, path: str) -> bytes:
        # Only names that the system itself lists reach it, since some read a path as a URL or glob.
        entry = {"name": self._roots[skill], "type": "directory"}
        for part in path.split("/"):
            entries = self._entries(entry["name"]) if entry["type"] == "directory" else {}
            if part not in entries:
                raise FileNotFoundError(path)
            entry = entries[part]
        if entry["type"] == "directory":
            raise IsADirectoryError(path)
        with self._system.open(entry["name"], "rb") as file:
            return bytes(file.read(MAX_FILE_BYTES + 1))

    def _entries(self, folder: str) -> dict[str, dict[str, Any]]:
        """A folder's visible files and folders, by name."""
        listed = {each["name"].rstrip("/"): each for each in self._system.ls(folder, detail=True)}
        listed.pop(folder.rstrip("/"), None)  # Object stores list a folder's own marker.
        named = {path.rpartition("/")[2]: entry for path, entry in listed.items()}
        return {
            name: entry
            for name, entry in named.items()
            if is_visible([name])
            and entry["type"] in ("file", "directory")
            and not entry.get("islink")
        }
